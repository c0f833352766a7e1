//! Large values, long pipelines and clients that do not read.

use super::*;

const MIB: usize = 1 << 20;

#[test]
fn a_large_value_and_a_long_reply_pass_intact() {
    let (redis, proxy) = plain("");
    let crowd = Crowd::gather(&proxy);
    let mut client = crowd.admit(&redis, proxy.client());
    let value: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat(100_000);
    client.ok([&b"SET"[..], b"k", &value]);
    assert_eq!(client.call("GET k"), bulk(&value));

    let elements: Vec<_> = (0..100_000).map(|number| number.to_string()).collect();
    client.call([vec!["RPUSH".into(), "l".into()], elements.clone()].concat());
    assert_eq!(client.call("LRANGE l 0 -1"), array(elements.iter().map(bulk)));
}

#[test]
fn deeply_nested_replies_pass() {
    let (redis, proxy) = plain("");
    let script = ["EVAL", "local t = {} for i = 1, 2000 do t = {t} end return t", "0"];
    assert_eq!(proxy.call(script), redis.call(script));
}

#[test]
fn a_client_may_write_a_whole_pipeline_before_it_reads() {
    let stack = Stack::start("");
    stack.origin.set("/1", "one");
    let crowd = Crowd::gather(&stack.proxy);
    let mut client = crowd.admit(&stack.redis, stack.proxy.client());
    // Each way far more than the sockets' buffers hold.
    let (filler, rounds) = ("x".repeat(1000), 20_000);
    let round = [["GETSET", "k", &filler].encode(), "INCR n".encode(), "GET item:1".encode()].concat();
    client.write(round.repeat(rounds));
    for count in 1..=rounds {
        let replies = client.read_many(3);
        assert_eq!((replies[1].int(), &replies[2]), (count as i64, &bulk("one")));
    }
}

#[test]
fn the_replies_of_a_stalled_reader_wait_in_redis() {
    let (redis, proxy) = plain("");
    let value = vec![b'x'; MIB / 4];
    redis.client().ok([&b"SET"[..], b"k", &value]);
    let crowd = Crowd::gather(&proxy);
    let [mut stalled, mut other] = [(); 2].map(|()| crowd.admit(&redis, proxy.client()));
    stalled.send_all(["GET k"; 400]);
    eventually("Redis has run them all", || redis.calls("get") == 400);
    for count in 1..200 {
        assert_eq!(other.call("INCR n").int(), count);
    }
    assert!(redis.unsent_bytes() > 50 * MIB);
    let expected = bulk(&value);
    assert!((0..400).all(|_| stalled.read() == expected));
}

#[test]
fn the_output_limit_of_redis_closes_a_subscriber_that_does_not_read() {
    let redis = Redis::with(&["client-output-buffer-limit pubsub 1mb 0 0"]);
    let proxy = Proxy::start(&redis.url(), "");
    let (mut stalled, mut publisher) = (proxy.client(), proxy.client());
    stalled.call("SUBSCRIBE news");
    // The messages are small because Valkey 9 does not always count large ones against the limit.
    let message = "x".repeat(10_000);
    assert!((0..10_000).any(|_| publisher.call(["PUBLISH", "news", &message]).int() == 0));
    stalled.read_to_end();
}

#[test]
fn an_unread_mget_of_matching_keys_waits_in_redis() {
    let (stack, value) = (Stack::start(LOGICAL), vec![b'x'; MIB]);
    stack.origin.set("/2", "loaded");
    stack.redis.client().ok([&b"SET"[..], b"item:1", &value]);
    let keys = [&["item:1"; 99][..], &["item:2"]].concat();
    let mut client = stack.proxy.ask([&["MGET"], &keys[..]].concat());
    // The header shows that the proxy has held all that it will.
    assert!(!client.is_silent_for(PATIENCE));
    assert!(stack.redis.unsent_bytes() > 50 * MIB);
    assert!(client.read() == array(vec![bulk(&value); 99].into_iter().chain([bulk("loaded")])));
}

#[test]
fn a_failed_load_is_the_reply_to_mget_or_an_element_of_one_too_large_to_hold() {
    let (stack, value) = (Stack::start(""), vec![b'x'; 8 * MIB]);
    stack.proxy.allow("load");
    stack.origin.respond("/2", 500, "");
    stack.redis.client().ok([&b"MSET"[..], b"item:1", &value, b"small", b"s"]);
    let mut client = stack.proxy.client();
    assert!(client.call("MGET small item:2 small").error().contains("status 500"));
    let elements = client.call("MGET item:1 item:2 small").items();
    assert!(
        elements[0] == bulk(&value) && elements[1].error().contains("status 500") && elements[2] == bulk("s")
    );
}

#[test]
fn a_herd_that_reads_late_gets_its_large_value_whole() {
    let (stack, value) = (Stack::start("stale_for = '1h'"), vec![b'x'; MIB]);
    stack.proxy.allow("load");
    stack.origin.respond("/1", 500, "");
    // A fresh value is passed on. An expired one is held by every reader, in case the load fails.
    for seconds in ["9000", "60"] {
        stack.redis.client().ok([&b"SET"[..], b"item:1", &value, b"EX", seconds.as_bytes()]);
        let mut herd = Herd::send(&[&stack.proxy], 100, "GET item:1");
        assert!(herd.0.iter_mut().rev().all(|client| client.read() == bulk(&value)));
    }
}

#[test]
fn requests_with_very_many_matching_keys_are_served() {
    let stack = Stack::start(LOGICAL);
    let keys: Vec<_> = (0..20_000).map(|id| format!("item:{id}")).collect();
    let with = |name: &str, args: Vec<String>| [vec![name.to_owned()], args].concat();
    let mut client = stack.proxy.client();
    client.ok(with("MSET", keys.iter().flat_map(|key| [key.clone(), key.clone()]).collect()));
    assert!(client.call(with("MGET", keys.clone())) == array(keys.iter().map(bulk)));
    assert_eq!(client.call(with("DEL", keys)).int(), 20_000);
    assert_eq!((stack.proxy.metric("revocations_total"), stack.origin.fetches()), (40_000, 0));
}

#[test]
fn a_transaction_with_more_keys_than_are_remembered_still_stops_their_loads() {
    let stack = Stack::start("");
    stack.origin.set("/1", "old");
    let (_reader, gate) = stack.begin_load(&stack.proxy);
    let (mut client, long) = (stack.proxy.client(), format!("DEL item:{}", "9".repeat(1000)));
    client.pipeline(["MULTI", "DEL item:1"].into_iter().chain([long.as_str(); 9000]));
    assert_eq!(stack.redis.call(["EXISTS", LEASE_KEY]).int(), 0);
    assert_eq!(client.call("EXEC").items().len(), 9001);
    stack.origin.set("/1", "new");
    gate.open();
    assert_eq!(client.call("GET item:1"), bulk("new"));
}

#[test]
fn many_subscribers_get_a_large_message_whole() {
    let (redis, proxy) = plain("");
    let (mut herd, message) = (Herd::send(&[&proxy], 60, "SUBSCRIBE news"), vec![b'x'; MIB]);
    herd.replies();
    assert_eq!(redis.call([&b"PUBLISH"[..], b"news", &message]).int(), 60);
    assert!(herd.0.iter_mut().rev().all(|client| client.read().items()[2] == bulk(&message)));
}

#[test]
fn a_large_reply_to_a_subscriber_in_resp3_waits_in_redis() {
    let (redis, proxy) = plain("");
    redis
        .client()
        .ok("CONFIG SET client-output-buffer-limit".split(' ').chain(["pubsub 0 0 0"]).collect::<Vec<_>>());
    let element = vec![b'x'; MIB];
    redis.client().pipeline([[&b"RPUSH"[..], b"list", &element]; 80]);
    let mut client = proxy.client().speaking(3);
    client.call("SUBSCRIBE news");
    client.send("LRANGE list 0 -1");
    assert!(!client.is_silent_for(PATIENCE));
    assert!(redis.unsent_bytes() > 50 * MIB);
    assert_eq!(client.read().items().len(), 80);
}
