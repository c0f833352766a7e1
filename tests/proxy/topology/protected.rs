//! The proxy must not open a Redis without a password to the network.

use super::*;

const EVERYWHERE: &str = "listen = '0.0.0.0:0'\n";

fn connect(proxy: &Proxy) -> Client {
    Client::connect(&proxy.address.replace("0.0.0.0", "127.0.0.1"))
}

#[test]
fn listening_beyond_loopback_needs_a_password_or_a_setting() {
    let redis = Redis::start();
    let mut refused = Proxy::spawn(&redis.url(), EVERYWHERE, |_, _| {});
    assert!(!refused.process.wait().success());
    assert!(refused.wait_for_log("allow_unprotected").contains("0.0.0.0"));

    let allowed = Proxy::start(&redis.url(), &format!("{EVERYWHERE}allow_unprotected = true"));
    assert_eq!(connect(&allowed).call("PING"), "+PONG\r\n");
}

#[test]
fn each_client_is_checked_since_redis_may_come_later_or_change() {
    let mut redis = Redis::stopped(&["requirepass secret"]);
    let proxy = Proxy::start(&redis.url(), &format!("{EVERYWHERE}redis.password = 'secret'"));
    proxy.allow("cannot reach Redis");
    redis.resume();
    eventually("Redis is found", || proxy.http("/readyz").0 == 200);
    let mut client = connect(&proxy);
    assert!(client.call("GET k").error().starts_with("NOAUTH"));
    client.ok("AUTH secret");

    client.ok(["CONFIG", "SET", "requirepass", ""]);
    let mut stranger = connect(&proxy);
    stranger.send("SET k v");
    assert!(stranger.read_to_end().error().starts_with("DENIED"));
    proxy.wait_for_log("allow_unprotected");
    assert_eq!(client.call("GET k"), nil());
}
