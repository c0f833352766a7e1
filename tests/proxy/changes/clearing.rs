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

#[test]
fn keys_that_the_application_stored_or_extended_are_cleared_without_a_scan() {
    let shops = Shops::new(Engine::Postgres);
    let feeds = rule("feed:<id:int>:<page:int>", "SELECT name FROM shop WHERE id = $1 AND 0 < $2", BY_ID);
    let follower = shops.follow(&feeds);
    let (mut client, redis) = (follower.proxy.client(), &follower.redis);
    let index = redis.call("KEYS herdgate:{*}i:*").items().remove(0).text();
    let listed_until = |key| redis.call(["ZSCORE", &index, key]).text().parse::<f64>().unwrap();
    follower.becomes("feed:1:1 feed:1:2 feed:1:3", "a a a");
    for (key, extend) in [
        ("feed:1:1", "EXPIRE feed:1:1 86400"),
        ("feed:1:2", "GETEX feed:1:2 EX 86400"),
        ("feed:1:3", "PERSIST feed:1:3"),
    ] {
        let before = listed_until(key);
        client.call(extend);
        eventually(&format!("{extend} extends the listing"), || listed_until(key) > before + 20.0 * 3600e6);
    }
    client.pipeline(["SET feed:1:4 old EX 3600", "MSET feed:1:5 old feed:2:1 old"]);
    eventually("the stored keys are listed", || index_size(redis) == 6);
    let scans = redis.calls("scan");
    shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
    follower.becomes("feed:1:1 feed:1:2 feed:1:3 feed:1:4 feed:1:5 feed:2:1", "z z z z z old");
    assert_eq!(redis.calls("scan"), scans);
}

#[test]
fn a_client_filled_rule_is_cleared_by_its_index_before_its_scan() {
    let (shops, redis) = (Shops::new(Engine::Postgres), Redis::start());
    let relay = Relay::start(&redis.address());
    let feeds = "[[rules]]\nname = 'feed'\npattern = 'feed:<id:int>:<page:int>'\nfilled_by = 'client'
                 invalidate = [{ origin = 'db', table = 'shop', columns.id = 'id' }]";
    let proxy = start_proxy(&relay.url(), &shops.config(feeds));
    await_reading(&proxy);
    proxy.client().pipeline(["SET feed:1:1 old EX 3600", "HSET feed:1:2 field old", "SET feed:2:1 old"]);
    redis.client().ok("SET feed:1:3 past");
    eventually("the stored keys are listed", || index_size(&redis) == 3);
    let scan = relay.hold_request("herdgate:{*}");
    shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
    scan.reached();
    assert_eq!(redis.call("EXISTS feed:1:1 feed:1:2").int(), 0);
    scan.open();
    eventually("the scan finds the rest", || redis.call("GET feed:1:3").is_nil());
    assert_eq!(redis.call("GET feed:2:1"), bulk("old"));
}
