//! One proxy reads, and another goes on where it stopped.

use super::*;

/// Two proxies with the reader first, which have loaded `shop:1` and `shop:2`.
fn pair(shops: &Shops, redis: &Redis) -> [Proxy; 2] {
    let mut pair = [(); 2].map(|()| start_proxy(&redis.url(), &shops.config(&shop_names())));
    let reader = wait_for("a proxy reads the log", || pair.iter().position(is_reading));
    pair.swap(0, reader);
    becomes(&pair[1], "shop:1 shop:2", "a b");
    pair
}

fn checkpoint_key(redis: &Redis) -> String {
    redis.call("KEYS herdgate:*p:db").items().remove(0).text()
}

#[test]
fn when_the_reader_dies_drains_or_freezes_another_resumes_and_clears_nothing() {
    for engine in Engine::servers() {
        for signal in ["KILL", "TERM", "STOP"] {
            let (shops, redis) = (Shops::new(engine), Redis::start());
            let [reader, other] = pair(&shops, &redis);
            reader.signal(signal);
            shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
            becomes(&other, "shop:1", "z");
            await_reading(&other);
            assert_eq!(redis.call("GET shop:2"), bulk("b"), "{engine:?} {signal}");
            assert_eq!(unplanned_clearings(&other), 0);
        }
    }
}

#[test]
fn a_reader_that_lost_its_lease_cannot_move_the_position() {
    let (shops, redis) = (Shops::new(Engine::Postgres), Redis::start());
    let proxy = start_proxy(&redis.url(), &shops.config(&shop_names()));
    await_reading(&proxy);
    let key = checkpoint_key(&redis);
    redis.client().ok(["MSET", &key.replace("p:db", "r:db"), "another proxy", &key, "its position"]);
    shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
    eventually("the proxy stops reading", || !is_reading(&proxy));
    proxy.wait_for_log("lease on it ran out");
    assert_eq!(redis.call(["GET", &key]), bulk("its position"));
}

#[test]
fn while_redis_or_the_database_is_away_nothing_is_skipped() {
    for shops in Engine::servers().map(Shops::alone) {
        let redis = Redis::start();
        let relay = Relay::start(&redis.address());
        let proxy = start_proxy(&relay.url(), &shops.config(&shop_names()));
        await_reading(proxy.allow(""));
        becomes(&proxy, "shop:1 shop:2 shop:3", "a b c");

        relay.refuse(true);
        relay.cut();
        shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
        proxy.wait_for_log(INTERRUPTED);
        relay.refuse(false);
        becomes(&proxy, "shop:1", "z");

        await_reading(&proxy);
        match shops.engine {
            Engine::Postgres => shops.server().stop_fast(),
            _ => {
                shops.sql("FLUSH ENGINE LOGS");
                shops.server().stop();
            }
        }
        eventually("the proxy stops reading", || !is_reading(&proxy));
        shops.server().resume();
        shops.sql("UPDATE shop SET name = 'y' WHERE id = 3");
        becomes(&proxy, "shop:3", "y");
        assert_eq!((redis.call("GET shop:2"), unplanned_clearings(&proxy)), (bulk("b"), 0));
    }
}

#[test]
fn what_was_stored_before_the_first_start_or_a_lost_checkpoint_is_cleared() {
    for shops in Engine::servers().map(Shops::new) {
        let redis = Redis::start();
        for _ in 0..2 {
            redis.client().ok("MSET shop:1 old other kept");
            let proxy = start_proxy(&redis.url(), &shops.config(&shop_names()));
            await_reading(&proxy);
            assert_eq!(read(&mut redis.client(), "shop:1 other"), "- kept");
            drop(proxy);
            redis.client().ok(["SET", &checkpoint_key(&redis), "not JSON"]);
        }
    }
}

#[test]
fn a_reload_clears_only_the_rule_that_begins_to_follow() {
    let shops = Shops::new(Engine::Postgres);
    let follower = shops.follow(&shop_names());
    follower.becomes("shop:1", "a");
    follower.redis.client().ok("SET count:1 old");
    follower.proxy.allow("only after a restart").rewrite(&shops.config(&(shop_counts() + &shop_names())));
    follower.becomes("count:1", "3");
    follower.still_holds("shop:1", "a");

    follower.proxy.rewrite("");
    let readers =
        format!("SELECT count(*) FROM pg_replication_slots WHERE slot_name = '{}' AND active", shops.name);
    eventually("the stream is closed", || shops.sql(&readers) == "0");
    follower.proxy.wait_for_log("keeps WAL until it is dropped");
}

#[test]
fn a_redis_that_comes_back_with_old_data_is_cleared() {
    let shops = Shops::new(Engine::mysql_or_mariadb());
    let mut follower = shops.follow(&shop_names());
    follower.proxy.allow("");
    follower.becomes("shop:1", "a");
    follower.redis.client().ok("SAVE");
    follower.redis.restart();
    eventually("the rule is cleared", || follower.clearings("redis_failover") > 0);
    eventually("the old value is gone", || follower.redis.call("GET shop:1").is_nil());
}
