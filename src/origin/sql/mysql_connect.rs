//! Opens read-only MySQL and MariaDB sessions.

use std::time::Duration;

use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, Error, Opts, OptsBuilder, SslOpts, UrlError};
use tokio::sync::Mutex;

use super::pool::SERVER_GRACE;
use super::tls::{Mode, Security};
use crate::config;
use crate::origin::SetupError;

/// Frees a socket whose server vanished in the middle of a reply.
const KEEPALIVE: Duration = Duration::from_secs(60);

pub struct Mysql {
    opts: Opts,
    /// Under `sslmode=prefer`, the options without TLS.
    plain: Option<Opts>,
    /// Which of the two worked last.
    chosen: Mutex<Option<Opts>>,
    timeout: Duration,
}

pub struct Session {
    pub conn: Conn,
    /// Tells apart the servers behind one address.
    pub server: String,
    pub mariadb: bool,
    /// Whether TIMESTAMP columns are shown in UTC.
    pub utc: bool,
}

impl Mysql {
    pub fn new(origin: &config::Origin) -> Result<Self, SetupError> {
        let (security, url) = Security::take_from(origin)?;
        let opts = Opts::from_url(&url).map_err(|error| match error {
            UrlError::UnknownParameter { param } => SetupError::Url(format!("unknown parameter `{param}`")),
            other => SetupError::Url(other.to_string()),
        })?;
        if opts.ssl_opts().is_some() {
            return Err(SetupError::Url("write `sslmode=verify-full` in place of `require_ssl`".into()));
        }
        // Otherwise the driver moves to the Unix socket that the server names, which may be another server's here.
        let plain = OptsBuilder::from_opts(opts).prefer_socket(false).tcp_keepalive(Some(KEEPALIVE));
        Ok(Self {
            opts: plain.clone().ssl_opts(ssl_opts(&security)?).into(),
            plain: (security.mode == Mode::Prefer).then(|| plain.into()),
            chosen: Mutex::new(None),
            timeout: origin.timeout,
        })
    }

    pub async fn open(&self) -> Result<Session, Error> {
        let mut conn = self.dial().await?;
        let facts = "SELECT VERSION(), CONCAT(@@hostname, ':', @@port), \
                     IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone)";
        let (version, server, zone): (String, String, String) =
            conn.query_first(facts).await?.unwrap_or_default();
        let mariadb = version.contains("MariaDB");
        // Without autocommit a pooled connection would read from its first snapshot for ever.
        conn.query_drop("SET NAMES utf8mb4, autocommit = 1").await?;
        conn.query_drop("SET SESSION TRANSACTION READ ONLY").await?;
        // Stops a query even when this process dies or its KILL cannot get through.
        let limit = self.timeout + SERVER_GRACE;
        let limit = match mariadb {
            true => format!("SET max_statement_time = {}", limit.as_secs_f64()),
            false => format!("SET max_execution_time = {}", limit.as_millis()),
        };
        conn.query_drop(limit).await?;
        Ok(Session { conn, server, mariadb, utc: matches!(&*zone, "UTC" | "+00:00") })
    }

    /// Finds out once, with one connection, whether TLS is on offer: a server blocks a host that keeps
    /// breaking off handshakes.
    async fn dial(&self) -> Result<Conn, Error> {
        let Some(plain) = &self.plain else { return Conn::new(self.opts.clone()).await };
        let mut chosen = self.chosen.lock().await;
        if let Some(opts) = chosen.clone() {
            drop(chosen);
            let result = Conn::new(opts).await;
            if result.is_err() {
                *self.chosen.lock().await = None;
            }
            return result;
        }
        let (conn, opts) = match Conn::new(self.opts.clone()).await {
            Err(Error::Driver(_) | Error::Io(_)) => (Conn::new(plain.clone()).await?, plain),
            result => (result?, &self.opts),
        };
        *chosen = Some(opts.clone());
        Ok(conn)
    }
}

fn ssl_opts(security: &Security) -> Result<Option<SslOpts>, SetupError> {
    // The driver reads the files only when it connects, and does not say which one is at fault.
    security.files.build_trusting_nobody()?;
    let identity =
        security.files.identity.clone().map(|(cert, key)| ClientIdentity::new(cert.into(), key.into()));
    let opts = SslOpts::default().with_client_identity(identity);
    Ok(match security.mode {
        Mode::Disable => None,
        Mode::Prefer | Mode::Require => Some(opts.with_danger_accept_invalid_certs(true)),
        // The driver's switch for skipping only the name has no effect with this rustls, so both check it.
        Mode::VerifyCa | Mode::VerifyFull => {
            let roots = security.files.authorities()?.iter().map(|cert| cert.to_vec().into()).collect();
            Some(opts.with_disable_built_in_roots(true).with_root_certs(roots))
        }
    })
}
