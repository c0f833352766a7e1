//! `settle`, for applications that delete before they commit.

use crate::support::*;

#[test]
fn what_is_loaded_soon_after_a_write_lives_only_until_the_time_is_up() {
    for rule in ["", LOGICAL, "stale_for = '1h'", "format = 'envelope'\nstale_for = 'forever'"] {
        let stack = Stack::start(&format!("settle = '25s'\n{rule}"));
        let other = stack.another();
        stack.origin.script(|_| (200, "1".into()));
        other.call("DEL item:1");
        stack.proxy.client().pipeline(["GET item:1", "GET item:2"]);
        assert!((1..=25).contains(&stack.redis.call("TTL item:1").int()), "{rule}");
        assert!(!(0..=25).contains(&stack.redis.call("TTL item:2").int()), "{rule}");
        // Its short life does not make it stale.
        for _ in 0..20 {
            assert!(stack.proxy.call("GET item:1").text().contains('1'));
        }
        assert_eq!(stack.origin.fetches(), 2, "{rule}");
    }
}

#[test]
fn the_committed_value_replaces_an_early_value_or_early_absence() {
    for status in [200, 404] {
        let stack = Stack::start("settle = '300ms'\nabsent_ttl = '1h'\nnear_ttl = '1h'");
        stack.origin.respond("/1", status, "uncommitted");
        stack.proxy.client().pipeline(["DEL item:1", "GET item:1"]);
        stack.origin.set("/1", "committed");
        eventually("it is served", || stack.proxy.call("GET item:1") == bulk("committed"));
    }
}

#[test]
fn a_load_that_outlasts_the_time_is_stored_for_a_second() {
    let stack = Stack::start("settle = '1m'");
    let mark = LEASE_KEY.replace("}l:", "}s:");
    stack.origin.set("/1", "uncommitted");
    stack.redis.client().ok(["SET", &mark, "", "PX", "1500"]);
    let (mut early, gate) = stack.begin_load(&stack.proxy);
    eventually("the time is up", || stack.redis.call(["EXISTS", &mark]).int() == 0);
    stack.origin.set("/1", "committed");
    gate.open();
    assert_eq!(early.read(), bulk("uncommitted"));
    assert!(matches!(stack.redis.call("PTTL item:1").int(), -2 | 0..=1000));
    eventually("it is replaced", || stack.proxy.call("GET item:1") == bulk("committed"));
}

#[test]
fn by_default_it_follows_a_delete_for_two_seconds_and_no_other_write() {
    let stack = Stack::start("");
    stack.origin.script(|_| (200, "loaded".into()));
    stack.proxy.client().pipeline(["DEL item:1", "GET item:1", "SET item:2 mine XX", "GET item:2"]);
    assert!(matches!(stack.redis.call("PTTL item:1").int(), -2 | 0..=2000));
    assert!(stack.redis.call("TTL item:2").int() > 3000);
}

#[test]
fn a_write_that_changes_nothing_does_not_let_a_raised_ttl_keep_a_doubted_value() {
    let stack = Stack::start("settle = '4s'");
    stack.origin.script(|_| (200, "loaded".into()));
    let mut client = stack.proxy.client();
    client.pipeline(["DEL item:1", "DEL item:2", "GET item:2", "GET item:1"]);
    client.ok("SET item:2 mine EX 100");
    assert_eq!([client.call("SETNX item:1 mine").int(), client.call("EXPIRE item:1 100").int()], [0, 1]);
    eventually("the doubted value has gone", || stack.redis.call("EXISTS item:1").int() == 0);
    assert_eq!(stack.redis.call("GET item:2"), bulk("mine"));
}

#[test]
fn a_value_that_replaced_a_doubted_one_straight_in_redis_is_left_alone() {
    let stack = Stack::start("settle = '4s'");
    stack.origin.script(|_| (200, "loaded".into()));
    let mut client = stack.proxy.client();
    client.pipeline(["DEL item:1", "GET item:1"]);
    stack.redis.client().ok("SET item:1 mine EX 100");
    // This key is doubted later, so its end shows that the first one's time is up too.
    client.pipeline(["DEL item:2", "GET item:2"]);
    assert_eq!(client.call("EXPIRE item:2 100").int(), 1);
    eventually("the doubted value has gone", || stack.redis.call("EXISTS item:2").int() == 0);
    assert_eq!(stack.redis.call("GET item:1"), bulk("mine"));
}

#[test]
fn a_doubted_value_whose_ttl_was_raised_goes_while_its_slot_migrates() {
    let (cluster, origin) = (Cluster::start(), Origin::start());
    origin.script(|_| (200, "loaded".into()));
    let proxy = Proxy::start(&cluster.url(), &item_config(&origin, "settle = '4s'"));
    let mut client = proxy.client();
    client.pipeline(["DEL item:1", "GET item:1"]);
    assert_eq!(client.call("EXPIRE item:1 100").int(), 1);
    let moving = cluster.begin_move("item:1");
    moving.carry("item:1");
    eventually("the doubted value has gone", || client.call("EXISTS item:1").int() == 0);
}
