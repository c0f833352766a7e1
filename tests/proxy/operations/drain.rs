//! SIGTERM and SIGINT.

use crate::support::*;

fn draining(timeout: &str) -> (Redis, Origin, Proxy) {
    let (redis, origin) = (Redis::start(), Origin::start());
    origin.set("/1", "one");
    let settings = format!("drain_timeout = '{timeout}'\nredis.lease_ttl = '1h'");
    let proxy = Proxy::start(&redis.url(), &format!("{settings}\n{}", item_config(&origin, LOGICAL)));
    (redis, origin, proxy)
}

#[test]
fn idle_blocked_and_subscribed_clients_do_not_hold_it_up() {
    for signal in ["TERM", "INT"] {
        let (redis, _origin, mut proxy) = draining("1h");
        let mut clients = ["PING", "SUBSCRIBE a", "MULTI", "MONITOR"].map(|command| proxy.ask(command));
        clients.iter_mut().for_each(|client| drop(client.read()));
        clients[0].write("*2\r\n$3\r\nGET");
        let (silent, blocked) = (proxy.client(), proxy.ask("BLPOP jobs 0"));
        eventually("it blocks", || redis.info("blocked_clients").unwrap() == "1");
        proxy.signal(signal);
        assert!(proxy.process.wait().success());
        assert_eq!([silent, blocked].map(|mut client| client.read_to_end()), ["", ""]);
    }
}

#[test]
fn what_is_in_flight_is_finished_and_nothing_new_is_accepted() {
    let (redis, origin, mut proxy) = draining("1h");
    let (gate, mut client) = (origin.hold(), proxy.client());
    client.send_all(["GET item:1", "SET item:1 mine", "INCR n"]);
    gate.reached();
    proxy.signal("TERM");
    eventually("it stops accepting", || Client::try_connect(&proxy.address).is_err());
    assert_eq!((proxy.http("/readyz").0, proxy.http("/healthz").0), (503, 200));
    gate.open();
    assert_eq!(client.read_to_end(), "$3\r\none\r\n+OK\r\n:1\r\n");
    assert!(proxy.process.wait().success());
    assert_eq!(redis.call("GET item:1"), bulk("mine"));
}

#[test]
fn the_lease_of_a_refresh_is_released() {
    let (redis, origin, mut proxy) = draining("1h");
    let gate = origin.hold();
    proxy.client().pipeline(["SET item:1 old EX 50", "GET item:1"]);
    gate.reached();
    proxy.signal("TERM");
    assert!(proxy.process.wait().success());
    assert_eq!(redis.call("KEYS *"), array([bulk("item:1")]));
}

#[test]
fn at_the_deadline_it_releases_its_leases_and_exits() {
    let (redis, origin, mut proxy) = draining("2s");
    let gate = origin.hold();
    let mut client = proxy.ask("GET item:1");
    gate.reached();
    proxy.allow("drain_timeout is up").signal("TERM");
    assert!(proxy.process.wait().success());
    assert_eq!((client.read_to_end(), redis.call("DBSIZE").int()), (Reply(Vec::new()), 0));
}

#[test]
fn a_frozen_redis_does_not_hold_it_past_the_deadline() {
    let (redis, origin, mut proxy) = draining("200ms");
    let gate = origin.hold();
    let _client = proxy.ask("GET item:1");
    gate.reached();
    redis.freeze();
    proxy.allow("drain_timeout is up").allow("Redis").signal("TERM");
    assert!(proxy.process.wait().success());
}
