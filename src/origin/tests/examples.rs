//! The files in `config/`.

use super::web::{Web, reply};
use super::*;

const SHOPS: &str = include_str!("../../../config/shop-mysql.sql");

/// Loads `key` by the first rule of `example` that matches it, from the origin at `url`.
async fn load(example: &str, url: &str, key: &str) -> (Rig, Option<String>) {
    let mut file: toml::Table = example.parse().unwrap();
    let (_, origin) = file["origins"].as_table_mut().unwrap().iter_mut().next().unwrap();
    origin["url"] = url.into();
    let mut config = parse(&file.to_string());
    config.origins[0].timeout = PATIENCE;
    let rig =
        Rig::of(&config, config.rules.iter().position(|rule| rule.pattern.matches(key.as_bytes())).unwrap());
    rig.loader.verify().await.unwrap();
    let value = rig.load(key).await.unwrap();
    (rig, value)
}

#[tokio::test]
async fn shop_mysql() {
    let database = Database::with(Engine::mysql_or_mariadb(), SHOPS);
    let (rig, value) =
        load(include_str!("../../../config/shop-mysql.toml"), &database.url, "cache:shop:1").await;
    let shop = r#"{"id":1,"name":"山间茶馆","type_id":1,"area":"西湖","avg_price":80.50,"sold":4215,"create_time":"2021-12-22T18:10:39"}"#;
    assert_eq!(value.unwrap(), shop);
    assert_eq!(tokio::join!(rig.value("cache:shop:1"), rig.load("cache:shop:4")), (shop.into(), Ok(None)));
    assert_eq!(database.executed(" IN "), 1);
    let warm = [1, 2, 3].map(|id| Ok(format!("cache:shop:{id}").into_bytes()));
    assert_eq!(rig.loader.warm_keys().await, Ok(Some(warm.into())));
}

#[tokio::test]
async fn envelope() {
    let database = Database::with(Engine::mysql_or_mariadb(), SHOPS);
    let (_, data) = load(include_str!("../../../config/envelope.toml"), &database.url, "cache:shop:2").await;
    let shop = r#"{"id":2,"name":"Noodle Bar 🍜","typeId":1,"avgPrice":35.00,"sold":2160,"createTime":1640170813000}"#;
    assert_eq!(data.unwrap(), shop);
}

#[tokio::test]
async fn http() {
    let example = include_str!("../../../config/http.toml");
    let web =
        Web::start(|target| reply(200, if target == "/search" { r#"{"hits":[7]}"# } else { target })).await;
    assert_eq!(load(example, &web.url, "product:7").await.1.unwrap(), "/products/7");
    assert_eq!(load(example, &web.url, "search:tea: \"green\"").await.1.unwrap(), "[7]");
    assert_has(&web.requests()[1], r#"{"query":"tea: \"green\"","limit":20}"#);
}

#[tokio::test]
async fn employee_page() {
    let database = Database::with(Engine::Postgres, include_str!("../../../config/employee-page.sql"));
    let cases: [(_, _, &[u64]); 9] = [
        ("page1_pageSize10_name张", 2, &[2, 1]),
        ("page2_pageSize1_name张", 2, &[1]),
        ("page2_pageSize2_name", 5, &[3, 2]),
        ("page1_pageSize2_namenull", 5, &[5, 4]),
        ("page9_pageSize2_name", 5, &[]),
        ("page0_pageSize1_name", 5, &[5]),
        ("page1_pageSize10_name%", 0, &[]),
        ("page1_pageSize10_name_", 1, &[4]),
        ("page1_pageSize10_name' OR ''='", 0, &[]),
    ];
    for (key, total, ids) in cases {
        let example = include_str!("../../../config/employee-page.toml");
        let (_, page) = load(example, &database.url, &format!("employee:{key}")).await;
        let page: serde_json::Value = serde_json::from_str(&page.unwrap()).unwrap();
        let records = page["records"].as_array().unwrap().iter().map(|record| record["id"].as_u64().unwrap());
        assert_eq!(
            (page["total"].as_u64(), records.collect::<Vec<_>>()),
            (Some(total), ids.to_vec()),
            "{key}"
        );
    }
}
