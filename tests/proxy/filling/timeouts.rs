//! Builds that never end, and a Redis that takes no leases.

use super::*;

/// Leaves a build of `item:1` whose time is up in `left` milliseconds.
fn plant_build(redis: &Redis, left: u64) {
    redis.client().ok(format!("SET {BUILD_KEY} Bsomeone PX {}", 30_000 + left));
}

#[test]
fn a_build_that_nobody_finishes_times_out_with_nil() {
    let (_redis, [proxy]) = fleet("fill_timeout = '2s'");
    builder(&proxy, "item:1");
    assert_eq!(Herd::send(&[&proxy], 10, "GET item:1").reply(), nil());
    proxy.wait_for_metric("build_timeouts_total", 1);
    assert_eq!((proxy.metric("builds_total"), proxy.metric("waiters")), (1, 0));
}

#[test]
fn a_key_that_nobody_filled_makes_nobody_wait_until_it_is_written() {
    let (redis, proxies) = fleet::<2>(PATIENT);
    plant_build(&redis, 300);
    for _ in 0..2 {
        assert_eq!(Herd::send(&proxies, 10, "GET item:1").reply(), nil());
    }
    assert_eq!(proxies.each_ref().map(|proxy| proxy.metric("builds_total")), [0, 0]);
    proxies[0].call("DEL item:1");
    eventually("the mark is gone", || redis.call(["EXISTS", BUILD_KEY]).int() == 0);
    herd_builds_once(&proxies, "item:1", 5);
}

#[test]
fn a_reader_waits_no_longer_than_fill_timeout_for_a_longer_lease_or_a_silent_redis() {
    let redis = Redis::start();
    let relay = Relay::start(&redis.address());
    let proxy = Proxy::start(&relay.url(), &config("fill_timeout = '200ms'"));
    plant_build(&redis, 3_600_000);
    assert_eq!(proxy.call("GET item:1"), nil());
    let _look = relay.hold_request("b:item:2");
    assert_eq!(proxy.allow("no lease can be taken").call("GET item:2"), nil());
}

#[test]
fn a_rule_whose_readers_keep_waiting_in_vain_stops_holding_them_says_why_and_tries_again() {
    let (redis, [proxy]) = fleet("fill_timeout = '300ms'");
    let (mut client, mut ids) = (proxy.client(), 2..);
    // As an application does that looks again once it has a lock of its own.
    eventually("the rule is paused", || {
        let key = format!("item:{}", ids.next().unwrap());
        assert_eq!([client.call(["GET", &key]), client.call(["GET", &key])], [nil(), nil()]);
        client.ok(["SET", &key, "built"]);
        proxy.metric("fill_paused") == 1
    });
    assert!(proxy.wait_for_log("holds no readers").contains("reads a key twice"));
    plant_build(&redis, 3_600_000);
    eventually("it holds readers again", || {
        assert_eq!(client.call("GET item:1"), nil());
        proxy.log().contains("holds readers again")
    });
}

#[test]
fn keys_that_nobody_fills_and_nobody_waits_for_do_not_pause_the_rule() {
    let (_redis, [proxy]) = fleet("fill_timeout = '200ms'");
    let mut ids = 0..;
    eventually("many builds have timed out", || {
        assert_eq!(proxy.call(format!("GET item:{}", ids.next().unwrap())), nil());
        proxy.metric("build_timeouts_total") >= 10
    });
    assert_eq!(proxy.metric("fill_paused"), 0);
}

#[test]
fn if_redis_takes_no_leases_readers_get_nil_as_they_would_directly() {
    let nowhere = format!("REPLICAOF 127.0.0.1 {}", databases::free_port());
    for (ban, cause) in [
        ("CONFIG SET maxmemory 1", "full"),
        (&nowhere, "replica"),
        ("ACL SETUSER default -@scripting", "denied"),
    ] {
        let (redis, [proxy]) = fleet(&format!("{PATIENT}\nrefresh_ahead = true"));
        proxy.allow("no lease can be taken").allow("replica").allow("check the ACL");
        redis.client().ok("SET item:2 old EX 100");
        redis.client().ok(ban);
        assert_eq!(Herd::send(&[&proxy], 10, "GET item:1").reply(), nil(), "{ban}");
        assert!(proxy.metric(&format!("store_failures_total cause={cause}")) > 0, "{ban}");
        assert_eq!(proxy.call("GET item:2"), bulk("old"), "{ban}");
        assert_eq!(proxy.call("SET item:1 x"), redis.call("SET item:1 x"), "{ban}");
    }
}
