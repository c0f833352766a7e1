//! What no log shows is found by comparing keys that are being read with their loader.

use super::*;

const FOUND: &str = "an audit found a stale value";
const EAGER: &str = "changes.audit_rate = 20\n";

/// Its `invalidate` leaves out the table `brand`.
fn brands_of_shops() -> String {
    rule(
        "shop:<id:int>",
        "SELECT brand.name FROM shop JOIN brand ON brand.id = brand_id WHERE shop.id = $1",
        BY_ID,
    )
}

/// Reads the keys until `is_done`.
#[track_caller]
fn read_until(proxy: &Proxy, keys: &str, what: &str, mut is_done: impl FnMut() -> bool) {
    let mut client = proxy.client();
    eventually(what, || {
        read(&mut client, keys);
        is_done()
    });
}

/// Whether an audit is judging a value.
fn has_suspect(redis: &Redis) -> bool {
    let leases = redis.call("KEYS herdgate:{*}l:*").items();
    leases.iter().any(|lease| redis.call(["GETRANGE", &lease.text(), "0", "0"]) == bulk("S"))
}

/// A rule that loads `/ID` from an HTTP origin, and follows the table `shop`.
fn over_http(origin: &Origin) -> String {
    format!(
        "{EAGER}[origins.api]\nurl = '{}'\ntimeout = '30s'
         [[rules]]\nname = 'shop'\npattern = 'shop:<id:int>'\norigin = 'api'\npath = '/<id>'\nttl = '1h'
         invalidate = [{{ origin = 'db', table = 'shop', columns.id = 'id' }}]",
        origin.url()
    )
}

#[test]
fn a_table_that_invalidate_leaves_out() {
    let shops = Shops::new(Engine::Postgres);
    let follower = shops.follow(&brands_of_shops());
    follower.becomes("shop:1 shop:2", "Leaf Bean");
    shops.sql("UPDATE brand SET name = 'Root' WHERE id = 1");
    follower.becomes("shop:1", "Root");
    follower.proxy.wait_for_log(FOUND);
    assert_eq!((follower.proxy.metric("audit_stale_total"), follower.clearings("audit")), (1, 0));
    follower.still_holds("shop:2", "Bean");
}

#[test]
fn a_renamed_value_of_an_enum() {
    let shops = Shops::new(Engine::Postgres);
    shops.sql("CREATE TYPE letter AS ENUM ('a', 'b', 'c'); ALTER TABLE shop ALTER name TYPE letter USING name::letter");
    let follower = shops.follow(&shop_names());
    follower.proxy.allow(FOUND);
    follower.becomes("shop:1", "a");
    shops.sql("ALTER TYPE letter RENAME VALUE 'a' TO 'z'");
    follower.becomes("shop:1", "z");
}

#[test]
fn a_commit_that_a_crash_loses() {
    let shops = Shops::alone(Engine::Postgres);
    let follower = shops.follow(&shop_names());
    follower.proxy.allow("");
    // With the WAL writer stopped, an asynchronous commit stays in memory.
    let writer = shops.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'");
    let signal = |name| Command::new("sh").args(["-c", &format!("kill -{name} {writer}")]).status().unwrap();
    signal("STOP");
    shops.sql("SET synchronous_commit = off; UPDATE shop SET name = 'lost' WHERE id = 1");
    follower.becomes("shop:1", "lost");
    signal("KILL");
    follower.becomes("shop:1", "a");
}

#[test]
fn several_stale_keys_clear_the_rule_and_then_less_and_less_often() {
    let shops = Shops::new(Engine::mysql_or_mariadb());
    shops.add_many(4);
    let follower = shops.follow(&(EAGER.to_owned() + &shop_names()));
    let (proxy, redis, hot) = (follower.proxy.allow(FOUND), &follower.redis, "shop:100 shop:101 shop:102");
    // A dump begins by turning the log off.
    let restore = |name: &str| {
        proxy.call("GET shop:103");
        read(&mut proxy.client(), hot);
        shops.sql(&format!("SET sql_log_bin = 0; UPDATE shop SET name = '{name}'"));
        follower.becomes(hot, &[name; 3].join(" "));
    };
    let pause = || redis.call("KEYS herdgate:{*}a:pause:shop").items().remove(0).text();
    restore("first");
    eventually("the key that nobody reads is gone", || redis.call("GET shop:103").is_nil());
    assert_eq!(redis.call(["GET", &pause()]), bulk("60000"));

    restore("second");
    assert_eq!(follower.clearings("audit"), 1);
    // The pause is over when only the hour after it is left.
    redis.call(["EXPIRE", &pause(), "3600"]);
    restore("third");
    proxy.wait_for_metric("changes_clearings_total cause=audit", 2);
    assert_eq!(redis.call(["GET", &pause()]), bulk("120000"));
}

#[test]
fn values_that_another_process_loaded_are_repaired_but_never_the_applications_own() {
    let (shops, cluster) = (Shops::new(Engine::Postgres), Cluster::start());
    let config = shops.config(&(EAGER.to_owned() + &brands_of_shops()));
    let fleet = [(); 2].map(|()| start_proxy(&cluster.url(), &config));
    eventually("a proxy reads the log", || fleet.iter().any(is_reading));
    becomes(&fleet[0], "shop:1 shop:3", "Leaf Leaf");
    fleet[0].client().ok("SET shop:3 mine");
    let keys = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&keys, "shop:2").unwrap();
    let mut warm = Command::new(HERDGATE);
    warm.args(["warm", "--config"]).arg(fleet[0].config_file()).arg("--keys").arg(keys.path());
    assert!(warm.output().unwrap().status.success());

    shops.sql("UPDATE brand SET name = 'Root'");
    becomes(fleet[1].allow(FOUND), "shop:1 shop:2 shop:3", "Root Root mine");
    let audits = fleet[1].metric("audits_total");
    read_until(&fleet[1], "shop:1 shop:3", "audits go on", || fleet[1].metric("audits_total") > audits + 80);
    assert_eq!(
        (read(&mut fleet[1].client(), "shop:3"), fleet[1].metric("audit_stale_total")),
        ("mine".into(), 2)
    );
}

#[test]
fn a_field_from_the_clock_is_not_stale_and_hides_no_other() {
    let (shops, origin) = (Shops::new(Engine::Postgres), Origin::start());
    let serve = |name: &'static str| {
        origin.script(move |_| {
            (200, format!(r#"{{"at":"{:?}","name":"{name}"}}"#, std::time::Instant::now()).into())
        });
    };
    serve("old");
    let follower = shops.follow(&over_http(&origin));
    let (proxy, first) = (&follower.proxy, follower.proxy.call("GET shop:1"));
    read_until(proxy, "shop:1", "the value is suspected", || has_suspect(&follower.redis));
    eventually("it is judged", || !has_suspect(&follower.redis));
    assert_eq!((proxy.call("GET shop:1"), proxy.metric("audit_stale_total")), (first, 0));
    serve("new");
    eventually("the name is repaired", || proxy.call("GET shop:1").text().contains("new"));
    proxy.wait_for_log(FOUND);
}

#[test]
fn a_value_that_changed_and_changed_back_is_not_stale() {
    let (shops, origin) = (Shops::new(Engine::Postgres), Origin::start());
    origin.set("/1", "a");
    let follower = shops.follow(&over_http(&origin));
    let (proxy, redis) = (&follower.proxy, &follower.redis);
    follower.becomes("shop:1", "a");
    origin.set("/1", "b");
    // One hit gives one audit.
    proxy.call("GET shop:1");
    eventually("the value is suspected", || has_suspect(redis));
    let second_load = origin.hold_next();
    second_load.reached();
    origin.set("/1", "a");
    shops.sql("UPDATE shop SET name = 'a' WHERE id = 1");
    eventually("the log ends the key", || redis.call("GET shop:1").is_nil());
    assert_eq!(proxy.call("GET shop:1"), bulk("a"));
    second_load.open();

    // A later suspect is judged no sooner.
    origin.set("/2", "a");
    follower.becomes("shop:2", "a");
    origin.set("/2", "b");
    follower.becomes("shop:2", "b");
    assert_eq!(proxy.allow(FOUND).metric("audit_stale_total"), 1);
}

#[test]
fn a_commit_that_the_log_is_late_with_is_not_counted() {
    let shops = Shops::new(Engine::Postgres);
    let slow = "{ table = 'brand', query = 'SELECT id FROM shop, pg_sleep(6) WHERE brand_id = $1', params = ['id'] }";
    let follower = shops.follow(&(EAGER.to_owned() + &brands_of_shops().replace(BY_ID, slow)));
    follower.becomes("shop:1", "Leaf");
    shops.sql("UPDATE brand SET name = 'Root' WHERE id = 1");
    read_until(&follower.proxy, "shop:1", "the value is suspected", || has_suspect(&follower.redis));
    follower.becomes("shop:1", "Root");
    assert_eq!(follower.proxy.metric("audit_stale_total"), 0);
}

#[test]
fn a_rate_of_zero_loads_and_keeps_nothing() {
    let shops = Shops::new(Engine::Postgres);
    let off = shops.follow(&format!("changes.audit_rate = 0\n{}", shop_names()));
    let other = Shops::new(Engine::Postgres);
    let on = other.follow(&shop_names());
    read_until(&on.proxy, "shop:1", "a proxy with the default has audited", || {
        off.proxy.call("GET shop:1");
        on.proxy.metric("audits_total") >= 2
    });
    let kept = |follower: &Follower| follower.redis.call("KEYS herdgate:{*}a:*").items().len();
    assert_eq!((off.proxy.metric("loads_total"), kept(&off), kept(&on)), (1, 0, 1));
}

#[test]
fn the_register_is_bounded_and_keeps_the_keys_that_are_read() {
    let redis = Redis::start();
    let update = |loaded: &str, fingerprints: &[&str]| {
        let start = [
            "EVAL",
            include_str!("../../../src/changes/audit/register.lua"),
            "1",
            "set",
            "3",
            "60000",
            loaded,
        ];
        let reply = redis.call([&start, fingerprints].concat());
        Vec::from_iter(reply.items().iter().map(Reply::int))
    };
    assert_eq!(update("2", &["hot", "cold", "own"]), [1, 1, 0]);
    for other in ["1", "2", "3", "4", "5"] {
        assert_eq!(update("1", &[other, "hot"]), [1, 1]);
    }
    assert_eq!(update("0", &["cold", "1", "5"]), [0, 0, 1]);
    assert_eq!(redis.call("ZCARD set").int(), 5);
}

#[test]
fn a_value_whose_readers_renew_its_ttl_is_repaired() {
    let shops = Shops::new(Engine::Postgres);
    let follower = shops.follow(&brands_of_shops());
    follower.becomes("shop:1", "Leaf");
    shops.sql("UPDATE brand SET name = 'Root'");
    let mut client = follower.proxy.allow(FOUND).client();
    eventually("it is repaired", || client.call("GETEX shop:1 EX 3600") == bulk("Root"));
}
