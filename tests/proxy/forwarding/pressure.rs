//! Large values, long pipelines and clients that do not read.

use super::*;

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
    const MIB: usize = 1 << 20;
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
    let list = redis.call("CLIENT LIST").text();
    let held = list.split(' ').filter_map(|field| field.strip_prefix("omem=")?.parse::<usize>().ok());
    assert!(held.sum::<usize>() > 50 * MIB, "{list}");
    let expected = bulk(&value);
    assert!((0..400).all(|_| stalled.read() == expected));
}

#[test]
fn the_output_limit_of_redis_closes_a_subscriber_that_does_not_read() {
    let redis = Redis::with(&["client-output-buffer-limit pubsub 1mb 0 0"]);
    let proxy = Proxy::start(&redis.url(), "");
    let (mut stalled, mut publisher) = (proxy.client(), proxy.client());
    stalled.call("SUBSCRIBE news");
    let message = "x".repeat(100_000);
    assert!((0..1000).any(|_| publisher.call(["PUBLISH", "news", &message]).int() == 0));
    stalled.read_to_end();
}
