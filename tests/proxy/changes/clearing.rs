//! What clearing a rule costs, and that no rule waits for another.

use super::*;

fn index_size(redis: &Redis) -> i64 {
    let index = redis.call("KEYS herdgate:{*}i:*").items().remove(0).text();
    // One member is the marker.
    redis.call(["ZCARD", &index]).int() - 1
}

#[test]
fn a_query_that_is_blocked_delays_no_other_rule() {
    let shops = Shops::new(Engine::Postgres);
    shops.sql("INSERT INTO brand SELECT id, 'x' FROM generate_series(3, 20) id");
    let by_brand = |name: &str, condition: &str| {
        let query = format!("SELECT id FROM shop WHERE brand_id = $1 {condition}");
        rule(
            &format!("{name}:<id:int>"),
            "SELECT brand.name FROM shop JOIN brand ON brand.id = brand_id WHERE shop.id = $1",
            &format!("{{ table = 'brand', query = '{query}', params = ['id'] }}"),
        )
    };
    let rules = [
        by_brand("blocked", "AND (SELECT true FROM pg_sleep(1000) AS blocked)"),
        by_brand("free", ""),
        shop_names(),
    ];
    let follower = shops.follow(&rules.concat());
    follower.becomes("shop:1 free:1", "a Leaf");
    shops.sql("UPDATE brand SET name = 'Root'");
    eventually("the rule's queries are stuck", || shops.running("AS blocked") >= 2);
    shops.sql("UPDATE shop SET name = 'z' WHERE id = 1; UPDATE brand SET name = 'Pod' WHERE id = 1");
    follower.becomes("shop:1 free:1", "z Pod");
    assert_eq!(unplanned_clearings(&follower.proxy), 0);
}

#[test]
fn rules_that_are_cleared_together_share_one_scan() {
    let shops = Shops::new(Engine::Postgres);
    let names = || (0..20).map(|at| format!("rule{at}"));
    let one = |name| rule(&format!("{name}:<id:int>"), "SELECT name FROM shop WHERE id = $1", BY_ID);
    let follower = shops.follow(&names().map(one).collect::<String>());
    let keys = names().map(|name| name + ":1").collect::<Vec<_>>().join(" ");
    follower.becomes(&keys, &["a"; 20].join(" "));
    let scans = follower.redis.calls("scan");
    shops.sql("TRUNCATE shop");
    follower.becomes(&keys, &["-"; 20].join(" "));
    // One page of side keys, and one of values.
    assert_eq!(follower.redis.calls("scan") - scans, 2);
}

#[test]
fn the_index_keeps_a_key_only_while_something_is_left_of_it() {
    let shops = Shops::new(Engine::Postgres);
    let rules = rule("shop:<id:int>", "SELECT name FROM shop WHERE id = $1", "{ table = 'shop' }");
    let follower = shops.follow(&rules.replace("absent_ttl = '1h'", "absent_ttl = '100ms'"));
    follower.proxy.client().pipeline((1..200).map(|id| format!("GET shop:{id}")));
    eventually("the keys that do not exist are dropped", || index_size(&follower.redis) == 3);
    follower.redis.call("DEL shop:1");
    eventually("the deleted key is dropped", || index_size(&follower.redis) == 2);
    shops.sql("UPDATE shop SET name = 'z'");
    follower.becomes("shop:1 shop:2 shop:3", "z z z");
}

#[test]
fn a_lost_index_is_scanned_for_once_although_commits_keep_coming() {
    let shops = Shops::new(Engine::Postgres);
    let redis = Redis::start();
    let relay = Relay::start(&redis.address());
    let proxy = start_proxy(&relay.url(), &shops.config(&shop_counts()));
    await_reading(&proxy);
    redis.call(["DEL", &redis.call("KEYS herdgate:{*}i:*").items().remove(0).text()]);
    let (scans, scan) = (redis.calls("scan"), relay.hold_request("herdgate:{*}"));
    shops.sql("DELETE FROM shop WHERE id = 1");
    scan.reached();
    becomes(&proxy, "count:1", "2");
    shops.sql("DELETE FROM shop WHERE id = 2");
    becomes(&proxy, "count:1", "1");
    scan.open();
    eventually("all is done", || redis.calls("scan") > scans + 1 && proxy.metric("changes_lag_seconds") == 0);
    shops.sql("DELETE FROM shop");
    becomes(&proxy, "count:1", "0");
    assert_eq!(redis.calls("scan") - scans, 2);
}
