//! Loads from PostgreSQL, each in one round trip.
//!
//! On a direct connection the session is set up once and each statement is prepared once. A pooler such as PgBouncer
//! hands the session to others between transactions, so behind one nothing is left in it.

mod params;
mod types;

use postgres_protocol::escape::escape_literal;

use self::types::wrap;
use super::job::Job;
use super::pool::Driver;
use super::table::Table;
use crate::config;
use crate::origin::db::DbError;
use crate::origin::db::postgres::{Connection, Connector, Envelope, Statement};
use crate::origin::error::{Blame, LoadError, SetupError, one_line, unquoted};
use crate::origin::timing::server_timeout;

pub struct Postgres {
    connector: Connector,
    /// Whether the URL says that there is a pooler, which saves finding out.
    has_pooler: bool,
    /// Sets up a session of our own.
    set_up: String,
    /// Begins a transaction that is set up in the same way.
    begin: String,
}

pub struct Session {
    connection: Connection,
    is_shared: bool,
}

impl Postgres {
    pub fn new(origin: &config::Origin) -> Result<Self, SetupError> {
        let database = origin.database.as_ref().ok_or(SetupError::NoDatabase)?;
        let settings = |is_local: bool| {
            let (scope, limit) =
                (if is_local { "LOCAL" } else { "SESSION" }, server_timeout(origin).as_millis());
            let search_path = database.schema.as_deref().map(|path| {
                format!("; SELECT pg_catalog.set_config('search_path', {}, {is_local})", escape_literal(path))
            });
            format!(
                "SET {scope} statement_timeout = {limit}; SET {scope} bytea_output = hex{}",
                search_path.unwrap_or_default()
            )
        };
        Ok(Self {
            connector: Connector::new(origin, &origin.database)?,
            has_pooler: database.pooler,
            set_up: format!("SET default_transaction_read_only = on; {}", settings(false)),
            begin: format!("BEGIN READ ONLY; {}", settings(true)),
        })
    }

    async fn open(&self) -> Result<Session, DbError> {
        let mut connection = self.connector.connect(&[]).await?;
        let is_shared = self.has_pooler || !connection.owns_session().await?;
        if !is_shared {
            connection.simple_query(&self.set_up).await?;
        }
        Ok(Session { connection, is_shared })
    }
}

impl Driver for Postgres {
    type Connection = Session;

    async fn connect(&self) -> Result<Session, LoadError> {
        self.open().await.map_err(DbError::connecting)
    }

    async fn run(&self, session: &mut Session, job: &Job) -> Result<Table, LoadError> {
        let envelope = if session.is_shared { Envelope::Transaction(&self.begin) } else { Envelope::Session };
        let (connection, failure) = (&mut session.connection, |error| failure(error, job));
        connection.set_message_limit(job.max_row_size());
        let (statement, begin) = (&*job.statement, &*self.begin);
        let Some(params) = &job.params else {
            let count = statement.places.iter().map(|place| place.param + 1).max().unwrap_or(0);
            let wrapped = params::describe(connection, begin, &statement.text, count).await;
            return Ok(empty_table(&*wrapped.map_err(failure)?, job));
        };
        let values: Vec<_> = params.iter().map(|param| Some(&*param.text)).collect();
        let wrapped = match connection.execute(envelope, &wrap(&statement.text), &values).await {
            Err(error) if error.is_about_a_value() => {
                let refitted = params::refit(connection, begin, statement, params).await.map_err(failure)?;
                let (query, values) = refitted.ok_or_else(|| failure(error))?;
                connection.execute(envelope, &wrap(&query), &values).await.map_err(failure)?
            }
            result => result.map_err(failure)?,
        };
        let mut table = empty_table(&wrapped, job);
        while let Some(row) = connection.next_row().await.map_err(failure)? {
            table.push(types::cells(&row, &wrapped, job)?)?;
        }
        Ok(table)
    }

    async fn cancel(&self, session: Session) {
        // The connection stays open meanwhile, since a pooler forwards a cancellation only for a client it still has.
        let _ = self.connector.cancel(&session.connection).await;
    }
}

fn empty_table(wrapped: &Statement, job: &Job) -> Table {
    Table::new(types::columns(wrapped).iter().map(|(name, _)| name.clone()).collect(), job.max_size)
}

fn failure(error: DbError, job: &Job) -> LoadError {
    let DbError::Server { code, message, is_fatal, .. } = error else { return error.running(job.max_size) };
    if is_fatal || code.starts_with("08") && code != "08P01" {
        return LoadError::Lost(unquoted(&message));
    }
    let (message, blame) = match code.get(..2).unwrap_or_default() {
        // These quote the query and the schema, never data.
        "42" | "0A" | "25" | "3F" | "08" => (one_line(message), Blame::Rule),
        "21" | "22" | "54" => (unquoted(&message), Blame::Key),
        "40" | "53" | "55" | "57" | "58" | "XX" => (unquoted(&message), Blame::Origin),
        // What a function raises can hold anything.
        _ => ("the database raised an error".to_owned(), Blame::Key),
    };
    LoadError::Query { cause: format!("{message} (SQLSTATE {code})"), blame }
}
