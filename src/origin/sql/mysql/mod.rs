//! Loads from MySQL and MariaDB, in read-only sessions that prepare each statement once.

mod errors;
mod params;
mod times;
mod types;

use std::time::Duration;

use mysql_common::Value;
use mysql_common::packets::Column;

use self::errors::failure;
use super::job::Job;
use super::pool::Driver;
use super::table::Table;
use crate::config;
use crate::origin::db::DbError;
use crate::origin::db::mysql::{Connection, Connector, Prepared};
use crate::origin::error::{LoadError, SetupError};
use crate::origin::timing::server_timeout;

pub struct Mysql {
    connector: Connector,
    server_timeout: Duration,
}

pub struct Session {
    connection: Connection,
    /// Tells apart the servers behind one address.
    server: Option<String>,
    /// Whether TIMESTAMP columns are shown in UTC.
    is_utc: bool,
}

impl Mysql {
    pub fn new(origin: &config::Origin) -> Result<Self, SetupError> {
        Ok(Self { connector: Connector::new(origin)?, server_timeout: server_timeout(origin) })
    }

    async fn open(&self) -> Result<Session, DbError> {
        let mut connection = self.connector.connect().await?;
        let limit = match connection.is_mariadb() {
            true => format!("max_statement_time = {}", self.server_timeout.as_secs_f64()),
            false => format!("max_execution_time = {}", self.server_timeout.as_millis()),
        };
        // Without autocommit a pooled connection would read from its first snapshot for ever.
        connection.simple_query(&format!("SET NAMES utf8mb4, autocommit = 1, {limit}")).await?;
        connection.simple_query("SET SESSION TRANSACTION READ ONLY").await?;
        let facts = "SELECT CONCAT(@@hostname, ':', @@port), IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone)";
        let mut facts = connection.simple_query(facts).await?.into_iter().flatten();
        let (server, zone) = (facts.next().flatten(), facts.next().flatten());
        Ok(Session { connection, server, is_utc: matches!(zone.as_deref(), Some("UTC" | "+00:00")) })
    }
}

impl Driver for Mysql {
    type Connection = Session;

    async fn connect(&self) -> Result<Session, LoadError> {
        self.open().await.map_err(DbError::connecting)
    }

    async fn run(&self, session: &mut Session, job: &Job) -> Result<Table, LoadError> {
        let (connection, failure) = (&mut session.connection, |error| failure(error, job));
        connection.set_message_limit(job.max_row_size());
        let Some(params) = &job.params else { return describe(connection, job).await.map_err(failure) };
        let statement = connection.prepare(&job.statement.text).await.map_err(failure)?;
        let values = params::bind(params, &job.statement, &statement);
        let (mut table, timestamps) = match read(connection, &statement, &values, job).await {
            Ok(read) => read,
            Err(Stop::TooLarge(error)) => return Err(error),
            Err(Stop::Database(error)) => {
                let is_unfit =
                    params::caused(&error, connection, &statement, &values).await.map_err(failure)?;
                return Err(if is_unfit { LoadError::Unfit } else { failure(error) });
            }
        };
        if !table.rows.is_empty() && params::were_truncated(connection, params).await.map_err(failure)? {
            return Err(LoadError::Unfit);
        }
        if job.instants {
            let times = times::in_columns(&mut table, &timestamps);
            match session.is_utc {
                true => times.into_iter().for_each(|time| time.mark_as_utc()),
                false => times::convert(times, connection, &statement, &values).await.map_err(failure)?,
            }
        }
        Ok(table)
    }

    async fn cancel(&self, session: Session) {
        // Behind a load balancer the new connection may reach a server where that id is someone else's.
        if let Ok(mut killer) = self.open().await
            && killer.server == session.server
        {
            let _ = killer.connection.simple_query(&format!("KILL {}", session.connection.id())).await;
        }
    }
}

/// Why a result was not read to its end.
#[derive(Debug, thiserror::Error)]
enum Stop {
    #[error(transparent)]
    Database(#[from] DbError),
    #[error(transparent)]
    TooLarge(#[from] LoadError),
}

async fn describe(connection: &mut Connection, job: &Job) -> Result<Table, DbError> {
    // A statement that is already prepared may be older than the table's last change.
    connection.close_statements();
    let mut table = Table::new(job.max_size);
    table.columns = names(connection.prepare(&job.statement.text).await?.columns());
    Ok(table)
}

/// The result, and the indices of its TIMESTAMP columns.
async fn read(
    connection: &mut Connection,
    statement: &Prepared,
    values: &[Value],
    job: &Job,
) -> Result<(Table, Vec<usize>), Stop> {
    let is_mariadb = connection.is_mariadb();
    let mut rows = connection.execute(statement, values).await?;
    let (columns, mut table) = (rows.columns(), Table::new(job.max_size));
    table.columns = names(&columns);
    let is_json: Vec<_> =
        columns.iter().map(|column| is_mariadb && types::is_mariadb_json(column, &job.statement)).collect();
    while let Some(row) = rows.next().await? {
        let cells = row.into_iter().zip(columns.iter().zip(&is_json));
        table.push(cells.map(|(value, (column, is_json))| types::cell(value, column, *is_json)).collect())?;
    }
    Ok((table, (0..columns.len()).filter(|at| types::is_timestamp(&columns[*at])).collect()))
}

fn names(columns: &[Column]) -> Vec<String> {
    columns.iter().map(|column| column.name_str().into_owned()).collect()
}
