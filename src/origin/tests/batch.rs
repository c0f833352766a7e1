use futures_util::FutureExt;
use futures_util::future::{join_all, maybe_done};
use tokio::time::{Instant, advance, sleep};

use super::*;

/// Shops 1 to 450, of kinds 0 to 149.
fn shops(engine: Engine) -> Database {
    let rows: Vec<_> =
        (1..=450).map(|id| format!("({id}, '店{id}', {}, '2024-01-02 03:04:05')", id % 150)).collect();
    let table = "CREATE TABLE shop (id INTEGER PRIMARY KEY, shop_name TEXT, kind INTEGER, at TIMESTAMP)";
    Database::with(engine, &format!("{table}; INSERT INTO shop VALUES {};", rows.join(",")))
}

fn batch(query: &str, key: &str) -> String {
    format!("batch_query = '{query}'\nbatch_key = '{key}'\n")
}

fn by_id(database: &Database) -> Rig {
    let more = batch("SELECT * FROM shop WHERE id IN (?);", "id");
    database.rig("k:<id:int>", "SELECT * FROM shop WHERE id = ?", &more)
}

fn keys(names: impl IntoIterator<Item = impl std::fmt::Display>) -> Vec<String> {
    names.into_iter().map(|name| format!("k:{name}")).collect()
}

type Results = Vec<Result<Option<String>, LoadError>>;

impl Rig {
    async fn together(&self, keys: &[String]) -> Results {
        join_all(keys.iter().map(|key| self.load(key))).await
    }

    async fn in_turn(&self, keys: &[String]) -> Results {
        let mut results = Vec::new();
        for key in keys {
            results.push(self.load(key).await);
        }
        results
    }
}

#[tokio::test]
async fn five_hundred_keys_that_trickle_in_cost_at_most_five_queries() {
    for engine in Engine::servers() {
        for (group, pause) in [(500, 0), (10, 1), (5, 1), (100, 10), (10, 10)] {
            let database = shops(engine);
            let (rig, keys) = (by_id(&database).tuned("max_concurrency = 100"), keys(1..=500));
            // The clock moves only as told while keys arrive, so a busy machine cannot stretch the pauses.
            tokio::time::pause();
            let _announced: Vec<_> =
                keys.iter().map(|_| rig.loader.reserve(&Urgency::waiting()).unwrap()).collect();
            let mut loads = Vec::new();
            for keys in keys.chunks(group) {
                loads.extend(keys.iter().map(|key| maybe_done(Box::pin(rig.load(key)))));
                loads.iter_mut().for_each(|load| _ = load.now_or_never());
                advance(Duration::from_millis(pause)).await;
                loads.iter_mut().for_each(|load| _ = load.now_or_never());
            }
            tokio::time::resume();
            join_all(&mut loads).await;
            let results =
                loads.iter_mut().map(|load| std::pin::Pin::new(load).take_output().unwrap().unwrap());
            assert_eq!(results.flatten().count(), 450);
            let queries = database.executed("FROM shop");
            assert!((1..=5).contains(&queries), "{engine:?}, {group} at a time: {queries} queries");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_lone_miss_is_sent_at_once() {
    let database = shops(Engine::Sqlite);
    let rig = by_id(&database);
    for key in keys(1..=3) {
        let asked = Instant::now();
        rig.value(&key).await;
        assert_eq!(asked.elapsed(), Duration::ZERO);
    }
}

#[tokio::test]
async fn keys_that_miss_while_a_query_runs_share_the_next_one() {
    let database = shops(Engine::Postgres);
    let more = batch("SELECT id, kind FROM shop WHERE id IN (?)", "id") + "shape = 'value'";
    let rig = database.rig("k:<id:int>", "SELECT kind FROM shop, pg_sleep(600) WHERE id = ?", &more);
    let mut first = Box::pin(rig.load("k:1"));
    database.begin(&mut first, "pg_sleep").await;
    tokio::time::pause();
    let mut later = Vec::new();
    for key in ["k:2", "k:3", "k:4"] {
        later.push(Box::pin(rig.value(key)));
        for _ in 0..3 {
            assert!(later.iter_mut().all(|load| load.now_or_never().is_none()));
            advance(Duration::from_millis(3)).await;
        }
    }
    tokio::time::resume();
    // They do not wait for the slow query to end.
    assert_eq!(join_all(later).await, ["2", "3", "4"]);
    assert_eq!(database.executed("ANY"), 1);
}

#[tokio::test]
async fn a_batched_value_is_the_single_one() {
    let styled = "json = { names = 'camelCase', times = 'epoch_millis' }";
    let rules = [
        ("* FROM shop WHERE id = ?", "* FROM shop WHERE id IN (?)", "id", styled),
        ("at, shop_name FROM shop WHERE id = ?", "* FROM shop WHERE id IN (?)", "ID", ""),
        (
            "upper(shop_name) FROM shop WHERE id = ?",
            "id, upper(shop_name) AS v FROM shop WHERE id IN (?)",
            "id",
            "shape = 'value'",
        ),
        (
            "id FROM shop WHERE kind = ? ORDER BY id DESC",
            "kind, id FROM shop WHERE kind IN (?) ORDER BY id DESC",
            "kind",
            "shape = 'rows'",
        ),
        (
            "id FROM shop WHERE kind = ? AND id < 153",
            "kind, id FROM shop WHERE kind IN (?) AND id < 153",
            "kind",
            "",
        ),
    ];
    for engine in engines() {
        let database = shops(engine);
        for (single, many, key, more) in rules {
            let more = batch(&format!("SELECT {many}"), key) + more;
            let rig = database.rig("k:<id:int>", &format!("SELECT {single}"), &more);
            rig.loader.verify().await.unwrap();
            for keys in [keys([1, 2, 3, 2, 999, -1]), keys([998, 999]), keys([3, 4, 3_000_000_000u64, 5, 6])]
            {
                assert_eq!(rig.together(&keys).await, rig.in_turn(&keys).await, "{engine:?} {single}");
            }
        }
    }
}

#[tokio::test]
async fn the_size_limit_is_each_values_own() {
    let database = shops(Engine::Sqlite);
    database.sql("UPDATE shop SET shop_name = hex(zeroblob(100)) WHERE id = 7");
    let results = by_id(&database).tuned("max_response_size = 100").together(&keys(1..=20)).await;
    assert_eq!(results[6], Err(LoadError::TooLarge(100)));
    assert_eq!(results.iter().flatten().flatten().count(), 19);
}

#[tokio::test]
async fn a_key_never_joins_a_query_that_has_begun() {
    let database = shops(Engine::Postgres);
    let more = batch("SELECT id, kind FROM shop, pg_sleep(kind) WHERE id IN (?)", "id") + "shape = 'value'";
    let rig = database.rig("k:<id:int>", "SELECT kind FROM shop WHERE id = ?", &more);
    let early = keys([1, 149]);
    let mut early = Box::pin(rig.together(&early));
    database.begin(&mut early, "pg_sleep").await;
    database.sql("UPDATE shop SET kind = 0 WHERE id = 1");
    assert_eq!(rig.value("k:1").await, "0");
    drop(early);
    until("the batch is cancelled with its last member", || database.running("pg_sleep") == 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_queued_batch_takes_more_keys_and_their_urgency_and_outlives_its_first_member() {
    let database = shops(Engine::Sqlite);
    let rig = by_id(&database).tuned("max_concurrency = 1");
    let (second, background) = (Duration::from_secs(1), Urgency::background());
    let hold = |urgency| {
        rig.loader.limits.call(new_subject(), urgency, Instant::now(), async { sleep(second).map(Ok).await })
    };
    let first = tokio::time::timeout(second * 3 / 4, rig.loader.load(b"k:1", &background));
    let reader = async {
        let started = Instant::now();
        sleep(second / 2).await;
        let mut load = std::pin::pin!(rig.value("k:2"));
        assert!(load.as_mut().now_or_never().is_none());
        assert_eq!(rig.metrics.origin("o").queued.get(), 2);
        assert_has(&load.await, "店2");
        assert_eq!(started.elapsed(), second);
    };
    let (_, _, first, ()) = tokio::join!(biased; hold(&background), hold(&background), first, reader);
    assert!(first.is_err());
}
