//! Every key of the file with its type and default: the one source for the reader and the JSON Schema.

use self::Kind::*;

pub struct Key {
    pub name: &'static str,
    pub kind: Kind,
    pub unset: Unset,
    pub help: &'static str,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    /// One text or a list of them.
    Texts,
    /// Never shown.
    Password,
    /// Shown without its credentials and query.
    Url,
    Urls,
    Flag,
    /// With its least and greatest value.
    Integer(u64, u64),
    Number,
    Duration,
    Size,
    Choice(&'static [&'static str]),
    /// Any names, with values that are never shown.
    Headers,
    Section(&'static [Key]),
    /// `[key.NAME]`
    NamedSections(&'static [Key]),
    /// `[[key]]`
    Sections(&'static [Key]),
}

/// What leaving a key out means.
#[derive(Clone, Copy, PartialEq)]
pub enum Unset {
    Required,
    Optional,
    /// Read as if the user had written it.
    Default(&'static str),
}

impl Kind {
    pub fn children(self) -> &'static [Key] {
        match self {
            Section(keys) | NamedSections(keys) | Sections(keys) => keys,
            _ => &[],
        }
    }
}

/// Every key with the path of its section, such as `origins.NAME.tls`; empty at the top level.
pub fn all() -> Vec<(String, &'static Key)> {
    let mut found: Vec<_> = ROOT.iter().map(|key| (String::new(), key)).collect();
    let mut next = 0;
    while let Some((section, key)) = found.get(next) {
        let section = section_path(section, key);
        found.extend(key.kind.children().iter().map(|child| (section.clone(), child)));
        next += 1;
    }
    found
}

pub fn section_path(parent: &str, key: &Key) -> String {
    let name = if matches!(key.kind, NamedSections(_)) { ".NAME" } else { "" };
    format!("{parent}{}{}{name}", if parent.is_empty() { "" } else { "." }, key.name)
}

const fn required(name: &'static str, kind: Kind, help: &'static str) -> Key {
    Key { name, kind, unset: Unset::Required, help }
}

const fn optional(name: &'static str, kind: Kind, help: &'static str) -> Key {
    Key { name, kind, unset: Unset::Optional, help }
}

const fn default(name: &'static str, kind: Kind, value: &'static str, help: &'static str) -> Key {
    Key { name, kind, unset: Unset::Default(value), help }
}

/// More threads than any machine has cores for.
const MAX_WORKERS: u64 = 1024;
/// Beyond any real count of clients or loads, and within what a semaphore holds on every platform.
const MAX_COUNT: u64 = 100_000_000;
/// Redis keeps a database number in a C `int`.
const MAX_DB: u64 = i32::MAX as u64;

pub const ROOT: &[Key] = &[
    default("listen", Texts, "127.0.0.1:6380", "Where clients connect: host:port or unix:PATH."),
    default("workers", Integer(1, MAX_WORKERS), "1", "Threads that serve clients."),
    default("allow_unprotected", Flag, "false", "Listen beyond loopback though Redis has no password."),
    optional("announce", Text, "The host:port that cluster-aware clients are told to use."),
    default("drain_timeout", Duration, "10s", "How long a shutdown waits for work in flight."),
    optional("admin", Section(ADMIN), "The HTTP port for metrics, probes and the status page."),
    optional("tls", Section(LISTENER_TLS), "TLS towards clients."),
    optional("limits", Section(LIMITS), "Limits on clients."),
    optional("log", Section(LOG), "Logs, written to standard error."),
    optional("near_cache", Section(NEAR_CACHE), "Values kept in the proxy's own memory."),
    optional("redis", Section(REDIS), "The Redis behind the proxy."),
    optional("origins", NamedSections(ORIGIN), "Where values come from, by name."),
    optional("rules", Sections(RULE), "Which keys are loaded, and how. The first match wins."),
];

const ADMIN: &[Key] = &[default("listen", Text, "127.0.0.1:9380", "The host:port to serve HTTP on.")];

const LISTENER_TLS: &[Key] = &[
    required("cert_file", Text, "The certificate chain, in PEM."),
    required("key_file", Text, "Its private key, in PEM."),
    optional("client_ca_file", Text, "Admit only clients with a certificate that this CA signed."),
];

// The first three defaults are Redis's own, so that the proxy refuses nothing that Redis would take.
const LIMITS: &[Key] = &[
    default("max_clients", Integer(1, MAX_COUNT), "10000", "Clients connected at once."),
    default("max_bulk_size", Size, "512MiB", "The longest argument of a request."),
    default("max_request_size", Size, "1GiB", "The longest whole request."),
    default("max_backlog", Size, "128MiB", "Requests held for a client that reads no replies."),
];

const LOG: &[Key] = &[
    default("format", Choice(&["text", "json"]), "text", "The form of a log line."),
    default("level", Choice(&["error", "warn", "info", "debug", "trace"]), "info", "The least level logged."),
    default("keys", Flag, "true", "Name the key in the log line of a slow or failed load."),
];

const NEAR_CACHE: &[Key] = &[default("max_size", Size, "64MiB", "The bound for all rules together.")];

const USERNAME: Key = optional("username", Text, "Replaces the user in the URL.");
const PASSWORD: Key = optional("password", Password, "Replaces the password in the URL; needs no escaping.");
const PASSWORD_FILE: Key = optional("password_file", Text, "A file that holds the password.");
const CA_FILE: Key = optional("ca_file", Text, "CAs to trust in place of the system's, in PEM.");
const CERT_FILE: Key = optional("cert_file", Text, "A client certificate, in PEM.");
const KEY_FILE: Key = optional("key_file", Text, "The client certificate's private key, in PEM.");
const VERIFY: Key = default("verify", Flag, "true", "Check the server's certificate.");

const REDIS: &[Key] = &[
    default("url", Urls, "redis://127.0.0.1:6379", "The server, or a list of Cluster seeds or Sentinels."),
    USERNAME,
    PASSWORD,
    PASSWORD_FILE,
    optional("sentinel_master", Text, "The name under which the Sentinels in `url` know the primary."),
    optional("sentinel_username", Text, "The user on the Sentinels."),
    optional("sentinel_password", Password, "The password on the Sentinels."),
    optional("sentinel_password_file", Text, "A file that holds the Sentinels' password."),
    default("lease_ttl", Duration, "2s", "How soon another proxy takes over the load of one that died."),
    default("key_prefix", Text, "herdgate:", "Begins the proxy's own keys and channels."),
    default("share_connections", Flag, "true", "Send plain commands over connections that clients share."),
    default("connect_timeout", Duration, "1s", "How long a connection to Redis may take to open."),
    optional("tls", Section(REDIS_TLS), "Settings for rediss://."),
];

const REDIS_TLS: &[Key] = &[
    CA_FILE,
    CERT_FILE,
    KEY_FILE,
    VERIFY,
    optional("server_name", Text, "The name to send as SNI and verify, in place of the host."),
];

const ORIGIN: &[Key] = &[
    required("url", Url, "http://, https://, postgres://, mysql:// or sqlite://PATH."),
    USERNAME,
    PASSWORD,
    PASSWORD_FILE,
    default("timeout", Duration, "3s", "How long one request or query may take."),
    default("max_response_size", Size, "16MiB", "The largest value accepted."),
    default("max_concurrency", Integer(1, MAX_COUNT), "32", "Requests at once, per proxy."),
    default("max_queue", Integer(0, MAX_COUNT), "10000", "Loads that may wait for their turn."),
    default("queue_timeout", Duration, "5s", "How long a load may wait for its turn."),
    optional("rate_limit", Number, "Requests a second, per proxy."),
    default("breaker_failures", Integer(0, MAX_COUNT), "5", "Failures in a row that open the breaker."),
    default("breaker_cooldown", Duration, "1s", "How long an open breaker waits before it probes."),
    optional("headers", Headers, "HTTP: headers sent with every request."),
    optional("proxy", Url, "HTTP: a proxy to reach the origin through."),
    default("follow_redirects", Flag, "false", "HTTP: follow redirects."),
    optional("tls", Section(&[CA_FILE, CERT_FILE, KEY_FILE, VERIFY]), "TLS towards the origin."),
    optional("changes", Section(CHANGES), "How the database's change log is read."),
];

const CHANGES: &[Key] = &[
    optional("url", Url, "Replaces the origin's URL."),
    USERNAME,
    PASSWORD,
    PASSWORD_FILE,
    default("slot", Text, "herdgate", "PostgreSQL: the replication slot."),
    default("publication", Text, "herdgate", "PostgreSQL: the publication."),
];

const INVALIDATE: &[Key] = &[
    required("table", Text, "The table whose changes are followed."),
    optional("origin", Text, "The database that has the table; by default the rule's origin."),
    optional("columns", Headers, "For each capture, the column that holds it."),
    optional("query", Text, "A query whose columns are the captures of the keys to end."),
    optional("params", Texts, "The changed row's column for each placeholder of the query."),
];

const RULE: &[Key] = &[
    required("name", Text, "Names the rule in metrics, logs and errors."),
    required("pattern", Text, "The keys it applies to, such as shop:<id:int>."),
    default("filled_by", Choice(&["loader", "client"]), "loader", "Who builds a missing value."),
    default("fill_timeout", Duration, "1s", "The longest that a reader waits for another client's value."),
    optional("invalidate", Sections(INVALIDATE), "The tables whose changes end the rule's values."),
    optional("origin", Text, "The name of an origin."),
    optional("ttl", Duration, "How long a value is fresh."),
    default("db", Integer(0, MAX_DB), "0", "The Redis database it applies to."),
    optional("path", Text, "HTTP: added to the origin's URL, such as /shops/<id>."),
    default("method", Choice(&["GET", "POST"]), "GET", "HTTP: the method."),
    optional("body", Text, "HTTP: the body of a POST."),
    optional("json_pointer", Text, "HTTP: the part of a JSON response to keep, such as /data."),
    optional("query", Text, "SQL: the query, with the database's own placeholders."),
    optional("params", Texts, "SQL: the capture for each placeholder; by default all, in order."),
    default("shape", Choice(&["row", "rows", "value"]), "row", "SQL: an object, an array or one cell."),
    optional("json", Section(JSON), "SQL: how rows become JSON."),
    optional("batch_query", Text, "SQL: loads many keys at once; one placeholder stands for the list."),
    optional("batch_key", Text, "SQL: the column of batch_query that holds the capture."),
    optional("warm_query", Text, "SQL: its columns are the captures of the keys to warm."),
    default("strategy", Choice(&["mutex", "logical"]), "mutex", "Past ttl: wait, or get the old value."),
    optional("stale_for", Duration, "How long past ttl the old value is kept, or \"forever\"."),
    default("jitter", Number, "0.1", "Each stored ttl is shortened by up to this fraction."),
    default("refresh_ahead", Flag, "false", "Refresh a key that is being read shortly before it expires."),
    default("absent_ttl", Duration, "30s", "How long absence is remembered."),
    default("absent", Choice(&["nil", "empty"]), "nil", "What a reader gets for absence."),
    default("format", Choice(&["raw", "envelope"]), "raw", "The value itself, or in {data, expireTime}."),
    default("on_error", Choice(&["error", "nil"]), "error", "The reply to a failure with no old value."),
    default("settle", Duration, "0s", "A value loaded this soon after a write lives only until then."),
    optional("near_ttl", Duration, "Keep hot values in the proxy's memory at most this long."),
];

const JSON: &[Key] = &[
    default("names", Choice(&["unchanged", "camelCase"]), "unchanged", "How columns are named."),
    default("nulls", Choice(&["keep", "omit"]), "keep", "Whether NULL columns appear."),
    default("times", Choice(&["text", "epoch_millis"]), "text", "How dates and times are written."),
    optional("time_zone", Text, "The zone of times that name none, such as Asia/Shanghai."),
];
