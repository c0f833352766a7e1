//! Every section and key of the file, with its type and default.
//!
//! serde reads the file into these types and schemars derives the JSON Schema from them, so a field's comment is what
//! an editor shows for its key. Checks that involve more than one key are made by the other files of this folder.

use std::time::Duration;

use jiff::tz::TimeZone;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::scalar::{Choice, Exact, Fraction, Integer, Name, Rate, RateOrZero, Size, Time, TimeOrOff};
use super::setting::{List, Named, Section, Setting};
use crate::config::{Secret, Shape, StaleFor, Strategy};

/// Up to more than any real count of clients or loads, and within what a semaphore holds on every platform.
type Count<const MIN: u32> = Integer<MIN, 100_000_000>;
/// Up to more threads than any machine has cores for.
type Workers = Integer<1, 1024>;
/// Redis keeps a database number in a C `int`.
pub type DbNumber = Integer<0, { i32::MAX as u32 }>;

/// The configuration of herdgate.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "herdgate")]
pub struct Root {
    /// Where clients connect: host:port or unix:PATH.
    #[serde(default = "default_listen")]
    pub listen: List,
    /// Threads that serve clients.
    #[serde(default = "one_worker")]
    pub workers: Setting<Workers>,
    /// Listen beyond loopback though Redis has no password.
    #[serde(default)]
    pub allow_unprotected: Setting<bool>,
    /// The host:port that cluster-aware clients are told to use.
    pub announce: Option<Setting<String>>,
    /// How long a shutdown waits for work in flight.
    #[serde(default = "seconds_or_zero::<10>")]
    pub drain_timeout: Setting<Time<0>>,
    /// The HTTP port for metrics, probes and the status page.
    pub admin: Option<Section<Admin>>,
    /// TLS towards clients.
    pub tls: Option<Section<ListenerTls>>,
    /// Limits on clients.
    #[serde(default)]
    pub limits: Section<Limits>,
    /// Logs, written to standard error.
    #[serde(default)]
    pub log: Section<Log>,
    /// Values kept in the proxy's own memory.
    #[serde(default)]
    pub near_cache: Section<NearCache>,
    /// The Redis behind the proxy.
    #[serde(default)]
    pub redis: Section<Redis>,
    /// Where values come from, by name.
    #[serde(default)]
    pub origins: Section<Named<Section<Origin>>>,
    /// Which keys are protected, and how. The first match wins.
    #[serde(default)]
    pub rules: Vec<Section<Rule>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Admin {
    /// The host:port to serve HTTP on.
    #[serde(default = "default_admin")]
    pub listen: Setting<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListenerTls {
    /// The certificate chain, in PEM.
    pub cert_file: Setting<String>,
    /// Its private key, in PEM.
    pub key_file: Setting<String>,
    /// Admit only clients with a certificate that this CA signed.
    pub client_ca_file: Option<Setting<String>>,
}

// The first three defaults are Redis's own, so that the proxy refuses nothing that Redis would take.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// Clients connected at once.
    #[serde(default = "count::<10_000>")]
    pub max_clients: Setting<Count<1>>,
    /// The longest argument of a request.
    #[serde(default = "mebibytes::<512>")]
    pub max_bulk_size: Setting<Size>,
    /// The longest whole request.
    #[serde(default = "mebibytes::<1024>")]
    pub max_request_size: Setting<Size>,
    /// Requests held for a client that keeps sending while its next request waits.
    #[serde(default = "mebibytes::<64>")]
    pub max_backlog: Setting<Size>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Log {
    /// The form of a log line.
    #[serde(default)]
    pub format: Setting<LogFormat>,
    /// The least level logged.
    #[serde(default)]
    pub level: Setting<LogLevel>,
    /// Name the key in the log line of a slow or failed load.
    #[serde(default = "yes")]
    pub keys: Setting<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NearCache {
    /// The bound for all rules together.
    #[serde(default = "mebibytes::<64>")]
    pub max_size: Setting<Size>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Redis {
    /// The server, or a list of Cluster seeds or Sentinels.
    #[serde(default = "default_redis")]
    pub url: List,
    /// Replaces the user in the URL.
    pub username: Option<Setting<String>>,
    /// Replaces the password in the URL; needs no escaping.
    pub password: Option<Setting<Secret>>,
    /// A file that holds the password.
    pub password_file: Option<Setting<String>>,
    /// The name under which the Sentinels in `url` know the primary.
    pub sentinel_master: Option<Setting<String>>,
    /// The user on the Sentinels.
    pub sentinel_username: Option<Setting<String>>,
    /// The password on the Sentinels.
    pub sentinel_password: Option<Setting<Secret>>,
    /// A file that holds the Sentinels' password.
    pub sentinel_password_file: Option<Setting<String>>,
    /// How soon another proxy takes over the load of one that died.
    #[serde(default = "seconds::<2>")]
    pub lease_ttl: Setting<Time>,
    /// Begins the proxy's own keys and channels.
    #[serde(default = "default_key_prefix")]
    pub key_prefix: Setting<String>,
    /// Send plain commands over connections that clients share.
    #[serde(default = "yes")]
    pub share_connections: Setting<bool>,
    /// How long a connection to Redis may take to open.
    #[serde(default = "seconds::<1>")]
    pub connect_timeout: Setting<Time>,
    /// Settings for rediss://.
    #[serde(default)]
    pub tls: Section<ClientTls>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClientTls {
    /// CAs to trust in place of the system's, in PEM.
    pub ca_file: Option<Setting<String>>,
    /// A client certificate, in PEM.
    pub cert_file: Option<Setting<String>>,
    /// The client certificate's private key, in PEM.
    pub key_file: Option<Setting<String>>,
    /// Check the server's certificate. When false, the connection is only encrypted.
    #[serde(default = "yes")]
    pub verify: Setting<bool>,
    /// Redis only: the name to send as SNI and verify, in place of the host.
    pub server_name: Option<Setting<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Origin {
    /// http://, https://, postgres://, mysql:// or sqlite://PATH.
    pub url: Setting<String>,
    /// Replaces the user in the URL.
    pub username: Option<Setting<String>>,
    /// Replaces the password in the URL; needs no escaping.
    pub password: Option<Setting<Secret>>,
    /// A file that holds the password.
    pub password_file: Option<Setting<String>>,
    /// How long one request or query may take. Jedis gives up after 2 s, which is before the default.
    #[serde(default = "seconds::<3>")]
    pub timeout: Setting<Time>,
    /// The largest value accepted.
    #[serde(default = "mebibytes::<16>")]
    pub max_response_size: Setting<Size>,
    /// Requests at once, per proxy.
    #[serde(default = "count::<32>")]
    pub max_concurrency: Setting<Count<1>>,
    /// Loads that may wait for their turn.
    #[serde(default = "count_or_zero::<10_000>")]
    pub max_queue: Setting<Count<0>>,
    /// How long a load may wait for its turn.
    #[serde(default = "seconds::<5>")]
    pub queue_timeout: Setting<Time>,
    /// Requests a second, per proxy.
    pub rate_limit: Option<Setting<Rate>>,
    /// Failures in a row that open the breaker.
    #[serde(default = "count_or_zero::<5>")]
    pub breaker_failures: Setting<Count<0>>,
    /// How long an open breaker waits before it probes.
    #[serde(default = "seconds::<1>")]
    pub breaker_cooldown: Setting<Time>,
    /// HTTP: headers sent with every request.
    #[serde(default)]
    pub headers: Section<Named<Setting<Secret>>>,
    /// HTTP: a proxy to reach the origin through.
    pub proxy: Option<Setting<String>>,
    /// HTTP: follow redirects.
    #[serde(default)]
    pub follow_redirects: Setting<bool>,
    /// TLS towards the origin.
    #[serde(default)]
    pub tls: Section<ClientTls>,
    /// PostgreSQL and MySQL: how the change log is read, for rules with `invalidate`.
    #[serde(default)]
    pub changes: Section<Changes>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Changes {
    /// The primary, if the origin's URL is that of a pooler or a replica.
    pub url: Option<Setting<String>>,
    /// A user who may replicate, in place of the origin's.
    pub username: Option<Setting<String>>,
    /// That user's password; needs no escaping.
    pub password: Option<Setting<Secret>>,
    /// A file that holds the password.
    pub password_file: Option<Setting<String>>,
    /// PostgreSQL: the replication slot.
    #[serde(default = "product_name")]
    pub slot: Setting<String>,
    /// PostgreSQL: the publication.
    #[serde(default = "product_name")]
    pub publication: Setting<String>,
    /// How long a rule may go without proof that it is followed.
    #[serde(default = "seconds::<30>")]
    pub max_lag: Setting<Time>,
    /// Audits a second, per proxy. 0 turns them off.
    #[serde(default = "once_a_second")]
    pub audit_rate: Setting<RateOrZero>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// Names the rule in metrics, logs and errors.
    pub name: Setting<Name>,
    /// The keys it applies to, such as `shop:<id:int>`.
    pub pattern: Setting<Exact>,
    /// The Redis database it applies to; by default the one in Redis's URL, or else 0.
    pub db: Option<Setting<DbNumber>>,
    /// Who builds a missing value: the proxy's loader, or one of the clients that read it.
    #[serde(default)]
    pub filled_by: Setting<FilledBy>,
    /// Client-filled rules: the longest that a reader waits. Keep it below the client's time-out.
    #[serde(default = "milliseconds::<800>")]
    pub fill_timeout: Setting<Time>,
    /// The name of the origin that values are loaded from.
    pub origin: Option<Setting<String>>,
    /// How long a loaded value is fresh.
    pub ttl: Option<Setting<Time>>,
    /// HTTP: added to the origin's URL, such as `/shops/<id>`.
    pub path: Option<Setting<String>>,
    /// HTTP: the method.
    #[serde(default)]
    pub method: Setting<Method>,
    /// HTTP: the body of a POST.
    pub body: Option<Setting<Exact>>,
    /// HTTP: the part of a JSON response to keep, such as /data.
    pub json_pointer: Option<Setting<String>>,
    /// SQL: the query, with the database's own placeholders.
    pub query: Option<Setting<String>>,
    /// SQL: the capture for each placeholder; by default all, in order.
    pub params: Option<List>,
    /// SQL: an object, an array or one cell.
    #[serde(default)]
    pub shape: Setting<Shape>,
    /// SQL: how rows become JSON.
    #[serde(default)]
    pub json: Section<Json>,
    /// SQL: loads many keys at once; one placeholder stands for the list.
    pub batch_query: Option<Setting<String>>,
    /// SQL: the column of batch_query that holds the capture.
    pub batch_key: Option<Setting<String>>,
    /// SQL: its columns are the captures of the keys to warm.
    pub warm_query: Option<Setting<String>>,
    /// Past ttl: wait, or get the old value.
    #[serde(default)]
    pub strategy: Setting<Strategy>,
    /// How long past ttl the old value is kept, or "forever".
    pub stale_for: Option<Setting<StaleFor>>,
    /// Each stored ttl is shortened by up to this fraction.
    #[serde(default = "a_tenth")]
    pub jitter: Setting<Fraction>,
    /// Refresh a key that is being read shortly before it expires. By default, only in a client-filled rule.
    pub refresh_ahead: Option<Setting<bool>>,
    /// How long absence is remembered.
    #[serde(default = "seconds_or_zero::<30>")]
    pub absent_ttl: Setting<Time<0>>,
    /// What a reader gets for absence.
    #[serde(default)]
    pub absent: Setting<Absent>,
    /// The value itself, or in {data, expireTime}.
    #[serde(default)]
    pub format: Setting<Format>,
    /// The reply to a failure with no old value.
    #[serde(default)]
    pub on_error: Setting<OnError>,
    /// A value built this soon after a delete lives only until that time is up.
    #[serde(default = "seconds_or_zero::<2>")]
    pub settle: Setting<Time<0>>,
    /// Keep hot values in the proxy's memory at most this long.
    pub near_ttl: Option<Setting<TimeOrOff>>,
    /// The tables whose changes end the rule's values.
    #[serde(default)]
    pub invalidate: Vec<Section<Invalidate>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Json {
    /// How columns are named.
    #[serde(default)]
    pub names: Setting<Names>,
    /// Whether NULL columns appear.
    #[serde(default)]
    pub nulls: Setting<Nulls>,
    /// How dates and times are written.
    #[serde(default)]
    pub times: Setting<Times>,
    /// The zone of times that name none, such as Asia/Shanghai.
    pub time_zone: Option<Setting<TimeZone>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Invalidate {
    /// The table to follow, with or without its schema.
    pub table: Setting<Name>,
    /// The PostgreSQL or MySQL origin that has the table; by default the rule's origin.
    pub origin: Option<Setting<String>>,
    /// For each capture, the column that holds it. With neither this nor `query`, a change ends all the rule's values.
    pub columns: Option<Section<Named<Setting<Name>>>>,
    /// A query whose columns are the captures of the keys that a changed row affects.
    pub query: Option<Setting<String>>,
    /// The changed row's column for each placeholder of `query`.
    pub params: Option<List>,
}

/// Declares a choice among words, which are spelt in the file by serde's `rename_all` rule.
macro_rules! choices {
    ($($name:ident in $case:literal { $($variants:tt)* })*) => {$(
        #[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
        #[serde(rename_all = $case)]
        pub enum $name { $($variants)* }

        impl Choice for $name {}
    )*};
}

choices! {
    LogFormat in "lowercase" { #[default] Text, Json }
    LogLevel in "lowercase" { Error, #[serde(alias = "warning")] Warn, #[default] Info, Debug, Trace }
    FilledBy in "lowercase" { #[default] Loader, Client }
    Method in "UPPERCASE" { #[default] Get, Post }
    Absent in "lowercase" { #[default] Nil, Empty }
    Format in "lowercase" { #[default] Raw, Envelope }
    OnError in "lowercase" { #[default] Error, Nil }
    Names in "camelCase" { #[default] Unchanged, CamelCase }
    Nulls in "lowercase" { #[default] Keep, Omit }
    Times in "snake_case" { #[default] Text, EpochMillis }
}

impl Choice for Shape {}
impl Choice for Strategy {}

fn seconds<const N: u64>() -> Setting<Time> {
    Time(Duration::from_secs(N)).into()
}

fn milliseconds<const N: u64>() -> Setting<Time> {
    Time(Duration::from_millis(N)).into()
}

fn once_a_second() -> Setting<RateOrZero> {
    RateOrZero(1.0).into()
}

fn seconds_or_zero<const N: u64>() -> Setting<Time<0>> {
    Time(Duration::from_secs(N)).into()
}

fn count<const N: u32>() -> Setting<Count<1>> {
    Integer(N).into()
}

fn count_or_zero<const N: u32>() -> Setting<Count<0>> {
    Integer(N).into()
}

fn mebibytes<const N: usize>() -> Setting<Size> {
    Size(N << 20).into()
}

fn yes() -> Setting<bool> {
    true.into()
}

fn a_tenth() -> Setting<Fraction> {
    Fraction(0.1).into()
}

fn one_worker() -> Setting<Workers> {
    Integer(1).into()
}

fn default_listen() -> List {
    List::of("127.0.0.1:6380")
}

fn default_redis() -> List {
    List::of("redis://127.0.0.1:6379")
}

fn default_admin() -> Setting<String> {
    "127.0.0.1:9380".to_owned().into()
}

fn default_key_prefix() -> Setting<String> {
    "herdgate:".to_owned().into()
}

fn product_name() -> Setting<String> {
    "herdgate".to_owned().into()
}
