//! Rules and origins change while clients stay.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::*;

/// An origin that answers with the path, and a configuration that puts `version` in it.
fn echo() -> (Origin, impl Fn(&str) -> String) {
    let origin = Origin::start();
    origin.script(|request| (200, request.path.clone().into()));
    let config = item_config(&origin, "");
    (origin, move |version: &str| config.replace("'/<id>'", &format!("'/{version}/<id>'")))
}

/// The version that a new key is loaded from.
fn version(client: &mut Client) -> String {
    client.call(format!("GET item:{}", fastrand::u64(..))).text().split('/').nth(1).unwrap().into()
}

#[test]
fn a_changed_file_applies_to_clients_that_stay_connected() {
    let (redis, (_origin, config)) = (Redis::start(), echo());
    let proxy = Proxy::start(&redis.url(), "");
    let (mut client, mut blocked) = (proxy.client(), proxy.ask("BLPOP jobs 0"));
    assert_eq!(client.call("GET item:1"), nil());
    proxy.rewrite(&config("v1"));
    eventually("the rule applies", || client.call("GET item:1") == bulk("/v1/1"));

    fs::write(proxy.config_file(), complete_config(&redis.url(), &config("v2"))).unwrap();
    eventually("a file written in place applies", || version(&mut client) == "v2");
    assert!(proxy.metric("reads_total outcome=loaded") >= 2, "counts survive");

    proxy.rewrite("");
    proxy.wait_for_metric("reloads_total", 3);
    assert_eq!(client.pipeline(["GET item:2", "RPUSH jobs a"])[0], nil());
    assert_eq!(blocked.read().items()[1], bulk("a"));
}

#[test]
fn the_symlink_swap_of_a_configmap_is_seen() {
    let (redis, (_origin, config)) = (Redis::start(), echo());
    let publish = |file: &std::path::Path, version: &str| {
        let at = |name: &str| file.with_file_name(name);
        fs::create_dir(at(version)).unwrap();
        fs::write(at(version).join("file"), complete_config(&redis.url(), &config(version))).unwrap();
        symlink(version, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
    };
    let proxy = Proxy::start_with(&redis.url(), "", |_, file| {
        publish(file, "v1");
        fs::remove_file(file).unwrap();
        symlink("..data/file", file).unwrap();
    });
    let mut client = proxy.client();
    assert_eq!(version(&mut client), "v1");
    publish(&proxy.config_file(), "v2");
    eventually("it applies", || version(&mut client) == "v2");
}

#[test]
fn a_bad_empty_or_missing_file_keeps_the_old_rules_and_says_why() {
    let (redis, (_origin, config)) = (Redis::start(), echo());
    let proxy = Proxy::start(&redis.url(), &config("v1"));
    let mut client = proxy.allow("not reloaded").client();
    proxy.rewrite(&config("v2").replace("'1h'", "'soon'"));
    proxy.wait_for_log("soon");
    fs::write(proxy.config_file(), "\n").unwrap();
    proxy.wait_for_log("is empty");
    fs::remove_file(proxy.config_file()).unwrap();
    proxy.wait_for_metric("reload_failures_total", 3);
    assert_eq!((version(&mut client), proxy.metric("reloads_total")), ("v1".into(), 0));
    proxy.rewrite(&config("v3"));
    eventually("a good file applies", || version(&mut client) == "v3");
}

#[test]
fn a_setting_that_needs_a_restart_is_named_and_the_rest_applies() {
    let (redis, (_origin, config)) = (Redis::start(), echo());
    let proxy = Proxy::start(&redis.url(), &config("v1"));
    proxy.rewrite(&format!("workers = 2\nredis.key_prefix = 'other:'\n{}", config("v2")));
    let line = proxy.wait_for_log("only after a restart");
    assert!(line.contains("workers") && line.contains("redis"), "{line}");
    assert_eq!(version(&mut proxy.client()), "v2");
}

#[test]
fn a_load_in_flight_is_finished_and_shared_across_a_reload() {
    let stack = Stack::start("");
    stack.origin.set("/1", "one");
    let (mut first, gate) = stack.begin_load(&stack.proxy);
    stack.proxy.signal("HUP");
    stack.proxy.wait_for_log("reloaded");
    let mut second = stack.proxy.ask("GET item:1");
    stack.proxy.wait_for_metric("waiters", 2);
    gate.open();
    assert_eq!((first.read(), second.read(), stack.origin.fetches()), (bulk("one"), bulk("one"), 1));
}

#[test]
fn a_load_that_began_under_the_old_rule_is_not_stored_with_the_ttl_of_the_new_one() {
    let stack = Stack::start("");
    ["/1", "/new/1"].iter().for_each(|path| stack.origin.set(path, path));
    let (mut early, gate) = stack.begin_load(&stack.proxy);
    let config = std::fs::read_to_string(stack.proxy.config_file()).unwrap();
    stack.proxy.rewrite(&config.replace("/<id>", "/new/<id>").replace("1h", "100h"));
    stack.proxy.wait_for_metric("reloads_total", 1);
    let mut late = stack.proxy.ask("GET item:1");
    stack.proxy.wait_for_metric("waiters", 2);
    gate.open();
    assert_eq!((early.read(), late.read().is_error()), (bulk("/1"), false));
    let (value, ttl) = (stack.redis.call("GET item:1"), stack.redis.call("TTL item:1").int());
    assert_eq!(value, bulk(if ttl > 3600 { "/new/1" } else { "/1" }));
}
