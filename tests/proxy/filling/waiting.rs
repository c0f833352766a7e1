//! One reader builds, and the others wait until the key is written.

use super::*;

#[test]
fn a_herd_on_three_proxies_costs_one_build_whose_value_keeps_its_ttl() {
    let (redis, proxies) = fleet::<3>(PATIENT);
    herd_builds_once(&proxies, "item:1", 30);
    let total = |query| proxies.iter().map(|proxy| proxy.metric(query)).sum::<u64>();
    eventually("the build is measured", || total("build_seconds_count") == 1);
    assert_eq!((total("builds_avoided_total"), total("build_timeouts_total")), (89, 0));
    assert_eq!((total("wait_seconds_count"), total("duplicate_builds_total")), (89, 0));
    assert!((200..=300).contains(&redis.call("TTL item:1").int()));
}

#[test]
fn any_write_through_any_proxy_ends_the_wait() {
    for write in [
        "SETEX item:1 60 v",
        "SET item:1 v NX",
        "MSET other 1 item:1 v",
        "APPEND item:1 v",
        "MULTI; SET item:1 v; EXPIRE item:1 60; EXEC",
        "SET draft v; RENAME draft item:1",
        "EVAL return(redis.call('set',KEYS[1],'v')) 1 item:1",
    ] {
        let (_redis, [first, second]) = fleet(PATIENT);
        builder(&first, "item:1");
        let mut waiters = [waiter(&first, "item:1"), waiter(&second, "item:1")];
        second.client().pipeline(write.split(';'));
        assert_eq!(waiters.each_mut().map(Client::read), [bulk("v"), bulk("v")], "{write}");
        assert_eq!(second.metric("build_seconds_count"), 1, "{write}");
    }
}

#[test]
fn a_write_straight_to_redis_is_found_by_polling() {
    let (redis, [first, second]) = fleet(PATIENT);
    builder(&first, "item:1");
    let mut waiter = waiter(&second, "item:1");
    redis.client().ok("SET item:1 direct");
    assert_eq!((waiter.read(), redis.call("TTL item:1").int()), (bulk("direct"), -1));
}

#[test]
fn after_a_deletion_the_first_reader_gets_the_build_once_the_old_one_is_overdue() {
    let (redis, [proxy]) = fleet(&format!("{PATIENT}\nsettle = '1m'"));
    show_build(&proxy, 3000);
    builder(&proxy, "item:1");
    let [mut first, mut second] = [waiter(&proxy, "item:1"), waiter(&proxy, "item:1")];
    proxy.call("DEL item:1");
    age_build(&redis, 6500);
    assert_eq!((first.read(), proxy.metric("builds_total")), (nil(), 2));
    first.ok("SET item:1 second");
    assert_eq!(second.read(), bulk("second"));
}

#[test]
fn a_flush_passes_the_build_to_the_reader_who_came_first() {
    let (_redis, [proxy]) = fleet(PATIENT);
    builder(&proxy, "item:1");
    let [mut first, mut second] = [waiter(&proxy, "item:1"), waiter(&proxy, "item:1")];
    proxy.call("FLUSHDB");
    assert_eq!(first.read(), nil());
    first.ok("SET item:1 second");
    assert_eq!(second.read(), bulk("second"));
}

#[test]
fn a_builder_may_leave_and_write_on_another_connection() {
    let (_redis, [proxy]) = fleet(PATIENT);
    drop(builder(&proxy, "item:1"));
    proxy.wait_for_metric("clients", 0);
    let mut waiter = waiter(&proxy, "item:1");
    proxy.client().ok("SET item:1 built");
    assert_eq!(waiter.read(), bulk("built"));
}

#[test]
fn a_waiter_that_leaves_does_not_end_the_wait_of_others() {
    let (_redis, [proxy]) = fleet(PATIENT);
    let mut builder = builder(&proxy, "item:1");
    let [leaving, mut staying] = [waiter(&proxy, "item:1"), waiter(&proxy, "item:1")];
    drop(leaving);
    builder.ok("SET item:1 built");
    assert_eq!(staying.read(), bulk("built"));
    proxy.wait_for_metric("waiters", 0);
    proxy.wait_for_metric("clients", 2);
}

#[test]
fn mget_waits_too_in_both_protocols() {
    for protocol in [2, 3] {
        let (_redis, [proxy]) = fleet(PATIENT);
        let mut builder = proxy.client().speaking(protocol);
        let missing = if protocol == 3 { Reply(b"_\r\n".into()) } else { nil() };
        assert_eq!(builder.call("GET item:1"), missing);
        builder.ok("SET item:2 two");
        let mut reader = held(&proxy, proxy.client().speaking(protocol), "MGET item:2 none item:1");
        builder.ok("SET item:1 one");
        assert_eq!(reader.read(), array([bulk("two"), missing, bulk("one")]));
    }
}

#[test]
fn a_waiter_gets_the_error_of_redis_if_the_key_comes_to_hold_no_string() {
    let (_redis, [proxy]) = fleet(PATIENT);
    let mut builder = builder(&proxy, "item:1");
    let mut waiter = waiter(&proxy, "item:1");
    builder.call("RPUSH item:1 element");
    assert!(waiter.read().error().starts_with("WRONGTYPE"));
}

#[test]
fn what_a_look_found_before_a_write_is_not_given_to_a_reader_after_it() {
    let redis = Redis::start();
    let relay = Relay::start(&redis.address());
    let [proxy, other] = [relay.url(), redis.url()].map(|url| Proxy::start(&url, &config(PATIENT)));
    builder(&other, "item:1");
    let mut early = waiter(&proxy, "item:1");
    let look = relay.hold_reply("outdated");
    other.client().ok("SET item:1 outdated");
    look.reached();
    other.call("DEL item:1");
    let misses = redis.info("keyspace_misses");
    let mut late = proxy.ask("GET item:1");
    eventually("it has missed", || redis.info("keyspace_misses") != misses);
    look.open();
    assert_eq!((early.read(), late.read()), (bulk("outdated"), nil()));
}
