//! PostgreSQL.
//!
//! A load is one round trip: a read-only transaction around an unnamed statement. Nothing is left in the session,
//! which a pooler such as PgBouncer hands to others afterwards.

use std::error::Error;
use std::pin::pin;

use bytes::BytesMut;
use futures_util::future::try_join3;
use futures_util::{TryFutureExt, TryStreamExt};
use tokio::task::AbortHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::{DbError, Severity};
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Config};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::pool::{Driver, SERVER_GRACE};
use super::tls::{Mode, Security};
use super::{Job, Table, postgres_types};
use crate::config;
use crate::origin::error::{Blame, one_line, root_cause, unquoted};
use crate::origin::{LoadError, SetupError};

pub struct Postgres {
    config: Config,
    tls: MakeRustlsConnect,
    begin: String,
}

pub struct Connection {
    client: Client,
    socket: Socket,
}

/// The task that owns the socket. Left alone it says goodbye and ends, once every reply has come.
struct Socket {
    task: AbortHandle,
    awaits_reply: bool,
}

/// Sent as text of no stated type, like a quoted literal, so that the query needs no casts.
#[derive(Debug)]
struct Untyped<'a>(Option<&'a str>);

impl Postgres {
    pub fn new(origin: &config::Origin) -> Result<Self, SetupError> {
        let (security, url) = Security::take_from(origin)?;
        let mut config: Config = url.parse().map_err(|error| SetupError::Url(root_cause(&error)))?;
        config.ssl_mode(match security.mode {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        });
        if config.get_application_name().is_none() {
            config.application_name("herdgate");
        }
        // Stops the query even when this process dies or its cancellation cannot get through.
        let limit = (origin.timeout + SERVER_GRACE).as_millis().min(i32::MAX as u128);
        let begin =
            format!("BEGIN READ ONLY; SET LOCAL statement_timeout = {limit}; SET LOCAL bytea_output = hex");
        Ok(Self { config, tls: MakeRustlsConnect::new(security.client_config()?), begin })
    }
}

impl Driver for Postgres {
    type Connection = Connection;

    async fn connect(&self) -> Result<Connection, LoadError> {
        let (client, socket) = self.config.connect(self.tls.clone()).await.map_err(|error| {
            LoadError::Connect(
                error.as_db_error().map_or_else(|| root_cause(&error), |db| unquoted(db.message())),
            )
        })?;
        Ok(Connection {
            client,
            socket: Socket { task: tokio::spawn(socket).abort_handle(), awaits_reply: false },
        })
    }

    async fn run(&self, connection: &mut Connection, job: &Job) -> Result<Table, LoadError> {
        let client = &connection.client;
        connection.socket.awaits_reply = true;
        // Each is sent when first polled, so they go out together and in this order.
        let begin = client.batch_execute(&self.begin).map_err(failure);
        let commit = client.batch_execute("COMMIT").map_err(failure);
        let result = try_join3(begin, query(client, job), commit).await;
        connection.socket.awaits_reply = result.is_err();
        result.map(|((), table, ())| table)
    }

    async fn cancel(&self, connection: Connection) {
        // The connection stays open meanwhile: a pooler forwards a cancellation only for a client it still has.
        let _ = connection.client.cancel_token().cancel_query(self.tls.clone()).await;
        let _ = connection.client.check_connection().await;
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.awaits_reply {
            self.task.abort();
        }
    }
}

async fn query(client: &Client, job: &Job) -> Result<Table, LoadError> {
    let params: Vec<_> = match &job.params {
        Some(params) => params.iter().map(|param| (Untyped(Some(&param.text)), Type::UNKNOWN)).collect(),
        None => (0..job.statement.highest).map(|_| (Untyped(None), Type::UNKNOWN)).collect(),
    };
    let rows = client.query_typed_raw(&postgres_types::wrap(job), params).await.map_err(|error| {
        if error.as_db_error().is_some_and(is_unfit) { LoadError::Unfit } else { failure(error) }
    })?;
    let (mut rows, mut table) = (pin!(rows), Table::new(job.max_size));
    while let Some(row) = rows.try_next().await.map_err(failure)? {
        let (json, types) = (row.try_get(0).map_err(failure)?, row.try_get(1).map_err(failure)?);
        postgres_types::add_row(&mut table, json, types, job)?;
    }
    Ok(table)
}

/// A data error whose context is a parameter, as for 3000000000 compared with an `integer` column.
fn is_unfit(error: &DbError) -> bool {
    error.code().code().starts_with("22") && error.where_().is_some_and(|context| context.contains('$'))
}

fn failure(error: tokio_postgres::Error) -> LoadError {
    let Some(db) = error.as_db_error() else { return LoadError::Lost(root_cause(&error)) };
    let code = db.code().code();
    if matches!(db.parsed_severity(), Some(Severity::Fatal | Severity::Panic))
        || code.starts_with("08") && code != "08P01"
    {
        return LoadError::Lost(unquoted(db.message()));
    }
    let (message, blame) = match code.get(..2).unwrap_or_default() {
        // These quote the query and the schema, never data.
        "42" | "0A" | "25" | "3F" | "08" => (one_line(db.message()), Blame::Rule),
        "21" | "22" | "54" => (unquoted(db.message()), Blame::Key),
        "40" | "53" | "55" | "57" | "58" | "XX" => (unquoted(db.message()), Blame::Origin),
        // What a function raises can hold anything.
        _ => ("the database raised an error".to_owned(), Blame::Key),
    };
    LoadError::Query { cause: format!("{message} (SQLSTATE {code})"), blame }
}

impl ToSql for Untyped<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        out.extend_from_slice(self.0.unwrap_or_default().as_bytes());
        Ok(if self.0.is_some() { IsNull::No } else { IsNull::Yes })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
