//! One fetch across proxies, also when the holder of the lease is slow, frozen or dead.

use crate::support::*;

const SHORT_LEASE: &str = "[redis]\nlease_ttl = '2s'";

#[test]
fn a_lease_is_renewed_during_a_slow_load() {
    let stack = Stack::start(SHORT_LEASE);
    let other = stack.another();
    stack.origin.set("/1", "one");
    let (mut first, gate) = stack.begin_load(&stack.proxy);
    let mut second = other.ask("GET item:1");
    eventually("more than its life has passed", || stack.redis.calls("pexpire") > 3);
    gate.open();
    assert_eq!((first.read(), second.read(), stack.origin.fetches()), (bulk("one"), bulk("one"), 1));
}

#[test]
fn one_proxy_takes_over_from_a_holder_that_died() {
    let mut stack = Stack::start(SHORT_LEASE);
    let others = [stack.another(), stack.another()];
    stack.origin.set("/1", "one");
    let _held = stack.begin_load(&stack.proxy);
    let mut herd = Herd::send(&others, 20, "GET item:1");
    others.iter().for_each(|other| other.wait_for_metric("waiters", 10));
    stack.proxy.process.kill();
    assert_eq!((herd.reply(), stack.origin.fetches()), (bulk("one"), 2));
    assert_eq!(others.iter().map(|other| other.metric("lease_takeovers_total")).sum::<u64>(), 1);
}

#[test]
fn a_revoked_lease_is_not_counted_as_taken_over() {
    let stack = Stack::start("");
    let (relay, other) = stack.relayed();
    let (_first, _gate) = stack.begin_load(&stack.proxy);
    let look = relay.hold_reply("held");
    let mut second = other.ask("GET item:1");
    look.reached();
    stack.proxy.call("DEL item:1");
    look.open();
    assert_eq!((second.read(), other.metric("lease_takeovers_total")), (nil(), 0));
}

#[test]
fn a_holder_that_was_frozen_past_its_lease_stores_nothing() {
    let stack = Stack::start(SHORT_LEASE);
    let other = stack.another();
    stack.origin.set("/1", "old");
    let (mut first, gate) = stack.begin_load(&stack.proxy);
    stack.proxy.signal("STOP");
    stack.origin.set("/1", "new");
    // Its successor is still loading, so nothing but the lease tells it that it is late.
    let (mut second, successor) = stack.begin_load(&other);
    gate.open();
    stack.proxy.signal("CONT");
    assert_eq!(first.read(), bulk("old"));
    assert_eq!((stack.redis.call("GET item:1"), stack.proxy.metric("refused_stores_total")), (nil(), 1));
    successor.open();
    assert_eq!((second.read(), stack.redis.call("GET item:1")), (bulk("new"), bulk("new")));
}

#[test]
fn a_waiter_that_times_out_does_not_go_to_the_origin() {
    let (redis, origin) = (Redis::start(), Origin::start());
    let config = item_config(&origin, "[redis]\nlease_ttl = '100ms'")
        .replace("'30s'", "'100ms', queue_timeout = '100ms'");
    let proxy = Proxy::start(&redis.url(), &config);
    redis.client().ok(["SET", LEASE_KEY, "Lstuck"]);
    assert!(proxy.call("GET item:1").error().contains("rule item: timed out waiting"));
    assert_eq!((origin.fetches(), proxy.metric("waiters")), (0, 0));
}

#[test]
fn a_waiter_finds_the_value_although_the_wake_message_is_lost() {
    let stack = Stack::start("");
    stack.redis.client().ok(["SET", LEASE_KEY, "Lother"]);
    let mut waiter = stack.proxy.ask("GET item:1");
    eventually("it has seen the lease", || stack.redis.calls("eval") > 0);
    stack.redis.client().ok("SET item:1 theirs");
    assert_eq!((waiter.read(), stack.origin.fetches()), (bulk("theirs"), 0));
}

#[test]
fn a_load_survives_flushed_scripts_and_cut_connections() {
    let stack = Stack::start("");
    stack.proxy.allow("Redis");
    stack.origin.set("/1", "one");
    let (mut client, gate) = stack.begin_load(&stack.proxy);
    let mut admin = stack.redis.client();
    admin.ok("SCRIPT FLUSH");
    for line in admin.call("CLIENT LIST").text().lines().filter(|line| line.contains("cmd=eval")) {
        admin.call(["CLIENT", "KILL", "ID", line.split(['=', ' ']).nth(1).unwrap()]);
    }
    gate.open();
    assert_eq!(
        (client.read(), admin.call("GET item:1"), stack.origin.fetches()),
        (bulk("one"), bulk("one"), 1)
    );
}
