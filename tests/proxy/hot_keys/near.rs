//! `near_ttl`: values in the proxy's own memory.

use crate::support::*;

/// Longer than any test, so that only an invalidation can explain a new value.
const NEAR: &str = "near_ttl = '1h'";
/// What the proxy says when a busy machine delays its heartbeat.
const OFF: &str = "the near cache is off";

fn near(rule: &str) -> Stack {
    let stack = Stack::start(&format!("{NEAR}\n{rule}"));
    stack.proxy.allow(OFF);
    stack
}

/// Reads until the value comes from memory.
#[track_caller]
fn warm(proxy: &Proxy, client: &mut Client, key: &str, value: &str) {
    eventually("the value is near", || {
        let before = proxy.metric("reads_total outcome=near");
        client.call(["GET", key]) == bulk(value) && proxy.metric("reads_total outcome=near") > before
    });
}

/// A client for which `item:1` is in memory as `old`.
#[track_caller]
fn warmed(stack: &Stack, proxy: &Proxy) -> Client {
    let mut client = proxy.allow(OFF).client();
    stack.redis.client().ok("SET item:1 old");
    warm(proxy, &mut client, "item:1", "old");
    client
}

#[test]
fn redis_sees_hardly_any_reads_of_a_loaded_hot_key() {
    let stack = near(LOGICAL);
    stack.origin.set("/1", "one");
    let mut client = stack.proxy.client().speaking(3);
    warm(&stack.proxy, &mut client, "item:1", "one");
    eventually("a thousand reads cost no GET", || {
        let before = stack.redis.calls("get");
        assert_eq!(client.pipeline(["GET item:1"; 1000]), vec![bulk("one"); 1000]);
        stack.redis.calls("get") == before
    });
}

#[test]
fn a_change_made_anywhere_else_arrives() {
    let stack = near("");
    let other = stack.another();
    other.allow(OFF);
    for (mut writer, write, expected) in [
        (stack.redis.client(), "SET item:1 new", bulk("new")),
        (other.client(), "APPEND item:1 er", bulk("older")),
        (stack.redis.client(), "DEL item:1", nil()),
        (stack.redis.client(), "FLUSHALL", nil()),
    ] {
        let mut client = warmed(&stack, &stack.proxy);
        writer.call(write);
        eventually(write, || client.call("GET item:1") == expected);
    }
}

#[test]
fn a_write_through_this_proxy_does_not_wait_for_the_push() {
    let stack = near("");
    let (relay, proxy) = stack.relayed();
    for write in ["SET item:1 new", "DEL item:1", "MULTI; DEL item:1; EXEC", "FLUSHDB", "SWAPDB 0 1"] {
        let mut reader = warmed(&stack, &proxy);
        let _push = relay.hold_reply("invalidate");
        proxy.client().pipeline(write.split(';'));
        let expected = if write.starts_with("SET") { bulk("new") } else { nil() };
        assert_eq!(reader.call("GET item:1"), expected, "{write}");
    }
}

#[test]
fn a_pipelined_read_follows_the_write_before_it() {
    let stack = near("");
    let replies = warmed(&stack, &stack.proxy).pipeline(["GET item:1", "SET item:1 new", "GET item:1"]);
    assert_eq!((&replies[0], &replies[2]), (&bulk("old"), &bulk("new")));
}

#[test]
fn a_read_while_a_write_is_on_its_way_leaves_nothing_behind() {
    let stack = near("[redis]\nshare_connections = false");
    let (relay, proxy) = stack.relayed();
    let mut reader = warmed(&stack, &proxy);
    let write = relay.hold_request("newer");
    let mut writer = proxy.ask("SET item:1 newer");
    write.reached();
    warm(&proxy, &mut reader, "item:1", "old");
    let _push = relay.hold_reply("invalidate");
    write.open();
    assert_eq!(writer.read(), "+OK\r\n");
    assert_eq!(reader.call("GET item:1"), bulk("newer"));
}

#[test]
fn a_reply_that_its_invalidation_overtook_is_not_kept() {
    let stack = near("[redis]\nshare_connections = false");
    let (relay, proxy) = stack.relayed();
    stack.redis.client().ok("SET item:2 outdated");
    let mut witness = warmed(&stack, &proxy);
    let reply = relay.hold_reply("outdated");
    let mut reader = proxy.ask("GET item:2");
    reply.reached();
    stack.redis.client().ok("SET item:2 new");
    stack.redis.client().ok("SET item:1 new");
    eventually("both pushes have come", || witness.call("GET item:1") == bulk("new"));
    reply.open();
    assert_eq!((reader.read(), reader.call("GET item:2")), (bulk("outdated"), bulk("new")));
}

#[test]
fn a_silent_feed_turns_it_off_until_a_new_one_works() {
    let stack = near("");
    let (relay, proxy) = stack.relayed();
    let mut client = warmed(&stack, &proxy);
    let _stalled = relay.hold_reply("invalidate");
    stack.redis.client().ok("SET item:1 new");
    eventually("the new value is served", || client.call("GET item:1") == bulk("new"));
    proxy.wait_for_log(OFF);
    warm(&proxy, &mut client, "item:1", "new");
}

#[test]
fn without_tracking_it_stays_off_and_says_so() {
    let (redis, origin) = (Redis::start(), Origin::start());
    redis.client().pipeline(["ACL SETUSER default -client", "SET item:1 one"]);
    let proxy = Proxy::start(&redis.url(), &item_config(&origin, NEAR));
    assert!(proxy.wait_for_log(OFF).contains("CLIENT TRACKING"));
    let mut client = proxy.client();
    assert!((0..20).all(|_| client.call("GET item:1") == bulk("one")));
    assert_eq!((proxy.metric("near_live"), redis.calls("get")), (0, 20));
}

#[test]
fn an_entry_outlives_neither_its_key_nor_its_freshness() {
    for (rule, life) in [("", "PX 400"), ("stale_for = '1m'", "PX 60400")] {
        let stack = near(rule);
        stack.origin.set("/1", "new");
        let (relay, proxy) = stack.relayed();
        // A try proves nothing if the value never was in memory, or if the stalled feed has turned the cache off.
        eventually("an entry has ended by its own time", || {
            let mut client = warmed(&stack, &proxy);
            client.pipeline([&format!("SET item:1 old {life}"), "SET clock x PX 410"]);
            let before = proxy.metric("reads_total outcome=near");
            let is_running = || stack.redis.call("EXISTS clock").int() == 1;
            while proxy.metric("reads_total outcome=near") == before && is_running() {
                client.call("GET item:1");
            }
            let was_near = proxy.metric("reads_total outcome=near") > before;
            let _push = relay.hold_reply("invalidate");
            eventually("the value's time is up", || !is_running());
            assert_eq!(client.call("GET item:1"), bulk("new"), "{rule}");
            was_near && proxy.metric("near_live") == 1
        });
    }
}

#[test]
fn near_ttl_bounds_a_change_that_redis_does_not_announce() {
    let stack = Stack::start("near_ttl = '300ms'");
    let mut client = warmed(&stack, &stack.proxy);
    stack.redis.client().ok("SWAPDB 0 1");
    eventually("the entry runs out", || client.call("GET item:1") == nil());
}

#[test]
fn other_databases_transactions_and_trackers_go_to_redis() {
    let stack = near(
        "[[rules]]\nname = 'other'\npattern = 'item:<id>'\ndb = 1\norigin = 'web'\npath = '/<id>'\nttl = 60\nnear_ttl = 60",
    );
    let mut client = warmed(&stack, &stack.proxy).speaking(3);
    let before = stack.proxy.metric("reads_total outcome=near");
    assert!(client.pipeline(["SELECT 1", "GET item:1", "SELECT 0"])[1].is_nil());
    assert_eq!(client.pipeline(["MULTI", "GET item:1", "EXEC"])[1], "+QUEUED\r\n");
    client.pipeline(["CLIENT TRACKING ON", "GET item:1"]);
    assert_eq!(stack.proxy.metric("reads_total outcome=near"), before);
}

#[test]
fn it_serves_no_user_whom_redis_would_refuse() {
    let stack = near("");
    let mut admin = stack.redis.client();
    admin.pipeline(["ACL SETUSER ann on >pw ~item:* +@all", "ACL SETUSER bob on >pw ~other +@all"]);
    let [mut ann, mut bob] = [warmed(&stack, &stack.proxy), stack.proxy.client()];
    ann.ok("AUTH ann pw");
    bob.ok("AUTH bob pw");
    warm(&stack.proxy, &mut ann, "item:1", "old");
    assert!((0..3).all(|_| bob.call("GET item:1").error().starts_with("NOPERM")));

    stack.proxy.client().ok("ACL SETUSER ann -get");
    assert!(ann.call("GET item:1").is_error());
    admin.ok("ACL SETUSER ann +get");
    warm(&stack.proxy, &mut ann, "item:1", "old");
    admin.ok("ACL SETUSER ann resetkeys");
    eventually("a direct change is noticed", || ann.call("GET item:1").is_error());
}

#[test]
fn its_size_is_bounded() {
    let stack = near("[near_cache]\nmax_size = '1MiB'");
    let value = "x".repeat(10_000);
    stack.redis.client().pipeline((2..500).map(|id| format!("SET item:{id} {value}")));
    let mut client = warmed(&stack, &stack.proxy);
    eventually("it is full", || {
        assert!(
            client.pipeline((2..500).map(|id| format!("GET item:{id}"))).iter().all(|it| *it == bulk(&value))
        );
        let bytes = stack.proxy.metric("near_bytes");
        assert!(bytes <= 1 << 20, "{bytes}");
        bytes > 1 << 19
    });
}

#[test]
fn rules_whose_prefixes_overlap_are_all_tracked() {
    let stack = near(
        "[[rules]]\nname = 'part'\npattern = 'item:1:<id>'\norigin = 'web'\npath = '/<id>'\nttl = 60\nnear_ttl = 60",
    );
    let mut client = stack.proxy.client();
    stack.redis.client().ok("SET item:1:2 old");
    warm(&stack.proxy, &mut client, "item:1:2", "old");
    stack.redis.client().ok("SET item:1:2 new");
    eventually("the change arrives", || client.call("GET item:1:2") == bulk("new"));
}
