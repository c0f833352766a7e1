use super::*;

/// Every path has itself as its value.
fn start() -> (Redis, Origin) {
    let origin = Origin::start();
    origin.script(|request| (200, request.path.clone().into()));
    (Redis::start(), origin)
}

fn with_keys(redis: &Redis, config: &str, count: usize) -> Desk {
    let desk = Desk::on(redis, config);
    desk.write("keys", (1..=count).map(|id| format!("item:{id}\n")).collect::<String>());
    desk
}

#[test]
fn a_list_as_people_save_it_is_loaded_once() {
    let (redis, origin) = start();
    let desk = Desk::on(&redis, &item_config(&origin, ""));
    origin.respond("/gone", 404, "");
    let list = "\u{feff}item:1\r\n\r\n  item:2\t\n \nitem:gone\ritem:a b".as_bytes();
    let warm = || Done::of(&mut desk.command("warm --keys -"), list);
    warm().expect(0, &["4 keys in", "3 loaded, 0 already fresh, 1 absent, 0 failed"]);
    warm().expect(0, &["0 loaded, 3 already fresh, 1 absent, 0 failed"]);
    assert_eq!(redis.call("MGET item:1 item:2"), array([bulk("/1"), bulk("/2")]));
    assert_eq!(origin.fetches(), 4);
}

#[test]
fn failures_are_named_and_the_rest_is_loaded() {
    let (redis, origin) = start();
    let desk = Desk::on(&redis, &item_config(&origin, ""));
    origin.respond("/2", 500, "");
    desk.write("keys", "item:1\nother:1\nitem:2\nitem:3\n");
    let lines =
        ["line 2: `other:1` matches no rule", "item:2: the origin answered", "2 loaded", "2 keys failed"];
    desk.run("warm --keys keys").expect(1, &lines);
    desk.write("keys", b"\xff\xfei\0t\0");
    desk.run("warm --keys keys").expect(1, &["UTF-16"]);
    desk.write("keys", "x".repeat(2 << 20));
    desk.run("warm --keys keys").expect(1, &["one key a line"]);
    desk.run("warm --keys -").expect(0, &["warning: the list of keys is empty", "0 keys"]);
    desk.run("warm --keys nowhere").expect(1, &["cannot read nowhere"]);
    desk.run("warm").expect(1, &["no rule has a warm_query", "--keys"]);
    desk.run("warm --rule itme").expect(1, &["no rule `itme`", "item"]);
}

#[test]
fn an_expired_value_is_loaded_again_even_if_readers_would_get_it() {
    let (redis, origin) = start();
    let desk = with_keys(&redis, &item_config(&origin, "strategy = 'logical'\nstale_for = '1h'"), 1);
    redis.client().ok("SET item:1 old EX 600");
    desk.run("warm --keys keys").expect(0, &["1 loaded"]);
    assert_eq!(redis.call("GET item:1"), bulk("/1"));
}

#[test]
fn warm_query_is_loaded_in_batches() {
    let redis = Redis::start();
    let rule = "query = 'SELECT * FROM shop WHERE id = $1'
                batch_query = 'SELECT * FROM shop WHERE id = ANY($1)'
                batch_key = 'id'
                warm_query = 'SELECT id FROM shop'
                [redis]
                lease_ttl = '1m'";
    let (database, config) = shops(databases::Engine::Postgres, 2000, rule);
    Desk::on(&redis, &config).run("warm --rule shop").expect(0, &["2,000 loaded"]);
    assert_eq!(redis.call("DBSIZE").int(), 2000);
    assert_eq!(redis.call("GET shop:2000").json()["name"], "shop 2000");
    let queries = database.executed("WHERE id");
    assert!((4..100).contains(&queries), "{queries} queries");
}

#[test]
fn the_origins_limits_slow_it_and_fail_no_key() {
    let (redis, origin) = start();
    let limits = "max_concurrency = 2, max_queue = 1, queue_timeout = '1ms', rate_limit = 50, timeout =";
    let desk = with_keys(&redis, &item_config(&origin, "").replace("timeout =", limits), 30);
    let gate = origin.hold();
    let mut warm = desk.spawn(&mut desk.command("warm --keys keys"));
    gate.reached_by(2);
    eventually("progress is shown", || warm.log().contains("so far 0 keys"));
    assert_eq!((origin.fetches(), redis.call("DBSIZE").int()), (2, 2), "only running loads hold leases");
    gate.open();
    assert!(warm.wait().success(), "{}", warm.log());
    assert_eq!((origin.fetches(), redis.call("DBSIZE").int()), (30, 30));
}

#[test]
fn an_open_breaker_is_sat_out_but_not_for_ever() {
    let (redis, origin) = start();
    let breaker = "breaker_failures = 2, breaker_cooldown = '100ms', max_concurrency = 1";
    let desk = with_keys(&redis, &item_config(&origin, "").replace("breaker_failures = 0", breaker), 1000);
    origin.script(|_| (503, Vec::new()));
    desk.run("warm --keys keys").expect(1, &["1,000 failed", "further failures are only counted"]);
    assert!(origin.fetches() < 500, "{} fetches", origin.fetches());

    redis.client().ok("FLUSHALL");
    origin.script(|request| (if ["/1", "/2"].contains(&&*request.path) { 503 } else { 200 }, Vec::new()));
    desk.run("warm --keys keys").expect(1, &["998 loaded", " 2 failed"]);
}

#[test]
fn a_proxys_readers_share_its_load() {
    let stack = Stack::start("");
    stack.origin.set("/1", "one");
    let (desk, gate) = (with_keys(&stack.redis, &item_config(&stack.origin, ""), 1), stack.origin.hold());
    let mut warm = desk.spawn(&mut desk.command("warm --keys keys"));
    gate.reached();
    let mut herd = Herd::send(&[&stack.proxy], 3, "GET item:1");
    stack.proxy.wait_for_metric("waiters", 3);
    gate.open();
    assert_eq!((herd.reply(), warm.wait().code(), stack.origin.fetches()), (bulk("one"), Some(0), 1));
}

#[test]
fn a_key_that_is_deleted_during_its_load_is_loaded_again() {
    let stack = Stack::start("");
    stack.origin.set("/1", "old");
    let (desk, gate) = (with_keys(&stack.redis, &item_config(&stack.origin, ""), 1), stack.origin.hold());
    let mut warm = desk.spawn(&mut desk.command("warm --keys keys"));
    gate.reached();
    stack.origin.set("/1", "new");
    stack.proxy.call("DEL item:1");
    gate.open();
    assert_eq!((warm.wait().code(), stack.redis.call("GET item:1")), (Some(0), bulk("new")));
}

#[test]
fn ctrl_c_releases_the_leases() {
    let (redis, origin) = start();
    let desk = with_keys(&redis, &item_config(&origin, "[redis]\nlease_ttl = '1h'"), 5);
    let gate = origin.hold();
    let mut warm = desk.spawn(&mut desk.command("warm --keys keys"));
    gate.reached_by(5);
    assert_eq!(redis.call("DBSIZE").int(), 5);
    warm.signal("INT");
    assert_eq!((warm.wait().code(), redis.call("DBSIZE").int()), (Some(130), 0));
    assert!(warm.log().contains("0 loaded, 0 already fresh, 0 absent, 0 failed"), "{}", warm.log());
}

#[test]
fn a_redis_that_keeps_nothing_stops_it() {
    let (redis, origin) = start();
    let desk = with_keys(&redis, &item_config(&origin, ""), 2000);
    let gate = origin.hold();
    let mut warm = desk.spawn(&mut desk.command("warm --keys keys"));
    gate.reached();
    redis.client().ok("CONFIG SET maxmemory 1");
    gate.open();
    assert_eq!(warm.wait().code(), Some(1));
    assert!(warm.log().contains("not stored") && warm.log().contains("warming stopped"), "{}", warm.log());
    assert!(origin.fetches() < 400, "{} fetches", origin.fetches());
    desk.run("warm --keys keys").expect(1, &["no value can be stored", "OOM"]);
}

#[test]
fn the_keys_of_a_client_filled_rule_are_refused() {
    let (redis, origin) = (Redis::start(), Origin::start());
    origin.set("/1", "value");
    let desk = Desk::on(&redis, &item_config(&origin, PAGES));
    desk.write("keys", "item:1\npage:1");
    desk.run("warm --keys keys")
        .expect(1, &["line 2: `page:1` belongs to rule page, which the client", "1 loaded"]);
    desk.run("warm --keys keys --rule page").expect(1, &["only the application can warm it"]);
}
