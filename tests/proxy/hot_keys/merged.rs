//! Identical GETs in one unsent batch go to Redis once.

use crate::support::*;

/// Has each client send its pipeline while the proxy is stopped, so that all come in one batch.
fn together(stack: &Stack, pipelines: &[&[&str]]) -> Vec<Vec<Reply>> {
    let crowd = Crowd::gather(&stack.proxy);
    let mut clients: Vec<_> =
        pipelines.iter().map(|_| crowd.admit(&stack.redis, stack.proxy.client())).collect();
    stack.proxy.signal("STOP");
    let counts: Vec<_> = clients.iter_mut().zip(pipelines).map(|(client, it)| client.send_all(*it)).collect();
    stack.proxy.signal("CONT");
    clients.iter_mut().zip(counts).map(|(client, count)| client.read_many(count)).collect()
}

#[test]
fn fifty_readers_of_one_key_cost_a_few_gets() {
    for rule in ["", LOGICAL] {
        let stack = Stack::start(rule);
        stack.redis.client().ok("SET item:1 one");
        assert_eq!(together(&stack, &[&["GET item:1"][..]; 50]), vec![[bulk("one")]; 50]);
        let gets = stack.redis.calls("get");
        assert!(gets <= 10, "{gets}");
        assert_eq!(stack.proxy.metric("merged_reads_total"), 50 - gets);
        assert_eq!(stack.proxy.metric("reads_total outcome=hit"), 50);
    }
}

#[test]
fn no_client_sees_its_commands_reordered() {
    let stack = Stack::start("");
    stack.redis.client().ok("MSET item:1 old item:2 old");
    let read = &["GET item:1", "GET item:2"][..];
    // The script does not declare its key, so only the order of this client's commands protects its read.
    let hidden = &["EVAL return(redis.call('SET','item:1','new')) 0", "GET item:1"][..];
    let declared = &["GET item:2", "SET item:2 new", "GET item:2"][..];
    let replies = together(&stack, &[read, hidden, read, declared, read]);
    assert_eq!(replies[1][1], bulk("new"));
    assert_eq!((&replies[3][0], &replies[3][2]), (&bulk("old"), &bulk("new")));
}

#[test]
fn a_get_that_has_been_sent_is_not_shared() {
    let stack = Stack::start("");
    let (relay, proxy) = stack.relayed();
    stack.redis.client().ok("SET item:1 outdated");
    let crowd = Crowd::gather(&proxy);
    let [mut early, mut late] = [(); 2].map(|()| crowd.admit(&stack.redis, proxy.client()));
    let gate = relay.hold_reply("outdated");
    early.send("GET item:1");
    gate.reached();
    stack.redis.client().ok("SET item:1 new");
    late.send("GET item:1");
    eventually("Redis is asked again", || stack.redis.calls("get") == 2);
    gate.open();
    assert_eq!((early.read(), late.read()), (bulk("outdated"), bulk("new")));
}
