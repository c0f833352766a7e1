//! What `redis.url` leads to is a replica, another proxy, or a Cluster that does not know its own host names.

use std::process::Command;

use super::*;
use crate::support::databases::{free_port, program};

#[test]
fn a_replica_is_reported_for_as_long_as_it_is_one() {
    let (primary, origin) = (Redis::with(&["repl-diskless-sync-delay 0"]), echo_origin());
    let replica = Redis::replica_of(&primary, &[]);
    let proxy = Proxy::start(&replica.url(), &item_config(&origin, ""));
    assert_eq!(proxy.allow("READONLY").call("GET item:1"), bulk("1"));
    assert_eq!((proxy.metric("redis_replica"), proxy.http("/readyz").0), (1, 200));
    replica.client().ok("REPLICAOF NO ONE");
    proxy.wait_for_metric("redis_replica", 0);
    assert_eq!([proxy.call("GET item:2"), replica.call("GET item:2")], [bulk("2"), bulk("2")]);
}

#[test]
fn the_command_on_which_twemproxy_closes_is_named() {
    let (redis, address) = (Redis::start(), format!("127.0.0.1:{}", free_port()));
    let file = redis.folder().join("twemproxy.yml");
    let pool =
        format!("main:\n  listen: {address}\n  redis: true\n  servers:\n    - {}:1\n", redis.address());
    std::fs::write(&file, pool).unwrap();
    let mut command = Command::new(program("nutcracker"));
    command
        .arg("--conf-file")
        .arg(file)
        .args(["--stats-addr=127.0.0.1", &format!("--stats-port={}", free_port())]);
    let _twemproxy = Process::spawn(&mut command, &redis.folder().join("twemproxy.log"));
    eventually("twemproxy listens", || Client::try_connect(&address).is_ok());

    let proxy = Proxy::start(&format!("redis://{address}"), "");
    let line = proxy.wait_for_log("closes the connection on HELLO");
    let (status, reason) = proxy.http("/readyz");
    assert!(status == 503 && line.contains(reason.trim()), "{status} {reason}");
}

#[test]
fn a_node_without_a_host_name_is_not_taken_for_the_one_that_named_it() {
    let cluster = Cluster::with(|| vec!["cluster-preferred-endpoint-type hostname".into()]);
    // Only the seed listens on the host by which the proxy knows it.
    cluster.nodes[0].client().ok(["CONFIG", "SET", "bind", "127.0.0.1 127.0.0.2"]);
    let origin = echo_origin();
    let proxy =
        Proxy::start(&format!("redis://127.0.0.2:{}", cluster.nodes[0].port), &item_config(&origin, ""));
    let mut client = proxy.client();
    for (index, node) in cluster.nodes.iter().enumerate() {
        let key = cluster.key_on(index, "k");
        client.ok(["SET", &key, "v"]);
        assert_eq!(node.call(["GET", &key]), bulk("v"));
    }
    client.ok("FLUSHALL");
    assert!(cluster.nodes.iter().all(|node| node.call("DBSIZE").int() == 0));

    // The redirects of a migration say `?` too, to clients' commands and to the proxy's own.
    let moving = cluster.begin_move("item:1");
    client.ok("SET item:1 mine");
    moving.finish();
    assert_eq!(client.call("GET item:1"), bulk("mine"));
}
