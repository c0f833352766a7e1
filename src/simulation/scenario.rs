//! What a seed decides before its run begins, and the configuration of the proxies.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use super::chance::{one_in, pick};
use crate::config::Config;

/// For so long clients make requests and faults strike.
pub const LENGTH: Duration = Duration::from_secs(3);
/// It is large enough to be streamed and shared, and to arrive in several reads.
pub const LARGE_VALUE: usize = 70_000;
pub const FILL_TIMEOUT: Duration = Duration::from_secs(2);
/// The first word of a key names its rule.
pub const LOADER_RULES: [&str; 3] = ["mutex", "stale", "logical"];
pub const CLIENT_RULES: [&str; 2] = ["page", "ahead"];
/// No value or absence needs a new fetch sooner than this after the last: half of the shortest `ttl` with its jitter.
pub const SHORTEST_LIFE: Duration = Duration::from_millis(270);

pub static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let loader = "origin = 'web', path = '/<id>', ttl = '600ms', absent_ttl = '300ms'";
    let client = format!("filled_by = 'client', fill_timeout = '{}s'", FILL_TIMEOUT.as_secs());
    let text = format!(
        "origins.web = {{ url = 'http://origin.test', timeout = '2s', queue_timeout = '1s' }}
         redis = {{ lease_ttl = '240ms' }}
         rules = [
           {{ name = 'mutex', pattern = 'mutex:<id>', {loader} }},
           {{ name = 'stale', pattern = 'stale:<id>', {loader}, stale_for = '1s', refresh_ahead = true }},
           {{ name = 'logical', pattern = 'logical:<id>', {loader}, stale_for = '1s', strategy = 'logical' }},
           {{ name = 'page', pattern = 'page:<id>', {client}, refresh_ahead = false }},
           {{ name = 'ahead', pattern = 'ahead:<id>', {client} }},
         ]"
    );
    Config::parse(&text, Path::new("simulation.toml")).unwrap_or_else(|error| panic!("{error}")).config
});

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
}

/// Each run has only some of the features, since a mix of all would hide the faults that need much of one.
#[derive(Debug)]
pub struct Scenario {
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
}

impl Scenario {
    /// Two hazards need so many features together that chance seldom gives them, so some seeds are set aside for them.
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
        ];
        fastrand::shuffle(&mut faults);
        faults.truncate(pick(&[0, 0, 1, 1, 2, 4]));
        faults.extend((servers > 1 && one_in(2)).then_some(MigrateSlot));
        faults.extend(one_in(4).then_some(Drain));
        Self {
            servers,
            proxies: fastrand::usize(1..=3),
            clients: fastrand::usize(2..=6),
            most_threads: pick(&[1, 1, 3]),
            families,
            keys: pick(&[1, 2, 5]),
            writes_one_in: pick(&[3, 10, 300]),
            longest_pipeline: pick(&[1, 4, 12, 50]),
            share_connections: !one_in(5),
            large_values,
            socket_capacity: if large_values { pick(&[20_000, 300_000]) } else { pick(&[256, 65_536]) },
            output_limit: if large_values && one_in(2) { 3 * LARGE_VALUE } else { usize::MAX },
            careless_clients: one_in(3),
            breaking_connections: one_in(4),
            failing_origin: one_in(3),
            lost_wake_ups: one_in(3),
            faults,
        }
    }

    pub fn random_key(&self) -> String {
        format!("{}:{}", pick(&self.families), fastrand::u32(..self.keys))
    }

    /// How long a new value is.
    pub fn value_size(&self) -> usize {
        if self.large_values && one_in(3) { fastrand::usize(LARGE_VALUE / 5..=LARGE_VALUE) } else { 0 }
    }
}

pub fn has_loader(key: &str) -> bool {
    key.split_once(':').is_some_and(|(family, _)| LOADER_RULES.contains(&family))
}

pub fn is_client_filled(key: &str) -> bool {
    key.split_once(':').is_some_and(|(family, _)| CLIENT_RULES.contains(&family))
}
