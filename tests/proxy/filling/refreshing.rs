//! `refresh_ahead`: one reader rebuilds a value near its end, and the others get it from beside its key.

use super::*;

/// With this time-out, and no build seen yet, a value with less than 15 minutes left is near its end.
fn refreshing<const N: usize>(more: &str) -> (Redis, [Proxy; N]) {
    fleet(&format!("{PATIENT}\nrefresh_ahead = true\n{more}"))
}

/// Stores `old` straight in Redis for `life`, and returns the client that is handed its refresh.
#[track_caller]
fn refresher(redis: &Redis, proxy: &Proxy, life: &str) -> Client {
    let mut client = proxy.client();
    redis.client().ok(format!("SET item:1 old {life}"));
    eventually("a reader gets the miss", || client.call("GET item:1") == nil());
    client
}

#[test]
fn one_reader_gets_the_miss_and_can_store_with_nx_while_the_others_get_the_old_value() {
    let (redis, proxies) = refreshing::<2>("");
    let mut builder = refresher(&redis, &proxies[0], "EX 100");
    assert_eq!(Herd::send(&proxies, 20, "GET item:1").reply(), bulk("old"));
    assert_eq!(proxies[1].call("MGET none item:1"), array([nil(), bulk("old")]));
    builder.ok("SET item:1 new NX EX 36000");
    assert_eq!((proxies[1].call("GET item:1"), redis.call("KEYS *")), (bulk("new"), array([bulk("item:1")])));
}

#[test]
fn a_value_far_from_its_end_or_without_one_is_left_alone() {
    let (redis, [proxy]) = refreshing("");
    redis.client().pipeline(["SET item:1 young EX 36000", "SET item:2 endless"]);
    assert_eq!(proxy.call("MGET item:1 item:2"), array([bulk("young"), bulk("endless")]));
    assert_eq!(redis.call("DBSIZE").int(), 2);
}

#[test]
fn a_value_whose_whole_life_is_within_the_window_is_kept_for_half_of_it() {
    let (redis, [proxy]) = refreshing("");
    let mut client = proxy.client();
    client.ok("SET item:1 short EX 100");
    assert!((30..=50).contains(&redis.call(["TTL", BUILD_KEY]).int()));
    let looks = redis.calls("evalsha");
    eventually("refreshes were asked for", || {
        assert_eq!(client.call("GET item:1"), bulk("short"));
        redis.calls("evalsha") > looks + 2
    });
    redis.call(["DEL", BUILD_KEY]);
    eventually("a reader gets the miss", || client.call("GET item:1") == nil());
}

#[test]
fn the_copy_ends_with_the_applications_ttl_and_readers_then_wait() {
    let (redis, [proxy]) = refreshing("");
    let mut builder = refresher(&redis, &proxy, "EX 100");
    assert!((70..=100).contains(&redis.call(["TTL", COPY_KEY]).int()));
    redis.call(["PEXPIRE", COPY_KEY, "0"]);
    let mut waiter = waiter(&proxy, "item:1");
    builder.ok("SET item:1 new");
    assert_eq!(waiter.read(), bulk("new"));
}

#[test]
fn a_deletion_through_any_proxy_removes_the_copy_before_it_is_acknowledged() {
    let (redis, [first, second]) = refreshing("");
    for write in ["DEL item:1", "MULTI; UNLINK item:1; EXEC", "FLUSHDB"] {
        redis.client().ok("FLUSHALL");
        refresher(&redis, &first, "EX 100");
        assert_eq!(first.call("GET item:1"), bulk("old"));
        second.client().pipeline(write.split(';'));
        assert_eq!((redis.call(["GET", COPY_KEY]), first.call("GET item:1")), (nil(), nil()), "{write}");
    }
}

#[test]
fn a_read_behind_a_deletion_in_one_pipeline_does_not_get_the_copy() {
    let (redis, [proxy]) = refreshing("");
    refresher(&redis, &proxy, "EX 100");
    assert_eq!(proxy.client().pipeline(["DEL item:1", "GET item:1"])[1], nil());
}

#[test]
fn a_refresh_that_timed_out_is_handed_to_the_next_reader() {
    let (redis, [proxy]) = refreshing("");
    refresher(&redis, &proxy, "EX 100");
    redis.call(["PEXPIRE", BUILD_KEY, "29000"]);
    builder(&proxy, "item:1");
    assert_eq!(proxy.call("GET item:1"), bulk("old"));
}

#[test]
fn redis_decides_who_may_read_the_copy() {
    let (redis, [proxy]) = refreshing("");
    redis.client().pipeline(["ACL SETUSER ann on >pw ~item:* +get", "ACL SETUSER bob on >pw ~other +@all"]);
    refresher(&redis, &proxy, "EX 100");
    let read_as = |user| proxy.client().pipeline([format!("AUTH {user} pw"), "GET item:1".into()]).remove(1);
    assert_eq!(read_as("ann"), bulk("old"));
    assert!(read_as("bob").error().starts_with("NOPERM"));
}

#[test]
fn the_near_cache_keeps_neither_a_value_near_its_end_nor_its_copy() {
    let (redis, [proxy, other]) = refreshing("near_ttl = '1h'");
    other.allow("the near cache is off");
    proxy.allow("the near cache is off").wait_for_metric("near_live", 1);
    refresher(&redis, &proxy, "EX 100");
    let mut client = proxy.client();
    assert_eq!([client.call("GET item:1"), client.call("GET item:1")], [bulk("old"), bulk("old")]);
    // The key is missing already, so Redis announces nothing.
    other.call("DEL item:1");
    assert_eq!(client.call("GET item:1"), nil());
}
