//! Floods, large values and one proxy's trouble cost the others nothing.

use crate::support::*;

#[test]
fn loads_past_the_queue_fail_before_they_cost_a_lease_or_a_record() {
    let (redis, origin) = (Redis::start(), Origin::start());
    let limits = "max_concurrency = 1, max_queue = 9, queue_timeout = '30s', breaker_";
    let config = item_config(&origin, "[redis]\nlease_ttl = '1m'").replace("breaker_", limits);
    let proxy = Proxy::start(&redis.url(), &config);
    origin.script(|_| (200, "v".into()));
    let (gate, mut client) = (origin.hold(), proxy.allow("queue is full").client());
    client.send_all((0..200).map(|id| format!("GET item:{id}")));
    eventually("each is waiting or refused", || {
        proxy.metric("waiters") + proxy.metric("origin_rejected_total") == 200
    });
    let admitted = proxy.metric("waiters");
    assert!((1..=10).contains(&admitted), "{admitted}");
    eventually("those that wait have leases", || redis.calls("set") == admitted);
    gate.open();
    let (values, errors): (Vec<_>, Vec<_>) =
        client.read_many(200).into_iter().partition(|it| *it == bulk("v"));
    assert!(errors.iter().all(|error| error.error().ends_with("the origin's queue is full")));
    assert_eq!([values.len() as u64, redis.call("DBSIZE").int() as u64], [admitted; 2]);
    assert_eq!(redis.calls("set"), 2 * admitted);
}

#[test]
fn a_proxy_that_cannot_reach_the_origin_fails_only_its_own_readers() {
    let stack = Stack::start("");
    let nowhere = format!("http://127.0.0.1:{}", databases::free_port());
    let config =
        item_config(&stack.origin, "[redis]\nlease_ttl = '1m'").replace(&stack.origin.url(), &nowhere);
    let relay = Relay::start(&stack.redis.address());
    let cut_off = Proxy::start(&relay.url(), &config);
    stack.origin.set("/1", "one");
    let lease = relay.hold_reply("acquired");
    let mut unlucky = cut_off.allow("a load failed").ask("GET item:1");
    lease.reached();
    let looks = stack.redis.calls("evalsha");
    let mut waiter = stack.proxy.ask("GET item:1");
    eventually("the other proxy has seen the lease", || stack.redis.calls("evalsha") > looks);
    lease.open();
    assert!(unlucky.read().error().contains("cannot connect"));
    assert_eq!(waiter.read(), bulk("one"));
}

#[test]
fn no_script_reads_a_stale_value_while_nothing_can_be_done_about_it() {
    let envelope = r#"{"data":"old","expireTime":1}"#;
    for (rule, value) in [
        (LOGICAL.to_owned(), "old"),
        ("stale_for = '1m'".to_owned(), "old"),
        (format!("{LOGICAL}\nformat = 'envelope'"), envelope),
        ("stale_for = '1m'\nformat = 'envelope'".to_owned(), envelope),
    ] {
        let stack = Stack::start(&rule);
        let (mut redis, mut monitor) = (stack.redis.client(), stack.redis.client());
        stack.store_expired(value);
        // A failure's age is ten seconds less its TTL, so with this one it stays new.
        redis.ok(["SET", LEASE_KEY, "F1:it broke", "EX", "60"]);
        monitor.ok("MONITOR");
        eventually("it has looked several times", || {
            assert!(stack.proxy.call("GET item:1").text().contains("old"));
            stack.redis.calls("evalsha") >= 3
        });
        redis.call("ECHO done");
        let lines =
            std::iter::repeat_with(|| monitor.read().text()).take_while(|it| !it.ends_with("\"done\""));
        let reads: Vec<_> = lines.filter(|line| line.contains(r#"lua] "GET""#)).collect();
        assert!(!reads.is_empty() && reads.iter().all(|line| line.contains(LEASE_KEY)), "{rule}: {reads:?}");
    }
}

#[test]
fn a_rule_fetches_no_more_while_its_large_values_wait_for_redis() {
    let (redis, origin) = (Redis::start(), Origin::start());
    let config = item_config(&origin, "[redis]\nlease_ttl = '1m'")
        .replace("breaker_", "queue_timeout = '30s', breaker_");
    let relay = Relay::start(&redis.address());
    let (proxy, large) = (Proxy::start(&relay.url(), &config), "large".repeat(1_700_000));
    origin.set("/1", &large);
    origin.set("/2", "small");
    let store = relay.hold_request("largelarge");
    let mut first = proxy.ask("GET item:1");
    store.reached();
    let mut second = proxy.ask("GET item:2");
    proxy.wait_for_metric("origin_queued", 1);
    store.open();
    assert_eq!((first.read(), second.read()), (bulk(large), bulk("small")));
}

#[test]
fn a_large_store_holds_up_no_other_load() {
    let stack = Stack::start("");
    let (relay, proxy) = stack.relayed();
    let large = "large".repeat(100_000);
    stack.origin.set("/1", &large);
    stack.origin.set("/2", "small");
    let store = relay.hold_request("largelarge");
    let mut reader = proxy.ask("GET item:1");
    store.reached();
    assert_eq!((proxy.call("GET item:2"), stack.redis.call("GET item:2")), (bulk("small"), bulk("small")));
    store.open();
    assert_eq!(reader.read(), bulk(large));
}

#[test]
fn loads_that_are_stuck_hold_up_no_renewal_and_no_revocation() {
    let stack = Stack::start("[redis]\nlease_ttl = '3s'");
    let (relay, proxy) = stack.relayed();
    // This user may not touch the side keys, so the proxy revokes on a connection of its own.
    stack.redis.client().ok("ACL SETUSER ann on >pw ~item:* +@all");
    let (_reader, _gate) = stack.begin_load(&proxy);
    let look = relay.hold_request("l:item:2");
    let _stuck = proxy.ask("GET item:2");
    look.reached();
    let renewals = stack.redis.calls("pexpire");
    eventually("the lease is renewed", || stack.redis.calls("pexpire") > renewals);
    assert_eq!(proxy.client().pipeline(["AUTH ann pw", "DEL item:1"])[1].int(), 0);
    assert_eq!(stack.redis.call(["GET", LEASE_KEY]), nil());
    // The look would have been sent again, had its connection been given up for its silence.
    assert_eq!(stack.origin.fetches(), 1);
}

#[test]
fn a_write_of_very_many_keys_revokes_the_last_of_them_too() {
    let stack = Stack::start("settle = '0s'");
    stack.redis.client().ok("ACL SETUSER ann on >pw ~item:* +@all");
    let keys: String = (1..=30_000).rev().map(|id| format!(" item:{id}")).collect();
    for login in ["PING", "AUTH ann pw"] {
        stack.redis.client().ok(["SET", LEASE_KEY, "Lsomeone"]);
        assert_eq!(stack.proxy.client().pipeline([login, &format!("DEL{keys}")])[1].int(), 0);
        assert_eq!(stack.redis.call("DBSIZE").int(), 0, "{login}");
    }
}

#[test]
fn old_values_that_do_not_fit_are_left_in_redis_and_served_from_there_when_their_loads_fail() {
    let (redis, origin) = (Redis::start(), Origin::start());
    let config =
        item_config(&origin, "stale_for = '1m'").replace("breaker_", "queue_timeout = '30s', breaker_");
    let proxy = Proxy::start(&redis.url(), &config);
    let value = |id: usize| format!("{id:02}").repeat(512 * 1024);
    for id in 0..20 {
        redis.client().ok(["SET", &format!("item:{id}"), &value(id), "EX", "50"]);
    }
    origin.script(|_| (500, "it broke".into()));
    let (gate, mut client) = (origin.hold(), proxy.allow("a load failed").client());
    client.send_all((0..20).map(|id| format!("GET item:{id}")));
    proxy.wait_for_metric("waiters", 20);
    // The proxy holds the first value, but not the last.
    assert_eq!(redis.call("DEL item:0 item:19").int(), 2);
    gate.open();
    for id in 0..19 {
        assert!(client.read() == bulk(value(id)), "item:{id}");
    }
    assert!(client.read().error().contains("500"));
}
