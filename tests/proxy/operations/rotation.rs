//! Passwords, tokens and certificates are taken up when their files change, with no restart or signal.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

/// The file `secret` beside the configuration.
fn secret(config_file: &Path) -> PathBuf {
    config_file.with_file_name("secret")
}

fn start_with_secret(redis_url: &str, config: &str, text: &str) -> Proxy {
    Proxy::start_with(redis_url, config, |_, file| fs::write(secret(file), text).unwrap())
}

fn rotate(proxy: &Proxy, text: &str) {
    let reloads = proxy.metric("reloads_total");
    fs::write(secret(&proxy.config_file()), text).unwrap();
    eventually("the proxy has reloaded", || proxy.metric("reloads_total") > reloads);
}

#[test]
fn the_password_for_redis_rotates_and_clients_stay() {
    let (redis, origin) = (Redis::with(&["user gate on >one ~* &* +@all"]), Origin::start());
    origin.script(|_| (200, "value".into()));
    let login = "[redis]\nusername = 'gate'\npassword_file = 'secret'";
    let proxy = start_with_secret(&redis.url(), &item_config(&origin, login), "one\n");
    let mut client = proxy.allow("WRONGPASS").client();
    let mut stores =
        |key: &str| client.call(["GET", key]) == bulk("value") && !redis.call(["GET", key]).is_nil();

    rotate(&proxy, "two\n");
    assert!(stores("item:1"), "an open connection serves until Redis knows the new password");
    redis.client().ok("ACL SETUSER gate >two <one");
    assert!(redis.call("CLIENT KILL USER gate").int() > 0);
    assert!(stores("item:2"));
}

#[test]
fn the_password_for_sentinels_rotates() {
    let redis = Redis::start();
    let monitor = format!("sentinel monitor main 127.0.0.1 {} 1", redis.port);
    let sentinel = Redis::with(&[&monitor, "requirepass two"]);
    let config = "[redis]\nsentinel_master = 'main'\nsentinel_password = '${file:secret}'";
    let proxy = start_with_secret(&sentinel.url(), config, "one");
    proxy.wait_for_log("WRONGPASS");
    rotate(&proxy, "two");
    eventually("the primary is found", || proxy.http("/readyz").0 == 200);
}

#[test]
fn an_origins_token_rotates() {
    let (redis, origin) = (Redis::start(), Origin::start());
    origin.script(|request| (200, request.headers["authorization"].clone().into()));
    let header = "headers = { Authorization = 'Bearer ${file:secret}' }, timeout";
    let proxy =
        start_with_secret(&redis.url(), &item_config(&origin, "").replacen("timeout", header, 1), "one");
    assert_eq!(proxy.call("GET item:1"), bulk("Bearer one"));
    rotate(&proxy, "two");
    assert_eq!(proxy.call("GET item:2"), bulk("Bearer two"));
}

#[test]
fn the_certificates_for_redis_rotate() {
    let (in_use, renewed) = (Certificates::new(), Certificates::new());
    let redis = renewed.redis();
    let proxy = Proxy::start(&tls_url(&redis), &(in_use.trust() + &in_use.identity("client")));
    proxy.wait_for_log("cannot reach Redis");
    proxy.allow("not reloaded");
    in_use.take_from(&renewed, &["ca.pem", "client.pem", "client.key"]);
    eventually("Redis is reached", || proxy.http("/readyz").0 == 200);
    assert_eq!(proxy.call("PING"), "+PONG\r\n");
}

#[test]
fn the_listeners_certificate_rotates_once_its_key_has_come_too() {
    let (redis, in_use, renewed) = (Redis::start(), Certificates::new(), Certificates::new());
    let proxy = Proxy::start(&redis.url(), &format!("[tls]\n{}", in_use.identity("server")));
    proxy.allow("TLS handshake failed");
    let is_signed_by =
        |ca: &Certificates| tls_exchange(&proxy, &ca.path("ca.pem"), None, &["PING".encode()]).is_ok();

    in_use.take_from(&renewed, &["server.pem"]);
    proxy.wait_for_log("not reloaded");
    assert!(is_signed_by(&in_use) && !is_signed_by(&renewed));
    in_use.take_from(&renewed, &["server.key"]);
    proxy.wait_for_metric("reloads_total", 1);
    assert!(is_signed_by(&renewed) && !is_signed_by(&in_use));
}

#[test]
fn a_reload_neither_drops_the_check_of_clients_nor_sends_one_servers_password_to_another() {
    let (redis, certificates) = (Redis::with(&["requirepass one"]), Certificates::new());
    let (tls, ca) = (format!("[tls]\n{}", certificates.identity("server")), certificates.path("ca.pem"));
    let proxy = Proxy::start(&redis.url(), &format!("redis.password = 'one'\n{tls}client_ca_file = '{ca}'"));
    let elsewhere = Redis::stopped(&[]).url();
    proxy.rewrite(&format!("redis = {{ url = '{elsewhere}', password = 'two' }}\n{tls}"));
    proxy.wait_for_log("only after a restart");
    assert!(tls_exchange(proxy.allow("TLS handshake failed"), &ca, None, &["PING".encode()]).is_err());

    redis.call("CLIENT KILL TYPE normal").int();
    let polls = redis.calls("hello");
    eventually("the proxy has logged in again", || redis.calls("hello") > polls);
    assert_eq!(redis.call("ACL LOG"), array([]));
}
