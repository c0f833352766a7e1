//! The origin fails, or Redis takes no writes.

use crate::support::*;

fn failing(rule: &str) -> Stack {
    let stack = Stack::start(rule);
    stack.origin.respond("/1", 503, "");
    stack.proxy.allow("a load failed");
    stack
}

#[test]
fn a_failure_is_shared_by_all_who_waited_and_is_not_remembered() {
    let stack = failing("");
    let gate = stack.origin.hold();
    let mut herd = Herd::send(&[&stack.proxy], 20, "GET item:1");
    stack.proxy.wait_for_metric("waiters", 20);
    gate.open();
    let error = herd.reply().error();
    assert!(error.starts_with("ERR") && error.contains("rule item") && error.contains("503"), "{error}");
    assert_eq!(stack.origin.fetches(), 1);

    stack.origin.set("/1", "one");
    let reply =
        wait_for("the pause is over", || Some(stack.proxy.call("GET item:1")).filter(|it| !it.is_error()));
    assert_eq!(reply, bulk("one"));
}

#[test]
fn a_failure_reaches_the_waiters_of_another_proxy_however_late_they_look() {
    let stack = failing("");
    let (relay, other) = stack.relayed();
    let (mut first, gate) = stack.begin_load(&stack.proxy);
    let look = relay.hold_reply("held");
    let mut second = other.ask("GET item:1");
    look.reached();
    gate.open();
    let error = first.read().error();
    eventually("the pause is over", || stack.redis.call(["PTTL", LEASE_KEY]).int() < 9500);
    look.open();
    assert_eq!((second.read().error(), stack.origin.fetches()), (error, 1));
}

#[test]
fn on_error_chooses_between_an_error_and_nil() {
    let stack = failing("");
    stack.origin.set("/2", "two");
    let replies = stack.proxy.client().pipeline(["MGET item:2 item:1", "GET item:2"]);
    assert!(replies[0].error().contains("503"));
    assert_eq!(replies[1], bulk("two"));

    let stack = failing("on_error = 'nil'\nabsent = 'empty'");
    stack.origin.set("/2", "two");
    assert_eq!(stack.proxy.call("MGET item:2 item:1"), array([bulk("two"), nil()]));
    assert_eq!(
        (stack.redis.call("EXISTS item:1").int(), stack.proxy.metric("reads_total outcome=error")),
        (0, 1)
    );
}

#[test]
fn the_old_value_is_served_while_the_origin_fails_and_refreshes_back_off() {
    for rule in [LOGICAL, "stale_for = '1m'"] {
        let stack = failing(rule);
        stack.store_expired("old");
        let (mut client, started) = (stack.proxy.client(), std::time::Instant::now());
        eventually("it has tried three times", || {
            assert_eq!(client.call("GET item:1"), bulk("old"));
            stack.origin.fetches() >= 3
        });
        // Pauses of 0.5 s and 1 s. A slow machine only makes them longer.
        assert!(started.elapsed() >= millis(1400));
        stack.origin.set("/1", "new");
        eventually("it recovers", || client.call("GET item:1") == bulk("new"));
    }
}

#[test]
fn an_origin_that_hangs_times_out_and_then_opens_the_breaker() {
    let (redis, origin) = (Redis::start(), Origin::start());
    let config = item_config(&origin, "")
        .replacen("'30s'", "'100ms'", 1)
        .replace("failures = 0", "failures = 2, breaker_cooldown = '1h'");
    let proxy = Proxy::start(&redis.url(), &config);
    proxy.allow("a load failed").allow("circuit breaker opened");
    let _gate = origin.hold();
    for (id, cause) in ["timed out", "timed out", "circuit breaker is open"].into_iter().enumerate() {
        assert!(proxy.call(format!("GET item:{id}")).error().contains(cause));
    }
    assert_eq!(proxy.metric("origin_breaker state=open"), 1);
    assert!(origin.fetches() <= 2);
}

#[test]
fn readers_are_answered_and_coalesced_when_redis_takes_no_writes() {
    let nowhere = format!("REPLICAOF 127.0.0.1 {}", databases::free_port());
    for (ban, cause) in [
        ("CONFIG SET maxmemory 1", "full"),
        (&nowhere, "replica"),
        ("CONFIG SET min-replicas-to-write 1", "read_only"),
        ("ACL SETUSER default -@scripting", "denied"),
    ] {
        let stack = Stack::start("");
        // Redis 6 lets scripts write whatever the number of replicas, so the value is simply stored.
        if ban.contains("min-replicas") && stack.redis.version().0 < 7 {
            continue;
        }
        stack.proxy.allow("no lease can be taken").allow("could not be stored").allow("replica");
        stack.origin.set("/1", "one");
        stack.redis.client().ok(ban);
        let (mut first, gate) = stack.begin_load(&stack.proxy);
        let mut herd = Herd::send(&[&stack.proxy], 20, "GET item:1");
        stack.proxy.wait_for_metric("waiters", 21);
        gate.open();
        assert_eq!(
            (first.read(), herd.reply(), stack.origin.fetches()),
            (bulk("one"), bulk("one"), 1),
            "{ban}"
        );
        assert_eq!(
            (stack.proxy.call("GET item:gone"), stack.redis.call("GET item:1")),
            (nil(), nil()),
            "{ban}"
        );
        assert!(stack.proxy.metric(&format!("store_failures_total cause={cause}")) > 0, "{ban}");
        assert_eq!(stack.proxy.call("SET item:1 x"), stack.redis.call("SET item:1 x"), "{ban}");
    }
}

#[test]
fn refreshes_that_a_full_redis_cannot_store_are_spaced_out() {
    let stack = Stack::start(LOGICAL);
    stack.origin.set("/1", "new");
    stack.store_expired("old");
    stack.proxy.allow("could not be stored");
    stack.redis.client().ok("CONFIG SET maxmemory 1");
    let (mut client, started) = (stack.proxy.client(), std::time::Instant::now());
    eventually("it has tried three times", || {
        assert_eq!(client.call("GET item:1"), bulk("old"));
        stack.origin.fetches() >= 3
    });
    // Two pauses of a second. A slow machine only makes them longer.
    assert!(started.elapsed() >= millis(1900));
    stack.redis.client().ok("CONFIG SET maxmemory 0");
    eventually("it recovers", || client.call("GET item:1") == bulk("new"));
}

#[test]
fn a_denied_renewal_or_wake_message_is_reported_and_the_load_goes_on() {
    let stack = Stack::start("[redis]\nlease_ttl = '3s'");
    stack.redis.client().ok("ACL SETUSER default -pexpire -publish");
    stack.origin.set("/1", "one");
    let (mut client, gate) = stack.begin_load(&stack.proxy);
    stack.proxy.wait_for_log("cannot be renewed");
    gate.open();
    assert_eq!(client.read(), bulk("one"));
    stack.proxy.wait_for_log("PUBLISH is refused");
}
