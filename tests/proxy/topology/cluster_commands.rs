//! A plain client sees a Cluster as one Redis, and a cluster-aware one sees the proxy as its only node.

use std::collections::BTreeSet;

use super::*;

fn keys(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("k{number}")).collect()
}

#[test]
fn commands_with_keys_get_the_replies_of_a_single_redis() {
    let ((cluster, proxy), single) = (behind_proxy(), Redis::start());
    let (names, pairs) =
        (keys(50).join(" "), keys(50).iter().map(|key| format!(" {key} v{key}")).collect::<String>());
    let mut script: Vec<_> = keys(200).iter().map(|key| format!("RPUSH list:{key} a b")).collect();
    script.extend([format!("MSET{pairs}"), format!("MGET none {names} k0 list:k0")]);
    script.extend(["EXISTS", "TOUCH"].map(|name| format!("{name} none {names} k0")));
    script.extend(
        [
            "DEL k0 k1 k1 none",
            "UNLINK k2 k3 none",
            "MSET a 1 b 2 a 3",
            "MSET a 4 b",
            "MGET a b k0 k2 k4",
            "MSETNX {t}a 1 {t}b 2",
            "RENAME {t}a {t}c",
            "OBJECT ENCODING {t}c",
            "EVAL return(redis.call('INCRBY',KEYS[1],redis.call('GET',KEYS[2]))) 2 {t}b {t}c",
            "EVAL return(7) 0",
            "XADD s 1-1 f v",
            "XREAD COUNT 1 STREAMS s 0",
            "BLPOP list:k7 0",
            "GET list:k1",
            "GET",
            "NOSUCH a b",
            "SCAN x",
            "DBSIZE",
            "FLUSHALL",
            "RANDOMKEY",
        ]
        .map(String::from),
    );
    for protocol in [2, 3] {
        let expected = single.client().speaking(protocol).pipeline(&script);
        let replies = proxy.client().speaking(protocol).pipeline(&script);
        for ((command, reply), expected) in script.iter().zip(replies).zip(expected) {
            assert_eq!(reply, expected, "{command}");
        }
    }
    assert!(cluster.nodes.iter().all(|node| node.calls("rpush") > 0));
    assert_eq!(proxy.metric("redirects_total"), 0);

    let mut client = proxy.client();
    client.write("MSET a 1 b 2\r\nMGET b a\r\n");
    assert_eq!(client.read_many(2)[1], array(["2", "1"].map(bulk)));
    for command in ["RENAME a b", "MSETNX c 1 d 2", "EVAL return(1) 2 a b", "BLPOP c d 0"] {
        assert!(client.call(command).error().starts_with("CROSSSLOT"), "{command}");
    }
}

#[test]
fn commands_about_all_keys_cover_all_primaries() {
    let (cluster, proxy) = behind_proxy();
    let other = Proxy::start(&cluster.nodes[2].url(), "");
    let (mut client, all) = (proxy.client(), BTreeSet::from_iter(keys(300)));
    client.pipeline(all.iter().map(|key| ["SET", key, "v"]));
    assert_eq!(client.call("DBSIZE").int(), 300);
    assert_eq!(sorted(&client.call("KEYS *")), Vec::from_iter(all.clone()));
    assert!(all.contains(&client.call("RANDOMKEY").text()));
    for key in ["k0", "k1", "k2"] {
        assert_eq!(sorted(&client.call(format!("CLUSTER GETKEYSINSLOT {} 9", slot_of(key)))), [key]);
    }

    // Any proxy can go on with another's cursor.
    let (mut cursor, mut seen) = ("0".to_owned(), Vec::new());
    for proxy in [&proxy, &other].into_iter().cycle().take(300) {
        let page = proxy.call(["SCAN", &cursor, "MATCH", "k*", "COUNT", "20"]).items();
        seen.extend(sorted(&page[1]));
        cursor = page[0].text();
        if cursor == "0" {
            break;
        }
    }
    assert_eq!((cursor.as_str(), BTreeSet::from_iter(seen)), ("0", all));

    let digest = client.call("SCRIPT LOAD return(KEYS[1])").text();
    for key in (0..3).map(|node| cluster.key_on(node, "k")) {
        assert_eq!(client.call(["EVALSHA", &digest, "1", &key]), bulk(&key));
    }
    assert_eq!(client.call(["SCRIPT", "EXISTS", &digest]), "*1\r\n:1\r\n");
    cluster.nodes[1].client().ok("SCRIPT FLUSH");
    assert_eq!(client.call(["SCRIPT", "EXISTS", &digest]), "*1\r\n:0\r\n");

    for command in ["FLUSHDB", "CONFIG SET maxmemory-samples 7", "ACL SETUSER new on"] {
        client.ok(command);
    }
    for node in &cluster.nodes {
        assert_eq!(node.call("DBSIZE").int(), 0);
        assert_eq!(node.call("CONFIG GET maxmemory-samples").items()[1].int(), 7);
        assert_eq!(sorted(&node.call("ACL USERS")), ["default", "new"]);
    }
}

#[test]
fn a_cluster_aware_client_is_told_that_the_proxy_owns_every_slot() {
    let (cluster, proxy) = behind_proxy();
    let announced = Proxy::start(&cluster.url(), "announce = 'cache.example:7000'");
    for (proxy, address) in [(&proxy, proxy.address.as_str()), (&announced, "cache.example:7000")] {
        let (host, port) = address.split_once(':').unwrap();
        for protocol in [2, 3] {
            let mut client = proxy.client().speaking(protocol);
            let (id, number) =
                (client.call("CLUSTER MYID").text(), |text| Reply(format!(":{text}\r\n").into()));
            let node = array([bulk(host), number(port), bulk(&id)]);
            assert_eq!(client.call("cluster slots"), array([array([number("0"), number("16383"), node])]));
            let nodes = client.call("CLUSTER NODES").text();
            assert_eq!(nodes, format!("{id} {address}@0 myself,master - 0 0 1 connected 0-16383\n"));
            client.ok("READONLY");

            let shards = client.call("CLUSTER SHARDS");
            if cluster.nodes[0].version() < (7, 0) {
                assert_eq!(shards, cluster.nodes[0].call("CLUSTER SHARDS"));
                continue;
            }
            let [shard] = &shards.items()[..] else { panic!("{shards:?}") };
            assert_eq!(shard.0[0], if protocol == 3 { b'%' } else { b'*' });
            assert_eq!(shard.items()[1], array(["0", "16383"].map(number)));
            let fields: Vec<_> = shard.items()[3].items()[0].items().iter().map(Reply::text).collect();
            for field in [["id", &id], ["endpoint", host], ["port", port], ["health", "online"]] {
                assert!(fields.chunks(2).any(|pair| pair == field), "{fields:?}");
            }
        }
    }
}

#[test]
fn any_seed_that_answers_will_do() {
    let (mut cluster, dead) = (Cluster::start(), Redis::stopped(&[]));
    let replica = cluster.add_replica(0);
    let proxy =
        Proxy::start("", &format!("redis.url = ['{}', '{}']", dead.url(), cluster.nodes[replica].url()));
    let mut client = proxy.client();
    client.pipeline(keys(30).iter().map(|key| ["SET", key, "v"]));
    assert_eq!(client.call("DBSIZE").int(), 30);
    assert_eq!(proxy.metric("redirects_total"), 0);
}

#[test]
fn a_command_whose_keys_are_unknown_still_finds_its_node() {
    let cluster = Cluster::with(|| {
        ["rename-command COMMAND ''", "rename-command STRLEN MEASURE"].map(String::from).into()
    });
    let proxy = Proxy::start(&cluster.url(), "");
    let mut client = proxy.client();
    for key in (0..3).map(|node| cluster.key_on(node, "k")) {
        client.ok(["SET", &key, "four"]);
        assert_eq!(client.call(["MEASURE", &key]).int(), 4);
    }
}

#[test]
fn wait_counts_the_replicas_of_the_nodes_that_were_written() {
    let (mut cluster, proxy) = behind_proxy();
    let mut client = proxy.client();
    let away = (cluster.default_node_of(&mut client) + 1) % 3;
    let replica = cluster.add_replica(away);
    let key = cluster.key_on(away, "k");
    client.ok(["SET", &key, "1"]);
    assert_eq!(client.call("WAIT 1 0").int(), 1);

    cluster.nodes[replica].freeze();
    client.ok(["SET", &key, "2"]);
    assert_eq!(client.call("WAIT 1 50").int(), 0);
    cluster.nodes[replica].thaw();
    assert_eq!(client.call("WAIT 1 10000").int(), 1);

    client.ok(["SET", &cluster.key_on((away + 1) % 3, "k"), "3"]);
    assert_eq!(client.call("WAIT 1 50").int(), 0);
}

#[test]
fn a_busy_proxy_gives_the_first_replies_of_a_pipeline_although_a_node_is_stuck() {
    let (cluster, proxy) = behind_proxy();
    let [quick, stuck] = [0, 1].map(|node| cluster.key_on(node, "k"));
    let (mut flood, mut client) = (proxy.client(), proxy.client());
    cluster.nodes[1].client().ok("CLIENT PAUSE 600000 WRITE");
    let reads = format!("GET {quick}\r\n").repeat(2000);
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            eventually("the flood has lasted", || cluster.nodes[0].calls("get") > 50_000);
            client.send_all([["EXISTS", &quick], ["INCR", &stuck]]);
            assert_eq!(client.read().int(), 0);
        });
        while !reader.is_finished() {
            flood.write(&reads);
            flood.read_many(2000);
        }
    });
    cluster.nodes[1].client().ok("CLIENT UNPAUSE");
    assert_eq!(client.read().int(), 1);
}

#[test]
fn replies_from_other_nodes_wait_in_redis_while_one_is_slow() {
    const READS: usize = 200;
    let (cluster, proxy) = behind_proxy();
    let (slow, large, value) = (cluster.key_on(0, "k"), cluster.key_on(1, "k"), vec![b'x'; 512 * 1024]);
    let mut client = proxy.client();
    client.ok([b"SET", large.as_bytes(), &value]);
    cluster.nodes[0].client().ok("CLIENT PAUSE 60000 WRITE");
    client.send_all([format!("INCR {slow}")].into_iter().chain(vec![format!("GET {large}"); READS]));
    eventually("Redis has run the reads", || cluster.nodes[1].calls("get") == READS as u64);
    assert!(client.is_silent_for(millis(500)));
    assert!(cluster.nodes[1].unsent_bytes() > READS / 2 * value.len());
    cluster.nodes[0].client().ok("CLIENT UNPAUSE");
    assert_eq!(client.read().int(), 1);
    assert!((0..READS).all(|_| client.read() == bulk(&value)));
}

#[test]
fn a_large_reply_waits_in_redis_until_the_client_reads() {
    let (cluster, proxy) = behind_proxy();
    let (keys, value) = ([0, 1].map(|node| cluster.key_on(node, "k")), "x".repeat(1 << 20));
    let list = format!("{{{}}}list", keys[1]);
    proxy.client().ok(["MSET", &keys[0], &value, &keys[1], &value]);
    proxy.client().pipeline([["RPUSH", &list, &value]; 100]);
    for command in
        [format!("LRANGE {list} 0 -1"), format!("MGET {}{}", keys[0], format!(" {}", keys[1]).repeat(99))]
    {
        let mut client = proxy.ask(&command);
        assert!(!client.is_silent_for(PATIENCE));
        eventually("the node holds most of it", || cluster.nodes[1].unsent_bytes() > 50 * value.len());
        assert!(client.read() == array(vec![bulk(&value); 100]));
    }
}

#[test]
fn the_replies_behind_a_redirect_wait_in_redis() {
    let (cluster, proxy) = behind_proxy();
    let moving = cluster.begin_move("t");
    let (large, value) = (cluster.key_on(moving.to, "k"), "x".repeat(1 << 20));
    let mut client = proxy.client();
    client.ok(["SET", &large, &value]);
    // The first key is missing, so it is redirected to the node that is busy with the others.
    client.send_all(["GET {t}a".to_owned()].into_iter().chain(vec![format!("GET {large}"); 100]));
    assert_eq!(client.read(), nil());
    eventually("the node holds most of it", || cluster.nodes[moving.to].unsent_bytes() > 50 * value.len());
    assert!((0..100).all(|_| client.read() == bulk(&value)));
}

#[test]
fn commands_with_very_many_keys_are_split_and_merged() {
    let (_cluster, proxy) = behind_proxy();
    let (mut client, keys) = (proxy.client(), keys(20_000));
    let with = |name: &str, args: Vec<String>| [vec![name.to_owned()], args].concat();
    client.ok(with("MSET", keys.iter().flat_map(|key| [key.clone(), key.clone()]).collect()));
    assert!(client.call(with("MGET", keys.clone())) == array(keys.iter().map(bulk)));
    assert_eq!(client.call("KEYS *").items().len(), 20_000);
    assert_eq!(client.call(with("DEL", keys)).int(), 20_000);
}
