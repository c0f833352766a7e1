//! Commands whose replies come later or unasked.

use super::*;

#[test]
fn a_blocked_client_delays_only_its_own_later_commands() {
    let (redis, proxy) = plain("");
    let crowd = Crowd::gather(&proxy);
    let [mut blocked, mut other] = [(); 2].map(|()| crowd.admit(&redis, proxy.client()));
    blocked.send_all(["INCR n", "BLPOP jobs 0", "INCR n", "XREAD BLOCK 0 STREAMS log 0"]);
    assert_eq!(blocked.read(), ":1\r\n");
    wait_until_blocked(&redis, 1);
    assert_eq!(other.pipeline(["GET n", "RPUSH jobs a"]), [bulk("1"), Reply(b":1\r\n".into())]);
    assert_eq!(blocked.read(), array([bulk("jobs"), bulk("a")]));
    assert_eq!(blocked.read(), ":2\r\n");
    wait_until_blocked(&redis, 1);
    other.call("XADD log 1-1 a b");
    assert_eq!(blocked.read(), redis.call("XREAD STREAMS log 0"));
}

#[test]
fn a_blocked_client_that_leaves_takes_no_job() {
    let (redis, proxy) = plain("");
    for commands in [&["BLPOP jobs 0"][..], &["BLPOP jobs 0", "PING"], &["BLPOP jobs 0", "SELECT 1", "PING"]]
    {
        let mut client = proxy.client();
        client.send_all(commands);
        wait_until_blocked(&redis, 1);
        drop(client);
        wait_until_blocked(&redis, 0);
    }
    assert_eq!(proxy.client().pipeline(["RPUSH jobs a", "LPOP jobs"])[1], bulk("a"));
}

#[test]
fn client_id_names_the_connection_that_blocks_and_can_be_killed() {
    let (redis, proxy) = plain("");
    let mut client = proxy.client();
    let id = client.call("CLIENT ID").int();
    client.send("BLPOP jobs 0");
    wait_until_blocked(&redis, 1);
    assert_eq!(proxy.call(format!("CLIENT UNBLOCK {id}")).int(), 1);
    assert!(client.read().is_nil());
    assert_eq!(proxy.call(format!("CLIENT KILL ID {id}")).int(), 1);
    assert_eq!(client.read_to_end(), "");
}

#[test]
fn messages_come_whole_and_in_order() {
    let (redis, proxy) = plain("");
    for protocol in [2, 3] {
        let mut subscribers = [redis.client(), proxy.client()].map(|client| client.speaking(protocol));
        for subscriber in &mut subscribers {
            subscriber.pipeline(["SUBSCRIBE news", "PSUBSCRIBE n*"]);
        }
        let message = |n: usize| ["PUBLISH".into(), "news".into(), n.to_string().repeat(1 + n % 7 * 3000)];
        proxy.client().pipeline((0..100).map(message));
        let [direct, proxied] = subscribers.map(|mut subscriber| subscriber.read_many(200));
        assert_eq!(proxied, direct);
    }
}

#[test]
fn loading_pauses_for_a_subscriber_only_in_resp2() {
    let stack = Stack::start("");
    stack.origin.script(|_| (200, "loaded".into()));
    let mut old = stack.proxy.client();
    let replies = old.pipeline(["SUBSCRIBE a", "GET item:1", "UNSUBSCRIBE", "GET item:2"]);
    assert!(replies[1].is_error());
    assert_eq!(replies[3], bulk("loaded"));
    let mut new = stack.proxy.client().speaking(3);
    assert_eq!(new.pipeline(["SUBSCRIBE a", "GET item:3"])[1], bulk("loaded"));
    assert_eq!(stack.origin.fetches(), 2);
}

#[test]
fn monitor_streams_until_reset() {
    let (redis, proxy) = plain("");
    let mut monitor = proxy.client();
    monitor.ok("MONITOR");
    redis.client().ok("SET watched 1");
    while !monitor.read().text().ends_with(r#""SET" "watched" "1""#) {}
    monitor.send("RESET");
    while monitor.read() != "+RESET\r\n" {}
    assert_eq!(monitor.call("GET watched"), bulk("1"));
}

fn invalidation(key: &str) -> Reply {
    Reply([&b">2\r\n"[..], &bulk("invalidate").0, &array([bulk(key)]).0].concat())
}

#[test]
fn an_invalidation_does_not_overtake_a_reply_that_waits_behind_a_load() {
    let stack = Stack::start("");
    stack.origin.set("/1", "one");
    stack.redis.client().ok("SET k old");
    let (gate, mut client) = (stack.origin.hold(), stack.proxy.client().speaking(3));
    client.ok("CLIENT TRACKING ON");
    client.send_all(["GET item:1", "GET k", "INCR sent"]);
    gate.reached();
    eventually("k was read", || stack.redis.call("GET sent") == bulk("1"));
    stack.redis.client().ok("SET k new");
    gate.open();
    let frames = client.read_many(5);
    let place = |frame: Reply| frames.iter().position(|it| *it == frame).unwrap();
    assert!(place(bulk("old")) < place(invalidation("k")), "{frames:?}");
    // The client's copy of a loaded value is not tracked, so it must be told to drop it, after it has it.
    assert!(place(bulk("one")) < place(invalidation("item:1")), "{frames:?}");
}

#[test]
fn a_tracking_client_is_told_to_drop_what_redis_does_not_hold() {
    let stack = Stack::start("");
    let mut client = stack.proxy.client().speaking(3);
    client.ok("CLIENT TRACKING ON");
    assert!(client.call("GET item:absent").is_nil());
    assert_eq!(client.read(), invalidation("item:absent"));
}

#[test]
fn invalidations_can_be_redirected_to_another_client() {
    let (redis, proxy) = plain("");
    let crowd = Crowd::gather(&proxy);
    let [mut listener, mut reader] = [(); 2].map(|()| crowd.admit(&redis, proxy.client()));
    let id = listener.call("CLIENT ID").int();
    listener.call("SUBSCRIBE __redis__:invalidate");
    reader.ok(format!("CLIENT TRACKING ON REDIRECT {id}"));
    reader.call("GET k");
    proxy.client().ok("SET k 1");
    assert_eq!(listener.read().items()[2], array([bulk("k")]));
}
