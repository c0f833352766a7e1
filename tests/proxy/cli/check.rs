use super::*;

#[test]
fn a_file_is_judged_offline() {
    let origin = Origin::start();
    let good = item_config(&origin, "");
    Desk::new(&good).run("check").expect(0, &["herdgate.toml is valid: 1 rule, 1 origin"]);
    Desk::new(&good.replace("ttl", "tll")).run("check").expect(1, &["herdgate.toml:7", "did you mean `ttl`"]);
    Desk::new("").run("check -c other.toml").expect(1, &["cannot read other.toml"]);
    let shadowed =
        "\n[[rules]]\nname = 'b'\npattern = 'item:<n:int>'\norigin = 'web'\npath = '/<n>'\nttl = 1";
    Desk::new(&item_config(&origin, shadowed)).run("check").expect(0, &["warning: herdgate.toml:"]);
    assert_eq!(origin.fetches(), 0);
}

#[test]
fn a_certificate_that_run_would_refuse_is_refused() {
    let desk = Desk::new("tls = { cert_file = 'a.pem', key_file = 'a.pem' }");
    desk.write("a.pem", "hunter2");
    desk.run("check").expect(1, &["a.pem holds no certificate"]);
}

#[test]
fn connecting_proves_each_need_and_leaves_nothing() {
    let (redis, origin) = (Redis::start(), Origin::start());
    let lines = ["ok    Redis", "ok    leases", "ok    waking", "ok    near cache", "ok    origin web"];
    Desk::on(&redis, &item_config(&origin, "near_ttl = 1")).run("check --connect").expect(0, &lines);
    assert_eq!(redis.call("DBSIZE").int(), 0);
}

#[test]
fn each_missing_permission_is_named() {
    let (redis, origin) = (Redis::start(), Origin::start());
    let config = item_config(&origin, "near_ttl = 1\n[redis]\nusername = 'gate'\npassword = 'hunter2'");
    let desk = Desk::on(&redis, &config);
    for (acl, status, line) in [
        ("off", 1, "FAIL  login"),
        ("-eval", 1, "FAIL  leases"),
        ("-evalsha", 1, "FAIL  leases"),
        ("-pexpire", 1, "FAIL  leases"),
        ("resetkeys ~item:*", 1, "FAIL  leases"),
        ("resetkeys ~herdgate:*", 1, "FAIL  rule item"),
        ("-client", 1, "FAIL  near cache"),
        ("resetchannels", 0, "off   waking"),
        ("-publish", 0, "PUBLISH herdgate:wake"),
        ("-acl", 0, "off   ACL LIST"),
        ("-command", 0, "off   COMMAND"),
    ] {
        redis.client().ok(&*format!("ACL SETUSER gate reset on >hunter2 allkeys allchannels +@all {acl}"));
        desk.run("check --connect").expect(status, &[line, "ok    origin web"]);
    }
}

#[test]
fn a_redis_that_cannot_serve_the_file_fails() {
    let origin = Origin::start();
    let check = |redis: &Redis, config: &str| Desk::on(redis, config).run("check --connect");
    let rule = item_config(&origin, "");
    check(&Redis::stopped(&[]), &rule).expect(1, &["FAIL  Redis: cannot reach"]);
    check(&Redis::with(&["maxmemory 1"]), &rule).expect(1, &["FAIL  leases", "OOM"]);
    check(&Redis::start(), &item_config(&origin, "db = 99")).expect(1, &["database 99"]);
    check(&Redis::start(), "listen = '0.0.0.0:0'").expect(1, &["FAIL  listen", "allow_unprotected"]);
    let locked = Redis::with(&["requirepass hunter2"]);
    check(&locked, &rule).expect(1, &["FAIL  login", "redis.password"]);
    check(&locked, "").expect(0, &["off   login"]);
}

#[test]
fn every_query_is_prepared() {
    let redis = Redis::start();
    let query = "query = 'SELECT * FROM shop WHERE id = $1'";
    let (_database, config) = shops(databases::Engine::Postgres, 1, query);
    let check = |config: &str| Desk::on(&redis, config).run("check --connect");
    check(&config).expect(0, &["ok    origin db", "accepts its queries"]);
    check(&format!("{config}\nwarm_query = 'SELECT nope FROM shop'"))
        .expect(1, &["FAIL  rule shop", "warm_query"]);
    let away = format!("origins.db.url = 'postgres://app:hunter2@127.0.0.1:{}/db'", databases::free_port());
    check(&away).expect(1, &["FAIL  origin db: cannot connect", "1 check failed"]);
}

#[test]
fn each_primary_of_a_cluster_is_tried_and_warmed() {
    let (cluster, origin) = (Cluster::start(), Origin::start());
    origin.script(|_| (200, b"value".into()));
    let desk = Desk::new(&complete_config(&cluster.url(), &item_config(&origin, "near_ttl = 1")));
    desk.run("check --connect").expect(0, &["a Cluster with primaries at", "ok    waking"]);
    desk.write("keys", [0, 1, 2].map(|node| cluster.key_on(node, "item:")).join("\n"));
    desk.run("warm --keys keys").expect(0, &["3 loaded"]);
    assert!(cluster.nodes.iter().all(|node| node.call("DBSIZE").int() == 1));

    cluster.nodes[2].client().ok("ACL SETUSER default -eval");
    let line = format!("EVAL in database 0 of {}", cluster.nodes[2].address());
    desk.run("check --connect").expect(1, &[&line]);
}

#[test]
fn stale_for_comes_with_a_warning_about_the_applications_own_ttl() {
    let check = |rule: &str| Desk::new(&item_config(&Origin::start(), rule)).run("check");
    check("stale_for = '10m'").expect(0, &["a TTL of 10m or less counts as expired", "a TTL of 1h 10m"]);
    check("stale_for = 'forever'").expect(0, &["any TTL counts as expired"]);
    assert_eq!([check("").err, check(&format!("{LOGICAL}\nformat = 'envelope'")).err], [""; 2]);
}

#[test]
fn the_redis_commands_that_invalidation_needs_are_tried() {
    let (redis, port) = (Redis::start(), databases::free_port());
    let invalidate = "invalidate = [{ origin = 'db', table = 'page' }]";
    let desk = Desk::on(
        &redis,
        &format!("origins.db.url = 'postgres://app@127.0.0.1:{port}/db'{PAGES}{invalidate}"),
    );
    desk.run("check --connect").expect(1, &["ok    clearing", "ok    rule page", "FAIL  origin db"]);
    assert_eq!(redis.call("DBSIZE").int(), 0);
    for denied in ["SCAN", "ZADD", "TIME"] {
        redis.client().ok(format!("ACL SETUSER default +@all -{denied}"));
        desk.run("check --connect")
            .expect(1, &[&format!("FAIL  clearing: `invalidate` cannot work: {denied}")]);
    }
}

#[test]
fn the_parameters_of_a_url_that_have_no_effect_are_named() {
    let config = "origins.db.url = 'postgres://app:hunter2@127.0.0.1/db?connection_limit=5'";
    Desk::new(config).run("check").expect(0, &["warning: herdgate.toml:1", "ignored: `connection_limit`"]);
}
