//! What is particular to PostgreSQL: slots, publications, replica identities, partitions and standbys.

use std::process::Stdio;

use super::*;
use crate::support::databases::program;

fn slot_is(shops: &Shops, condition: &str) -> bool {
    shops.sql(&format!("SELECT {condition} FROM pg_replication_slots WHERE slot_name = '{}'", shops.name))
        == "t"
}

#[test]
fn the_slot_keeps_no_wal_for_changes_elsewhere() {
    let (shops, other) = (Shops::new(Engine::Postgres), Shops::new(Engine::Postgres));
    let _follower = shops.follow(&shop_names());
    other.add_many(1000);
    let end = other.sql("SELECT pg_current_wal_lsn()");
    eventually("the slot has moved on", || slot_is(&shops, &format!("confirmed_flush_lsn >= '{end}'")));
}

#[test]
fn no_kind_of_shutdown_is_held_up() {
    let shops = Shops::alone(Engine::Postgres);
    let follower = shops.follow(&shop_names());
    follower.proxy.allow("");
    // Without Redis nothing can be confirmed, and a fast shutdown waits for confirmations.
    follower.redis.freeze();
    shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
    shops.server().stop_fast();
    follower.redis.thaw();

    shops.server().resume();
    await_reading(&follower.proxy);
    shops.server().signal("TERM");
    eventually("the proxy lets go", || !is_reading(&follower.proxy));
    eventually("the smart shutdown ends", || !shops.server().folder.join("data/postmaster.pid").exists());
    shops.server().stop();
}

#[test]
fn the_proxy_refuses_to_be_a_synchronous_standby() {
    let shops = Shops::alone(Engine::Postgres);
    let follower = shops.follow(&shop_names());
    follower.becomes("shop:1", "a");
    shops.sql("ALTER SYSTEM SET synchronous_standby_names = 'ANY 1 (a, *)'; SELECT pg_reload_conf()");
    follower.proxy.wait_for_log("synchronous_standby_names matches the proxy");
    eventually("the stream is closed", || shops.sql("SELECT count(*) FROM pg_stat_replication") == "0");
    shops.sql("SET synchronous_commit = local; UPDATE shop SET name = 'z' WHERE id = 1");
    shops.sql("ALTER SYSTEM RESET synchronous_standby_names; SELECT pg_reload_conf()");
    follower.becomes("shop:1", "z");
}

#[test]
fn a_slot_that_was_dropped_moved_or_overrun_is_replaced_and_the_rule_cleared() {
    let shops = Shops::on(&logging_server(Engine::Postgres, &["--max_slot_wal_keep_size=1MB"]));
    let redis = Redis::start();
    let slot = &shops.name;
    let losses = [
        format!("SELECT pg_drop_replication_slot('{slot}')"),
        format!("SELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())"),
        "SELECT pg_switch_wal(); CREATE TABLE a (); SELECT pg_switch_wal(); CHECKPOINT".into(),
    ];
    let mut proxy = start_proxy(&redis.url(), &shops.config(&shop_names()));
    for (round, loss) in losses.iter().enumerate() {
        await_reading(&proxy);
        let old = proxy.call("GET shop:1");
        drop(proxy);
        assert_eq!(redis.call("GET shop:1"), old);
        eventually("the slot is free", || slot_is(&shops, "NOT active"));
        shops.sql(&format!("UPDATE shop SET name = '{round}' WHERE id = 1; {loss}"));
        proxy = start_proxy(&redis.url(), &shops.config(&shop_names()));
        becomes(proxy.allow(""), "shop:1", &round.to_string());
        assert!(proxy.metric("changes_clearings_total cause=lost_position") > 0, "{loss}");
    }
}

#[test]
fn leaving_or_losing_the_publication_is_noticed() {
    let shops = Shops::new(Engine::Postgres);
    shops.sql("DROP PUBLICATION herdgate; CREATE PUBLICATION herdgate FOR TABLE shop, brand");
    let follower = shops.follow(&shop_names());
    follower.proxy.allow("publication").allow(INTERRUPTED);
    follower.becomes("shop:1", "a");
    let (leave, join) =
        ("ALTER PUBLICATION herdgate DROP TABLE shop", "ALTER PUBLICATION herdgate ADD TABLE shop");
    shops.sql(&format!("{leave}; UPDATE shop SET name = 'unseen'; {join}"));
    follower.becomes("shop:1", "unseen");

    shops.sql(leave);
    follower.proxy.wait_for_log("leaves out public.shop");
    assert!(!is_reading(&follower.proxy));
    shops.sql("DROP PUBLICATION herdgate; UPDATE shop SET name = 'later'; CREATE PUBLICATION herdgate FOR TABLE shop");
    follower.becomes("shop:1", "later");
    await_reading(&follower.proxy);
    shops.sql("UPDATE shop SET name = 'last'");
    follower.becomes("shop:1", "last");
}

#[test]
fn a_column_whose_old_value_is_not_logged_clears_the_rule() {
    let shops = Shops::new(Engine::Postgres);
    let follower = shops.follow(&rule(
        "id:<name>",
        "SELECT id FROM shop WHERE name = $1",
        "{ table = 'shop', columns.name = 'name' }",
    ));
    follower.proxy.wait_for_log("does not log the old value of name");
    follower.becomes("id:a id:z", "1 -");
    shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
    follower.becomes("id:a id:z", "- 1");
    assert!(follower.clearings("missing_column") > 0);
}

#[test]
fn a_large_value_that_an_update_leaves_alone_still_names_its_key() {
    let shops = Shops::new(Engine::Postgres);
    let name = "n".repeat(3000);
    shops.sql(&format!(
        "ALTER TABLE shop REPLICA IDENTITY FULL, ALTER name TYPE text; ALTER TABLE shop ALTER name SET STORAGE EXTERNAL;
         INSERT INTO shop VALUES (4, 1, '{name}')"
    ));
    let follower = shops.follow(&rule(
        "brand:<name>",
        "SELECT brand_id FROM shop WHERE name = $1",
        "{ table = 'shop', columns.name = 'name' }",
    ));
    follower.becomes(&format!("brand:{name}"), "1");
    shops.sql("UPDATE shop SET brand_id = 2 WHERE id = 4");
    follower.becomes(&format!("brand:{name}"), "2");
    assert_eq!(unplanned_clearings(&follower.proxy), 0);
}

#[test]
fn partitions_are_followed_however_they_are_published() {
    for via_root in [false, true] {
        let shops = Shops::new(Engine::Postgres);
        shops.sql(&format!(
            "DROP TABLE shop; CREATE TABLE shop (id int PRIMARY KEY, name text) PARTITION BY RANGE (id);
             CREATE TABLE low PARTITION OF shop FOR VALUES FROM (0) TO (10); INSERT INTO shop VALUES (1, 'a'), (2, 'b');
             CREATE TABLE high (name text, id int PRIMARY KEY); INSERT INTO high VALUES ('k', 11);
             DROP PUBLICATION herdgate;
             CREATE PUBLICATION herdgate FOR TABLE shop WITH (publish_via_partition_root = {via_root})"
        ));
        let follower = shops.follow(&shop_names());
        follower.becomes("shop:1 shop:2 shop:11", "a b -");
        shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
        follower.becomes("shop:1", "z");
        follower.still_holds("shop:2", "b");
        shops.sql("ALTER TABLE shop ATTACH PARTITION high FOR VALUES FROM (10) TO (20)");
        follower.becomes("shop:11 shop:12", "k -");
        shops.sql("UPDATE shop SET id = 12 WHERE id = 1");
        follower.becomes("shop:1 shop:2 shop:12", "- b z");
        shops.sql("TRUNCATE low");
        follower.becomes("shop:2", "-");
    }
}

#[test]
fn a_table_is_found_by_the_search_path_and_by_its_exact_name() {
    let shops = Shops::new(Engine::Postgres);
    shops.sql(r#"CREATE SCHEMA sales; CREATE TABLE sales."Shop" (id int PRIMARY KEY, name text)"#);
    shops.sql("DROP PUBLICATION herdgate; CREATE PUBLICATION herdgate FOR TABLES IN SCHEMA sales");
    let rules = rule(
        "shop:<id:int>",
        r#"SELECT name FROM \"Shop\" WHERE id = $1"#,
        "{ table = 'Shop', columns.id = 'id' }",
    );
    let redis = Redis::start();
    let proxy = start_proxy(
        &redis.url(),
        &shops.config(&rules).replace(&shops.url, &format!("{}?schema=sales", shops.url)),
    );
    await_reading(&proxy);
    becomes(&proxy, "shop:1", "-");
    shops.sql(r#"INSERT INTO sales."Shop" VALUES (1, 'a')"#);
    becomes(&proxy, "shop:1", "a");
}

#[test]
fn loads_from_a_standby_wait_for_its_replay() {
    let (shops, redis) = (Shops::alone(Engine::Postgres), Redis::start());
    let standby = Server::start(Engine::Postgres, false);
    standby.stop();
    let (primary, data) = (shops.server(), standby.folder.join("data"));
    let owner = std::os::unix::fs::MetadataExt::uid(&std::fs::metadata(&data).unwrap());
    std::fs::remove_dir_all(&data).unwrap();
    let mut copy = Command::new(program("pg_basebackup"));
    copy.args(["-R", "--no-sync", "--checkpoint=fast", "-U", "root", "-p", &primary.port.to_string(), "-h"]);
    copy.arg(&primary.folder).arg("-D").arg(&data).current_dir(&standby.folder).stdout(Stdio::null());
    assert!(std::os::unix::process::CommandExt::uid(&mut copy, owner).status().unwrap().success());
    std::fs::write(data.join("postgresql.conf"), "max_wal_senders = 64").unwrap();
    standby.resume();

    let standby_url = shops.url.replace(&primary.port.to_string(), &standby.port.to_string());
    let config = shops
        .config(&shop_names())
        .replace(&shops.url, &format!("{standby_url}'\nchanges.url = '{}", shops.url));
    let proxy = start_proxy(&redis.url(), &config);
    await_reading(&proxy);
    becomes(&proxy, "shop:1", "a");
    standby.admin("SELECT pg_wal_replay_pause()").unwrap();
    eventually("replay is paused", || {
        standby.admin("SELECT pg_get_wal_replay_pause_state()").unwrap() == "paused"
    });
    shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
    eventually("the commit is waited for", || proxy.metric("changes_lag_seconds") > 0);
    becomes(&proxy, "shop:1", "a");
    standby.admin("SELECT pg_wal_replay_resume()").unwrap();
    becomes(&proxy, "shop:1", "z");
}

#[test]
fn a_byte_that_has_no_form_in_utf_8_stops_nothing() {
    let server = logging_server(Engine::Postgres, &[]);
    // The last is one whose text only the server can convert, so the reader must skip the change.
    for (encoding, is_cleared) in [("SQL_ASCII", false), ("WIN1252", false), ("WIN1250", true)] {
        let shops = Shops(server.create_database());
        let name = &shops.name;
        let again =
            format!("DROP DATABASE {name}; CREATE DATABASE {name} ENCODING '{encoding}' TEMPLATE template0");
        server.admin(&format!("{again}; ALTER ROLE {name} REPLICATION")).unwrap();
        shops.sql(&format!(
            "{TABLES} CREATE PUBLICATION herdgate FOR ALL TABLES; ALTER TABLE shop REPLICA IDENTITY FULL"
        ));
        let follower = shops.follow(
            &(shop_names()
                + &rule(
                    "id:<name>",
                    "SELECT id FROM shop WHERE name = $1",
                    "{ table = 'brand', columns.name = 'name' }",
                )),
        );
        follower.proxy.allow("old value of name");
        follower.becomes("shop:1 shop:3 id:é€", "a c -");
        shops.sql(r"UPDATE shop SET name = E'\x81' WHERE id = 2");
        shops.sql("UPDATE shop SET name = 'é€' WHERE id = 1; INSERT INTO brand VALUES (3, 'é€')");
        follower.becomes("shop:1 id:é€", "é€ 1");
        assert_eq!(unplanned_clearings(&follower.proxy) > 0, is_cleared, "{encoding}");
    }
}
