//! Every protected read waits, and gets a reply that Redis itself could have given.

use super::*;

/// Each read, and a way in which a library fills its key.
const READS: [(&str, &str); 9] = [
    ("GET @", "SET @ v EX 3600"),
    ("MGET @", "MSET @ v"),
    ("GETEX @ EX 3600", "SET @ v PX 3600000"),
    ("HGET @ a", "HSET @ a 1 b 2; EXPIRE @ 3600"),
    ("HMGET @ a none b", "MULTI; HMSET @ a 1 b 2; EXPIRE @ 3600; EXEC"),
    ("HGETALL @", "EVAL return(redis.call('HSET',KEYS[1],'a',1)) 1 @"),
    ("LRANGE @ 0 -1", "RPUSH @ a b; EXPIRE @ 3600"),
    ("SMEMBERS @", "SADD @ 1 2"),
    ("ZRANGE @ 0 -1 WITHSCORES", "ZADD @ 1.5 a 2 b; EXPIRE @ 3600"),
];

#[test]
fn each_read_waits_for_one_build_in_both_protocols() {
    on_each_topology(PATIENT, |direct, proxies| {
        for protocol in [2, 3] {
            expect_slow_builds(proxies);
            let connect = |proxy: &Proxy| proxy.client().speaking(protocol);
            for (number, (read, fill)) in READS.into_iter().enumerate() {
                let key = neighbour(format!("{protocol}-{number}"));
                let (read, mut builder) = (read.replace('@', &key), connect(&proxies[0]));
                println!("{read} in RESP{protocol}");
                assert_eq!(builder.call(&read), connect(direct).call(&read));
                let waiters = [0, 1].map(|index| held(&proxies[index], connect(&proxies[index]), &read));
                let missing = connect(direct).call(&read);
                run(&mut builder, fill, &key);
                let stored = connect(direct).call(&read);
                assert_ne!(stored, missing);
                assert_eq!(waiters.map(|mut waiter| waiter.read()), [stored.clone(), stored]);
            }
        }
        let nils = |proxy: &Proxy| proxy.metric("builds_total") + proxy.metric("duplicate_builds_total");
        assert_eq!([nils(&proxies[0]), nils(&proxies[1])], [2 * READS.len() as u64, 0]);
    });
}

#[test]
fn a_field_or_a_range_that_a_stored_key_lacks_is_no_miss() {
    let (redis, [proxy]) = fleet(PATIENT);
    redis.client().pipeline(["HSET item:h a 1", "RPUSH item:l a", "ZADD item:z 1 a"]);
    for read in ["HGET item:h none", "HMGET item:h x y", "LRANGE item:l 5 9", "ZRANGE item:z 5 9"] {
        assert_eq!(Herd::send(&[&proxy], 3, read).reply(), redis.call(read), "{read}");
    }
    assert_eq!((proxy.metric("builds_total"), redis.call("KEYS herdgate:*")), (0, array([])));
}

#[test]
fn a_woken_mget_is_not_torn() {
    let (redis, [proxy]) = fleet(PATIENT);
    redis.client().ok("SET item:2 1");
    let mut builder = builder(&proxy, "item:1");
    let mut reader = held(&proxy, proxy.client(), "MGET item:1 item:2");
    builder.ok("MSET item:1 2 item:2 2");
    assert_eq!(reader.read(), array(["2", "2"].map(bulk)));
}

#[test]
fn the_reads_behind_a_woken_one_see_what_was_written_before_its_key() {
    let (_redis, [proxy]) = fleet(PATIENT);
    let (mut builder, mut reader) = (builder(&proxy, "item:1"), proxy.client());
    reader.send_all(["GET item:1", "GET body"]);
    proxy.wait_for_metric("waiters", 1);
    builder.ok("SET body text");
    builder.ok("SET item:1 ready");
    assert_eq!(reader.read_many(2), ["ready", "text"].map(bulk));
}

#[test]
fn a_read_does_not_see_a_write_that_follows_it_in_its_pipeline() {
    for pipeline in ["GET @; SET @ mine", "MGET @; APPEND @ mine", "GET @; MULTI; SET @ mine; EXEC"] {
        let (redis, [proxy]) = fleet(PATIENT);
        builder(&proxy, "item:1");
        assert_eq!(run(&mut proxy.client(), pipeline, "item:1"), run(&mut redis.client(), pipeline, "other"));
    }
}

#[test]
fn a_sliding_expiry_does_not_end_the_build() {
    let (_redis, [proxy]) = fleet(PATIENT);
    let (sliding, mut builder) = (["GET item:1", "EXPIRE item:1 60"], proxy.client());
    assert_eq!(builder.pipeline(sliding)[0], nil());
    let mut herd = Herd((0..20).map(|_| proxy.client()).collect());
    herd.0.iter_mut().for_each(|reader| assert_eq!(reader.send_all(sliding), 2));
    proxy.wait_for_metric("waiters", 20);
    builder.ok("SET item:1 built");
    assert_eq!((herd.reply(), proxy.metric("builds_total")), (bulk("built"), 1));
}

#[test]
fn a_woken_read_is_tracked_for_the_clients_own_cache() {
    let (redis, [proxy]) = fleet(PATIENT);
    let (mut builder, mut reader) = (builder(&proxy, "item:1"), proxy.client().speaking(3));
    reader.ok("CLIENT TRACKING ON OPTIN");
    reader.ok("CLIENT CACHING YES");
    let mut reader = held(&proxy, reader, "GET item:1");
    builder.ok("SET item:1 built");
    // The write also ends the tracking of the first read, in a push that may come before or after the value.
    while reader.read() != bulk("built") {}
    reader.send("PING");
    while reader.read() != "+PONG\r\n" {}
    redis.client().ok("SET item:1 changed");
    assert_eq!(reader.read().items(), [bulk("invalidate"), array([bulk("item:1")])]);
}

#[test]
fn the_values_that_a_reader_waited_for_are_not_held_in_the_proxy() {
    const KEYS: usize = 100;
    let (redis, [proxy]) = fleet(PATIENT);
    let mget: String = (0..KEYS).fold("MGET".into(), |mget, id| format!("{mget} item:{id}"));
    proxy.call(&mget);
    let mut reader = proxy.ask(&mget);
    proxy.wait_for_metric("waiters", KEYS as u64);
    let before = proxy.process.peak_memory();
    let script = "for id = 0, ARGV[1] - 1 do redis.call('SETRANGE', 'item:' .. id, 2 ^ 20, id) end";
    redis.call(["EVAL", script, "0", &KEYS.to_string()]);
    proxy.wait_for_metric("waiters", 0);
    assert!(reader.read().0.len() > KEYS << 20);
    let grown = proxy.process.peak_memory() - before;
    assert!(grown < (KEYS << 20) / 2, "the proxy grew by {grown} bytes");
}
