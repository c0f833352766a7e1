//! Every section and key of the file, with its type and default.
//!
//! serde reads the file into these types and schemars derives the JSON Schema from them, so a field's comment is what
//! an editor shows for its key. The other files of this folder check the values further.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::scalar::{Count, DbNumber, Integer, RATES, Size, Time, Verbatim};
use crate::config::{Shape, Strategy};

/// The configuration of herdgate.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "herdgate")]
pub struct Root {
    /// Where clients connect: host:port or unix:PATH.
    #[default(vec!["127.0.0.1:6380".into()])]
    pub listen: Vec<String>,
    /// Threads that serve clients.
    #[default(Integer(1))]
    pub workers: Integer<1, 1024>,
    /// Listen beyond loopback though Redis has no password.
    pub allow_unprotected: bool,
    /// The host:port that cluster-aware clients are told to use.
    pub announce: Option<String>,
    /// How long a shutdown waits for work in flight.
    #[default(Time(Duration::from_secs(10)))]
    pub drain_timeout: Time<0>,
    /// The HTTP port for metrics, probes and the status page.
    pub admin: Option<Admin>,
    /// TLS towards clients.
    pub tls: Option<ListenerTls>,
    /// Limits on clients.
    pub limits: Limits,
    /// Logs, written to standard error.
    pub log: Log,
    /// Values kept in the proxy's own memory.
    pub near_cache: NearCache,
    /// The Redis behind the proxy.
    pub redis: Redis,
    /// Where values come from, by name.
    pub origins: BTreeMap<String, Origin>,
    /// Which keys are protected, and how. The first match wins.
    pub rules: Vec<Rule>,
}

#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Admin {
    /// The host:port to serve HTTP on.
    #[default("127.0.0.1:9380")]
    pub listen: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListenerTls {
    /// The certificate chain, in PEM.
    pub cert_file: String,
    /// Its private key, in PEM.
    pub key_file: String,
    /// Admit only clients with a certificate that this CA signed.
    pub client_ca_file: Option<String>,
}

// The first three defaults are Redis's own, so that the proxy refuses nothing that Redis would take.
#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Clients connected at once.
    #[default(Integer(10_000))]
    pub max_clients: Count<1>,
    /// The longest argument of a request.
    #[default(Size(512 << 20))]
    pub max_bulk_size: Size,
    /// The longest whole request.
    #[default(Size(1024 << 20))]
    pub max_request_size: Size,
    /// Requests held for a client that keeps sending while its next request waits.
    #[default(Size(64 << 20))]
    pub max_backlog: Size,
}

#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    /// The form of a log line.
    pub format: LogFormat,
    /// The least level logged.
    pub level: LogLevel,
    /// Name keys in the log and on the status page.
    #[default(true)]
    pub keys: bool,
}

#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct NearCache {
    /// The bound for all rules together.
    #[default(Size(64 << 20))]
    pub max_size: Size,
}

#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Redis {
    /// The server, or a list of Cluster seeds or Sentinels.
    #[default(vec!["redis://127.0.0.1:6379".into()])]
    pub url: Vec<String>,
    /// Replaces the user in the URL.
    pub username: Option<String>,
    /// Replaces the password in the URL; needs no escaping.
    pub password: Option<Verbatim>,
    /// A file that holds the password.
    pub password_file: Option<String>,
    /// The name under which the Sentinels in `url` know the primary.
    pub sentinel_master: Option<String>,
    /// The user on the Sentinels.
    pub sentinel_username: Option<String>,
    /// The password on the Sentinels.
    pub sentinel_password: Option<Verbatim>,
    /// A file that holds the Sentinels' password.
    pub sentinel_password_file: Option<String>,
    /// How soon another proxy takes over the load of one that died.
    #[default(Time(Duration::from_secs(2)))]
    pub lease_ttl: Time,
    /// Begins the proxy's own keys and channels.
    #[default("herdgate:")]
    pub key_prefix: String,
    /// Send plain commands over connections that clients share.
    #[default(true)]
    pub share_connections: bool,
    /// How long a connection to Redis may take to open.
    #[default(Time(Duration::from_secs(1)))]
    pub connect_timeout: Time,
    /// Settings for rediss://.
    pub tls: ClientTls,
}

#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct ClientTls {
    /// CAs to trust in place of the system's, in PEM.
    pub ca_file: Option<String>,
    /// A client certificate, in PEM.
    pub cert_file: Option<String>,
    /// The client certificate's private key, in PEM.
    pub key_file: Option<String>,
    /// Check the server's certificate. When false, the connection is only encrypted.
    #[default(true)]
    pub verify: bool,
    /// Redis only: the name to send as SNI and verify, in place of the host.
    pub server_name: Option<String>,
}

#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["url"]))]
pub struct Origin {
    /// http://, https://, postgres://, mysql:// or sqlite://PATH.
    pub url: Option<String>,
    /// Replaces the user in the URL.
    pub username: Option<String>,
    /// Replaces the password in the URL; needs no escaping.
    pub password: Option<Verbatim>,
    /// A file that holds the password.
    pub password_file: Option<String>,
    /// How long one request or query may take. Jedis gives up after 2 s, which is before the default.
    #[default(Time(Duration::from_secs(3)))]
    pub timeout: Time,
    /// The largest value accepted.
    #[default(Size(16 << 20))]
    pub max_response_size: Size,
    /// Requests at once, per proxy.
    #[default(Integer(32))]
    pub max_concurrency: Count<1>,
    /// Loads that may wait for their turn.
    #[default(Integer(10_000))]
    pub max_queue: Count<0>,
    /// How long a load may wait for its turn.
    #[default(Time(Duration::from_secs(5)))]
    pub queue_timeout: Time,
    /// Requests a second, per proxy.
    #[schemars(range(min = RATES.start))]
    pub rate_limit: Option<f64>,
    /// Failures in a row that open the breaker.
    #[default(Integer(5))]
    pub breaker_failures: Count<0>,
    /// How long an open breaker waits before it probes.
    #[default(Time(Duration::from_secs(1)))]
    pub breaker_cooldown: Time,
    /// HTTP: headers sent with every request.
    pub headers: BTreeMap<String, Verbatim>,
    /// HTTP: a proxy to reach the origin through.
    pub proxy: Option<String>,
    /// HTTP: follow redirects.
    pub follow_redirects: bool,
    /// TLS towards the origin.
    pub tls: ClientTls,
    /// PostgreSQL and MySQL: how the change log is read, for rules with `invalidate`.
    pub changes: Changes,
}

#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Changes {
    /// The primary, if the origin's URL is that of a pooler or a replica.
    pub url: Option<String>,
    /// A user who may replicate, in place of the origin's.
    pub username: Option<String>,
    /// That user's password; needs no escaping.
    pub password: Option<Verbatim>,
    /// A file that holds the password.
    pub password_file: Option<String>,
    /// PostgreSQL: the replication slot.
    #[default("herdgate")]
    pub slot: String,
    /// PostgreSQL: the publication.
    #[default("herdgate")]
    pub publication: String,
    /// How long a rule may go without proof that it is followed.
    #[default(Time(Duration::from_secs(30)))]
    pub max_lag: Time,
    /// Audits a second, per proxy. 0 turns them off.
    #[default(1.0)]
    #[schemars(range(min = 0))]
    pub audit_rate: f64,
}

#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("required" = ["name", "pattern"]))]
pub struct Rule {
    /// Names the rule in metrics, logs and errors.
    pub name: Option<String>,
    /// The keys it applies to, such as `shop:<id:int>`.
    pub pattern: Option<Verbatim>,
    /// The Redis database it applies to; by default the one in Redis's URL, or else 0.
    pub db: Option<DbNumber>,
    /// Who builds a missing value: the proxy's loader, or one of the clients that read it.
    pub filled_by: FilledBy,
    /// Client-filled rules: the longest that a reader waits. Keep it below the client's time-out.
    #[default(Time(Duration::from_millis(800)))]
    pub fill_timeout: Time,
    /// The name of the origin that values are loaded from.
    pub origin: Option<String>,
    /// How long a loaded value is fresh.
    pub ttl: Option<Time>,
    /// HTTP: added to the origin's URL, such as `/shops/<id>`.
    pub path: Option<String>,
    /// HTTP: the method.
    pub method: Method,
    /// HTTP: the body of a POST.
    pub body: Option<Verbatim>,
    /// HTTP: the part of a JSON response to keep, such as /data.
    pub json_pointer: Option<String>,
    /// SQL: the query, with the database's own placeholders.
    pub query: Option<String>,
    /// SQL: the capture for each placeholder; by default all, in order.
    pub params: Option<Vec<String>>,
    /// SQL: an object, an array or one cell.
    pub shape: Shape,
    /// SQL: how rows become JSON.
    pub json: Json,
    /// SQL: loads many keys at once; one placeholder stands for the list.
    pub batch_query: Option<String>,
    /// SQL: the column of batch_query that holds the capture.
    pub batch_key: Option<String>,
    /// SQL: its columns are the captures of the keys to warm.
    pub warm_query: Option<String>,
    /// Past ttl: wait, or get the old value.
    pub strategy: Strategy,
    /// How long past ttl the old value is kept, or "forever".
    #[schemars(with = "Option<Time<0>>")]
    pub stale_for: Option<String>,
    /// Each stored ttl is shortened by up to this fraction.
    #[default(0.1)]
    #[schemars(extend("minimum" = 0, "exclusiveMaximum" = 1))]
    pub jitter: f64,
    /// Refresh a key that is being read shortly before it expires. By default, only in a client-filled rule.
    pub refresh_ahead: Option<bool>,
    /// How long absence is remembered.
    #[default(Time(Duration::from_secs(30)))]
    pub absent_ttl: Time<0>,
    /// What a reader gets for absence.
    pub absent: Absent,
    /// The value itself, or in {data, expireTime}.
    pub format: Format,
    /// The reply to a failure with no old value.
    pub on_error: OnError,
    /// A value built this soon after a delete lives only until that time is up.
    #[default(Time(Duration::from_secs(2)))]
    pub settle: Time<0>,
    /// Keep hot values in the proxy's memory at most this long.
    #[schemars(with = "Option<Time<0>>")]
    pub near_ttl: Option<String>,
    /// The tables whose changes end the rule's values.
    pub invalidate: Vec<Invalidate>,
}

#[derive(Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct Json {
    /// How columns are named.
    pub names: Names,
    /// Whether NULL columns appear.
    pub nulls: Nulls,
    /// How dates and times are written.
    pub times: Times,
    /// The zone of times that name none, such as Asia/Shanghai.
    pub time_zone: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Invalidate {
    /// The table to follow, with or without its schema.
    pub table: String,
    /// The PostgreSQL or MySQL origin that has the table; by default the rule's origin.
    pub origin: Option<String>,
    /// For each capture, the column that holds it. With neither this nor `query`, a change ends all the rule's values.
    pub columns: Option<BTreeMap<String, String>>,
    /// A query whose columns are the captures of the keys that a changed row affects.
    pub query: Option<String>,
    /// The changed row's column for each placeholder of `query`.
    pub params: Option<Vec<String>>,
}

/// Declares a choice among words, which are spelt in the file by serde's `rename_all` rule.
macro_rules! choices {
    ($($name:ident in $case:literal { $($variants:tt)* })*) => {$(
        #[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
        #[serde(rename_all = $case)]
        pub enum $name { $($variants)* }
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
