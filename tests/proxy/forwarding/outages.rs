//! Redis is late, away or cut off.

use super::*;

#[track_caller]
fn recovers(proxy: &Proxy, command: &str, expected: Reply) {
    eventually("the proxy recovers", || {
        proxy.client().try_call(command).is_ok_and(|reply| reply == expected)
    });
}

#[test]
fn the_proxy_may_start_first_and_a_client_may_stay() {
    let mut redis = Redis::stopped(&[]);
    let proxy = Proxy::start(&redis.url(), "");
    proxy.allow("Redis");
    let mut client = proxy.client();
    for reply in client.pipeline(["PING", "INCR n"]) {
        assert!(reply.error().contains(&redis.address()), "{reply:?}");
    }
    redis.resume();
    eventually("the same client is served", || client.call("PING") == "+PONG\r\n");
    assert_eq!(client.call("GET n"), nil());
}

#[test]
fn nothing_runs_without_the_select_or_multi_that_failed_before_it() {
    let redis = Redis::stopped(&[]);
    let proxy = Proxy::start(&redis.url(), "");
    proxy.allow("Redis");
    for first in ["SELECT 1", "MULTI", "AUTH ann pw"] {
        let mut client = proxy.client();
        client.send_all([first, "INCR n"]);
        assert!(client.read().is_error());
        assert_eq!(client.read_to_end(), "");
    }
}

#[test]
fn a_restart_closes_clients_and_loading_goes_on_after_it() {
    let mut stack = Stack::start("");
    stack.proxy.allow("Redis");
    stack.origin.set("/1", "one");
    let mut client = stack.proxy.client();
    assert_eq!(client.call("GET item:1"), bulk("one"));

    stack.redis.kill();
    assert_eq!(client.read_to_end(), "");
    assert!(stack.proxy.call("GET item:1").is_error());
    assert!(stack.proxy.call("DEL item:1").is_error());
    assert_eq!(stack.origin.fetches(), 1);

    stack.redis.resume();
    recovers(&stack.proxy, "GET item:1", bulk("one"));
    assert_eq!((stack.redis.call("GET item:1"), stack.origin.fetches()), (bulk("one"), 2));
    eventually("the proxy listens for others' loads", || {
        stack.redis.call("PUBLISH herdgate:wake x").int() == 1
    });
}

#[test]
fn a_frozen_redis_is_waited_for() {
    let (redis, proxy) = plain("");
    proxy.allow("Redis");
    let mut client = proxy.client();
    client.call("PING");
    redis.freeze();
    client.send("INCR n");
    eventually("the proxy notices", || proxy.http("/readyz").0 == 503);
    redis.thaw();
    assert_eq!(client.read(), ":1\r\n");
}

#[test]
fn a_write_whose_reply_is_lost_is_not_sent_again() {
    for crowded in [false, true] {
        let redis = Redis::start();
        let relay = Relay::start(&redis.address());
        let proxy = Proxy::start(&relay.url(), "");
        proxy.allow("Redis");
        let mut client = proxy.client();
        let crowd = crowded.then(|| Crowd::gather(&proxy));
        if let Some(crowd) = &crowd {
            client = crowd.admit(&redis, client);
        }
        let gate = relay.hold_reply_to("counter");
        client.send("INCR counter");
        gate.reached();
        eventually("the write has run", || redis.call("GET counter") == bulk("1"));
        relay.cut();
        let last = client.read_to_end();
        assert!(last == "" || last.error().contains("may have run"), "{last:?}");
        gate.open();
        recovers(&proxy, "INCR counter", Reply(b":2\r\n".into()));
        assert_eq!(redis.calls("incr"), 2);
    }
}

#[test]
fn losing_an_idle_shared_connection_costs_no_client() {
    let (redis, proxy) = plain("");
    let crowd = Crowd::gather(&proxy);
    // In a database of its own, so that nothing of the crowd's is in flight on its connection.
    let mut client = proxy.client();
    client.ok("SELECT 5");
    let mut client = crowd.admit(&redis, client);
    let (list, before) = (redis.call("CLIENT LIST").text(), proxy.metric("redis_connections"));
    let lane = list.lines().find(|line| line.contains(" db=5 ") && line.contains("cmd=strlen")).unwrap();
    redis.call(["CLIENT", "KILL", "ID", lane.split(['=', ' ']).nth(1).unwrap()]);
    eventually("the proxy notices", || proxy.metric("redis_connections") < before);
    assert_eq!(client.call("INCR n").int(), 1);
    crowd.admit(&redis, client);
}
