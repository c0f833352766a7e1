//! The ACL that the manual gives for the proxy's user is enough, and holds nothing that is not used.

use super::*;

const MANUAL: &str = include_str!("../../../docs/topologies.md");
const CLUSTER_ONLY: [&str; 3] = ["cluster|slots", "cluster|info", "asking"];

/// What follows `ACL SETUSER` on the manual's lines that begin with `start`.
pub fn documented(start: &str) -> Vec<&'static str> {
    let lines = MANUAL.lines().filter(|line| line.starts_with(start));
    lines.map(|line| line.trim_start_matches("ACL SETUSER ")).collect()
}

/// As on a managed service, there is no CONFIG.
fn managed_redis() -> Redis {
    Redis::with(&["requirepass admin", "rename-command CONFIG ''"])
}

fn grant(redis: &Redis, changes: &str) {
    let mut admin = redis.client();
    admin.call("ACL DELUSER herdgate").int();
    documented("ACL SETUSER herdgate").iter().for_each(|line| admin.ok(format!("ACL SETUSER {line}")));
    admin.ok(format!("ACL SETUSER herdgate {changes}"));
    admin.ok("ACL SETUSER app reset on >app ~item:* +@all");
    admin.ok("ACL LOG RESET");
    admin.ok("SCRIPT FLUSH");
}

fn start(url: &str, origin: &Origin, db: u32) -> (Proxy, Client) {
    let login = "[redis]\nusername = 'herdgate'\npassword = 'PASSWORD'\nlease_ttl = '900ms'";
    let rule = format!("db = {db}\nnear_ttl = '1h'\nsettle = '1ms'\nstale_for = '1h'\n{login}");
    let proxy = Proxy::start(url, &item_config(origin, &rule));
    let mut client = proxy.client();
    client.ok("AUTH app app");
    (proxy, client)
}

fn denials(redis: &Redis) -> Vec<Reply> {
    redis.call("ACL LOG 100").items().into_iter().filter(|entry| contains(&entry.0, "\nherdgate\r")).collect()
}

/// A load that outlasts a renewal, the near cache, a write, and absence.
fn use_everything(proxy: &Proxy, client: &mut Client, origin: &Origin, renewals: impl Fn() -> u64) {
    origin.set("/1", "old");
    let gate = origin.hold();
    client.send("GET item:1");
    eventually("the lease is renewed", || renewals() > 0);
    gate.open();
    assert_eq!(client.read(), bulk("old"));
    await_near(proxy, client, "item:1", "old");
    origin.set("/1", "new");
    assert_eq!(client.call("DEL item:1").int(), 1);
    await_near(proxy, client, "item:1", "new");
    let before = origin.fetches();
    assert_eq!([client.call("GET item:2"), client.call("GET item:2")], [nil(), nil()]);
    assert_eq!(origin.fetches(), before + 1);
}

#[test]
fn the_documented_acl_is_enough() {
    let (redis, origin) = (managed_redis(), Origin::start());
    grant(&redis, &CLUSTER_ONLY.map(|command| format!("-{}", command.split('|').next().unwrap())).join(" "));
    let (proxy, mut client) = start(&redis.url(), &origin, 1);
    client.ok("SELECT 1");
    use_everything(&proxy, &mut client, &origin, || redis.calls("pexpire"));
    assert_eq!(denials(&redis), Vec::<Reply>::new());
}

#[test]
fn the_documented_acl_is_enough_in_a_cluster() {
    let (cluster, origin) = (Cluster::with(|| vec!["requirepass admin".into()]), Origin::start());
    cluster.nodes.iter().for_each(|node| grant(node, ""));
    let _moving = cluster.begin_move("item:2");
    let (proxy, mut client) = start(&cluster.url(), &origin, 0);
    use_everything(&proxy, &mut client, &origin, || cluster.calls("pexpire"));
    assert!(cluster.nodes.iter().all(|node| denials(node).is_empty()));
    drop(proxy);

    cluster.nodes.iter().for_each(|node| grant(node, "-cluster +cluster|slots"));
    let (proxy, mut client) = start(&cluster.url(), &origin, 0);
    proxy.wait_for_log("CLUSTER INFO is refused");
    assert_eq!(client.call("GET item:1"), bulk("new"));
    drop(proxy);

    cluster.nodes.iter().for_each(|node| grant(node, "-cluster"));
    let proxy = Proxy::start(&cluster.url(), "[redis]\nusername = 'herdgate'\npassword = 'PASSWORD'");
    proxy.wait_for_log("CLUSTER SLOTS is refused");
    assert!(proxy.http("/readyz").1.contains("CLUSTER SLOTS is refused"));
    assert_eq!(proxy.ask("PING").read_to_end(), "");
}

#[test]
fn the_documented_acl_is_enough_for_a_rule_that_the_client_fills() {
    let config = "redis = { username = 'herdgate', password = 'PASSWORD' }
        rules = [{ name = 'item', pattern = 'item:<id>', filled_by = 'client', fill_timeout = '1m', settle = '1m' }]";
    let (single, cluster) = (managed_redis(), Cluster::with(|| vec!["requirepass admin".into()]));
    let _moving = cluster.begin_move("item:1");
    for nodes in [std::slice::from_ref(&single), &cluster.nodes] {
        nodes.iter().for_each(|node| grant(node, ""));
        let proxy = Proxy::start(&nodes[0].url(), config);
        let [mut builder, mut reader] = [proxy.client(), proxy.client()];
        [&mut builder, &mut reader].into_iter().for_each(|client| client.ok("AUTH app app"));
        assert_eq!(builder.pipeline(["DEL item:1", "HGET item:1 a"])[1], nil());
        reader.send("HGET item:1 a");
        proxy.wait_for_metric("waiters", 1);
        builder.pipeline(["HSET item:1 a built", "EXPIRE item:1 3600"]);
        assert_eq!(reader.read(), bulk("built"));
        eventually("its life is cut", || (1..=60).contains(&reader.call("TTL item:1").int()));
        builder.ok("FLUSHDB");
        assert_eq!(nodes.iter().flat_map(denials).collect::<Vec<_>>(), Vec::<Reply>::new());
    }
}

#[test]
fn each_denial_is_explained_and_readers_are_still_answered() {
    // What is taken away, what the log then says, and whether values are still stored.
    let cases = [
        ("-eval", "no lease can be taken", false),
        ("-evalsha", "no lease can be taken", false),
        ("-get", "no lease can be taken", false),
        ("-set", "no lease can be taken", false),
        ("-pttl", "no lease can be taken", false),
        ("-select", "no lease can be taken", false),
        ("-del", "writes cannot stop other proxies' loads", true),
        ("-subscribe", "SUBSCRIBE is refused", true),
        ("-command", "COMMAND is refused", true),
        ("-info", "INFO is refused", true),
        ("-client", "the near cache is off", true),
        ("-acl", "ACL LIST is refused", true),
        ("-acl -ping", "the near cache is off", true),
    ];
    let granted = documented("ACL SETUSER herdgate").join(" ");
    for command in granted.split(' ').filter_map(|word| word.strip_prefix('+')) {
        let denial = format!("-{}", command.split('|').next().unwrap());
        let tried = cases.iter().any(|case| case.0.ends_with(&denial)) || CLUSTER_ONLY.contains(&command);
        let tried = tried || ["pexpire", "publish"].contains(&command);
        assert!(tried, "nothing shows that {command} is needed");
    }
    let (redis, origin) = (managed_redis(), echo_origin());
    for (id, (denied, said, stores)) in cases.into_iter().enumerate() {
        println!("{denied}");
        grant(&redis, denied);
        let ((proxy, mut client), key) = (start(&redis.url(), &origin, 1), format!("item:{id}"));
        proxy.allow("");
        client.ok("SELECT 1");
        let gate = origin.hold();
        client.send(["GET", &key]);
        if denied == "-pexpire" {
            proxy.wait_for_log(said);
        }
        gate.open();
        assert_eq!(client.read(), bulk(id.to_string()));
        assert_eq!(client.call(["DEL", &key]).int(), i64::from(stores));
        proxy.wait_for_log(said);
    }
}

#[test]
fn a_user_that_is_created_later_is_taken_up() {
    let (cluster, origin) = (Cluster::with(|| vec!["requirepass admin".into()]), echo_origin());
    let login = "[redis]\nusername = 'herdgate'\npassword = 'PASSWORD'";
    let proxy = Proxy::start(&cluster.url(), &item_config(&origin, login));
    proxy.allow("").wait_for_log("check redis.username and redis.password");
    cluster.nodes.iter().for_each(|node| grant(node, ""));
    proxy.wait_for_log("cluster=true");
    let key = cluster.key_on(2, "item:");
    eventually("the Cluster is used", || {
        // A client that connected while the seed was taken for a single Redis is closed.
        let mut client = proxy.client();
        client
            .try_call("AUTH app app")
            .and_then(|_| client.try_call(["GET", &key]))
            .is_ok_and(|it| !it.is_error())
    });
    assert_eq!(cluster.nodes[2].call(["EXISTS", &key]).int(), 1);
}
