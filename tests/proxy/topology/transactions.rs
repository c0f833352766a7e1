//! MULTI and WATCH in a Cluster.

use super::*;

const CONFLICT: &str = "*-1\r\n";

/// The reply to EXEC.
fn transact(client: &mut Client, commands: &[&str]) -> Reply {
    client.pipeline([&["MULTI"], commands, &["EXEC"]].concat()).pop().unwrap()
}

#[test]
fn within_one_slot_a_transaction_gets_the_replies_of_a_single_redis() {
    let ((cluster, proxy), single) = (behind_proxy(), Redis::start());
    let script = "MULTI; SET {T}a 1; INCR {T}a; PING; LPOP {T}a; BLPOP {T}l 0; MGET {T}a {T}b; EXEC; \
        MULTI; EXEC; EXEC; DISCARD; MULTI; INCR {T}a; DISCARD; MULTI; INCR {T}a; GET; EXEC; GET {T}a; \
        WATCH {T}a; SET {T}a 5; MULTI; INCR {T}a; EXEC; MULTI; INCR {T}a; EXEC; \
        WATCH {T}a; WATCH {T}b; MULTI; INCR {T}a; EXEC; \
        WATCH {T}a; INCR {T}a; UNWATCH; MULTI; INCR {T}a; EXEC; \
        WATCH {T}a; INCR {T}a; MULTI; DISCARD; MULTI; INCR {T}a; EXEC; \
        WATCH {T}a; INCR {T}a; MULTI; INCR {T}a; RESET; MULTI; INCR {T}a; EXEC";
    for (node, protocol) in [(0, 2), (1, 3), (2, 2)] {
        let script = script.replace("{T}", &format!("{{{}}}", cluster.key_on(node, "t")));
        let expected = single.client().speaking(protocol).pipeline(script.split("; "));
        assert_eq!(proxy.client().speaking(protocol).pipeline(script.split("; ")), expected);
    }
}

#[test]
fn a_transaction_that_needs_several_nodes_is_refused_whole() {
    let (cluster, proxy) = behind_proxy();
    let mut client = proxy.client();
    for (command, cause) in [
        ("SET b 1", "CROSSSLOT"),
        ("DBSIZE", "one node"),
        ("FLUSHALL", "one node"),
        ("CLUSTER SLOTS", "one node"),
    ] {
        let replies = client.pipeline(["MULTI", "SET a 1", command, "EXEC"]);
        assert!(replies[2].error().contains(cause), "{replies:?}");
        assert!(replies[3].error().starts_with("EXECABORT"));
    }
    assert!(transact(&mut client, &["SET a 1", "NOSUCH"]).error().contains("unknown command"));
    client.ok("WATCH a");
    assert!(client.call("WATCH b").error().starts_with("CROSSSLOT"));
    assert!(transact(&mut client, &["SET b 1"]).error().starts_with("EXECABORT"));
    assert_eq!(cluster.calls("set"), 0);

    client.ok("ACL SETUSER limited on nopass ~* +@all -multi");
    client.ok("AUTH limited any");
    assert!(client.call("MULTI").error().starts_with("NOPERM"));
}

#[test]
fn transactions_follow_their_slot_and_watches_never_miss_a_change() {
    let (cluster, proxy) = behind_proxy();
    let mut client = proxy.client();
    client.ok("MSET {t}a 0 {t}b 0");
    client.ok("WATCH {t}a");
    let moving = cluster.begin_move("t");
    moving.carry("{t}a");
    assert_eq!(transact(&mut client, &["INCR {t}a"]), CONFLICT);
    assert_eq!(transact(&mut client, &["INCR {t}a"]), "*1\r\n:1\r\n");

    // One key is watched on each node, and the one that changes is not on the node that would run EXEC.
    client.ok("WATCH {t}a");
    client.ok("WATCH {t}b");
    assert_eq!(proxy.call("INCR {t}a").int(), 2);
    assert_eq!(transact(&mut client, &["INCR {t}b"]), CONFLICT);

    // With its keys on two nodes it waits, and so does what follows it.
    let redirects = proxy.metric("redirects_total");
    client.send_all(["MULTI", "INCR {t}a", "INCR {t}b", "EXEC", "INCR {t}b"]);
    eventually("it is tried again", || proxy.metric("redirects_total") > redirects + 2);
    moving.finish();
    assert_eq!(client.read_many(5)[3..], ["*2\r\n:3\r\n:1\r\n", ":2\r\n"]);
}

/// Redis goes on after these errors. Valkey aborts the transaction.
#[test]
fn the_node_decides_whether_a_nested_multi_or_watch_aborts() {
    let ((_cluster, proxy), single) = (behind_proxy(), Redis::start());
    for misplaced in ["MULTI", "WATCH k"] {
        let [direct, proxied] = [single.client(), proxy.client()]
            .map(|mut client| (transact(&mut client, &["INCR k", misplaced]), client.call("GET k")));
        assert_eq!(proxied, direct);
    }
}

#[test]
fn a_transaction_gains_no_command_when_the_clients_home_node_dies() {
    let (mut cluster, proxy) = behind_proxy();
    let mut client = proxy.allow("").client();
    let home = cluster.default_node_of(&mut client);
    let key = cluster.key_on((home + 1) % 3, "list");
    client.ok("MULTI");
    cluster.nodes[home].kill();
    let lost = format!("GET {}", cluster.key_on(home, "lost"));
    eventually("the proxy knows", || proxy.call(&lost).error().starts_with("CLUSTERDOWN"));
    // Redis takes so many arguments only from a client that it serves, which the proxy would otherwise ask it about.
    let replies = client.pipeline([format!("RPUSH {key} 1 2 3 4 5 6 7 8 9 10"), "EXEC".into()]);
    assert_eq!(replies, ["+QUEUED\r\n", "*1\r\n:10\r\n"]);
}
