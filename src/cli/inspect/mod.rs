//! `herdgate inspect`. It only reads, and never prints the value.

mod status;

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use bb8_redis::redis;
use humantime::format_duration;

use self::status::{State, Status, Stored};
use super::explain::near_misses;
use super::output::{count, elapsed, field, print, printable};
use super::{ConfigFile, Failure, block_on, connect};
use crate::cache::{epoch_millis, side_records};
use crate::config::Matcher;
use crate::telemetry::Metrics;
use crate::topology::{Topology, slot_of};
use crate::upstream::{CallError, Purpose};

#[derive(clap::Args)]
pub struct Args {
    /// A key, as a client would send it
    key: OsString,
    #[command(flatten)]
    file: ConfigFile,
    /// The key's Redis database [default: that of a rule that matches the key]
    #[arg(long, value_name = "N")]
    db: Option<u32>,
    /// Print one JSON object, with times in milliseconds
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let (config, key) = (args.file.load()?, args.key.as_bytes());
    let matcher = Matcher::new(&config.rules);
    let mut databases = [config.redis.db].into_iter().chain(matcher.databases().iter().copied());
    let db =
        args.db.or_else(|| databases.find(|&db| matcher.find(db, key).is_some())).unwrap_or(config.redis.db);
    let rule = matcher.find(db, key).map(|index| &config.rules[index]);
    let status = block_on(1, async {
        let topology = connect(&config.redis, &Metrics::new()).await?;
        // In this order, a load that ends between the two reads shows as its lease or its value, and not as neither.
        let side = side_records(&topology, db, key).await?;
        let stored = read(&topology, db, key).await?;
        Ok(Status::new(key, db, rule, &stored, side, epoch_millis()))
    })?;
    if args.json {
        return print(serde_json::to_string(&status)?);
    }
    show(&status)?;
    near_misses(&config, db, key).filter(|_| rule.is_none()).try_for_each(|hint| field("hint", hint))
}

async fn read(topology: &Topology, db: u32, key: &[u8]) -> Result<Stored, CallError> {
    let [get, pttl] = ["GET", "PTTL"].map(|name| redis::cmd(name).arg(key).take());
    let value = match topology.run::<Option<Vec<u8>>>(Purpose::LargeValue, db, slot_of(key), &get).await {
        Err(error) if error.code() == "WRONGTYPE" => None,
        value => Some(value?),
    };
    Ok(match (value, topology.run(Purpose::Probe, db, slot_of(key), &pttl).await?) {
        (Some(Some(value)), pttl @ -1..) => Stored::Value { value, pttl },
        (None, pttl @ -1..) => Stored::OtherType { pttl },
        _ => Stored::Nothing,
    })
}

fn show(status: &Status) -> Result<(), Failure> {
    let size = status.size.map(|size| count(size, "byte"));
    let age = status.age_ms.map(|age| format!("at most {}, if the proxy stored it", time(age)));
    let expiry = match (status.fresh_for_ms, status.expired_for_ms) {
        (Some(left), _) => Some(format!("in {}", time(left))),
        (_, Some(since)) => Some(format!("{} ago", time(since))),
        _ => status.size.map(|_| "never, so it stays until it is written or purged".to_owned()),
    };
    let lease = status.lease.as_ref().map(|lease| {
        format!("{} is fetching the value; the lease has {} left", lease.holder, time(lease.left_ms))
    });
    let failure = status.failure.as_ref().map(|failure| {
        let (cause, loads) = (printable(failure.cause.as_bytes()), count(failure.count as usize, "load"));
        format!("{cause}\n{loads} in a row failed, the last {} ago", time(failure.age_ms))
    });
    let unbuilt = status
        .unbuilt_for_ms
        .map(|left| format!("nobody wrote the key in time, so for {} no reader waits for it", time(left)));
    let rule = match status.rule.as_ref().zip(status.filled_by) {
        Some((name, filled_by)) => format!("{name}, filled by the {filled_by}"),
        None => "none, so the key is passed through".to_owned(),
    };
    let fields = [
        ("key", Some(format!("{} in database {}", status.key, status.db))),
        ("rule", Some(rule)),
        ("state", Some(meaning(status).to_owned())),
        ("size", size),
        ("age", age),
        ("expires", expiry),
        ("TTL", status.ttl_ms.map(time)),
        ("lease", lease),
        ("failure", failure),
        ("build", unbuilt),
        (
            "settling",
            status.settling_ms.map(|left| {
                format!("it was deleted lately, so for {} a new value is short-lived", time(left))
            }),
        ),
    ];
    fields.into_iter().try_for_each(|(label, text)| text.map_or(Ok(()), |text| field(label, text)))
}

fn meaning(status: &Status) -> &'static str {
    match status.state {
        State::Fresh if status.other_type => "fresh: readers get the stored collection",
        State::Fresh => "fresh: readers get the stored value",
        State::Stale => "stale: the value has expired, and a read starts a load",
        State::Loading => "loading: readers wait for the value",
        State::Absent => "absent: the origin had no such value, and is not asked again until the TTL ends",
        State::Failed => "failed: there is no value, and the last load failed",
        State::Missing if status.other_type => "missing: the key holds something other than a string",
        State::Missing => "missing: nothing is stored",
    }
}

/// To the second, once it is that long.
fn time(millis: u64) -> String {
    match millis {
        ..60_000 => elapsed(Duration::from_millis(millis)),
        _ => format_duration(Duration::from_secs(millis / 1000)).to_string(),
    }
}
