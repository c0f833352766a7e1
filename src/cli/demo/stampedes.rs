//! The demo's five parts, and what each measured.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use indicatif::HumanCount;
use tokio::time::{sleep, timeout};

use super::Stage;
use super::herd::{Client, Herd, Latencies};
use crate::cli::Failure;
use crate::cli::output::{BAD, GOOD, STRONG, count, elapsed, paint, print};

const SHOP: i64 = 1;
const EDITED_SHOP: i64 = 3;
const NEW_NAME: &str = "Lakeside Tea House";
/// How many clients read across the expiry, and how long each rests between reads.
const READERS: usize = 100;
const REST: Duration = Duration::from_millis(25);
/// The `ttl` of the logical rule in herdgate.toml.
const HOT_TTL: Duration = Duration::from_secs(2);
/// How long an old value is watched. The proxy ends it 2 s after the delete.
const WATCH: Duration = Duration::from_secs(3);
/// The parts take a few seconds together; this only keeps a fault from hanging the demo.
const DEADLINE: Duration = Duration::from_secs(60);
/// With its label, the longest bar fits 80 columns.
const BAR_WIDTH: usize = 50;

pub async fn run(stage: &Stage) -> Result<(), Failure> {
    timeout(DEADLINE, parts(stage)).await.map_err(|_| "the stampedes did not finish")?
}

async fn parts(stage: &Stage) -> Result<(), Failure> {
    heading(
        "a",
        format!("{} GET a cold key through two proxies, which load it", count(stage.clients, "client")),
    )?;
    let loaded = cold(stage).await?;
    heading("b", "The same herd straight on Redis, with cache-aside: GET, query, SET".to_owned())?;
    let direct = cache_aside(stage, &[stage.redis], format!("direct:shop:{SHOP}")).await?;
    heading("c", "The same cache-aside code through the proxies, under a client-filled rule".to_owned())?;
    let filled = cache_aside(stage, &stage.proxies, format!("aside:shop:{SHOP}")).await?;
    let readers = READERS.min(stage.clients);
    heading("d", format!("The shop is renamed, and {readers} clients read across a logical expiry"))?;
    let refreshed = expiry(stage, readers).await?;
    heading("e", "A slow reader stores a shop's old name just after an editor's DEL".to_owned())?;
    let (direct_life, life) = tokio::try_join!(
        old_value(stage, "direct", [stage.redis; 2]),
        old_value(stage, "aside", [stage.proxies[0], stage.proxies[1]])
    )?;
    for (label, life, end) in [("straight on Redis", direct_life, ""), ("through proxies", life, "\n")] {
        let text = match life {
            Some(life) => paint(GOOD, format!("gone {} after the DEL", elapsed(life))),
            None => paint(BAD, format!("still there after {}, with a TTL of 30 minutes", elapsed(WATCH))),
        };
        row(label, text + end)?;
    }
    life.ok_or("part (e) should end the old value")?;

    for (part, queries) in [("a", loaded), ("c", filled), ("d", refreshed)] {
        if queries != 1 {
            return Err(format!("part ({part}) should take one origin query, and took {queries}").into());
        }
    }
    let verdict = format!(
        "With herdgate a herd cost {loaded} origin query. Without it, {}.",
        HumanCount(direct as u64)
    );
    print(paint(STRONG, verdict))?;
    print("This origin is as fast under any load; a real database would make (b) wait.\n")
}

async fn cold(stage: &Stage) -> Result<usize, Failure> {
    let (herd, before) = (Herd::connect(&stage.proxies, stage.clients).await?, stage.shop.queries());
    let reads = herd.run(|mut client| async move {
        let began = Instant::now();
        let value = client.call(&["GET", &format!("cache:shop:{SHOP}")]).await?;
        Ok((client, (began.elapsed(), name_in(value)?)))
    });
    report_herd(stage, reads.await?, before)
}

/// Each client builds the value itself if it finds none, as most applications do.
async fn cache_aside(stage: &Stage, addresses: &[SocketAddr], key: String) -> Result<usize, Failure> {
    let (herd, before) = (Herd::connect(addresses, stage.clients).await?, stage.shop.queries());
    let reads = herd.run(|mut client| {
        let (shop, key) = (stage.shop.clone(), key.clone());
        async move {
            let began = Instant::now();
            let mut value = client.call(&["GET", &key]).await?;
            if value.is_none() {
                value = shop.rebuild(SHOP).await?;
                client.call(&["SET", &key, value.as_deref().unwrap_or_default(), "EX", "1800"]).await?;
            }
            Ok((client, (began.elapsed(), name_in(value)?)))
        }
    });
    report_herd(stage, reads.await?, before)
}

fn report_herd(stage: &Stage, reads: Vec<(Duration, String)>, before: usize) -> Result<usize, Failure> {
    let (times, names): (Vec<_>, Vec<_>) = reads.into_iter().unzip();
    let alike = names.iter().filter(|name| **name == names[0]).count();
    let queries = report(stage, before, times)?;
    row("replies", format!("{} × {:?}\n", HumanCount(alike as u64), names[0]))?;
    Ok(queries)
}

async fn expiry(stage: &Stage, readers: usize) -> Result<usize, Failure> {
    let key = format!("hot:shop:{SHOP}");
    let herd = Herd::connect(&stage.proxies, readers).await?;
    let old_name = name_in(Client::connect(stage.proxies[0]).await?.call(&["GET", &key]).await?)?;
    let (expires, before) = (Instant::now() + HOT_TTL, stage.shop.queries());
    stage.shop.rename(SHOP, NEW_NAME)?;
    let reads = herd.run(|mut client| {
        let key = key.clone();
        async move {
            let (mut times, mut stale) = (Vec::new(), 0);
            loop {
                let began = Instant::now();
                let name = name_in(client.call(&["GET", &key]).await?)?;
                times.push(began.elapsed());
                if name == NEW_NAME {
                    return Ok((client, (times, stale, expires.elapsed())));
                }
                stale += u64::from(began > expires);
                sleep(REST).await;
            }
        }
    });
    let reads = reads.await?;
    let stale = HumanCount(reads.iter().map(|(_, stale, _)| stale).sum());
    let last = elapsed(reads.iter().map(|(.., renamed)| *renamed).max().unwrap_or_default());
    let queries = report(stage, before, reads.into_iter().flat_map(|(times, ..)| times).collect())?;
    row("during refresh", format!("{stale} × {old_name:?}, the old name, without waiting"))?;
    row("then", format!("{readers} × {NEW_NAME:?}, within {last} of the expiry\n"))?;
    Ok(queries)
}

/// How long after the delete the old value was gone, if that was within `WATCH`.
async fn old_value(
    stage: &Stage,
    prefix: &str,
    [reader, editor]: [SocketAddr; 2],
) -> Result<Option<Duration>, Failure> {
    let (key, mut reader) = (format!("{prefix}:shop:{EDITED_SHOP}"), Client::connect(reader).await?);
    reader.call(&["GET", &key]).await?;
    let old = stage.shop.rebuild(EDITED_SHOP).await?.unwrap_or_default();
    stage.shop.rename(EDITED_SHOP, "Harbour Books")?;
    Client::connect(editor).await?.call(&["DEL", &key]).await?;
    let deleted = Instant::now();
    reader.call(&["SET", &key, &old, "EX", "1800"]).await?;
    // It is watched on Redis itself, so that watching changes nothing in a proxy.
    let mut redis = Client::connect(stage.redis).await?;
    while redis.call(&["GET", &key]).await?.is_some() {
        if deleted.elapsed() > WATCH {
            return Ok(None);
        }
        sleep(REST).await;
    }
    Ok(Some(deleted.elapsed()))
}

/// Prints the queries that the origin has counted since `before`, and returns them.
fn report(stage: &Stage, before: usize, times: Vec<Duration>) -> Result<usize, Failure> {
    let queries = stage.shop.queries() - before;
    let bar = match queries * BAR_WIDTH / stage.clients {
        0 => "▏".to_owned(),
        width => "█".repeat(width.min(BAR_WIDTH)),
    };
    row(
        "origin queries",
        paint(if queries == 1 { GOOD } else { BAD }, format!("{} {bar}", HumanCount(queries as u64))),
    )?;
    let latencies = Latencies::new(times);
    let [median, p99, slowest] = [50, 99, 100].map(|percent| elapsed(latencies.percentile(percent)));
    row("latency", format!("median {median}, p99 {p99}, slowest {slowest}"))?;
    Ok(queries)
}

fn heading(part: &str, title: String) -> Result<(), Failure> {
    print(paint(STRONG, format!("({part}) {title}")))
}

fn row(label: &str, text: String) -> Result<(), Failure> {
    print(format!("    {label:18}{text}"))
}

fn name_in(value: Option<String>) -> Result<String, Failure> {
    let shop: serde_json::Value = serde_json::from_str(&value.ok_or("a client got nil for the shop")?)?;
    Ok(shop["name"].as_str().ok_or("a client got a shop without a name")?.to_owned())
}
