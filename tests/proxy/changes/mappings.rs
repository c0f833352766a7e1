//! Each way in which `invalidate` leads from a changed row to keys.

use std::thread;

use super::*;

#[test]
fn a_change_reaches_the_keys_of_its_old_and_new_row_and_no_others() {
    for shops in Engine::servers().map(Shops::new) {
        let follower = shops.follow(&shop_names());
        follower.becomes("shop:1 shop:2 shop:3 shop:4 shop:5", "a b c - -");
        shops.sql(
            "BEGIN; UPDATE shop SET name = 'undone' WHERE id = 2; ROLLBACK; UPDATE brand SET name = 'Root';
             UPDATE shop SET name = 'z' WHERE id = 1; INSERT INTO shop VALUES (4, 1, 'd'); UPDATE shop SET id = 5 WHERE id = 3",
        );
        follower.becomes("shop:1 shop:3 shop:4 shop:5", "z - d c");
        shops.sql("DELETE FROM shop WHERE id = 1");
        follower.becomes("shop:1", "-");
        follower.still_holds("shop:2", "b");
        assert!(follower.proxy.metric("changes_rows_total") >= 4);
        eventually("the keys are counted", || follower.proxy.metric("changes_keys_invalidated_total") >= 5);
        assert_eq!(unplanned_clearings(&follower.proxy), 0);
    }
}

#[test]
fn truncating_or_altering_a_table_clears_its_rules_only() {
    for shops in Engine::servers().map(Shops::new) {
        let brands = rule(
            "brand:<id:int>",
            "SELECT name FROM brand WHERE id = $1",
            "{ table = 'brand', columns.id = 'id' }",
        );
        let follower = shops.follow(&(shop_names() + &brands));
        follower.becomes("shop:1 brand:1", "a Leaf");
        shops.sql(
            "BEGIN; ALTER TABLE shop DROP COLUMN name, ADD COLUMN name varchar(9) DEFAULT 'new'; COMMIT",
        );
        follower.becomes("shop:1", "new");
        shops.sql("TRUNCATE shop");
        follower.becomes("shop:1", "-");
        follower.still_holds("brand:1", "Leaf");
        assert!(follower.clearings("schema_change") > 0);
        eventually("the TRUNCATE is counted", || follower.clearings("truncate") > 0);
    }
}

#[test]
fn a_query_finds_the_keys_of_a_joined_table_and_clears_the_rule_if_it_fails() {
    for shops in Engine::servers().map(Shops::new) {
        shops.sql("CREATE VIEW link AS SELECT id, brand_id FROM shop");
        let follower = shops.follow(&rule(
            "shop:<id:int>",
            "SELECT brand.name FROM shop JOIN brand ON brand.id = brand_id WHERE shop.id = $1",
            "{ table = 'brand', query = 'SELECT id FROM link WHERE brand_id = $1', params = ['id'] }",
        ));
        follower.becomes("shop:1 shop:2 shop:3", "Leaf Bean Leaf");
        shops.sql("INSERT INTO brand VALUES (3, 'Unused'); UPDATE brand SET name = 'Root' WHERE id = 1");
        follower.becomes("shop:1 shop:3", "Root Root");
        follower.still_holds("shop:2", "Bean");

        shops.sql("DROP VIEW link; UPDATE brand SET name = 'Pod' WHERE id = 2");
        follower.proxy.wait_for_log("a query in `invalidate` failed");
        follower.becomes("shop:2", "Pod");
        assert!(follower.clearings("query_failed") > 0);
    }
}

#[test]
fn some_captures_clear_every_key_that_has_them() {
    for shops in Engine::servers().map(Shops::new) {
        let query = "SELECT name FROM brand WHERE id = $1 AND 0 < $2";
        let follower = shops.follow(&rule(
            "page:<brand:int>:<n:int>",
            query,
            "{ table = 'brand', columns.brand = 'id' }",
        ));
        follower.becomes("page:1:1 page:1:2 page:2:1 page:3:1", "Leaf Leaf Bean -");
        shops.sql("UPDATE brand SET name = 'Root' WHERE id = 1; INSERT INTO brand VALUES (3, 'Pod')");
        follower.becomes("page:1:1 page:1:2 page:3:1", "Root Root Pod");
        follower.still_holds("page:2:1", "Bean");
    }
}

#[test]
fn a_list_is_cleared_by_its_index_and_by_a_scan_only_if_that_is_lost() {
    let shops = Shops::new(Engine::Postgres);
    let follower = shops.follow(&shop_counts());
    let scans = follower.redis.calls("scan");
    follower.becomes("count:1 count:3", "3 1");
    shops.sql("INSERT INTO shop VALUES (8, 1, 'h')");
    follower.becomes("count:1 count:3", "4 2");
    assert_eq!(follower.redis.calls("scan"), scans);

    let index = follower.redis.call("KEYS herdgate:*i:count").items().remove(0).text();
    follower.redis.call(["DEL", &index]);
    shops.sql("INSERT INTO shop VALUES (9, 1, 'i')");
    follower.becomes("count:1 count:3", "5 3");
    assert!(follower.redis.calls("scan") > scans);
    eventually("the index is complete again", || follower.redis.call(["ZSCORE", &index, ""]) == bulk("inf"));
}

#[test]
fn a_load_that_began_before_the_commit_is_not_stored() {
    let shops = Shops::new(Engine::Postgres);
    for entry in ["{ origin = 'db', table = 'shop', columns.id = 'id' }", "{ origin = 'db', table = 'shop' }"]
    {
        let web = Origin::start();
        let follower = shops.follow(&format!(
            "[origins.web]\nurl = '{}'\ntimeout = '30s'
             [[rules]]\nname = 'item'\npattern = 'item:<id>'\norigin = 'web'\npath = '/<id>'\nttl = '1h'\ninvalidate = [{entry}]",
            web.url()
        ));
        // A commit that is known to be dealt with, so that none from an earlier round is still to come.
        web.set("/2", "old");
        follower.becomes("item:2", "old");
        web.set("/2", "new");
        shops.sql("UPDATE shop SET name = 'y' WHERE id = 2");
        follower.becomes("item:2", "new");

        web.set("/1", "old");
        let gate = web.hold_next();
        let mut early = follower.proxy.ask("GET item:1");
        gate.reached();
        web.set("/1", "new");
        shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
        eventually("the lease is revoked", || follower.redis.call(["EXISTS", LEASE_KEY]).int() == 0);
        gate.open();
        early.read();
        assert_eq!(follower.proxy.call("GET item:1"), bulk("new"), "{entry}");
    }
}

#[test]
fn keys_that_the_client_fills_follow_a_database_too() {
    let shops = Shops::new(Engine::mysql_or_mariadb());
    let follower = shops.follow(
        "[[rules]]\nname = 'page'\npattern = 'page:<id:int>'\nfilled_by = 'client'
         invalidate = [{ origin = 'db', table = 'shop', columns.id = 'id' }, { origin = 'db', table = 'brand' }]",
    );
    follower.proxy.client().ok("MSET page:1 one page:2 two");
    shops.sql("DELETE FROM shop WHERE id = 1");
    eventually("the page is gone", || read(&mut follower.redis.client(), "page:1 page:2") == "- two");
    shops.sql("DELETE FROM brand");
    eventually("all pages are gone", || follower.redis.call("GET page:2").is_nil());
}

#[test]
fn a_transaction_past_the_limit_clears_the_rule() {
    for shops in Engine::servers().map(Shops::new) {
        let follower = shops.follow(&shop_names());
        follower.becomes("shop:100 shop:80099", "- -");
        shops.add_many(80_000);
        follower.becomes("shop:100 shop:80099", "old old");
        assert!(follower.clearings("large_transaction") > 0);
    }
}

#[test]
fn a_commit_that_is_logged_before_it_is_visible_is_waited_for() {
    for shops in Engine::servers().map(Shops::alone) {
        let follower = shops.follow(&shop_names());
        follower.becomes("shop:1", "a");
        thread::scope(|scope| {
            let _held = shops.hold_commits();
            scope.spawn(|| shops.sql("UPDATE shop SET name = 'z' WHERE id = 1"));
            // A lag shows that the commit has arrived, and a lost key that it was not waited for.
            let (is_lost, lags) = (
                || follower.redis.call("GET shop:1").is_nil(),
                || follower.proxy.metric("changes_lag_seconds") > 0,
            );
            eventually("the commit has arrived", || is_lost() || lags());
            follower.becomes("shop:1", "a");
        });
        follower.becomes("shop:1", "z");
    }
}
