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
