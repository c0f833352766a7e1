//! What such rules keep in Redis. Versions run side by side in an upgrade, so none of this may change.

use super::*;

#[test]
fn the_proxy_writes_it() {
    let (redis, [proxy]) = fleet(&format!("{PATIENT}\nsettle = '1m'"));
    let (mut redis, mut listener) = (redis.client(), redis.client());
    listener.call("SUBSCRIBE herdgate:wake");

    let mut builder = builder(&proxy, "item:1");
    assert_eq!(redis.call("KEYS *"), array([bulk(RECORD_KEY)]));
    assert!((570..=601).contains(&redis.call(["TTL", RECORD_KEY]).int()));
    // The record's id and that of the last call are random.
    let record = redis.call(["GET", RECORD_KEY]).text();
    let id = record.split(' ').next().unwrap();
    assert_eq!(record, format!("{id} 601001 {id} 1 0 1 0 0 1 1 1 1 0 0 0 0 0 0 0 0 0 0 0 1 1"));

    let _waiter = waiter(&proxy, "item:1");
    builder.ok("SET item:1 built");
    assert_eq!(listener.read().items()[2], bulk("0:item:1"));

    builder.call("DEL item:1");
    let mark = RECORD_KEY.replace("}f:", "}s:");
    assert!(redis.call(["GET", &mark]).int() > 0 && (30..=60).contains(&redis.call(["TTL", &mark]).int()));
    builder.call("GET item:1");
    let message = listener.read().items()[2].text();
    assert!(matches!(message.split(' ').collect::<Vec<_>>()[..], ["doubt", _, _, "0:item:1"]), "{message}");
}

#[test]
fn the_proxy_reads_it() {
    let (redis, [proxy]) = fleet(PATIENT);
    let mut redis = redis.client();
    redis.ok(planted_build(RECORD_KEY, 0));
    let mut waiter = waiter(&proxy, "item:1");
    redis.ok("SET item:1 built");
    assert_eq!((waiter.read(), proxy.metric("builds_total")), (bulk("built"), 0));
}

#[test]
fn the_side_keys_of_the_last_release_and_an_unknown_record_hold_nobody() {
    let (redis, [proxy]) = fleet(PATIENT);
    for (side, content) in [("}b:", "Bsomeone"), ("}k:", "old"), ("}f:", "unknown")] {
        redis.client().ok(["SET", &RECORD_KEY.replace("}f:", side), content, "EX", "600"]);
    }
    builder(&proxy, "item:1");
    waiter(&proxy, "item:1");
}

#[test]
fn a_proxy_that_still_has_a_loader_for_the_key_is_not_disturbed() {
    let stack = Stack::start("");
    let filled = Proxy::start(&stack.redis.url(), &config(PATIENT));
    stack.origin.set("/1", "loaded");
    let (mut reader, gate) = stack.begin_load(&stack.proxy);
    builder(&filled, "item:1");
    let mut waiter = waiter(&filled, "item:1");
    gate.open();
    assert_eq!((reader.read(), waiter.read()), (bulk("loaded"), bulk("loaded")));
}

#[test]
fn a_doubted_write_that_answers_no_listed_nil_counts_as_older_than_the_last_invalidation() {
    let (redis, [proxy]) = fleet(PATIENT);
    // In its third round, a nil that is not in the list may still be answered.
    let record = "7 60001 0 0 0 3 0 0 0 0 0 0 0 0 0 0 60001 0 60001 0 0 0 0";
    redis.client().ok(["SET", RECORD_KEY, record, "PX", "60000"]);
    let mut listener = redis.client();
    listener.call("SUBSCRIBE herdgate:wake");
    proxy.client().ok("SET item:1 old");
    let record = redis.call(["GET", RECORD_KEY]).text();
    assert_eq!(record.split(' ').nth(14), Some("2"), "{record}");
    // Its guards look halfway through its second too, for a value that has replaced it unannounced.
    let message = listener.read().items()[2].text();
    assert!(message.ends_with(" 500 0:item:1"), "{message}");
}
