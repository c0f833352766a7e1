//! What the parameters of a database URL mean, in the spellings of the common drivers.
//!
//! Where two drivers give one spelling different meanings, the stricter is taken.

use std::path::PathBuf;

use super::parameters::Effect::{Accept, Ignore, Set};
use super::parameters::{ANY, BOOLEAN, Row};
use crate::config::SslMode::{Disable, Prefer, Require, VerifyCa, VerifyFull};
use crate::config::Target::{Any, PreferStandby, Primary, ReadOnly, ReadWrite, Standby};
use crate::config::{ChannelBinding, ClientTls, Database, Secret, SslMode};

#[derive(Default)]
pub struct Parameters {
    /// Has what a parameter sets directly. The other fields are still to be combined.
    pub db: Database,
    /// SQLAlchemy repeats these three parameters, where libpq puts commas between their values.
    pub hosts: Vec<String>,
    pub ports: Vec<String>,
    pub host_addresses: Vec<String>,
    pub socket: Option<PathBuf>,
    pub connect_timeout: Option<String>,
    /// From `sslmode`, which overrides the switches.
    mode: Option<SslMode>,
    /// From a parameter that turns TLS on or off.
    switch: Option<SslMode>,
    disabled: bool,
    /// Limits the switch to `Require`.
    trusts_anyone: bool,
    /// The least mode, unless TLS is off.
    least: Option<SslMode>,
    ca: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
}

pub const COMMON: &[Row<Parameters>] = &[
    ("user username", ANY, Set(|it, name| it.db.username = Some(name))),
    ("password", ANY, Set(|it, password| it.db.password = Some(Secret::new(password)))),
    ("dbname database", ANY, Set(|it, name| it.db.name = Some(name))),
    ("sslrootcert ssl_ca serverSslCert", ANY, Set(|it, path| it.ca = Some(path.into()))),
    ("sslcert", ANY, Set(|it, path| it.cert = Some(path.into()))),
    ("sslkey", ANY, Set(|it, path| it.key = Some(path.into()))),
    ("sslmode", "disable disabled", Set(|it, _| it.mode = Some(Disable))),
    ("sslmode", "prefer preferred allow", Set(|it, _| it.mode = Some(Prefer))),
    ("sslmode", "require required trust no-verify skip-verify", Set(|it, _| it.mode = Some(Require))),
    ("sslmode", "verify-ca", Set(|it, _| it.mode = Some(VerifyCa))),
    ("sslmode", "verify-full verify-identity", Set(|it, _| it.mode = Some(VerifyFull))),
    (SWITCHES, "false disable disabled", Set(|it, _| it.switch = Some(Disable))),
    (SWITCHES, "prefer preferred allow", Set(|it, _| it.switch = Some(Prefer))),
    (SWITCHES, "require required trust no-verify skip-verify", Set(|it, _| it.switch = Some(Require))),
    (SWITCHES, "verify-ca", Set(|it, _| it.switch = Some(VerifyCa))),
    (SWITCHES, "true verify-full verify-identity", Set(|it, _| it.switch = Some(VerifyFull))),
    // Node's mysql2 takes its TLS options as JSON.
    (SWITCHES, r#"{"rejectUnauthorized":false}"#, Set(|it, _| it.switch = Some(Require))),
    (SWITCHES, r#"{"rejectUnauthorized":true}"#, Set(|it, _| it.switch = Some(VerifyFull))),
    ("ssl_disabled", BOOLEAN, Set(|it, flag| it.disabled = flag == "true")),
    ("trustServerCertificate", BOOLEAN, Set(|it, flag| it.trusts_anyone = flag == "true")),
    ("requireSSL", BOOLEAN, Set(|it, flag| it.demand(Require, &flag))),
    (
        "verifyServerCertificate ssl_verify_cert verify_ca",
        BOOLEAN,
        Set(|it, flag| it.demand(VerifyCa, &flag)),
    ),
    ("ssl_verify_identity verify_identity", BOOLEAN, Set(|it, flag| it.demand(VerifyFull, &flag))),
    ("ssl_check_hostname sslverify", BOOLEAN, Set(|it, flag| it.demand(VerifyFull, &flag))),
    ("sslaccept", "strict", Set(|it, _| it.least = Some(VerifyFull))),
    // On MySQL, Prisma turns TLS on whenever this parameter is given.
    ("sslaccept", "accept_invalid_certs", Set(|it, _| it.least = it.least.max(Some(Require)))),
    ("sslfactory", "NonValidatingFactory", Set(|it, _| it.trusts_anyone = true)),
    ("sslfactory", "DefaultJavaSSLFactory", Set(|it, _| it.least = Some(VerifyFull))),
    ("sslfactory", "LibPQFactory", Accept),
];
const SWITCHES: &str = "ssl useSSL tls";

pub const POSTGRES: &[Row<Parameters>] = &[
    ("host", ANY, Set(|it, list| it.hosts.extend(list.split_terminator(',').map(Into::into)))),
    ("port", ANY, Set(|it, list| it.ports.extend(list.split_terminator(',').map(Into::into)))),
    ("hostaddr", ANY, Set(|it, list| it.host_addresses.extend(list.split_terminator(',').map(Into::into)))),
    ("connect_timeout", ANY, Set(|it, seconds| it.connect_timeout = Some(seconds))),
    ("options", ANY, Set(|it, options| it.db.settings.push(("options".into(), options)))),
    ("application_name", ANY, Set(|it, name| it.db.settings.push(("application_name".into(), name)))),
    ("currentSchema search_path schema_search_path", ANY, Set(|it, path| it.db.schema = Some(path))),
    // Prisma's `schema` is one name whose case counts, so it is quoted for `search_path`.
    (
        "schema",
        ANY,
        Set(|it, name| _ = it.db.schema.get_or_insert(format!("\"{}\"", name.replace('"', "\"\"")))),
    ),
    ("load_balance_hosts", "disable false", Set(|it, _| it.db.shuffle_hosts = false)),
    ("load_balance_hosts", "random true", Set(|it, _| it.db.shuffle_hosts = true)),
    ("target_session_attrs targetServerType", "any", Set(|it, _| it.db.target = Any)),
    ("target_session_attrs", "read-write", Set(|it, _| it.db.target = ReadWrite)),
    ("target_session_attrs", "read-only", Set(|it, _| it.db.target = ReadOnly)),
    ("target_session_attrs", "primary", Set(|it, _| it.db.target = Primary)),
    ("target_session_attrs", "standby", Set(|it, _| it.db.target = Standby)),
    ("target_session_attrs", "prefer-standby", Set(|it, _| it.db.target = PreferStandby)),
    ("targetServerType", "primary master", Set(|it, _| it.db.target = ReadWrite)),
    ("targetServerType", "secondary slave", Set(|it, _| it.db.target = ReadOnly)),
    ("targetServerType", "preferSecondary preferSlave", Set(|it, _| it.db.target = PreferStandby)),
    ("targetServerType", "preferPrimary", Ignore),
    // How Prisma, JDBC, Rails and asyncpg are each told not to keep prepared statements.
    ("pgbouncer", "true", Set(|it, _| it.db.pooler = true)),
    ("prepareThreshold prepared_statements statement_cache_size", "false", Set(|it, _| it.db.pooler = true)),
    ("pgbouncer prepareThreshold prepared_statements statement_cache_size", ANY, Ignore),
    ("channel_binding", "disable", Set(|it, _| it.db.channel_binding = ChannelBinding::Disable)),
    ("channel_binding", "prefer", Set(|it, _| it.db.channel_binding = ChannelBinding::Prefer)),
    ("channel_binding", "require", Set(|it, _| it.db.channel_binding = ChannelBinding::Require)),
    ("sslnegotiation", "postgres direct", Set(|it, way| it.db.direct_tls = way == "direct")),
    // PostgreSQL's JDBC driver still tries TLS after `ssl=false`.
    (SWITCHES, "false", Set(|it, _| it.switch = Some(Prefer))),
    ("sslaccept", "accept_invalid_certs", Set(|it, _| it.trusts_anyone = true)),
];

pub const MYSQL_AND_MARIADB: &[Row<Parameters>] = &[
    ("socket unix_socket socketPath localSocket", ANY, Set(|it, path| it.socket = Some(path.into()))),
    ("enable_cleartext_plugin", BOOLEAN, Set(|it, flag| it.db.cleartext_password = flag == "true")),
    ("allowCleartextPasswords", BOOLEAN, Set(|it, flag| it.db.cleartext_password = flag == "true")),
];

/// Unlike MariaDB's, MySQL's JDBC driver checks the certificate only when `verifyServerCertificate` says so.
pub const MYSQL: &[Row<Parameters>] = &[("useSSL", "true", Set(|it, _| it.switch = Some(Require)))];

impl Parameters {
    fn demand(&mut self, mode: SslMode, flag: &str) {
        self.least = self.least.max((flag == "true").then_some(mode));
    }

    /// Joins the parameters of TLS with the origin's `tls`. The mode is `None` if neither says anything about it.
    pub fn tls(&self, keys: &ClientTls) -> Result<(Option<SslMode>, ClientTls), &'static str> {
        let (own_cert, own_key) = keys.identity.clone().unzip();
        let (mut ca, mut cert, key) = (self.ca.clone(), self.cert.clone(), self.key.clone().or(own_key));
        // Prisma names the CA in `sslcert`. A client's certificate would come with its key.
        if ca.is_none() && key.is_none() && keys.ca_file.is_none() {
            ca = cert.take();
        }
        let cert = cert.or(own_cert);
        if cert.is_some() != key.is_some() {
            return Err("a client certificate and its key must be given together, as `sslcert` and `sslkey`");
        }
        let switch = self.switch.map(|mode| if self.trusts_anyone { mode.min(Require) } else { mode });
        let mode = self.mode.or(self.disabled.then_some(Disable)).or(switch);
        let mode = if mode == Some(Disable) { mode } else { mode.max(self.least) };
        let mode = match (mode, ca.is_some() || keys.ca_file.is_some(), keys.verify) {
            (None | Some(Prefer | Require), false, false) => Some(Require),
            (_, _, false) => return Err("the URL's parameters of TLS contradict `tls.verify = false`"),
            // Whoever names a CA means it to be checked.
            (None, true, _) => Some(VerifyFull),
            (Some(Require), true, _) => Some(VerifyCa),
            (mode, ..) => mode,
        };
        let ca_file = ca.filter(|path| path != "system").or_else(|| keys.ca_file.clone());
        Ok((mode, ClientTls { ca_file, identity: cert.zip(key), ..keys.clone() }))
    }
}
