//! Herds, batches and the files in `config/`, against real databases.

use crate::support::databases::{Database, Engine};
use crate::support::*;

/// A table of 2,000 shops, and a rule for it with these queries.
fn shops(engine: Engine, queries: &str) -> (Database, String) {
    let database = Database::new(engine);
    let rows: Vec<_> = (1..=2000).map(|id| format!("({id}, 'shop {id}')")).collect();
    database.sql(&format!(
        "CREATE TABLE shop (id int PRIMARY KEY, name text); INSERT INTO shop VALUES {};",
        rows.join(",")
    ));
    let config = format!(
        "origins.db = {{ url = '{}', timeout = '30s', queue_timeout = '30s', max_concurrency = 1 }}
         redis = {{ lease_ttl = '1m', connect_timeout = '20s' }}
         [[rules]]\nname = 'shop'\npattern = 'shop:<id:int>'\norigin = 'db'\nttl = '1h'\n{queries}",
        database.url
    );
    (database, config)
}

fn shop(id: usize) -> Reply {
    bulk(format!(r#"{{"id":{id},"name":"shop {id}"}}"#))
}

/// A relay in front of the database, and the configuration that goes through it.
fn relayed(database: &Database, config: &str) -> (Relay, String) {
    let address = format!("127.0.0.1:{}", database.server().port);
    let relay = Relay::start(&address);
    let config = config.replace(&address, &relay.address());
    (relay, config)
}

fn stampede(engine: Engine, placeholder: &str) {
    let (database, config) = shops(engine, &format!("query = 'SELECT * FROM shop WHERE id = {placeholder}'"));
    let (redis, (relay, config)) = (Redis::start(), relayed(&database, &config));
    let fleet = Proxy::fleet(3, &redis.url(), &config);
    let total = |query| fleet.iter().map(|proxy| proxy.metric(query)).sum::<u64>();
    let gate = relay.hold_request("");
    let mut herd = Herd::send(&fleet, 1000, "GET shop:7");
    eventually("all have missed", || total("waiters") == 1000);
    gate.open();
    assert_eq!((herd.reply(), database.executed("FROM shop")), (shop(7), 1));
    assert_eq!((total("reads_total outcome=loaded"), total("reads_total outcome=coalesced")), (1, 999));
}

#[test]
fn a_thousand_clients_on_three_proxies_cause_one_query_in_postgresql() {
    stampede(Engine::Postgres, "$1");
}

#[test]
fn a_thousand_clients_on_three_proxies_cause_one_query_in_mariadb() {
    stampede(Engine::Mariadb, "?");
}

/// Waits until the proxy is fetching so many keys. It renews a lease only then, which shortens the TTL given here.
fn wait_for_fetches(redis: &Redis, count: i64) {
    let for_leases = |action: &str| {
        let script = format!(
            "local sum = 0 for _, lease in ipairs(redis.call('KEYS', 'herdgate:*')) do sum = sum + ({action}) end return sum"
        );
        redis.call(["EVAL", &script, "0"]).int()
    };
    eventually("all have leases", || for_leases("redis.call('EXPIRE', lease, 3600)") == count);
    eventually("all are renewed", || for_leases("redis.call('TTL', lease) < 60 and 1 or 0") == count);
}

#[test]
fn five_hundred_keys_that_miss_during_a_query_share_the_next() {
    for (engine, one, many) in [(Engine::Postgres, "= $1", "= ANY($1)"), (Engine::Mariadb, "= ?", "IN (?)")] {
        let select = "SELECT * FROM shop WHERE id";
        let (database, config) = shops(
            engine,
            &format!("query = '{select} {one}'\nbatch_query = '{select} {many}'\nbatch_key = 'id'"),
        );
        let (redis, (relay, config)) = (Redis::start(), relayed(&database, &config));
        let proxy = Proxy::start(&redis.url(), &config.replace("lease_ttl = '1m'", "lease_ttl = '6s'"));
        let gets = |first: usize| (first..first + 500).map(|id| format!("GET shop:{id}"));
        let mget: String = (1..=500).map(|id| format!(" shop:{id}")).collect();
        let ways: [Vec<Vec<String>>; 3] = [
            vec![vec![format!("MGET{mget}")]],
            vec![gets(501).collect()],
            gets(1001).map(|get| vec![get]).collect(),
        ];
        for (way, pipelines) in ways.iter().enumerate() {
            // The first query is held, so that the keys miss together however slow the machine is.
            let (before, gate) = (database.executed("FROM shop"), relay.hold_request(""));
            let send = |pipeline| {
                let mut client = proxy.client();
                (client.send_all(pipeline), client)
            };
            let clients: Vec<_> = pipelines.iter().map(send).collect();
            wait_for_fetches(&redis, 500);
            gate.open();
            let replies = clients.into_iter().flat_map(|(count, mut client)| client.read_many(count));
            let values: Vec<_> =
                replies.flat_map(|it| if way == 0 { it.items() } else { vec![it] }).collect();
            assert_eq!(values, (1..=500).map(|id| shop(way * 500 + id)).collect::<Vec<_>>());
            let queries = database.executed("FROM shop") - before;
            // A rule's first batch also asks PostgreSQL for the columns of `query`.
            let most = 2 + usize::from(engine == Engine::Postgres && way == 0);
            assert!((1..=most).contains(&queries), "{engine:?}, way {way}: {queries} queries");
        }
        assert_eq!(proxy.call("MGET shop:2000 shop:2001"), array([shop(2000), nil()]));
    }
}

/// Runs a file of `config/` as it is, with the variable that points it at its origin.
fn example(name: &str, redis: &Redis, variable: &str, url: &str) -> Proxy {
    let text = std::fs::read_to_string(format!("{}/config/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let proxy = Proxy::start_with("", "", |command, file| {
        std::fs::write(file, text).unwrap();
        command.env("HERDGATE_LISTEN", "127.0.0.1:0").env("REDIS_URL", redis.url()).env(variable, url);
    });
    // These databases keep no change log, and the examples must load all the same.
    proxy.allow("cannot read the change log");
    proxy
}

#[test]
fn every_example_has_a_test_here() {
    for file in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/config")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        assert!(
            !name.ends_with(".toml") || include_str!("databases.rs").contains(&format!("({name:?}")),
            "{name}"
        );
    }
}

#[test]
fn the_shop_examples() {
    let (redis, database) = (Redis::start(), Database::new(Engine::Mariadb));
    database.sql(include_str!("../../../config/shop-mysql.sql"));
    let raw = example("shop-mysql.toml", &redis, "DATABASE_URL", &database.url);
    assert_eq!(raw.call("GET cache:shop:1").json()["name"], "山间茶馆");
    assert_eq!(raw.call("MGET cache:shop:9 cache:shop:01"), array([nil(), nil()]));
    database.sql("UPDATE tb_shop SET name = 'Renamed' WHERE id = 1");
    raw.call("DEL cache:shop:1");
    assert_eq!(raw.call("GET cache:shop:1").json()["name"], "Renamed");

    let wrapped = example("envelope.toml", &redis, "DATABASE_URL", &database.url);
    let data = r#"{"id":2,"name":"Noodle Bar 🍜","typeId":1,"avgPrice":35.00,"sold":2160,"createTime":1640170813000}"#;
    assert!(
        wrapped.call("GET cache:shop:2").text().starts_with(&format!(r#"{{"data":{data},"expireTime":"#))
    );
    assert_eq!((wrapped.call("GET cache:shop:8"), redis.call("TTL cache:shop:2").int()), (bulk(""), -1));
    assert!((100..=120).contains(&redis.call("TTL cache:shop:8").int()));
    // The database is in UTC, and the application in Shanghai.
    database.sql("ALTER TABLE tb_shop MODIFY create_time TIMESTAMP");
    wrapped.call("DEL cache:shop:2");
    assert_eq!(wrapped.call("GET cache:shop:2").json()["data"]["createTime"], 1_640_170_813_000u64);
}

#[test]
fn the_paged_list_example() {
    let (redis, database) = (Redis::start(), Database::new(Engine::Postgres));
    database.sql(include_str!("../../../config/employee-page.sql"));
    let proxy = example("employee-page.toml", &redis, "DATABASE_URL", &database.url);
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
        let page = proxy.call(["GET", &format!("employee:{key}")]).json();
        let found: Vec<_> = page["records"].as_array().unwrap().iter().map(|it| &it["id"]).collect();
        assert!(page["total"] == total && found.iter().copied().eq(ids), "{key}: {page}");
    }
}

#[test]
fn the_http_example() {
    let (redis, origin) = (Redis::start(), Origin::start());
    origin.set("/products/7", "tea");
    origin.set("/search", r#"{"hits":[7]}"#);
    let proxy = example("http.toml", &redis, "ORIGIN_URL", &origin.url());
    assert_eq!(proxy.call("GET product:7"), bulk("tea"));
    assert_eq!(proxy.call(["GET", "search:\"green\": tea"]), bulk("[7]"));
    let search = origin.requests().remove(1);
    assert_eq!((&*search.method, &*search.headers["accept"]), ("POST", "application/json"));
    assert_eq!(search.body, br#"{"query":"\"green\": tea","limit":20}"#);
}
