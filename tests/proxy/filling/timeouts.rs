//! Builds that never end, and a Redis that takes no records.

use super::*;

#[test]
fn a_build_that_nobody_finishes_times_out_with_nil() {
    let (_redis, [proxy]) = fleet("fill_timeout = '2s'");
    builder(&proxy, "item:1");
    assert_eq!(Herd::send(&[&proxy], 10, "GET item:1").reply(), nil());
    proxy.wait_for_metric("build_timeouts_total", 1);
    assert_eq!((proxy.metric("builds_total"), proxy.metric("waiters")), (1, 0));
}

#[test]
fn an_overdue_build_goes_to_one_more_reader_then_two_then_four() {
    let (redis, [proxy]) = fleet(PATIENT);
    show_build(&proxy, 3000);
    let mut builder = builder(&proxy, "item:1");
    let mut herd = Herd::send(&[&proxy], 10, "GET item:1");
    proxy.wait_for_metric("waiters", 10);
    for released in [1, 3, 7] {
        age_build(&redis, 6500);
        proxy.wait_for_metric("duplicate_builds_total cause=overdue", released);
    }
    builder.ok("SET item:1 built");
    assert_eq!(herd.replies().into_iter().filter(|reply| *reply == bulk("built")).count(), 3);
}

#[test]
fn a_fill_timeout_above_ten_seconds_holds_readers_for_longer_than_a_nil_is_remembered() {
    let (redis, [proxy]) = fleet(PATIENT);
    let mut builder = builder(&proxy, "item:1");
    let mut early = waiter(&proxy, "item:1");
    age_build(&redis, 11_000);
    let mut late = waiter(&proxy, "item:1");
    builder.ok("SET item:1 built");
    assert_eq!([early.read(), late.read()], ["built"; 2].map(bulk));
}

#[test]
fn a_key_that_nobody_filled_makes_nobody_wait_until_it_is_written() {
    let (redis, proxies) = fleet::<2>("fill_timeout = '6s'");
    redis.client().ok(planted_build(RECORD_KEY, 6000));
    assert_eq!(Herd::send(&proxies, 20, "GET item:1").reply(), nil());
    for proxy in &proxies {
        assert_eq!(
            (proxy.metric("duplicate_builds_total cause=unfilled"), proxy.metric("builds_total")),
            (10, 0)
        );
    }
    proxies[0].client().ok("SET item:1 built");
    redis.call("DEL item:1");
    herd_builds_once(&proxies, "item:1", 5);
}

#[test]
fn a_reader_waits_no_longer_than_fill_timeout_for_a_build_that_stays_young_or_a_silent_redis() {
    let redis = Redis::start();
    let relay = Relay::start(&redis.address());
    let proxy = Proxy::start(&relay.url(), &config("fill_timeout = '200ms'"));
    let (mut redis, mut reader) = (redis.client(), proxy.client());
    redis.ok(planted_build(RECORD_KEY, 0));
    reader.send("GET item:1");
    eventually("the reader is answered", || {
        redis.ok(planted_build(RECORD_KEY, 0));
        !reader.is_silent_for(millis(20))
    });
    assert_eq!(reader.read(), nil());
    let look = relay.hold_request("f:item:2");
    assert_eq!(proxy.allow("no lease can be taken").call("GET item:2"), nil());
    look.reached();
}

#[test]
fn a_rule_whose_readers_keep_waiting_in_vain_stops_holding_them_says_why_and_tries_again() {
    // A write straight after the release is that of a builder who had to wait for a connection.
    for (delay, cause) in [(0, "blocking their builder"), (150, "only after fill_timeout")] {
        let (_redis, [proxy]) = fleet("fill_timeout = '200ms'");
        let (mut builder, mut reader, mut ids) =
            (proxy.allow("do not wait for").client(), proxy.client(), 0..);
        let mut miss_twice = |builder: &mut Client| {
            let key = format!("item:{}", ids.next().unwrap());
            assert_eq!([builder.call(["GET", &key]), reader.call(["GET", &key])], [nil(), nil()]);
            key
        };
        eventually("a reader is not held", || {
            let key = miss_twice(&mut builder);
            std::thread::sleep(millis(delay));
            builder.ok(["SET", &key, "built"]);
            proxy.metric("duplicate_builds_total cause=paused") > 0 && proxy.log().contains(cause)
        });
        let waits = proxy.metric("wait_seconds_count");
        eventually("it holds readers again", || {
            miss_twice(&mut builder);
            proxy.metric("wait_seconds_count") > waits
        });
        assert_eq!((proxy.metric("fill_paused"), proxy.log().contains("holds readers again")), (0, true));
    }
}

#[test]
fn keys_that_nobody_fills_do_not_pause_the_rule() {
    let (_redis, [proxy]) = fleet("fill_timeout = '200ms'");
    for round in 0..3 {
        let reads = (0..20).map(|id| proxy.ask(format!("GET item:{round}-{}", id / 2)));
        assert_eq!(Herd(reads.collect()).reply(), nil());
    }
    assert!(proxy.metric("wait_seconds_count") > 0);
    assert_eq!((proxy.metric("fill_paused"), proxy.metric("duplicate_builds_total cause=paused")), (0, 0));
}

#[test]
fn if_redis_takes_no_records_readers_get_nil_as_they_would_directly() {
    let nowhere = format!("REPLICAOF 127.0.0.1 {}", databases::free_port());
    for (ban, cause) in [
        ("CONFIG SET maxmemory 1", "full"),
        (&nowhere, "replica"),
        ("ACL SETUSER default -@scripting", "denied"),
    ] {
        let (redis, [proxy]) = fleet(PATIENT);
        proxy.allow("no lease can be taken").allow("replica").allow("check the ACL");
        redis.client().ok("SET item:2 old EX 100");
        redis.client().ok(ban);
        assert_eq!(Herd::send(&[&proxy], 10, "GET item:1").reply(), nil(), "{ban}");
        assert!(proxy.metric(&format!("store_failures_total cause={cause}")) > 0, "{ban}");
        assert_eq!(proxy.call("GET item:2"), bulk("old"), "{ban}");
        assert_eq!(proxy.call("SET item:1 x"), redis.call("SET item:1 x"), "{ban}");
    }
}
