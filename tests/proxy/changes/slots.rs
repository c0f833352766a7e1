//! Where PostgreSQL does not limit the WAL that a slot keeps, the proxy's slot is temporary.

use super::*;

fn unlimited(options: &[&str]) -> Shops {
    Shops::on(&logging_server(Engine::Postgres, &[&["--max_slot_wal_keep_size=-1"], options].concat()))
}

fn start(shops: &Shops, redis: &Redis) -> Proxy {
    let proxy = start_proxy(&redis.url(), &shops.config(&shop_names()));
    await_reading(proxy.allow("max_slot_wal_keep_size"));
    proxy
}

fn slots(shops: &Shops) -> String {
    shops.sql("SELECT CASE WHEN temporary THEN 'temporary' ELSE 'permanent' END FROM pg_replication_slots")
}

#[test]
fn a_proxy_that_stops_or_freezes_leaves_no_slot_and_the_next_misses_nothing() {
    let (shops, redis) = (unlimited(&[]), Redis::start());
    for signal in ["TERM", "KILL", "STOP"] {
        let proxy = start(&shops, &redis);
        becomes(&proxy, "shop:1", &shops.sql("SELECT name FROM shop WHERE id = 1"));
        proxy.signal(signal);
        eventually("the slot is gone", || slots(&shops).is_empty());
        shops.sql(&format!("UPDATE shop SET name = '{signal}' WHERE id = 1"));
    }
}

#[test]
fn reloads_and_the_removal_of_the_limit_clear_nothing() {
    let (shops, redis) = (Shops::on(&logging_server_limited_by_file()), Redis::start());
    let proxy = start(&shops, &redis);
    becomes(&proxy, "shop:1 shop:2", "a b");
    assert_eq!(slots(&shops), "permanent");
    shops.sql("ALTER SYSTEM RESET max_slot_wal_keep_size; SELECT pg_reload_conf()");
    eventually("only a temporary slot is left", || slots(&shops) == "temporary");
    for round in 1..=3 {
        await_reading(&proxy);
        let terms = proxy.log().matches("reading the change log").count();
        proxy
            .allow("only after a restart")
            .rewrite(&shops.config(&shop_names().replace("1h", &format!("{round}d"))));
        let mut writes = 0;
        eventually("the log is read again", || {
            writes += 1;
            shops.sql(&format!("UPDATE shop SET name = '{round}-{writes}' WHERE id = 1"));
            proxy.call("GET shop:1");
            proxy.log().matches("reading the change log").count() > terms
        });
        becomes(&proxy, "shop:1", &format!("{round}-{writes}"));
    }
    assert_eq!((redis.call("GET shop:2"), unplanned_clearings(&proxy)), (bulk("b"), 0));
    eventually("one slot is left", || slots(&shops) == "temporary");
}

/// An option on the command line could not be changed later.
fn logging_server_limited_by_file() -> Arc<Server> {
    let server = Server::start_with(Engine::Postgres, false, &["--wal_level=logical"]);
    std::fs::write(server.folder.join("data/pg_hba.conf"), LOGINS).unwrap();
    server.admin("ALTER SYSTEM SET max_slot_wal_keep_size = '1GB'; SELECT pg_reload_conf()").unwrap();
    server
}

#[test]
fn a_permanent_slot_is_dropped_even_if_there_is_room_for_no_other() {
    let (shops, redis) = (unlimited(&["--max_replication_slots=1"]), Redis::start());
    shops.sql(&format!("SELECT pg_create_logical_replication_slot('{}', 'pgoutput')", shops.name));
    let _proxy = start(&shops, &redis);
    assert_eq!(slots(&shops), "temporary");
}

#[test]
fn a_reader_that_cannot_keep_up_gives_up_its_slot() {
    let (shops, redis) = (unlimited(&["--max_wal_size=32MB", "--min_wal_size=32MB"]), Redis::start());
    let config = shops.config(&shop_names()).replace("timeout = '30s'\nqueue", "timeout = '5m'\nqueue");
    let blocked =
        "{ table = 'shop', query = 'SELECT id FROM shop, pg_sleep(300) WHERE id = $1', params = ['id'] }";
    let proxy = start_proxy(&redis.url(), &config.replace(BY_ID, blocked));
    await_reading(proxy.allow(""));
    becomes(&proxy, "shop:1", "a");
    shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
    write_wal_that_no_slot_may_keep(&shops);
    becomes(&proxy, "shop:1", "z");
}

/// Writes 160 MB, which is over four times the smallest `max_wal_size`.
#[track_caller]
fn write_wal_that_no_slot_may_keep(shops: &Shops) {
    let segment = "DO $$ BEGIN PERFORM pg_logical_emit_message(false, '', ''), pg_switch_wal(); END $$;";
    let written = shops.sql(&format!("{} SELECT pg_current_wal_lsn()", segment.repeat(10)));
    let holding = format!("SELECT count(*) FROM pg_replication_slots WHERE restart_lsn < '{written}'");
    eventually("no slot keeps that WAL", || shops.sql(&holding) == "0");
}

#[test]
fn a_forgotten_transaction_makes_no_slot_keep_its_wal() {
    let (shops, redis) = (unlimited(&["--max_wal_size=32MB", "--min_wal_size=32MB"]), Redis::start());
    let proxy =
        start_proxy(&redis.url(), &shops.config(&format!("changes.max_lag = '1s'\n{}", shop_names())));
    await_reading(proxy.allow(""));
    shops.with_open_write("UPDATE brand SET name = 'Root'", || {
        write_wal_that_no_slot_may_keep(&shops);
        // The server process that makes the next slot waits for the transaction, and does not notice the proxy's end.
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'transactionid'";
        eventually("a slot is being made", || shops.sql(waiting) == "1");
        proxy.signal("KILL");
        eventually("the slot is gone", || slots(&shops).is_empty());
    });
}
