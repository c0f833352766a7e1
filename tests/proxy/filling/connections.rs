//! Pools, shared connections and pipelines: nobody waits for a build that their own wait holds up.

use super::*;

#[test]
fn a_read_on_the_builders_connection_waits_and_the_write_behind_it_gets_through() {
    let (redis, [proxy]) = fleet(PATIENT);
    let mut shared = held(&proxy, builder(&proxy, "item:1"), "GET item:1");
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
        eventually("the builds have ended", || redis.call("KEYS herdgate:*").items().is_empty());
    }
}

#[test]
fn any_other_request_on_a_connection_releases_its_reads_and_no_others() {
    let (_redis, [proxy]) = fleet(PATIENT);
    let mut shared = held(&proxy, builder(&proxy, "item:1"), "GET item:1");
    let mut other = waiter(&proxy, "item:1");
    shared.send("INCR n");
    assert_eq!((shared.read(), shared.read().int()), (nil(), 1));
    shared.ok("SET item:1 built");
    assert_eq!(other.read(), bulk("built"));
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
    let (_redis, [proxy]) = fleet(PATIENT);
    let mut first = builder(&proxy, "item:1");
    drop(waiter(&proxy, "item:1"));
    proxy.wait_for_metric("waiters", 0);
    let mut next = waiter(&proxy, "item:1");
    first.call("DEL item:1");
    assert_eq!((next.read(), proxy.metric("builds_total")), (nil(), 2));
}

#[test]
fn a_flood_of_writes_waits_for_the_work_that_follows_them() {
    const WRITES: u64 = 20_000;
    let redis = Redis::start();
    let relay = Relay::start(&redis.address());
    let proxy = Proxy::start(&relay.url(), &config(PATIENT));
    let (gate, mut client) = (relay.hold_request("written"), proxy.client());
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
    eventually("the lease is gone", || redis.call(["EXISTS", BUILD_KEY]).int() == 0);
}
