//! What such rules keep in Redis. Versions run side by side in an upgrade, so none of this may change.

use super::*;

#[test]
fn the_proxy_writes_it() {
    let (redis, [proxy]) = fleet(&format!("{PATIENT}\nrefresh_ahead = true"));
    let (mut redis, mut listener) = (redis.client(), redis.client());
    listener.call("SUBSCRIBE herdgate:wake");

    let mut builder = builder(&proxy, "item:1");
    assert_eq!(redis.call("KEYS *"), array([bulk(BUILD_KEY)]));
    let lease = redis.call(["GET", BUILD_KEY]).text();
    assert!(lease.strip_prefix('B').is_some_and(|token| token.len() == 32), "{lease}");
    assert!((601..=630).contains(&redis.call(["TTL", BUILD_KEY]).int()));

    builder.ok("SET item:1 short EX 100");
    assert_eq!(listener.read().items()[2], bulk("0:item:1"));
    assert_eq!(redis.call(["GET", BUILD_KEY]), bulk("W"));
}

#[test]
fn the_proxy_reads_it() {
    let (redis, [proxy]) = fleet(&format!("{PATIENT}\nrefresh_ahead = true"));
    let mut redis = redis.client();
    redis.ok(["SET", BUILD_KEY, "Bsomeone", "EX", "600"]);
    redis.ok(["SET", COPY_KEY, "old", "EX", "600"]);
    assert_eq!(proxy.call("GET item:1"), bulk("old"));
    redis.call(["DEL", COPY_KEY]);
    for record in ["W", "Zunknown"] {
        redis.ok(["SET", BUILD_KEY, record, "EX", "600"]);
        builder(&proxy, "item:1");
    }
}

#[test]
fn a_proxy_that_still_has_a_loader_for_the_key_is_not_disturbed() {
    let stack = Stack::start("");
    let filled = Proxy::start(&stack.redis.url(), &config(PATIENT));
    stack.origin.set("/1", "loaded");
    let (mut reader, gate) = stack.begin_load(&stack.proxy);
    builder(&filled, "item:1");
    let mut waiter = waiter(&filled, "item:1");
    gate.open();
    assert_eq!((reader.read(), waiter.read()), (bulk("loaded"), bulk("loaded")));
}
