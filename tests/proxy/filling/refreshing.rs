//! `refresh_ahead`: one reader gets nil for a hot string near its end, and the key stays where it is.

use super::*;

/// Stores `41` for a second, as a build of 100 ms would, and reads `key` until that gives nil. The result says whether
/// the key was still there. It then gets a long life, so that the rest of a test need not hurry.
fn misses_early(direct: &mut Client, writer: &mut Client, reader: &mut Client, key: &str) -> bool {
    std::thread::sleep(millis(100));
    writer.ok(["SET", key, "41", "PX", "1000"]);
    while !reader.call(["GET", key]).is_nil() {
        std::thread::sleep(millis(2));
    }
    direct.call(["EXPIRE", key, "100"]).int() == 1
}

/// Returns the reader once it has been handed the refresh of `item:1`. A busy machine may miss the time, and tries again.
#[track_caller]
fn refresher(mut direct: Client, proxy: &Proxy, mut reader: Client) -> Client {
    assert_eq!(reader.call("GET item:1"), nil());
    eventually("a reader gets the miss", || {
        misses_early(&mut direct, &mut proxy.client(), &mut reader, "item:1")
    });
    reader
}

#[test]
fn one_reader_gets_the_miss_while_the_others_get_the_old_value() {
    on_each_topology(PATIENT, |direct, proxies| {
        let mut builder = refresher(direct.client(), &proxies[0], proxies[0].client());
        assert_eq!(Herd::send(proxies, 20, "GET item:1").reply(), bulk("41"));
        builder.ok("SET item:1 new EX 3600");
        assert_eq!(
            (proxies[1].call("GET item:1"), direct.call("TTL item:1").int() > 3000),
            (bulk("new"), true)
        );
    });
}

#[test]
fn the_first_write_of_a_refresh_that_needs_a_missing_key_succeeds() {
    for (write, stored, ttl) in
        [("SET item:1 @ NX EX 3600", "+OK\r\n", 3000..=3600), ("SETNX item:1 @", ":1\r\n", -1..=-1)]
    {
        let (redis, [proxy]) = fleet(PATIENT);
        let mut builder = refresher(redis.client(), &proxy, proxy.client());
        assert_eq!(run(&mut builder, write, "new"), [stored]);
        assert_eq!(run(&mut builder, write, "second"), run(&mut redis.client(), write, "third"));
        assert_eq!(redis.call("GET item:1"), bulk("new"));
        assert!(ttl.contains(&redis.call("TTL item:1").int()), "{write}");
    }
}

#[test]
fn every_other_command_sees_the_key_during_its_refresh() {
    let (redis, [proxy]) = fleet(PATIENT);
    refresher(redis.client(), &proxy, proxy.client());
    let commands = "KEYS item:*; PERSIST @; EXPIRE @ 500; INCR @; SET @ 7 XX KEEPTTL; GET @; DEL @; GET @";
    let through_proxy = run(&mut proxy.client(), commands, "item:1");
    redis.client().ok("SET item:1 41 EX 100");
    assert_eq!(through_proxy, run(&mut redis.client(), commands, "item:1"));
}

#[test]
fn a_user_who_may_only_read_changes_nothing_by_a_refresh() {
    let (redis, [proxy]) = fleet(PATIENT);
    let mut reader = proxy.client();
    reader.pipeline(["ACL SETUSER ann on >pw ~item:* +get", "AUTH ann pw"]);
    let mut reader = refresher(redis.client(), &proxy, reader);
    assert!(reader.call("SET item:1 hers NX").error().starts_with("NOPERM"));
    assert_eq!((reader.call("GET item:1"), redis.call("GET item:1")), (bulk("41"), bulk("41")));
}

#[test]
fn a_value_that_no_reader_built_a_session_and_a_rule_that_says_no_are_left_alone() {
    for (more, key, missed) in
        [("", "item:1", false), ("", "item:session1", true), ("refresh_ahead = false", "item:1", true)]
    {
        let (redis, [proxy]) = fleet(&format!("{PATIENT}\n{more}"));
        let mut writer = if missed { builder(&proxy, key) } else { proxy.client() };
        assert!(!misses_early(&mut redis.client(), &mut writer, &mut proxy.client(), key), "{more} {key}");
    }
}

#[test]
fn the_near_cache_neither_hides_a_values_end_nor_keeps_it_after_its_refresh() {
    let (redis, [proxy]) = fleet(&format!("{PATIENT}\nnear_ttl = '1h'"));
    proxy.allow("the near cache is off").wait_for_metric("near_live", 1);
    let mut builder = refresher(redis.client(), &proxy, proxy.client());
    let (mut reader, before) = (proxy.client(), proxy.metric("reads_total outcome=near"));
    eventually("the old value is near", || {
        assert_eq!(reader.call("GET item:1"), bulk("41"));
        proxy.metric("reads_total outcome=near") > before
    });
    builder.ok("SET item:1 new NX EX 3600");
    assert_eq!(reader.call("GET item:1"), bulk("new"));
}
