//! Pools, shared connections and pipelines: nobody waits for a build that their own wait holds up.

use super::*;

/// A connection on which another thread's `INCR n` has come behind a waiting read of `item:1`.
#[track_caller]
fn crowded(proxy: &Proxy) -> Client {
    let mut shared = waiter(proxy, "item:1");
    shared.send("INCR n");
    shared
}

/// Uses up the two nils that a proxy spares for such readers.
#[track_caller]
fn take_spare_nils(proxy: &Proxy) {
    for _ in 0..2 {
        assert_eq!(crowded(proxy).read_many(2)[0], nil());
    }
    assert_eq!(proxy.metric("duplicate_builds_total cause=shared_connection"), 2);
}

#[test]
fn the_builders_second_read_gets_nil_and_its_third_waits_for_the_write_behind_it() {
    let (redis, [proxy]) = fleet(PATIENT);
    let mut shared = builder(&proxy, "item:1");
    assert_eq!(shared.call("GET item:1"), nil());
    assert_eq!(proxy.metric("duplicate_builds_total cause=second_read"), 1);
    let mut shared = held(&proxy, shared, "GET item:1");
    shared.send("SET item:1 built");
    assert_eq!(shared.read_many(2), [bulk("built"), Reply(b"+OK\r\n".into())]);
    assert_eq!(redis.call("GET item:1"), bulk("built"));
}

#[test]
fn writes_that_arrive_together_each_end_their_build() {
    let (redis, [proxy]) = fleet(PATIENT);
    let mut clients: Vec<_> = (0..20).map(|_| proxy.client()).collect();
    // First no written key has a build, then one has, and then all have.
    for (round, builders) in [0, 1, 20].into_iter().enumerate() {
        let key = |number| format!("item:{round}-{number}");
        (0..builders).for_each(|number| drop(builder(&proxy, &key(number))));
        assert_eq!(redis.call("KEYS herdgate:*").items().len(), builders);
        proxy.signal("STOP");
        (0..).zip(&mut clients).for_each(|(number, client)| client.send(["SET", &key(number), "built"]));
        proxy.signal("CONT");
        clients.iter_mut().for_each(|client| assert_eq!(client.read(), Reply(b"+OK\r\n".into())));
        assert_eq!(redis.call("KEYS herdgate:*"), array([]));
    }
}

#[test]
fn each_proxy_releases_two_readers_with_requests_behind_them_and_holds_the_rest() {
    let (redis, proxies) = fleet::<2>(PATIENT);
    let mut builder = builder(&proxies[0], "item:1");
    let mut alone = waiter(&proxies[0], "item:1");
    proxies.iter().for_each(take_spare_nils);
    let herd = [0, 0, 1, 1].map(|index| crowded(&proxies[index]));
    eventually("the requests behind them have run", || redis.call("GET n") == bulk("8"));
    builder.ok("SET item:1 built");
    assert_eq!(alone.read(), bulk("built"));
    for mut shared in herd {
        assert_eq!((shared.read(), shared.read().int() > 4), (bulk("built"), true));
    }
    assert_eq!(proxies.each_ref().map(|proxy| proxy.metric("duplicate_builds_total")), [2, 2]);
}

#[test]
fn a_connection_that_had_a_spare_nil_gets_no_other_as_a_second_read() {
    let (_redis, [proxy]) = fleet(PATIENT);
    let mut builder = builder(&proxy, "item:1");
    let mut shared = crowded(&proxy);
    assert_eq!(shared.read_many(2)[0], nil());
    let mut shared = held(&proxy, shared, "GET item:1");
    builder.ok("SET item:1 built");
    assert_eq!(shared.read(), bulk("built"));
}

#[test]
fn a_nil_from_a_build_that_another_proxy_ended_allows_no_second_read_in_the_next() {
    let (redis, proxies) = fleet::<2>(PATIENT);
    expect_slow_builds(&proxies);
    let pooled = builder(&proxies[0], "item:1");
    proxies[1].client().ok("SET item:1 first");
    redis.call("DEL item:1");
    age_build(&redis, 10);
    let mut next = builder(&proxies[1], "item:1");
    let mut pooled = held(&proxies[0], pooled, "GET item:1");
    next.ok("SET item:1 second");
    assert_eq!(pooled.read(), bulk("second"));
}

#[test]
fn an_overdue_build_releases_every_reader_with_requests_behind_it() {
    let (redis, [proxy]) = fleet(PATIENT);
    show_build(&proxy, 4000);
    builder(&proxy, "item:1");
    take_spare_nils(&proxy);
    let herd = [(); 4].map(|()| crowded(&proxy));
    eventually("the requests behind them have run", || redis.call("GET n") == bulk("6"));
    age_build(&redis, 8500);
    assert_eq!(herd.map(|mut shared| shared.read()), [(); 4].map(|()| nil()));
    assert_eq!(proxy.metric("duplicate_builds_total cause=overdue"), 4);
}

#[test]
fn builds_that_need_the_shared_connection_stop_the_waits_there_and_no_others() {
    let (_redis, [proxy]) = fleet("fill_timeout = '500ms'");
    let (mut builder, mut ids) = (proxy.allow("do not wait for").client(), 0..);
    // Reads on one connection, each with another thread's request behind it.
    let crowd = |key: &str| {
        let mut shared = proxy.client();
        for _ in 0..5 {
            shared.send_all([["GET", key], ["GET", "other"]]);
            std::thread::sleep(millis(5));
        }
        assert!(shared.read_many(10).iter().all(Reply::is_nil));
    };
    let mut next_key = || format!("item:{}", ids.next().unwrap());
    eventually("such readers are not held", || {
        let key = next_key();
        assert_eq!(builder.call(["GET", &key]), nil());
        crowd(&key);
        builder.ok(["SET", &key, "built"]);
        proxy.metric("duplicate_builds_total cause=paused") > 0
    });
    assert!(proxy.log().contains("readers on shared connections do not wait"));
    let (key, waits) = (next_key(), proxy.metric("wait_seconds_count"));
    assert_eq!([builder.call(["GET", &key]), proxy.call(["GET", &key])], [nil(), nil()]);
    proxy.wait_for_metric("wait_seconds_count", waits + 1);
}

/// So many connections that name this library and version.
fn connections_of(proxy: &Proxy, [library, version]: [&str; 2], count: usize) -> Herd {
    let hello = [["CLIENT", "SETINFO", "LIB-NAME", library], ["CLIENT", "SETINFO", "LIB-VER", version]];
    let mut herd = Herd((0..count).map(|_| proxy.client()).collect());
    herd.0.iter_mut().for_each(|client| drop(client.pipeline(hello)));
    herd
}

#[test]
fn waiters_leave_room_in_a_pool_that_raises_an_error_when_it_is_empty() {
    for (library, waiting) in
        [(["redis-py", "8.0.1"], 66), (["redis-py", "7.4.0"], 90), (["jedis", "8.0"], 90)]
    {
        let (_redis, [proxy]) = fleet(PATIENT);
        let mut pool = connections_of(&proxy, library, 91);
        let mut lent = pool.0.remove(0);
        assert_eq!(lent.call("GET item:1"), nil());
        pool.0.iter_mut().for_each(|client| client.send("GET item:1"));
        proxy.wait_for_metric("waiters", 90);
        // A pool lends the builder's connection to another request, which may be for another key.
        assert_eq!(lent.call("GET item:2"), nil());
        proxy.wait_for_metric("duplicate_builds_total cause=pool_limit", 90 - waiting);
        proxy.wait_for_metric("waiters", waiting);
        lent.ok("SET item:1 built");
        let served = pool.replies().into_iter().filter(|reply| *reply == bulk("built")).count();
        assert_eq!(served as u64, waiting, "{library:?}");
    }
}

#[test]
fn threads_of_that_library_with_connections_of_their_own_wait_but_for_one_on_another_proxy() {
    let (_redis, proxies) = fleet::<2>(PATIENT);
    let mut herds = proxies.each_ref().map(|proxy| connections_of(proxy, ["redis-py", "8.0.1"], 100));
    let mut builder = herds[0].0.remove(0);
    assert_eq!(builder.call("GET item:1"), nil());
    herds.iter_mut().flat_map(|herd| &mut herd.0).for_each(|client| client.send("GET item:1"));
    proxies.iter().for_each(|proxy| proxy.wait_for_metric("waiters", 99));
    builder.ok("SET item:1 built");
    assert_eq!(herds.map(|mut herd| herd.replies().iter().filter(|reply| reply.is_nil()).count()), [0, 1]);
}

#[test]
fn a_reader_that_is_handed_a_build_waits_for_no_other_key() {
    let (_redis, [proxy]) = fleet(PATIENT);
    builder(&proxy, "item:1");
    assert_eq!(proxy.call("MGET item:2 item:1"), array([nil(), nil()]));
    assert_eq!(proxy.client().pipeline(["GET item:3", "GET item:1"]), [nil(), nil()]);
}

#[test]
fn no_build_is_held_up_behind_a_read_that_waits() {
    let (_redis, [proxy]) = fleet(PATIENT);
    builder(&proxy, "item:1");
    assert_eq!(proxy.client().pipeline(["GET item:1", "GET item:2"]), [nil(), nil()]);
    let mut waiting = waiter(&proxy, "item:1");
    waiting.send("GET item:3");
    assert_eq!((waiting.read_many(2), proxy.metric("builds_total")), (vec![nil(), nil()], 3));
}

#[test]
fn readers_who_miss_the_same_keys_in_opposite_orders_never_wait_for_each_other() {
    let (_redis, proxies) = fleet::<2>(PATIENT);
    std::thread::scope(|scope| {
        for (proxy, order) in proxies.iter().zip([["a", "b"], ["b", "a"]]) {
            scope.spawn(move || {
                let mut client = proxy.client();
                for round in 0..100 {
                    let keys = order.map(|name| format!("item:{name}{round}"));
                    let values = client.call(["MGET", &keys[0], &keys[1]]).items();
                    for (key, _) in keys.iter().zip(values).filter(|(_, value)| value.is_nil()) {
                        client.ok(["SET", key, "built"]);
                    }
                }
            });
        }
    });
}

#[test]
fn a_waiter_that_has_left_is_not_handed_the_build() {
    let (redis, [proxy]) = fleet(PATIENT);
    builder(&proxy, "item:1");
    drop(waiter(&proxy, "item:1"));
    proxy.wait_for_metric("waiters", 0);
    let mut next = waiter(&proxy, "item:1");
    redis.call(["DEL", RECORD_KEY]);
    assert_eq!((next.read(), proxy.metric("builds_total")), (nil(), 2));
}

#[test]
fn a_flood_of_writes_waits_for_the_work_that_follows_them() {
    const WRITES: u64 = 20_000;
    let redis = Redis::start();
    let relay = Relay::start(&redis.address());
    let proxy = Proxy::start(&relay.url(), &config(PATIENT));
    let (gate, mut client) = (relay.hold_request("wrote"), proxy.client());
    // This user cannot ask whether a key has a record, so the proxy's own must follow each write.
    client.pipeline(["ACL SETUSER ann on >pw ~item:* +@all", "AUTH ann pw"]);
    let mut sender = Client::from(client.socket().try_clone().unwrap());
    std::thread::scope(|scope| {
        scope.spawn(move || sender.send_all((0..WRITES).map(|id| format!("SET item:{id:040} v"))));
        gate.reached();
        let mut answered = 0;
        while !client.is_silent_for(millis(300)) {
            assert_eq!(client.read(), "+OK\r\n");
            answered += 1;
        }
        assert!(answered < WRITES / 2, "{answered} writes ran");
        gate.open();
        assert!((answered..WRITES).all(|_| client.read() == "+OK\r\n"));
    });
}

#[test]
fn a_write_of_many_keys_wakes_the_waiter_of_one() {
    let (redis, [proxy, other]) = fleet(PATIENT);
    builder(&proxy, "item:1");
    let mut waiting = waiter(&other, "item:1");
    let pairs = (0..2000).flat_map(|id| [format!("item:{id}"), "built".into()]);
    proxy.client().ok(["MSET".into()].into_iter().chain(pairs).collect::<Vec<String>>());
    assert_eq!(waiting.read(), bulk("built"));
    assert_eq!(redis.call("KEYS herdgate:*"), array([]));
}
