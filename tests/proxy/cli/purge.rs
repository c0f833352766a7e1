use super::*;

fn keys(redis: &Redis) -> Vec<String> {
    let mut keys: Vec<_> = redis.call("KEYS *").items().iter().map(Reply::text).collect();
    keys.sort();
    keys
}

#[test]
fn values_absence_and_loads_in_flight_end_and_a_dry_run_only_counts_them() {
    let stack = Stack::start("absent_ttl = '1h'");
    let desk = Desk::on(&stack.redis, &item_config(&stack.origin, ""));
    ["/1", "/2"].iter().for_each(|path| stack.origin.set(path, "old"));
    assert_eq!(stack.proxy.call("MGET item:2 item:3"), array([bulk("old"), nil()]));
    let (mut early, gate) = stack.begin_load(&stack.proxy);
    stack.origin.script(|_| (200, b"new".into()));
    ["/1", "/2"].iter().for_each(|path| stack.origin.set(path, "new"));

    let before = keys(&stack.redis);
    desk.run("purge --rule item --dry-run").expect(0, &["would end 1 value and 2 side keys"]);
    assert_eq!(keys(&stack.redis), before);
    desk.run("purge --rule item").expect(0, &["ended 1 value and 2 side keys"]);
    gate.open();
    early.read();
    assert_eq!(stack.proxy.call("MGET item:1 item:2 item:3"), array(["new"; 3].map(bulk)));
}

#[test]
fn a_load_that_is_stored_just_before_its_lease_is_looked_for_ends_too() {
    let stack = Stack::start("");
    let relay = Relay::start(&stack.redis.address());
    let desk = Desk::new(&complete_config(&relay.url(), &item_config(&stack.origin, "")));
    stack.origin.set("/1", "old");
    let (mut early, load) = stack.begin_load(&stack.proxy);
    let scan_of_leases = relay.hold_request("herdgate:{*}");
    let purge = desk.begin("purge --rule item");
    scan_of_leases.reached();
    load.open();
    assert_eq!([early.read(), stack.redis.call("GET item:1")], ["old"; 2].map(bulk));
    scan_of_leases.open();
    purge.join().unwrap().expect(0, &["ended 1 value"]);
    assert_eq!(keys(&stack.redis), [""; 0]);
}

#[test]
fn nothing_but_the_rules_own_keys_ends() {
    let redis = Redis::start();
    let rule = |name: &str, pattern: &str, db: u32| {
        format!("[[rules]]\nname = '{name}'\npattern = '{pattern}'\nfilled_by = 'client'\ndb = {db}\n")
    };
    let rules = [
        rule("first", "a[1]:7:<n:int>", 0),
        rule("list", "a[1]:<shop>:<n:int>", 0),
        rule("far", "<all:rest>", 2),
    ];
    let desk = Desk::on(&redis, &rules.concat());
    redis.client().ok("MSET a[1]:7:1 v a[1]:*:1 v a[1]:*:2 v a[1]:b:1 v a[1]:b:x v a1:b:1 v");
    redis.call("XADD a[1]:stream:1 * field v");
    let mut far = redis.client();
    far.pipeline(["SELECT 2", "MSET a[1]:b:1 v herdgate:{1}w: v"]);

    desk.run("purge --rule list --where shop=* --where n=2").expect(0, &["ended 1 value "]);
    desk.run("purge --rule list --where shop=*").expect(0, &["ended 1 value "]);
    desk.run("purge --rule list").expect(0, &["ended 1 value "]);
    desk.run("purge --rule far").expect(0, &["ended 1 value ", "database 2"]);
    assert_eq!(keys(&redis), ["a1:b:1", "a[1]:7:1", "a[1]:b:x", "a[1]:stream:1"]);
    assert_eq!(far.call("KEYS *"), array([bulk("herdgate:{1}w:")]));
}

#[test]
fn collections_end_under_a_rule_that_the_client_fills_and_stay_under_a_loader() {
    let (redis, origin) = (Redis::start(), Origin::start());
    let writes = ["HSET page:h f v", "RPUSH page:l v", "SADD page:s v", "ZADD page:z 1 v", "HSET item:1 f v"];
    redis.client().pipeline(writes);
    let desk = Desk::on(&redis, &item_config(&origin, PAGES));
    desk.run("purge --rule page").expect(0, &["ended 4 values"]);
    desk.run("purge --rule item").expect(0, &["ended 0 values"]);
    assert_eq!(keys(&redis), ["item:1"]);
}

#[test]
fn a_removed_rule_is_purged_by_its_pattern_and_the_remaining_rules_are_spared() {
    let redis = Redis::start();
    redis.client().ok("MSET page:1 v page:1:old v other v");
    Desk::on(&redis, PAGES).run("purge --pattern page:<rest:rest>").expect(0, &["ended 1 value "]);
    assert_eq!(keys(&redis), ["other", "page:1"]);
}

#[test]
fn what_a_build_under_way_stores_afterwards_is_short_lived() {
    for fill in ["SET page:1 old EX 3600", "HSET page:1 field old; EXPIRE page:1 3600"] {
        let redis = Redis::start();
        let proxy = Proxy::start(&redis.url(), PAGES);
        let mut builder = proxy.client();
        assert!(builder.call("GET page:1").is_nil());
        Desk::on(&redis, PAGES).run("purge --rule page").expect(0, &["1 side key"]);
        builder.pipeline(fill.split(';'));
        assert!(matches!(redis.call("PTTL page:1").int(), -2 | 0..=1000), "{fill}");
    }
}

#[test]
fn a_request_that_can_match_nothing_is_refused() {
    let desk = Desk::on(&Redis::stopped(&[]), &PAGES.replace("<id>", "<id:int>"));
    for (options, status, cause) in [
        ("--rule pages", 1, "the rules are: page"),
        ("--rule page --where ID=1", 1, "no such capture"),
        ("--rule page --where id=007", 1, "no leading zero"),
        ("--rule page --where id=1 --where id=2", 1, "once for each value"),
        ("--rule page --where id", 2, "such as id=7"),
        ("--rule page --rate 0", 2, "--rate"),
        ("--pattern page:<id", 2, "never closed"),
        ("--dry-run", 2, "--rule"),
        ("--rule page", 1, "cannot reach Redis"),
    ] {
        desk.run(&format!("purge {options}")).expect(status, &[cause]);
    }
}

#[test]
fn a_purge_that_redis_refuses_does_not_pass_for_done() {
    let redis = Redis::start();
    redis.client().ok("SET page:1 v");
    for denied in ["-scan", "-del -unlink"] {
        redis.client().ok(format!("ACL SETUSER default +@all {denied}"));
        Desk::on(&redis, PAGES)
            .run("purge --rule page")
            .expect(1, &["not complete", "NOPERM", "ended 0 values"]);
    }
}

#[test]
fn a_scan_whose_connection_is_lost_begins_again() {
    let redis = Redis::start();
    let relay = Relay::start(&redis.address());
    fill(&redis, "page:", 2000, "v");
    let gate = relay.hold_reply("page:1999");
    let purge = Desk::new(&complete_config(&relay.url(), PAGES));
    let running = purge.begin("purge --rule page");
    gate.reached();
    relay.cut();
    gate.open();
    running.join().unwrap().expect(0, &[]);
    assert_eq!(redis.call("DBSIZE").int(), 0);
}

#[test]
fn a_slow_purge_shows_progress_and_stops_at_ctrl_c() {
    let redis = Redis::start();
    fill(&redis, "page:", 5000, "v");
    let desk = Desk::on(&redis, PAGES);
    let mut purge = desk.spawn(&mut desk.command("purge --rule page --rate 20"));
    eventually("it shows progress", || purge.log().contains("so far ended 0 values"));
    purge.signal("INT");
    assert_eq!(purge.wait().code(), Some(130));
    assert!(purge.log().contains("\nended 0 values"), "{}", purge.log());
    assert_eq!(redis.call("DBSIZE").int(), 5000);
}
