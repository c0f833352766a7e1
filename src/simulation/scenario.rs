//! What a seed decides before its run begins, and the configuration of the proxies.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use super::chance::{one_in, pick};
use crate::config::Config;

/// It is large enough to be streamed and shared, and to arrive in several reads.
pub const LARGE_VALUE: usize = 70_000;
/// These are the defaults.
pub const FILL_TIMEOUT: Duration = Duration::from_millis(800);
pub const SETTLE: Duration = Duration::from_secs(2);
/// The first word of a key is its family, which names its rule.
const LOADER_RULES: [&str; 4] = ["mutex", "stale", "logical", "lasting"];
const CLIENT_RULES: [&str; 4] = ["page", "ahead", "hash", "list"];
/// No value or absence needs a new fetch sooner than this after the last: half of the shortest `ttl` with its jitter.
pub const SHORTEST_LIFE: Duration = Duration::from_millis(270);

/// The configuration that a proxy starts with, or another that it may reload.
pub fn config(other: bool) -> &'static Config {
    static CONFIGS: LazyLock<[Config; 2]> = LazyLock::new(|| ["1m", "1h"].map(parse_config));
    &CONFIGS[usize::from(other)]
}

fn parse_config(long_ttl: &str) -> Config {
    let origin = "origin = 'web', path = '/<id>', absent_ttl = '300ms'";
    let loader = format!("{origin}, ttl = '600ms'");
    let text = format!(
        "origins.web = {{ url = 'http://origin.test', timeout = '2s', queue_timeout = '1s' }}
         redis = {{ lease_ttl = '240ms' }}
         rules = [
           {{ name = 'mutex', pattern = 'mutex:<id>', {loader} }},
           {{ name = 'stale', pattern = 'stale:<id>', {loader}, stale_for = '1s', refresh_ahead = true }},
           {{ name = 'logical', pattern = 'logical:<id>', {loader}, stale_for = '1s', strategy = 'logical' }},
           {{ name = 'lasting', pattern = 'lasting:<id>', {origin}, ttl = '{long_ttl}' }},
           {{ name = 'page', pattern = 'page:<id>', filled_by = 'client', refresh_ahead = false }},
           {{ name = 'ahead', pattern = 'ahead:<id>', filled_by = 'client' }},
           {{ name = 'hash', pattern = 'hash:<id>', filled_by = 'client' }},
           {{ name = 'list', pattern = 'list:<id>', filled_by = 'client' }},
         ]"
    );
    Config::parse(&text, Path::new("simulation.toml")).unwrap_or_else(|error| panic!("{error}")).config
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    Drain,
    KillProxy,
    FreezeProxy,
    FreezeRedis,
    RestartRedis,
    /// Redis closes one connection, as `CLIENT KILL` does.
    CloseConnection,
    /// The reply to one of the proxy's own commands is lost, so that the command runs twice.
    LoseReply,
    /// The default user loses or regains the right to touch the proxy's side keys.
    ChangeAcl,
    MigrateSlot,
    Reload,
    Purge,
}

/// Each run has only some of the features, since a mix of all would hide the faults that need much of one.
#[derive(Debug)]
pub struct Scenario {
    /// For so long clients make requests and faults strike.
    pub length: Duration,
    /// More than one make a Cluster.
    pub servers: usize,
    pub proxies: usize,
    pub clients: usize,
    pub most_threads: usize,
    /// The first words of the keys in use, and how many keys each has.
    pub families: Vec<&'static str>,
    pub keys: u32,
    /// One request in so many is a write.
    pub writes_one_in: u32,
    pub longest_pipeline: usize,
    /// Between a thread's pipelines, in milliseconds.
    pub longest_pause: u64,
    /// The TTLs that clients give, in milliseconds.
    pub ttls: &'static [&'static str],
    pub flushes: bool,
    pub sliding_expiry: bool,
    /// A thread that finds a key missing reads it again before it builds.
    pub double_reads: bool,
    /// A build is stored on whichever connection is free next, through any proxy.
    pub pools: bool,
    /// Some builds take seconds, and some never end.
    pub slow_builders: bool,
    /// No read has a reason not to wait, so the builds of each herd are counted.
    pub counts_builds: bool,
    pub share_connections: bool,
    pub large_values: bool,
    pub socket_capacity: usize,
    /// Redis closes a connection whose unsent replies take more than this.
    pub output_limit: usize,
    /// Some clients stop reading, leave without their replies, or never store what they were to build.
    pub careless_clients: bool,
    /// Now and then a connection to Redis breaks after it has run some requests, and before their replies have left.
    pub breaking_connections: bool,
    pub failing_origin: bool,
    pub lost_wake_ups: bool,
    pub faults: Vec<Fault>,
    /// Between two faults, in milliseconds.
    pub longest_calm: u64,
}

impl Scenario {
    /// Some hazards need so many features together that chance seldom gives them, so some seeds are set aside for them.
    pub fn of(seed: u64) -> Self {
        let random = Self::random();
        match seed % 8 {
            // Writes are lost with a shared connection.
            1 => Self {
                proxies: 1,
                clients: 6,
                writes_one_in: 2,
                longest_pipeline: 1,
                share_connections: true,
                breaking_connections: true,
                ..random
            },
            // Clients ask for far more than they read, and Redis has no limit on that.
            2 => Self {
                large_values: true,
                socket_capacity: 300_000,
                output_limit: usize::MAX,
                careless_clients: true,
                longest_pipeline: 4,
                ..random
            },
            // Rules and rights change while a key is loaded and written.
            7 => Self {
                servers: 1,
                proxies: 1,
                clients: 6,
                families: vec!["lasting"],
                keys: 1,
                writes_one_in: pick(&[2, 1000]),
                longest_pipeline: 1,
                faults: vec![Fault::Reload, Fault::Purge, Fault::ChangeAcl],
                longest_calm: 80,
                ..random
            },
            // Herds meet keys that expire or are deleted.
            3 => Self {
                most_threads: if seed % 16 == 3 { 1 } else { 3 },
                sliding_expiry: one_in(2),
                clients: 10,
                families: vec![pick(&CLIENT_RULES), pick(&LOADER_RULES)],
                keys: 1,
                writes_one_in: pick(&[15, 60]),
                longest_pipeline: 1,
                longest_pause: 50,
                length: Duration::from_millis(1500),
                slow_builders: false,
                careless_clients: false,
                counts_builds: true,
                faults: Vec::new(),
                ..random
            },
            // Builds race with deletes, which are so rare that a value would otherwise stay.
            4 | 5 => Self {
                length: Duration::from_secs(10),
                families: vec![pick(&["ahead", "hash"]), pick(&["page", "list", "lasting"])],
                keys: 3,
                writes_one_in: pick(&[5, 15]),
                longest_pipeline: pick(&[1, 2]),
                longest_pause: 300,
                ttls: &["60000"],
                slow_builders: true,
                large_values: false,
                ..random
            },
            // Pipelines wait for builds while their other keys change.
            6 => Self {
                servers: 1,
                families: vec!["page", pick(&["hash", "list", "plain"])],
                keys: 2,
                writes_one_in: 5,
                longest_pipeline: 4,
                faults: vec![Fault::ChangeAcl],
                ..random
            },
            _ => random,
        }
    }

    fn random() -> Self {
        use Fault::*;
        let (servers, large_values) = (pick(&[1, 3]), one_in(6));
        let mut families: Vec<_> = LOADER_RULES.into_iter().chain(CLIENT_RULES).chain(["plain"]).collect();
        fastrand::shuffle(&mut families);
        families.truncate(fastrand::usize(1..=families.len()));
        let mut faults = vec![
            Drain,
            KillProxy,
            FreezeProxy,
            FreezeRedis,
            RestartRedis,
            CloseConnection,
            LoseReply,
            ChangeAcl,
            Reload,
            Purge,
        ];
        fastrand::shuffle(&mut faults);
        faults.truncate(pick(&[0, 0, 1, 1, 2, 4]));
        faults.extend((servers > 1 && one_in(2)).then_some(MigrateSlot));
        faults.extend(one_in(4).then_some(Drain));
        let longest_pipeline = pick(&[1, 4, 12, 50]);
        Self {
            length: Duration::from_secs(3),
            servers,
            proxies: fastrand::usize(1..=3),
            clients: fastrand::usize(2..=6),
            most_threads: pick(&[1, 1, 3]),
            families,
            keys: pick(&[1, 2, 5]),
            writes_one_in: pick(&[3, 10, 300]),
            longest_pipeline,
            longest_pause: 50 + 8 * longest_pipeline as u64,
            ttls: &["150", "700", "1300", "60000"],
            // A key that moves to a node which has been flushed already stays, with or without a proxy.
            flushes: one_in(4) && !faults.contains(&MigrateSlot),
            sliding_expiry: one_in(3),
            double_reads: one_in(4),
            pools: one_in(4),
            slow_builders: one_in(6),
            counts_builds: false,
            share_connections: !one_in(5),
            large_values,
            socket_capacity: if large_values { pick(&[20_000, 300_000]) } else { pick(&[256, 65_536]) },
            output_limit: if large_values && one_in(2) { 3 * LARGE_VALUE } else { usize::MAX },
            careless_clients: one_in(3),
            breaking_connections: one_in(4),
            failing_origin: one_in(3),
            lost_wake_ups: one_in(3),
            faults,
            longest_calm: pick(&[300, 1500]),
        }
    }

    pub fn random_key(&self) -> String {
        format!("{}:{}", pick(&self.families), fastrand::u32(..self.keys))
    }

    pub fn all_keys(&self) -> Vec<String> {
        self.families
            .iter()
            .flat_map(|family| (0..self.keys).map(move |id| format!("{family}:{id}")))
            .collect()
    }

    /// Whether builders store their values within a fraction of `fill_timeout`, unless they wait for each other.
    pub fn has_prompt_builders(&self) -> bool {
        let is_held_up = self.most_threads > 1 || self.pools || self.families.iter().any(|it| has_loader(it));
        !(is_held_up || self.careless_clients || self.slow_builders || self.double_reads)
    }

    /// How long a new value is.
    pub fn value_size(&self) -> usize {
        if self.large_values && one_in(3) { fastrand::usize(LARGE_VALUE / 5..=LARGE_VALUE) } else { 0 }
    }
}

pub fn family(key: &str) -> &str {
    key.split_once(':').map_or(key, |(family, _)| family)
}

pub fn has_loader(key: &str) -> bool {
    LOADER_RULES.contains(&family(key))
}

pub fn is_client_filled(key: &str) -> bool {
    CLIENT_RULES.contains(&family(key))
}

pub fn is_string(key: &str) -> bool {
    !matches!(family(key), "hash" | "list")
}

/// Whether a key is one that clients read, and no counter, queue or side key.
pub fn holds_versions(key: &str) -> bool {
    has_loader(key) || is_client_filled(key) || matches!(family(key), "plain" | "large")
}
