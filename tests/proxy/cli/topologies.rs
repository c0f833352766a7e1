//! `discover`, `verify`, `inspect` and `purge` wherever Redis is more than one plain server.

use super::discover::watch;
use super::*;

/// Takes all four commands through one key on each of `servers`.
fn try_every_command(url: &str, settings: &str, servers: &[(&Redis, String)]) {
    let origin = Origin::start();
    origin.script(|_| (200, b"loaded".into()));
    let without_rules = Desk::new(&complete_config(url, settings));
    let traffic = || servers.iter().for_each(|(redis, key)| stampede(redis, key));
    watch(without_rules.command("discover --for 3s"), traffic).expect(0, &["pattern = \"item:<id:int>\""]);

    let desk = Desk::new(&complete_config(url, &item_config(&origin, settings)));
    desk.run("verify --rule item").expect(1, &[&format!("{} different", servers.len())]);
    for (redis, key) in servers {
        assert!(redis.calls("monitor") > 0);
        desk.run(&format!("inspect {key}")).expect(0, &["state     fresh", "7 bytes"]);
    }
    desk.run("purge --rule item").expect(0, &[&format!("ended {} value", servers.len())]);
    assert!(servers.iter().all(|(redis, _)| redis.call("DBSIZE").int() == 0));
}

#[test]
fn every_primary_of_a_cluster_is_covered() {
    let cluster = Cluster::start();
    try_every_command(
        &cluster.url(),
        "",
        &[0, 1, 2].map(|node| (&cluster.nodes[node], cluster.key_on(node, "item:"))),
    );
}

#[test]
fn the_primary_is_found_through_sentinel() {
    let monitored = Monitored::start(1, &[], &[]);
    let settings = "[redis]\nsentinel_master = 'main'";
    try_every_command(&monitored.sentinels[0].url(), settings, &[(&monitored.primary, "item:1".into())]);
}

#[test]
fn tls_and_a_password_are_used() {
    let (folder, port) = (tempfile::tempdir().unwrap(), databases::free_port());
    databases::write_certificates(folder.path());
    let path = folder.path().display();
    let redis = Redis::with(&[
        &format!("tls-port {port}\ntls-cert-file {path}/server.pem\ntls-key-file {path}/server.key"),
        "tls-auth-clients no",
        "requirepass hunter2",
    ]);
    let settings = format!("[redis.tls]\nca_file = '{path}/ca.pem'");
    try_every_command(
        &format!("rediss://:hunter2@127.0.0.1:{port}"),
        &settings,
        &[(&redis, "item:1".into())],
    );
}

#[test]
fn a_purge_does_not_pass_for_done_while_keys_can_move_past_it() {
    let mut cluster = Cluster::start();
    let desk = Desk::new(&complete_config(&cluster.url(), PAGES));
    let (newcomer, key) = (cluster.add_node(), cluster.key_on(0, "page:"));
    cluster.nodes[0].client().ok(["SET", &key, "v"]);
    let migration = cluster.begin_move_to(&key, newcomer);
    migration.carry(&key);
    desk.run("purge --rule page").expect(1, &["not complete", "resharding"]);
    migration.finish();
    desk.run("purge --rule page").expect(0, &["ended 1 value"]);
}
