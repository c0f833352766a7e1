//! What proxies keep in Redis, format 1. Versions run side by side in an upgrade, so none of this may change.

use crate::support::*;

#[test]
fn the_proxy_writes_it() {
    let stack = Stack::start("settle = '1m'");
    stack.proxy.allow("a load failed");
    let (mut redis, mut listener) = (stack.redis.client(), stack.redis.client());
    listener.call("SUBSCRIBE herdgate:wake");

    let (mut reader, gate) = stack.begin_load(&stack.proxy);
    assert_eq!(redis.call("KEYS *"), array([bulk("herdgate:{54780}l:item:1")]));
    let lease = redis.call(["GET", LEASE_KEY]).text();
    assert!(lease.strip_prefix('L').is_some_and(|token| token.len() == 32), "{lease}");
    assert!((40_000..=60_000).contains(&redis.call(["PTTL", LEASE_KEY]).int()));
    gate.open();
    assert_eq!((reader.read(), redis.call(["GET", LEASE_KEY])), (nil(), bulk("A")));
    assert_eq!(listener.read().items()[2], bulk("0:item:1"));

    stack.proxy.call("DEL item:1");
    assert_eq!(redis.call("KEYS *"), array([bulk("herdgate:{54780}s:item:1")]));
    assert!(redis.call("GET herdgate:{54780}s:item:1").int() > 0);

    stack.origin.respond("/1", 500, "");
    assert!(stack.proxy.call("GET item:1").is_error());
    assert_eq!(redis.call(["GET", LEASE_KEY]), bulk("F1:the origin answered with HTTP status 500"));
    assert!((1..=10_000).contains(&redis.call(["PTTL", LEASE_KEY]).int()));
}

#[test]
fn a_doubted_value_has_a_note_until_the_next_load() {
    let (stack, note) = (Stack::start("settle = '1m'"), LEASE_KEY.replace("}l:", "}d:"));
    let mut redis = stack.redis.client();
    stack.origin.set("/1", "abc");
    stack.proxy.client().pipeline(["DEL item:1", "GET item:1"]);
    let text = redis.call(["GET", &note]).text();
    let (guard, digest) = text.split_once(' ').unwrap();
    assert_eq!((guard.parse::<u64>().is_ok(), digest), (true, "a9993e364706816aba3e25717850c26c9cd0d89d"));
    assert!((40..=70).contains(&redis.call(["TTL", &note]).int()));

    redis.call(["DEL", "item:1", &LEASE_KEY.replace("}l:", "}s:")]);
    stack.proxy.call("GET item:1");
    assert_eq!(redis.call("KEYS *"), array([bulk("item:1")]));
}

#[test]
fn names_follow_the_prefix_and_the_database() {
    let stack = Stack::start("db = 3\nabsent_ttl = 0\n[redis]\nkey_prefix = 'hg/'");
    let (mut redis, mut listener) = (stack.redis.client(), stack.redis.client());
    listener.call("SUBSCRIBE hg/wake");
    redis.ok("SELECT 3");
    let (gate, mut reader) = (stack.origin.hold(), stack.proxy.client());
    reader.send_all(["SELECT 3", "GET item:1"]);
    gate.reached();
    let lease = redis.call("GET hg/{54780}l:item:1").text();
    gate.open();
    assert_eq!(listener.read().items()[2], bulk("3:item:1"));
    assert_eq!(redis.call("GET hg/{54780}l:item:1").text(), lease.replacen('L', "N", 1));
}

#[test]
fn the_proxy_reads_it() {
    let stack = Stack::start("");
    stack.origin.set("/1", "loaded");
    let mut redis = stack.redis.client();
    let mut read = |record: &str| {
        redis.ok(["SET", LEASE_KEY, record]);
        // A failure's age is ten seconds less its TTL, so with this one it stays new.
        redis.call(["EXPIRE", LEASE_KEY, "60"]);
        stack.proxy.call("GET item:1")
    };
    assert_eq!(read("A"), nil());
    assert_eq!(read("Vkept"), bulk("kept"));
    assert!(read("F2:it broke: badly").error().ends_with("rule item: it broke: badly"));
    assert_eq!(stack.origin.fetches(), 0);
    assert_eq!(read("Nsomeone"), bulk("loaded"));
}

#[test]
fn the_proxy_waits_for_a_lease_and_looks_again_at_each_wake_message() {
    let stack = Stack::start("");
    let mut redis = stack.redis.client();
    redis.ok(["SET", LEASE_KEY, "Lsomeone"]);
    let mut waiter = stack.proxy.ask("GET item:1");
    // By polling alone, this many looks take longer than the test waits.
    eventually("it has looked often", || {
        for _ in 0..10 {
            redis.call("PUBLISH herdgate:wake 0:item:1");
            std::thread::sleep(millis(1));
        }
        stack.redis.calls("evalsha") > 120
    });
    redis.ok(["SET", LEASE_KEY, "Nsomeone"]);
    assert_eq!((waiter.read(), stack.origin.fetches()), (nil(), 0));
}

#[test]
fn a_rule_that_a_change_may_clear_lists_each_key_before_it_fetches_it() {
    let database = format!("url = 'postgres://app@127.0.0.1:{}/shop'", databases::free_port());
    let (redis, origin) = (Redis::start(), Origin::start());
    let config = item_config(&origin, "invalidate = [{ origin = 'db', table = 'item' }]");
    let proxy = Proxy::start(&redis.url(), &format!("origins.db = {{ {database} }}\n{config}"));
    // The database is never there.
    proxy.allow("");
    let (gate, mut redis) = (origin.hold(), redis.client());
    let mut reader = proxy.ask("GET item:1");
    gate.reached();
    let index = redis.call("KEYS herdgate:{*}i:item").items()[0].text();
    let score = |redis: &mut Client| redis.call(["ZSCORE", &index, "item:1"]).text().parse::<f64>().unwrap();
    let (first, now) = (score(&mut redis), redis.call("TIME").items()[0].text().parse::<f64>().unwrap());
    assert!((3600.0..4000.0).contains(&(first / 1e6 - now)), "{first}");
    assert!(redis.call(["TTL", &index]).int() > 80_000);
    gate.open();
    reader.read();

    redis.call(["ZADD", &index, "1", "item:expired", "-1", ""]);
    let gate = origin.hold();
    reader.send_all(["DEL item:1", "GET item:1"]);
    gate.reached();
    assert!(score(&mut redis) > first);
    assert_eq!(redis.call(["ZRANGE", &index, "0", "-1"]), array([bulk(""), bulk("item:1")]));
}
