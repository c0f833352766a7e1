//! What a connection is, is blocked on or listens to, when it spans the nodes of a Cluster.

use super::*;

#[test]
fn a_login_holds_on_every_node() {
    let cluster = Cluster::with(|| vec!["requirepass admin".into()]);
    let proxy = Proxy::start(&cluster.url(), "redis.password = 'admin'");
    let keys = [0, 1, 2].map(|node| cluster.key_on(node, "k"));
    let mut client = proxy.client();
    let all_say = |client: &mut Client, name: &str, start: &str| {
        for reply in client.pipeline(keys.iter().map(|key| [name, key])) {
            assert!(reply.0.starts_with(start.as_bytes()), "{name}: {reply:?}");
        }
    };
    all_say(&mut client, "GET", "-NOAUTH");
    for command in ["MULTI", "CLUSTER SLOTS", "DBSIZE"] {
        assert!(client.call(command).error().starts_with("NOAUTH"), "{command}");
    }
    client.ok("AUTH admin");
    all_say(&mut client, "DEL", ":0");
    client.ok("ACL SETUSER reader on >pass ~* +get +reset");
    assert!(client.call("AUTH reader wrong").error().starts_with("WRONGPASS"));
    all_say(&mut client, "GET", "$-1");

    assert!(!client.call("HELLO 3 AUTH reader pass SETNAME traveller").is_error());
    all_say(&mut client, "GET", "_");
    all_say(&mut client, "DEL", "-NOPERM");
    assert!(cluster.nodes.iter().all(|node| node.call("CLIENT LIST").text().contains("name=traveller")));

    assert_eq!(client.call("RESET"), "+RESET\r\n");
    all_say(&mut client, "GET", "-NOAUTH");
    client.ok("AUTH admin");
    all_say(&mut client, "GET", "$-1");

    // Its connection to the other nodes must not go on as the administrator.
    let home = cluster.default_node_of(&mut client);
    cluster.nodes[home].client().ok("ACL SETUSER local on >pass ~* +get");
    client.send_all(["AUTH local pass".into(), format!("SET {} v", keys[(home + 1) % 3])]);
    assert_eq!(client.read_to_end(), "+OK\r\n");
    proxy.wait_for_log("do their ACLs differ");
    assert_eq!(cluster.calls("set"), 0);
}

#[test]
fn a_blocked_client_holds_its_pipeline_and_follows_its_slot() {
    let (cluster, proxy) = behind_proxy();
    let await_blocked = |count: &str| {
        let node = &cluster.nodes[cluster.owner("queue")];
        eventually("the blocked clients are counted", || node.info("blocked_clients").unwrap() == count);
    };
    let (mut client, later) = (proxy.client(), cluster.key_on((cluster.owner("queue") + 1) % 3, "k"));
    client.send_all(["BLPOP queue 0".into(), format!("INCR {later}")]);
    for _ in 0..4 {
        await_blocked("1");
        cluster.begin_move("queue").finish();
    }
    await_blocked("1");
    assert_eq!(cluster.calls("incr"), 0);
    assert_eq!(proxy.call("RPUSH queue job").int(), 1);
    assert_eq!(client.read(), array(["queue", "job"].map(bulk)));
    assert_eq!(client.read().int(), 1);

    client.send("BLPOP queue 0");
    await_blocked("1");
    drop(client);
    await_blocked("0");
}

#[test]
fn a_subscriber_hears_every_node() {
    let (cluster, proxy) = behind_proxy();
    let mut client = proxy.client();
    assert_eq!(client.call("SUBSCRIBE news").items()[2].int(), 1);
    for (index, node) in cluster.nodes.iter().enumerate() {
        node.call("PUBLISH news direct").int();
        assert_eq!(client.read(), message("message", "news", "direct"));
        assert!(
            client.call(["GET", &cluster.key_on(index, "k")]).error().contains("allowed in this context")
        );
    }
    // Proxies agree on the node for subscribers, so the count is right.
    let other = Proxy::start(&cluster.nodes[1].url(), "");
    assert_eq!(other.call("PUBLISH news proxied").int(), 1);
    assert_eq!(client.read(), message("message", "news", "proxied"));
    assert_eq!(client.call("PING"), array(["pong", ""].map(bulk)));
    assert_eq!(client.call("UNSUBSCRIBE").items()[2].int(), 0);
    assert_eq!(client.call("MGET a b"), array([nil(), nil()]));
}

#[test]
fn keyspace_notifications_come_from_every_primary() {
    let (mut cluster, proxy) = behind_proxy();
    let (mut writer, mut client) = (proxy.client(), proxy.client());
    writer.ok("CONFIG SET notify-keyspace-events KEA");
    client.send_all(["SUBSCRIBE news __keyevent@0__:set", "PSUBSCRIBE __keyspace@*"]);
    assert_eq!(Vec::from_iter(client.read_many(3).iter().map(|notice| notice.items()[2].int())), [1, 2, 3]);
    let keys = [0, 1, 2].map(|node| cluster.key_on(node, "k"));
    for key in &keys {
        writer.ok(["SET", key, "v"]);
        assert_eq!(client.read().items()[2], bulk(format!("__keyspace@0__:{key}")));
        assert_eq!(client.read(), message("message", "__keyevent@0__:set", key));
    }
    assert_eq!(client.call("PUNSUBSCRIBE").items()[2].int(), 2);
    assert_eq!(client.call("UNSUBSCRIBE __keyevent@0__:set").items()[2].int(), 1);
    writer.pipeline(keys.iter().map(|key| ["SET", key, "v"]));
    assert_eq!(writer.call("PUBLISH news once").int(), 1);
    assert_eq!(client.read(), message("message", "news", "once"));
    assert_eq!(client.call("SUBSCRIBE __keyevent@0__:set").items()[2].int(), 2);

    let added = cluster.add_node();
    cluster.begin_move_to("t", added).finish();
    assert_eq!(client.read_to_end(), "");
}

#[test]
fn sharded_subscriptions_span_nodes_and_follow_their_slots() {
    let (cluster, proxy) = behind_proxy();
    if cluster.nodes[0].version() < (7, 0) {
        return assert!(proxy.call("SSUBSCRIBE news").error().contains("unknown command"));
    }
    for protocol in [2, 3] {
        let channels = [0, 1, 2].map(|node| cluster.key_on(node, &format!("news{protocol}:")));
        let mut client = proxy.client().speaking(protocol);
        let hears = |client: &mut Client, channel: &str| {
            eventually("there is a subscriber", || proxy.call(["SPUBLISH", channel, "hi"]).int() == 1);
            assert_eq!(client.read().items(), message("smessage", channel, "hi").items());
        };
        for (count, channel) in (1..).zip(&channels) {
            assert_eq!(client.call(["SSUBSCRIBE", channel]).items()[2].int(), count);
            hears(&mut client, channel);
        }
        assert_eq!(proxy.call("PUBSUB SHARDCHANNELS").items().len(), 3);
        assert_eq!(proxy.call(["PUBSUB", "SHARDNUMSUB", &channels[1]]).items()[1].int(), 1);

        cluster.begin_move(&channels[0]).finish();
        hears(&mut client, &channels[0]);
        assert_eq!(client.call(["SUNSUBSCRIBE", &channels[2]]).items()[2].int(), 2);
        client.send("SUNSUBSCRIBE");
        assert_eq!([client.read(), client.read()].map(|notice| notice.items()[2].int()), [1, 0]);
        assert_eq!(client.call("PING"), "+PONG\r\n");
    }
}

#[test]
fn a_subscriber_outlives_the_idle_timeout_of_its_other_nodes() {
    let cluster = Cluster::with(|| vec!["timeout 1".into()]);
    let proxy = Proxy::start(&cluster.url(), "");
    let mut client = proxy.client();
    client.pipeline((0..3).map(|node| format!("GET {}", cluster.key_on(node, "k"))));
    client.call("SUBSCRIBE news");
    assert!(client.is_silent_for(millis(2500)));
    assert_eq!(proxy.call("PUBLISH news late").int(), 1);
    assert_eq!(client.read(), message("message", "news", "late"));
}

#[test]
fn tracking_reports_changes_on_every_node() {
    let (cluster, proxy) = behind_proxy();
    let [mut reader, mut listener] = [(); 2].map(|()| proxy.client().speaking(3));
    reader.ok("CLIENT TRACKING ON OPTIN");
    listener.ok("CLIENT TRACKING ON BCAST PREFIX k");
    // Waits for its connections to the other nodes.
    listener.call("DBSIZE");
    for (index, node) in cluster.nodes.iter().enumerate() {
        let key = cluster.key_on(index, "k");
        reader.ok("CLIENT CACHING YES");
        assert!(reader.call(["GET", &key]).is_nil());
        node.client().ok(["SET", &key, "v"]);
        for client in [&mut reader, &mut listener] {
            assert_eq!(client.read().items(), [bulk("invalidate"), array([bulk(&key)])]);
        }
    }
    assert!(proxy.call("CLIENT TRACKING ON REDIRECT 1").error().contains("no REDIRECT"));
}

#[test]
fn a_client_that_its_home_node_kills_is_closed() {
    let (cluster, proxy) = behind_proxy();
    let mut client = proxy.client();
    let (home, id) = (cluster.default_node_of(&mut client), client.call("CLIENT ID").int());
    assert_eq!(cluster.nodes[home].call(format!("CLIENT KILL ID {id}")).int(), 1);
    assert_eq!(client.read_to_end(), "");
}

#[test]
fn a_client_whose_password_was_retired_is_closed_when_it_needs_another_node() {
    let (cluster, proxy) = behind_proxy();
    let mut client = proxy.client();
    let home = cluster.default_node_of(&mut client);
    cluster.nodes.iter().for_each(|node| node.client().ok("ACL SETUSER app on >old ~* +@all"));
    client.ok("AUTH app old");
    cluster.nodes.iter().for_each(|node| node.client().ok("ACL SETUSER app >new <old"));
    client.send_all([home, (home + 1) % 3].map(|node| format!("SET {} v", cluster.key_on(node, "k"))));
    assert_eq!(client.read_to_end(), "+OK\r\n");
}

#[test]
fn the_keys_of_a_dead_node_get_the_error_of_a_cluster_and_the_others_are_served() {
    let (mut cluster, proxy) = behind_proxy();
    let mut client = proxy.client();
    let home = cluster.default_node_of(&mut client);
    let [alive, dead] = [home, (home + 1) % 3].map(|node| cluster.key_on(node, "k"));
    cluster.nodes[(home + 1) % 3].kill();
    for command in
        [format!("GET {dead}"), format!("INCR {dead}"), format!("MGET {alive} {dead}"), "KEYS *".into()]
    {
        assert!(client.call(&command).error().starts_with("CLUSTERDOWN"), "{command}");
    }
    assert_eq!(client.call(["INCR", &alive]).int(), 1);
}

#[test]
fn a_lost_read_is_sent_again_unless_a_write_has_followed_it() {
    let cluster = Cluster::start();
    let behind_relay = |node: &Redis| {
        let relay = Relay::start(&node.address());
        let port = relay.address().rsplit(':').next().unwrap().to_owned();
        node.client().ok(["CONFIG", "SET", "cluster-announce-port", &port]);
        eventually("all nodes name the relay", || {
            cluster.nodes.iter().all(|node| node.call("CLUSTER NODES").text().contains(&format!(":{port}@")))
        });
        relay
    };
    let relays: Vec<_> = cluster.nodes.iter().map(behind_relay).collect();
    let proxy = Proxy::start(&cluster.url(), "");
    for writes in [false, true] {
        let mut client = proxy.allow("").client();
        // A client is closed with the connection to its home node, so the key lies on another.
        let index = (cluster.default_node_of(&mut client) + 1) % 3;
        let (node, relay, key) = (&cluster.nodes[index], &relays[index], cluster.key_on(index, "lost"));
        node.client().ok(["SET", &key, "old"]);
        let gate = relay.hold_reply_to(&key);
        client.send(["GET", &key]);
        gate.reached();
        if writes {
            client.send(["SET", &key, "new"]);
            eventually("the write has run", || node.call(["GET", &key]) == bulk("new"));
        }
        relay.cut();
        gate.open();
        if writes {
            assert_eq!(client.read_to_end(), "");
        } else {
            assert_eq!(client.read(), bulk("old"));
        }
    }
}
