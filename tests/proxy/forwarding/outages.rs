//! Redis is late, away or cut off.

use super::*;

#[track_caller]
fn recovers(proxy: &Proxy, command: &str, expected: Reply) {
    eventually("the proxy recovers", || {
        proxy.client().try_call(command).is_ok_and(|reply| reply == expected)
    });
}

#[test]
fn without_redis_a_client_is_closed_and_the_log_says_why() {
    let mut redis = Redis::stopped(&[]);
    let proxy = Proxy::start(&redis.url(), "");
    proxy.allow("Redis");
    for commands in [&[][..], &["BRPOP jobs 0"], &["SELECT 1", "INCR n"], &["MULTI", "INCR n"], &["HELLO 3"]]
    {
        let mut client = proxy.client();
        client.send_all(commands);
        assert_eq!(client.read_to_end(), "", "{commands:?}");
    }
    proxy.wait_for_log(&format!("cannot reach Redis at {}", redis.address()));
    redis.resume();
    recovers(&proxy, "GET n", nil());
}

/// node-redis writes its queue like this as soon as it is connected, and would fail it if it were closed.
#[test]
fn commands_queued_behind_a_handshake_wait_for_redis_to_return() {
    let (mut redis, proxy) = plain("");
    proxy.allow("Redis");
    redis.kill();
    let mut queued = proxy.client();
    queued.send_all(["CLIENT SETNAME queue", "INCR n"]);
    assert_eq!(proxy.ask("PING").read_to_end(), "");
    redis.resume();
    assert_eq!(queued.read_many(2), ["+OK\r\n", ":1\r\n"]);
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
    assert_eq!(["GET item:1", "DEL item:1"].map(|command| stack.proxy.ask(command).read_to_end()), ["", ""]);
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
        assert_eq!(client.read_to_end(), "");
        gate.open();
        recovers(&proxy, "INCR counter", Reply(b":2\r\n".into()));
        assert_eq!(redis.calls("incr"), 2);
    }
}

#[test]
fn reads_that_were_lost_with_a_shared_connection_are_sent_again() {
    let redis = Redis::start();
    let relay = Relay::start(&redis.address());
    let proxy = Proxy::start(&relay.url(), "");
    redis.client().ok("MSET a 1 lost 2");
    let crowd = Crowd::gather(&proxy);
    let mut client = crowd.admit(&redis, proxy.client());
    let gate = relay.hold_request("lost");
    client.send_all(["GET a", "GET lost", "INCR lost"]);
    gate.reached();
    let list = redis.call("CLIENT LIST").text();
    let shared = list.lines().filter(|line| line.contains("cmd=strlen") || line.contains("cmd=exists"));
    // The crowd's own connections look alike, but they are older.
    let newest = shared.filter_map(|line| line.split(['=', ' ']).nth(1)?.parse::<u64>().ok()).max().unwrap();
    assert_eq!(redis.call(format!("CLIENT KILL ID {newest}")).int(), 1);
    gate.open();
    assert_eq!(client.read_many(3), ["$1\r\n1\r\n", "$1\r\n2\r\n", ":3\r\n"]);
    assert!(proxy.metric("resent_reads_total") >= 2);
}
