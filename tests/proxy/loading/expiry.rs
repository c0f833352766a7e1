//! How long values live, and what readers get when that is up.

use std::collections::BTreeSet;

use crate::support::*;

#[test]
fn jitter_spreads_lives_below_ttl_and_stale_for_is_added() {
    for (rule, range, spreads) in
        [("jitter = 0.5", 1780..=3600, true), ("jitter = 0\nstale_for = '1h'", 7180..=7200, false)]
    {
        let stack = Stack::start(rule);
        stack.origin.script(|_| (200, "v".into()));
        stack.proxy.client().pipeline((0..50).map(|id| format!("GET item:{id}")));
        let lives = stack.redis.client().pipeline((0..50).map(|id| format!("TTL item:{id}")));
        let lives: BTreeSet<_> = lives.iter().map(Reply::int).collect();
        assert!(lives.iter().all(|life| range.contains(life)), "{lives:?}");
        assert_eq!(lives.last().unwrap() - lives.first().unwrap() > 600, spreads);
    }
}

#[test]
fn a_value_is_loaded_again_once_its_ttl_is_up() {
    for rule in ["", "stale_for = '1h'", LOGICAL, "strategy = 'logical'\nstale_for = 'forever'"] {
        let stack = Stack::start(&format!("ttl = '200ms'\n{rule}"));
        stack.origin.set("/1", "old");
        assert_eq!(stack.proxy.call("GET item:1"), bulk("old"));
        stack.origin.set("/1", "new");
        eventually("the new value is served", || stack.proxy.call("GET item:1") == bulk("new"));
    }
}

#[test]
fn logical_readers_get_the_old_value_at_once_while_one_refresh_runs() {
    let stack = Stack::start(LOGICAL);
    let other = stack.another();
    stack.store_expired("old");
    stack.origin.set("/1", "new");
    let gate = stack.origin.hold();
    assert_eq!(Herd::send(&[&stack.proxy, &other], 50, "GET item:1").reply(), bulk("old"));
    gate.reached();
    assert_eq!(other.call("MGET none item:1"), array([nil(), bulk("old")]));
    gate.open();
    eventually("the new value is served", || other.call("GET item:1") == bulk("new"));
    assert_eq!(stack.origin.fetches(), 1);
}

#[test]
fn mutex_readers_wait_although_an_old_value_is_there() {
    let stack = Stack::start("stale_for = '1m'");
    let other = stack.another();
    stack.store_expired("old");
    stack.origin.set("/1", "new");
    let gate = stack.origin.hold();
    let mut herd = Herd::send(&[&stack.proxy, &other], 20, "GET item:1");
    stack.proxy.wait_for_metric("waiters", 10);
    other.wait_for_metric("waiters", 10);
    gate.open();
    assert_eq!((herd.reply(), stack.origin.fetches()), (bulk("new"), 1));
}

#[test]
fn a_key_without_a_ttl_belongs_to_the_application() {
    let stack = Stack::start("stale_for = '1m'\nrefresh_ahead = true");
    stack.redis.client().ok("SET item:1 mine");
    assert_eq!((stack.proxy.call("GET item:1"), stack.origin.fetches()), (bulk("mine"), 0));
}

#[test]
fn a_refresh_that_finds_nothing_removes_the_old_value() {
    let stack = Stack::start(LOGICAL);
    stack.store_expired("old");
    assert_eq!(stack.proxy.call("GET item:1"), bulk("old"));
    eventually("the key is gone", || stack.redis.call("EXISTS item:1").int() == 0);
    assert_eq!((stack.proxy.call("GET item:1"), stack.origin.fetches()), (nil(), 1));
}

#[test]
fn a_refresh_is_stored_although_the_old_value_ran_out_meanwhile() {
    let stack = Stack::start(LOGICAL);
    stack.origin.set("/1", "new");
    let gate = stack.origin.hold();
    stack.proxy.client().send_all(["SET item:1 old PX 1000", "GET item:1"]);
    gate.reached();
    eventually("the old value is gone", || stack.redis.call("EXISTS item:1").int() == 0);
    gate.open();
    eventually("the new one is stored", || stack.redis.call("GET item:1") == bulk("new"));
}

#[test]
fn a_client_that_may_not_run_pttl_still_causes_a_refresh() {
    for rule in [LOGICAL, "stale_for = '1m'"] {
        let stack = Stack::start(rule);
        stack.store_expired("old");
        stack.origin.set("/1", "new");
        let mut client = stack.proxy.client();
        client.pipeline(["ACL SETUSER ann on >pw ~item:* +get", "AUTH ann pw"]);
        eventually("the new value is served", || client.call("GET item:1").text() == "new");
        assert_eq!((client.call("GET item:1"), stack.origin.fetches()), (bulk("new"), 1));
    }
}

#[test]
fn refresh_ahead_replaces_a_value_that_is_read_near_its_end() {
    let stack = Stack::start("refresh_ahead = true");
    stack.origin.script(|_| (200, "new".into()));
    stack.redis.client().ok("SET item:young old EX 3000");
    stack.store_expired("old");
    assert_eq!(stack.proxy.call("MGET item:young item:1"), array([bulk("old"), bulk("old")]));
    eventually("the new value is served", || stack.proxy.call("GET item:1") == bulk("new"));
    assert_eq!(stack.proxy.metric("reads_total"), stack.proxy.metric("reads_total outcome=hit"));
    assert_eq!(stack.origin.fetches(), 1);
}

#[test]
fn a_refresh_yields_its_turn_at_the_origin_to_a_reader_who_waits() {
    let (redis, origin) = (Redis::start(), Origin::start());
    let config = item_config(&origin, LOGICAL)
        .replace("breaker_", "max_concurrency = 1, queue_timeout = 30, breaker_");
    let proxy = Proxy::start(&redis.url(), &config);
    let gate = origin.hold();
    let _first = proxy.ask("GET item:first");
    gate.reached();
    proxy.client().pipeline(["SET item:stale old EX 50", "GET item:stale"]);
    proxy.wait_for_metric("origin_queued", 1);
    let _second = proxy.ask("GET item:awaited");
    proxy.wait_for_metric("origin_queued", 2);
    gate.open();
    eventually("all are fetched", || origin.fetches() == 3);
    assert_eq!(origin.requests()[1].path, "/awaited");
}

#[test]
fn the_status_page_tells_of_a_written_ttl_that_is_under_stale_for() {
    let stack = Stack::start("stale_for = '1m'");
    let is_told = || stack.proxy.allow("stale_for").http("/").1.contains("no longer than stale_for");
    stack.proxy.client().ok("SET item:1 mine EX 3600");
    assert!(!is_told());
    stack.proxy.client().ok("SET item:1 mine EX 30");
    eventually("it is told", is_told);
}
