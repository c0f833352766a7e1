//! `check --connect` names all that is missing, and its SQL puts it right.

use super::*;

#[track_caller]
fn expect(config: &str, status: i32, texts: &[&str]) -> String {
    let (actual, output) = check(config);
    assert_eq!(actual, status, "{output}");
    texts.iter().for_each(|text| assert!(output.contains(text), "no {text:?} in:\n{output}"));
    output
}

/// The lines that are SQL to run.
fn remedies(output: &str) -> String {
    let is_sql =
        |line: &&str| ["ALTER ", "CREATE ", "GRANT ", "SET "].iter().any(|word| line.starts_with(word));
    output.lines().map(str::trim).filter(is_sql).collect::<Vec<_>>().join("\n")
}

/// Has the tables, and nothing that reading the log needs.
fn unprepared(engine: Engine, options: &[&str]) -> Shops {
    let shops = Shops(Server::start_with(engine, false, options).create_database());
    shops.sql(TABLES);
    shops
}

#[test]
fn the_sql_that_it_prints_prepares_postgres() {
    let shops = unprepared(Engine::Postgres, &[]);
    shops.sql(
        "CREATE TABLE note (shop_id int) PARTITION BY LIST (shop_id); CREATE TABLE notes PARTITION OF note DEFAULT;
         ALTER TABLE shop SET UNLOGGED",
    );
    let entries = "{ table = 'shop', columns.id = 'id' }, { table = 'note', columns.id = 'shop_id' }";
    let config = shops.config(&rule("shop:<id:int>", "SELECT name FROM shop WHERE id = $1", entries));
    let output = expect(
        &config,
        1,
        &["wal_level is replica", "max_slot_wal_keep_size", "public.notes has no primary key"],
    );
    shops.sql(&remedies(&output));
    shops.server().stop_fast();
    shops.server().resume();
    assert_eq!(remedies(&expect(&config, 0, &[])), "");
    assert_eq!(shops.sql("SELECT count(*) FROM pg_replication_slots"), "0");
}

#[test]
fn the_sql_that_it_prints_prepares_mysql() {
    let shops = unprepared(
        Engine::mysql_or_mariadb(),
        &["--log-bin=log", "--server-id=1", "--binlog-row-image=MINIMAL"],
    );
    let config = shops.config(&shop_names());
    let output = expect(&config, 1, &["binlog_row_metadata", "binlog_row_image", "GRANT REPLICATION SLAVE"]);
    assert_eq!(output.matches("GRANT").count(), 1, "{output}");
    shops.sql(&remedies(&output));
    assert_eq!(remedies(&expect(&config, 0, &[])), "");
}

#[test]
fn a_server_without_a_binary_log_is_told_the_option() {
    let shops = unprepared(Engine::mysql_or_mariadb(), &["--skip-log-bin"]);
    expect(&shops.config(&shop_names()), 1, &["log_bin = binlog"]);
}

#[test]
fn mistakes_in_the_entries_are_named() {
    for shops in Engine::servers().map(Shops::new) {
        shops.sql("CREATE VIEW names AS SELECT id, name FROM shop");
        let entries = "{ table = 'shops' }, { table = 'names' }, { table = 'shop', columns.id = 'shop_id' },
            { table = 'brand', query = 'SELECT name, brand_id FROM shop WHERE brand_id = $1', params = ['id'] }";
        let config = shops.config(&rule("shop:<id:int>", "SELECT name FROM shop WHERE id = $1", entries));
        expect(
            &config,
            1,
            &["shops does not exist", "names is a view", "no column `shop_id`", "not named as the captures"],
        );
    }
}

#[test]
fn what_a_publication_hides_is_named() {
    let shops = Shops::new(Engine::Postgres);
    shops.sql(&format!(
        "DROP PUBLICATION herdgate; CREATE PUBLICATION herdgate FOR TABLE shop (id) WHERE (id > 1) WITH (publish = 'insert');
         ALTER TABLE shop ADD twice int GENERATED ALWAYS AS (2 * id) STORED;
         SELECT pg_create_physical_replication_slot('{}')",
        shops.name
    ));
    let entries = "{ table = 'shop', columns.id = 'twice' }, { table = 'shop', columns.id = 'brand_id' }, { table = 'brand' }";
    let config = shops.config(&rule("shop:<id:int>", "SELECT name FROM shop WHERE twice = $1", entries));
    expect(
        &config,
        1,
        &[
            "WHERE clause",
            "without its column brand_id",
            "some kinds of change",
            "is generated",
            "another database or program",
        ],
    );
}

#[test]
fn a_cascade_is_only_a_warning_unless_its_parent_cannot_be_read() {
    let shops = Shops::new(Engine::mysql_or_mariadb());
    shops.sql("ALTER TABLE shop ADD FOREIGN KEY (brand_id) REFERENCES brand (id) ON DELETE SET NULL");
    let (config, user) = (shops.config(&shop_names()), &shops.name);
    expect(&config, 0, &["brand cascades to"]);
    shops.sql(&format!("REVOKE ALL ON {user}.* FROM {user}; GRANT SELECT ON shop TO {user}"));
    shops.sql(&remedies(&expect(&config, 1, &["cascades through it are missed"])));
    expect(&config, 0, &["brand cascades to"]);
}

#[test]
fn the_log_may_have_a_login_of_its_own() {
    for shops in Engine::servers().map(Shops::new) {
        let (user, reader) = (&shops.name, format!("{}_reader", shops.name));
        shops.sql(&match shops.engine {
            Engine::Postgres => format!("ALTER ROLE {user} NOREPLICATION; CREATE USER {reader} REPLICATION PASSWORD 'p@ss/word'"),
            _ => format!(
                "REVOKE REPLICATION SLAVE, REPLICATION CLIENT ON *.* FROM {user}; CREATE USER {reader} IDENTIFIED BY 'p@ss/word';
                 GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {reader}"
            ),
        });
        expect(&shops.config(&shop_names()), 1, &["may not read the log"]);
        let rules =
            format!("changes.username = '{reader}'\nchanges.password = 'p@ss/word'\n{}", shop_names());
        expect(&shops.config(&rules), 0, &[]);
        let follower = shops.follow(&rules);
        follower.becomes("shop:1", "a");
        shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
        follower.becomes("shop:1", "z");
    }
}

/// The cases with generated columns can fail only on PostgreSQL 18, which `scripts/test-conda` runs.
#[test]
fn the_sql_that_it_prints_makes_no_write_fail() {
    let later_partition = "CREATE TABLE later PARTITION OF note DEFAULT; INSERT INTO note (id) VALUES (20);";
    let twice = "twice int GENERATED ALWAYS AS (2 * id) STORED";
    for (set_up, later) in [
        (format!("CREATE TABLE note (id int PRIMARY KEY, shop_id int, {twice})"), ""),
        (format!("CREATE TABLE note (id int, shop_id int, {twice})"), ""),
        (format!("CREATE TABLE note (id int, shop_id int, {twice} PRIMARY KEY)"), ""),
        ("CREATE TABLE note (id int PRIMARY KEY, shop_id int); CREATE PUBLICATION other FOR TABLE note (id)".into(), ""),
        ("CREATE TABLE note (id int, shop_id int); CREATE PUBLICATION herdgate FOR ALL TABLES WITH (publish = 'insert');
          CREATE TABLE unlisted AS SELECT 1 AS id".into(), "DELETE FROM unlisted;"),
        ("CREATE TABLE note (id int, shop_id int) PARTITION BY LIST (id);
          CREATE TABLE first PARTITION OF note FOR VALUES IN (1)".into(), later_partition),
    ] {
        let shops = Shops::new(Engine::Postgres);
        shops.sql(&format!("DROP PUBLICATION herdgate; {set_up}; INSERT INTO note (id) VALUES (1)"));
        let entry = "{ table = 'note', columns.id = 'shop_id' }";
        let config = shops.config(&rule("notes:<id:int>", "SELECT count(*) FROM note WHERE shop_id = $1", entry));
        // Advice may lead to more advice.
        for _ in 0..2 {
            shops.sql(&remedies(&check(&config).1));
        }
        let left = format!("{later} UPDATE note SET shop_id = 2; DELETE FROM note; SELECT count(*) FROM note");
        assert_eq!(shops.sql(&left), "0", "{set_up}");
    }
}

#[test]
fn a_filter_that_can_hide_a_truncate_is_named() {
    let server = logging_server(Engine::mysql_or_mariadb(), &["--binlog-do-db=listed"]);
    let shops = Shops::on(&server);
    shops.sql(&format!(
        "CREATE DATABASE listed; RENAME TABLE shop TO listed.shop; GRANT SELECT ON listed.* TO {}",
        shops.name
    ));
    let rules = shop_names()
        .replace("FROM shop", "FROM listed.shop")
        .replace("table = 'shop'", "table = 'listed.shop'");
    expect(&shops.config(&rules), 1, &["binlog_do_db"]);
}
