//! The examples that follow a change log, run as their comments say.

use super::*;

/// Runs the SQL of an example, and then its configuration.
fn run(shops: &Shops, sql: &str, config: &str) -> Follower {
    if shops.engine == Engine::Postgres {
        shops.sql("DROP PUBLICATION herdgate; DROP TABLE shop");
    }
    shops.sql(sql);
    let redis = Redis::start();
    let proxy = Proxy::start_with(&redis.url(), config, |command, _| {
        command
            .env("DATABASE_URL", &shops.url)
            .env("REDIS_URL", redis.url())
            .env("HERDGATE_LISTEN", "127.0.0.1:0");
    });
    await_reading(proxy.allow(INTERRUPTED));
    Follower { proxy, redis }
}

#[track_caller]
fn follows(follower: &Follower, shops: &Shops, key: &str, change: &str) {
    assert!(!follower.proxy.call(["GET", key]).text().contains("Changed"));
    shops.sql(change);
    eventually("the change is seen", || follower.proxy.call(["GET", key]).text().contains("Changed"));
}

#[test]
fn shop_mysql() {
    let shops = Shops::new(Engine::mysql_or_mariadb());
    let follower = run(
        &shops,
        include_str!("../../../config/shop-mysql.sql"),
        include_str!("../../../config/shop-mysql.toml"),
    );
    follows(&follower, &shops, "cache:shop:1", "UPDATE tb_shop SET name = 'Changed' WHERE id = 1");
}

#[test]
fn employee_page() {
    let shops = Shops::alone(Engine::Postgres);
    let follower = run(
        &shops,
        include_str!("../../../config/employee-page.sql"),
        include_str!("../../../config/employee-page.toml"),
    );
    follows(
        &follower,
        &shops,
        "employee:page1_pageSize10_name张",
        "INSERT INTO employee VALUES (6, '张 Changed', now())",
    );
    follows(
        &follower,
        &shops,
        "employee:page3_pageSize2_name",
        "UPDATE employee SET name = 'Changed' WHERE id = 1",
    );
}

#[test]
fn compose() {
    let shops = Shops::alone(Engine::Postgres);
    let mut config: toml::Table = include_str!("../../../deploy/compose/herdgate.toml").parse().unwrap();
    config.retain(|section, _| ["origins", "rules"].contains(&section));
    config["origins"]["shops"] = toml::toml!(url = "${DATABASE_URL}").into();
    let follower = run(&shops, include_str!("../../../deploy/compose/shops.sql"), &config.to_string());
    follows(&follower, &shops, "cache:shop:1", "UPDATE shop SET name = 'Changed' WHERE id = 1");
}
