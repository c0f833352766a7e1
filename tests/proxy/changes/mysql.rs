//! What is particular to MySQL and MariaDB: cascades, statements, row images, XA, compression and replicas.

use std::thread;

use super::*;

#[test]
fn a_cascade_clears_the_rule_and_other_changes_of_the_parent_do_not() {
    let shops = Shops::new(Engine::mysql_or_mariadb());
    shops.sql(
        "CREATE TABLE owner (id int PRIMARY KEY); INSERT INTO owner VALUES (1), (2);
         ALTER TABLE brand ADD owner_id int, ADD FOREIGN KEY (owner_id) REFERENCES owner (id) ON DELETE CASCADE;
         UPDATE brand SET owner_id = id;
         ALTER TABLE shop ADD FOREIGN KEY (brand_id) REFERENCES brand (id) ON DELETE CASCADE ON UPDATE CASCADE",
    );
    let follower = shops.follow(&rule("shop:<id:int>", "SELECT brand_id FROM shop WHERE id = $1", BY_ID));
    follower.proxy.wait_for_log("cascades to");
    follower.becomes("shop:1 shop:2 shop:3", "1 2 1");
    shops.sql("UPDATE brand SET name = 'Root'; INSERT INTO owner VALUES (3); UPDATE shop SET brand_id = 2 WHERE id = 3");
    follower.becomes("shop:3", "2");
    assert_eq!(unplanned_clearings(&follower.proxy), 0);
    shops.sql("UPDATE brand SET id = 7 WHERE id = 1");
    follower.becomes("shop:1 shop:2", "7 2");
    shops.sql("DELETE FROM owner WHERE id = 2");
    follower.becomes("shop:2", "-");
}

#[test]
fn a_statement_clears_the_rules_unless_it_is_in_another_database() {
    let (shops, other) = (Shops::new(Engine::mysql_or_mariadb()), Shops::new(Engine::mysql_or_mariadb()));
    shops.sql("CREATE VIEW names AS SELECT id, name FROM shop");
    let follower = shops.follow(&shop_names());
    follower.becomes("shop:1 shop:2", "a b");
    other.sql("SET binlog_format = STATEMENT; UPDATE shop SET name = 'x'; TRUNCATE shop");
    shops.sql("CREATE TABLE shop_log (id int); ANALYZE TABLE shop; UPDATE shop SET name = 'y' WHERE id = 2");
    follower.becomes("shop:2", "y");
    assert_eq!(unplanned_clearings(&follower.proxy), 0);
    shops.sql("SET binlog_format = STATEMENT; UPDATE names SET name = 'z' WHERE id = 1");
    follower.becomes("shop:1", "z");
    assert!(follower.clearings("statement") > 0);
}

#[test]
fn a_minimal_row_image_is_enough_for_a_key_and_clears_for_another_column() {
    let shops = Shops::new(Engine::mysql_or_mariadb());
    let by_brand = rule(
        "size:<brand:int>",
        "SELECT count(*) FROM shop WHERE brand_id = $1",
        "{ table = 'shop', columns.brand = 'brand_id' }",
    );
    let follower = shops.follow(&(shop_names() + &by_brand));
    follower.becomes("shop:1 shop:2 size:1 size:2", "a b 2 1");
    shops.sql("SET binlog_row_image = MINIMAL; UPDATE shop SET name = 'z', brand_id = 2 WHERE id = 1");
    follower.becomes("shop:1 size:1 size:2", "z 1 2");
    follower.still_holds("shop:2", "b");
}

#[test]
fn a_table_that_is_swapped_in_is_followed() {
    let shops = Shops::new(Engine::mysql_or_mariadb());
    let follower = shops.follow(&shop_names());
    follower.becomes("shop:1 shop:4000000000", "a -");
    shops.sql(
        "CREATE TABLE fresh (name text, id int unsigned PRIMARY KEY); INSERT INTO fresh VALUES ('z', 1);
         RENAME TABLE shop TO old, fresh TO shop",
    );
    follower.becomes("shop:1 shop:4000000000", "z -");
    shops.sql("INSERT INTO shop VALUES ('big', 4000000000)");
    follower.becomes("shop:4000000000", "big");
}

#[test]
fn an_xa_transaction_takes_effect_at_its_commit() {
    let shops = Shops::alone(Engine::mysql_or_mariadb());
    let prepare = |id: &str, shop: u32| {
        shops.sql(&format!("XA START '{id}'; UPDATE shop SET name = '{id}' WHERE id = {shop}; XA END '{id}'; XA PREPARE '{id}'"))
    };
    // The server takes a moment to detach a prepared transaction from its closed connection.
    let commit =
        |id: &str| eventually("it commits", || shops.server().admin(&format!("XA COMMIT '{id}'")).is_ok());
    prepare("early", 3);
    let follower = shops.follow(&shop_names());
    follower.becomes("shop:1 shop:2 shop:3", "a b c");
    prepare("late", 1);
    shops.sql(
        "XA START 'one'; UPDATE shop SET name = 'one' WHERE id = 2; XA END 'one'; XA COMMIT 'one' ONE PHASE",
    );
    follower.becomes("shop:2 shop:1", "one a");
    thread::scope(|scope| {
        let _held = shops.hold_commits();
        scope.spawn(|| commit("late"));
        eventually("the commit is waited for", || follower.proxy.metric("changes_lag_seconds") > 0);
    });
    follower.becomes("shop:1", "late");
    assert_eq!(unplanned_clearings(&follower.proxy), 0);
    commit("early");
    follower.becomes("shop:3", "early");
}

#[test]
fn compression_checksums_and_tags_hide_no_change() {
    let shops = Shops::alone(Engine::mysql_or_mariadb());
    let follower = shops.follow(&shop_names());
    follower.proxy.allow("log_bin_compress").allow("binlog_row_metadata");
    let mut settings = vec!["SET GLOBAL binlog_checksum = NONE", "SET GLOBAL binlog_checksum = CRC32"];
    if shops.engine == Engine::Mysql {
        settings.extend(["SET binlog_transaction_compression = ON", "SET gtid_next = 'AUTOMATIC:batch'"]);
    }
    let lossy = match shops.engine {
        Engine::Mysql => "SET GLOBAL binlog_row_metadata = MINIMAL",
        _ => "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10",
    };
    for (round, setting) in settings.into_iter().chain([lossy]).enumerate() {
        assert_eq!(unplanned_clearings(&follower.proxy), 0, "before {setting}");
        follower.proxy.call("GET shop:1");
        shops.sql(&format!("{setting}; UPDATE shop SET name = 'round-{round}'"));
        follower.becomes("shop:1", &format!("round-{round}"));
    }
}

#[test]
fn only_a_log_that_was_purged_before_it_was_read_clears_the_rule() {
    let (shops, redis) = (Shops::alone(Engine::mysql_or_mariadb()), Redis::start());
    let purge = || {
        shops.sql("FLUSH BINARY LOGS");
        let logs = || shops.sql("SHOW BINARY LOGS");
        let last = logs().lines().last().unwrap().split('\t').next().unwrap().to_owned();
        eventually("the old logs are gone", || {
            shops.sql(&format!("PURGE BINARY LOGS TO '{last}'"));
            logs().lines().count() == 1
        });
        last
    };
    let proxy = start_proxy(&redis.url(), &shops.config(&shop_names()));
    await_reading(&proxy);
    becomes(&proxy, "shop:1", "a");
    let (last, key) = (purge(), redis.call("KEYS herdgate:*p:db").items().remove(0).text());
    eventually("the position has followed", || redis.call(["GET", &key]).text().contains(&last));
    assert_eq!(unplanned_clearings(&proxy), 0);
    drop(proxy);

    shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
    purge();
    let proxy = start_proxy(&redis.url(), &shops.config(&shop_names()));
    becomes(proxy.allow("cannot be resumed"), "shop:1", "z");
    assert!(proxy.metric("changes_clearings_total cause=lost_position") > 0);
}

#[test]
fn a_replica_without_a_log_of_its_own_is_refused_as_the_source_and_loads_wait_for_it() {
    let engine = Engine::mysql_or_mariadb();
    let (shops, replica, redis) = (
        Shops::alone(engine),
        logging_server(engine, &["--server-id=2", "--log-slave-updates=OFF"]),
        Redis::start(),
    );
    let (user, port, password) = (&shops.name, shops.server().port, databases::PASSWORD);
    let link = match engine {
        Engine::Mysql => "CHANGE REPLICATION SOURCE TO SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1".to_owned(),
        _ => "CHANGE MASTER TO MASTER_USE_GTID = slave_pos".to_owned(),
    } + &format!(
        ", X_HOST = '127.0.0.1', X_PORT = {port}, X_USER = '{user}', X_PASSWORD = '{password}'; START REPLICA"
    )
    .replace("X_", if engine == Engine::Mysql { "SOURCE_" } else { "MASTER_" });
    replica.admin(&link).unwrap();
    eventually("the replica has the tables", || {
        replica.admin(&format!("SELECT count(*) FROM {user}.shop")).is_ok_and(|it| it == "3")
    });

    let replica_url = shops.url.replace(&port.to_string(), &replica.port.to_string());
    let (status, output) = check(&shops.config(&shop_names()).replace(&shops.url, &replica_url));
    assert!(status == 1 && output.contains("does not log what it replicates"), "{output}");
    let config = shops
        .config(&shop_names())
        .replace(&shops.url, &format!("{replica_url}'\nchanges.url = '{}", shops.url));
    let proxy = start_proxy(&redis.url(), &config);
    await_reading(&proxy);
    becomes(&proxy, "shop:1", "a");
    replica.admin("STOP REPLICA SQL_THREAD").unwrap();
    shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
    eventually("the commit is waited for", || proxy.metric("changes_lag_seconds") > 0);
    becomes(&proxy, "shop:1", "a");
    replica.admin("START REPLICA SQL_THREAD").unwrap();
    becomes(&proxy, "shop:1", "z");
}

#[test]
fn the_commit_that_fills_a_file_is_waited_for_like_any_other() {
    let shops = Shops::on(&logging_server(Engine::mysql_or_mariadb(), &["--max-binlog-size=65536"]));
    shops.sql("CREATE TABLE pad (text longtext)");
    let follower = shops.follow(&shop_names());
    follower.becomes("shop:1", "a");
    thread::scope(|scope| {
        let _held = shops.hold_commits();
        scope.spawn(|| {
            shops
                .sql("BEGIN; UPDATE shop SET name = 'z'; INSERT INTO pad VALUES (REPEAT('x', 70000)); COMMIT")
        });
        shops.await_held_commit();
        eventually("the commit is waited for", || follower.proxy.metric("changes_lag_seconds") > 0);
        follower.still_holds("shop:1", "a");
    });
    follower.becomes("shop:1", "z");
}

fn reset_log(shops: &Shops) -> &str {
    if shops.engine == Engine::Mysql { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" }
}

#[test]
fn a_log_that_is_reset_under_its_reader_clears_the_rule() {
    let shops = Shops::alone(Engine::mysql_or_mariadb());
    shops.sql(reset_log(&shops));
    shops.add_many(1000);
    let follower = shops.follow(&shop_names());
    follower.becomes("shop:1", "a");
    shops.sql(&format!("{}; UPDATE shop SET name = 'z' WHERE id = 1", reset_log(&shops)));
    follower.becomes("shop:1", "z");
    assert!(follower.clearings("lost_position") > 0);

    // This time the new log is longer than the old one before the reader can look at it.
    await_reading(&follower.proxy);
    follower.becomes("shop:1", "z");
    shops.sql(&format!("{}; UPDATE shop SET name = 'y'", reset_log(&shops)));
    follower.becomes("shop:1", "y");
}

#[test]
fn a_log_that_was_reset_and_has_grown_as_long_again_clears_the_rule() {
    let (shops, redis) = (Shops::alone(Engine::mysql_or_mariadb()), Redis::start());
    for (round, name) in ["y", "z"].into_iter().enumerate() {
        // A file is known by the second in which it was begun.
        shops.sql(&format!(
            "DO SLEEP({round}); {}; UPDATE shop SET name = '{name}' WHERE id = 1",
            reset_log(&shops)
        ));
        let proxy = start_proxy(&redis.url(), &shops.config(&shop_names()));
        await_reading(&proxy);
        becomes(&proxy, "shop:1", name);
    }
}

#[test]
fn a_delete_from_a_system_versioned_parent_cascades_too() {
    let period =
        "born timestamp(6) AS ROW START, gone timestamp(6) AS ROW END, PERIOD FOR SYSTEM_TIME (born, gone),";
    for period in ["", period].into_iter().filter(|_| Engine::mysql_or_mariadb() == Engine::Mariadb) {
        let shops = Shops::new(Engine::Mariadb);
        shops.sql(&format!(
            "CREATE TABLE owner (id int, name text, {period} PRIMARY KEY (id)) WITH SYSTEM VERSIONING;
             INSERT INTO owner (id) VALUES (1), (2);
             ALTER TABLE shop ADD FOREIGN KEY (brand_id) REFERENCES owner (id) ON DELETE CASCADE"
        ));
        let follower = shops.follow(&shop_names());
        follower.proxy.allow("cascades to");
        follower.becomes("shop:1 shop:2", "a b");
        shops.sql("UPDATE owner SET name = 'x'; UPDATE shop SET name = 'z' WHERE id = 1");
        follower.becomes("shop:1", "z");
        assert_eq!(unplanned_clearings(&follower.proxy), 0);
        shops.sql("DELETE FROM owner WHERE id = 2");
        follower.becomes("shop:2", "-");
    }
}

#[test]
fn analyzing_an_update_runs_it() {
    if Engine::mysql_or_mariadb() == Engine::Mariadb {
        let shops = Shops::new(Engine::Mariadb);
        let follower = shops.follow(&shop_names());
        follower.becomes("shop:1", "a");
        shops.sql("SET binlog_format = STATEMENT; ANALYZE UPDATE shop SET name = 'z'");
        follower.becomes("shop:1", "z");
    }
}

#[test]
fn a_table_is_recognised_in_any_sessions_character_set() {
    let shops = Shops::new(Engine::mysql_or_mariadb());
    shops.sql("RENAME TABLE shop TO 商店; CREATE TABLE 临时 (id int)");
    let follower = shops
        .follow(&shop_names().replace("FROM shop", "FROM 商店").replace("table = 'shop'", "table = '商店'"));
    follower.becomes("shop:1 shop:2", "a b");
    shops.sql("TRUNCATE 临时; UPDATE 商店 SET name = 'z' WHERE id = 1");
    follower.becomes("shop:1", "z");
    assert_eq!(unplanned_clearings(&follower.proxy), 0);
    shops.sql(
        "SET @text = CONVERT('TRUNCATE 商店' USING gbk); SET NAMES gbk; PREPARE it FROM @text; EXECUTE it",
    );
    follower.becomes("shop:2", "-");
}
