//! A validated configuration: defaults applied, variables expanded, references checked.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::{Pattern, Secret, Template};

#[derive(Debug, Clone)]
pub struct Config {
    pub server: Server,
    pub redis: Redis,
    pub log: Log,
    pub origins: Vec<Origin>,
    pub rules: Vec<Rule>,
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
    /// Requests held for a client that keeps sending while it reads no replies.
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

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ClientTls {
    /// Replaces the system's CAs.
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// Sent as SNI and verified, in place of the host that is dialled. Redis only.
    pub server_name: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Log {
    pub json: bool,
    pub level: tracing::Level,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Origin {
    pub name: String,
    pub kind: OriginKind,
    /// May hold a password. For SQLite, the file's path.
    pub url: Secret,
    pub headers: Vec<(String, Secret)>,
    /// An HTTP proxy to reach the origin through.
    pub proxy: Option<Secret>,
    pub follow_redirects: bool,
    pub tls: ClientTls,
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
    /// An index into `Config::origins`.
    pub origin: usize,
    pub request: Request,
    pub policy: Policy,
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

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shape {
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
    pub settle: Duration,
    pub near_ttl: Option<Duration>,
    /// Of envelope times that name no zone: `json.time_zone`, else UTC.
    pub time_zone: jiff::tz::TimeZone,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Strategy {
    Mutex,
    Logical,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum StaleFor {
    Limited(Duration),
    Forever,
}
