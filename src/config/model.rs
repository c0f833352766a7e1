//! A validated configuration: defaults applied, variables expanded, references checked.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use hyper::HeaderMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::{Pattern, Secret, Template};

#[derive(Debug, Clone)]
pub struct Config {
    pub server: Server,
    pub redis: Redis,
    pub log: Log,
    pub origins: Vec<Origin>,
    pub rules: Vec<Rule>,
    /// The indices of the rules without a `db`, which follow the database in Redis's URL.
    pub(super) rules_without_db: Vec<usize>,
}

/// How clients are served. Fixed until a restart.
#[derive(Debug, Clone, PartialEq)]
pub struct Server {
    pub listen: Vec<Listen>,
    pub workers: usize,
    pub admin: Option<SocketAddr>,
    pub tls: Option<ListenerTls>,
    /// Permits a listener beyond loopback in front of a Redis that asks for no password.
    pub allow_unprotected: bool,
    /// The address given to cluster-aware clients, in place of the one they connected to.
    pub announce: Option<(String, u16)>,
    pub drain_timeout: Duration,
    pub near_cache_size: u64,
    pub limits: Limits,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Listen {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

#[derive(Debug, Clone, PartialEq)]
pub struct ListenerTls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// When set, clients must present a certificate that it signed.
    pub client_ca_file: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Limits {
    pub max_clients: usize,
    /// The longest argument of a request.
    pub max_bulk_size: usize,
    /// The longest whole request.
    pub max_request_size: usize,
    /// Requests held for a client that keeps sending while its next request waits.
    pub max_backlog: usize,
}

/// How Redis is reached. Fixed until a restart.
#[derive(Debug, Clone, PartialEq)]
pub struct Redis {
    /// The server, the Cluster seeds or the Sentinels. Never empty.
    pub addresses: Vec<Address>,
    /// Present for `rediss://`.
    pub tls: Option<ClientTls>,
    /// For the proxy's own commands on data nodes.
    pub credentials: Option<Credentials>,
    pub sentinel: Option<Sentinel>,
    /// The database in the URL, or else 0. It is the default of rules and of the command line.
    pub db: u32,
    pub lease_ttl: Duration,
    /// Holds no braces, which would change the slot of side keys.
    pub key_prefix: String,
    pub share_connections: bool,
    pub connect_timeout: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Address {
    /// An IPv6 `host` has no brackets.
    Tcp {
        host: String,
        port: u16,
    },
    Unix(PathBuf),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Credentials {
    pub username: Option<String>,
    pub password: Secret,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Sentinel {
    pub master: String,
    pub credentials: Option<Credentials>,
}

#[derive(Debug, Clone, PartialEq, SmartDefault)]
pub struct ClientTls {
    /// Replaces the system's CAs.
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Sent as SNI and verified, in place of the host that is dialled.
    pub server_name: Option<String>,
    /// When false, the connection is encrypted but the server's certificate is not checked.
    #[default(true)]
    pub verify: bool,
}

impl ClientTls {
    pub(super) fn files(&self) -> Vec<PathBuf> {
        let identity = self.identity.iter().flat_map(|(cert, key)| [cert, key]);
        self.ca_file.iter().chain(identity).cloned().collect()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Log {
    pub json: bool,
    pub level: tracing::Level,
    /// Whether the log and the status page may name a key, which can hold personal data.
    pub keys: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Origin {
    pub name: String,
    pub kind: OriginKind,
    /// May hold a password. For SQLite it is the file's path, and other databases are reached through `database`.
    pub url: Secret,
    /// Present for PostgreSQL and MySQL.
    pub database: Option<Database>,
    /// Each value is marked as sensitive, which hides it from `Debug`.
    pub headers: HeaderMap,
    /// An HTTP proxy to reach the origin through.
    pub proxy: Option<Secret>,
    pub follow_redirects: bool,
    pub tls: ClientTls,
    /// Makes an origin whose certificate files have been replaced unequal to the old one, so that a reload applies them.
    pub certificates_digest: u64,
    pub timeout: Duration,
    pub max_response_size: usize,
    pub max_concurrency: usize,
    pub max_queue: usize,
    pub queue_timeout: Duration,
    /// Requests a second.
    pub rate_limit: Option<f64>,
    /// Failures in a row that open the breaker; 0 turns it off.
    pub breaker_failures: u32,
    pub breaker_cooldown: Duration,
    pub changes: Changes,
}

/// How a PostgreSQL or MySQL server is reached, whichever way its URL was written.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Database {
    /// Never empty. A Unix address is the socket's file, not its folder.
    pub hosts: Vec<Address>,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub name: Option<String>,
    /// Already takes account of a named CA and of `tls.verify`.
    pub ssl_mode: SslMode,
    /// The origin's `tls` together with the files that the URL names.
    pub tls: ClientTls,
    pub connect_timeout: Option<Duration>,
    /// Whether the hosts are tried in a random order.
    pub shuffle_hosts: bool,
    /// PostgreSQL: further start-up parameters.
    pub settings: Vec<(String, String)>,
    /// PostgreSQL: the value for `search_path`, in that setting's own syntax.
    pub schema: Option<String>,
    /// PostgreSQL: which of the hosts will do.
    pub target: Target,
    /// PostgreSQL: whether the login is bound to the TLS session.
    pub channel_binding: ChannelBinding,
    /// PostgreSQL: whether TLS begins at once, without being asked for first.
    pub direct_tls: bool,
    /// PostgreSQL: whether the URL says that it leads to a pooler, where no statement may stay prepared.
    pub pooler: bool,
    /// MySQL: whether the password may be sent as it is when the server asks for that.
    pub cleartext_password: bool,
}

/// libpq's `sslmode`, from the weakest to the strictest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    /// Encrypts if the server can, whatever its certificate.
    #[default]
    Prefer,
    /// Encrypts, whatever the certificate.
    Require,
    /// Checks who issued the certificate.
    VerifyCa,
    /// Also checks the host's name.
    VerifyFull,
}

/// libpq's `target_session_attrs`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Target {
    #[default]
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

/// libpq's `channel_binding`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum ChannelBinding {
    Disable,
    #[default]
    Prefer,
    Require,
}

/// How a database's change log is read. It matters only if some rule's `invalidate` names the origin.
#[derive(Debug, Clone, PartialEq)]
pub struct Changes {
    /// The origin's, with `changes.url` and its credentials applied.
    pub database: Option<Database>,
    /// PostgreSQL's replication slot.
    pub slot: String,
    /// PostgreSQL's publication.
    pub publication: String,
    /// How long a rule may go without proof that it is followed.
    pub max_lag: Duration,
    /// Audits a second, for each proxy. It may be a fraction, and 0 turns audits off.
    pub audit_rate: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum OriginKind {
    Http,
    Postgres,
    Mysql,
    Sqlite,
}

#[derive(Debug, Clone)]
pub struct Rule {
    pub name: String,
    pub pattern: Pattern,
    pub db: u32,
    pub filled_by: FilledBy,
    /// In a rule that the client fills, only `refresh_ahead`, `settle` and `near_ttl` are set, and other times are zero.
    pub policy: Policy,
    pub invalidate: Vec<Invalidation>,
}

impl Rule {
    /// The index in `Config::origins` of the origin that loads the rule's values, unless the client fills them.
    pub fn origin(&self) -> Option<usize> {
        match self.filled_by {
            FilledBy::Loader { origin, .. } => Some(origin),
            FilledBy::Client { .. } => None,
        }
    }

    /// The request that loads the rule's values, unless the client fills them.
    pub fn request(&self) -> Option<&Request> {
        match &self.filled_by {
            FilledBy::Loader { request, .. } => Some(request),
            FilledBy::Client { .. } => None,
        }
    }
}

/// Who builds a missing value.
#[derive(Debug, Clone)]
pub enum FilledBy {
    /// The proxy asks an origin, given by its index in `Config::origins`.
    Loader { origin: usize, request: Request },
    /// One reader gets nil and writes the key, while the others wait at most `fill_timeout`.
    Client { fill_timeout: Duration },
}

/// Which of a rule's keys a changed row of one table makes wrong.
#[derive(Debug, Clone, PartialEq)]
pub struct Invalidation {
    /// An index into `Config::origins`, always of a PostgreSQL or MySQL origin.
    pub origin: usize,
    /// As the user wrote it, with or without a schema.
    pub table: String,
    pub keys: InvalidatedKeys,
}

#[derive(Debug, Clone, PartialEq)]
pub enum InvalidatedKeys {
    /// The index of each capture with the column that holds it, in the pattern's order. Never empty, but it may
    /// leave captures out.
    Columns(Vec<(usize, String)>),
    /// A query whose columns are the captures. `params` names the changed row's column for each placeholder.
    Query { query: String, params: Vec<String> },
    /// Every key of the rule.
    All,
}

#[derive(Debug, Clone)]
pub enum Request {
    Http(HttpRequest),
    Sql(SqlRequest),
}

#[derive(Debug, Clone)]
pub struct HttpRequest {
    pub post: bool,
    pub path: Template,
    pub body: Option<Template>,
    pub json_pointer: Option<String>,
}

#[derive(Debug, Clone)]
pub struct SqlRequest {
    /// As the user wrote it, comments and trailing semicolon included.
    pub query: String,
    /// The same with `***` for each variable.
    pub shown_query: String,
    /// For each placeholder in turn, the index of its capture.
    pub params: Vec<usize>,
    pub shape: Shape,
    pub json: JsonStyle,
    pub batch: Option<Batch>,
    pub warm_query: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Batch {
    pub query: String,
    pub key: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    #[default]
    Row,
    Rows,
    Value,
}

#[derive(Debug, Clone, Default)]
pub struct JsonStyle {
    pub camel_case: bool,
    pub omit_nulls: bool,
    pub epoch_millis: bool,
    pub time_zone: Option<jiff::tz::TimeZone>,
}

/// When a value expires, and what readers get then.
#[derive(Debug, Clone)]
pub struct Policy {
    pub strategy: Strategy,
    pub ttl: Duration,
    pub stale_for: Option<StaleFor>,
    pub jitter: f64,
    pub refresh_ahead: bool,
    pub absent_ttl: Duration,
    /// `absent = "empty"`.
    pub absent_as_empty: bool,
    /// `format = "envelope"`.
    pub envelope: bool,
    /// `on_error = "nil"`.
    pub nil_on_error: bool,
    /// How long after a delete a new value may still have been built from old data.
    pub settle: Duration,
    /// Whether `settle` also follows a commit in a change log, which it does only if the file sets `settle`.
    pub settle_follows_commits: bool,
    pub near_ttl: Option<Duration>,
    /// Of envelope times that name no zone: `json.time_zone`, else UTC.
    pub time_zone: jiff::tz::TimeZone,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    #[default]
    Mutex,
    Logical,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum StaleFor {
    Limited(Duration),
    Forever,
}
