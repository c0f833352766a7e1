//! Loads from MySQL and MariaDB, in read-only sessions.

mod bits;
mod errors;
mod params;
mod times;
mod types;

use std::sync::Arc;
use std::time::Duration;

use mysql_common::Value;
use mysql_common::packets::Column;

use self::errors::failure;
use self::params::Binder;
use super::job::Job;
use super::pool::Driver;
use super::statement::Param;
use super::table::Table;
use crate::config;
use crate::origin::db::DbError;
use crate::origin::db::mysql::{Connection, Connector};
use crate::origin::error::{LoadError, SetupError};
use crate::origin::timing::server_timeout;

pub struct Mysql {
    connector: Connector,
    server_timeout: Duration,
    binder: Binder,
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
        Ok(Self {
            connector: Connector::new(origin, &origin.database)?,
            server_timeout: server_timeout(origin),
            binder: Binder::default(),
        })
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

    async fn load(&self, session: &mut Session, job: &Job, params: &[Param]) -> Result<Table, DbError> {
        let values = self.binder.bind(&mut session.connection, &job.statement, params).await?;
        let mut outcome = params::read_convertible(&mut session.connection, job, &values).await?;
        bits::convert(&mut outcome, &mut session.connection, &job.statement.text).await?;
        if job.instants {
            times::convert(&mut outcome, session, job).await?;
        }
        Ok(outcome.table)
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
        let Some(params) = &job.params else {
            let described = connection.prepare_anew(&job.statement.text).await.map_err(failure)?;
            return Ok(empty_table(&described.columns, job));
        };
        self.load(session, job, params).await.map_err(failure)
    }

    async fn cancel(&self, session: Session) {
        // Behind a load balancer the new connection may reach a server where that id is someone else's.
        if let Ok(mut killer) = self.open().await
            && killer.server == session.server
        {
            let _ = killer.connection.simple_query(&format!("KILL {}", session.connection.id)).await;
        }
    }
}

/// One run of a statement.
struct Outcome {
    /// The parameters that it was given.
    values: Vec<Value>,
    columns: Arc<[Column]>,
    table: Table,
}

async fn read(connection: &mut Connection, job: &Job, values: &[Value]) -> Result<Outcome, DbError> {
    let (is_mariadb, statement) = (connection.is_mariadb(), connection.prepare(&job.statement.text).await?);
    let mut rows = connection.execute(&statement, values).await?;
    let columns = rows.columns.clone();
    let mut table = empty_table(&columns, job);
    let is_json: Vec<_> =
        columns.iter().map(|column| is_mariadb && types::is_mariadb_json(column, &job.statement)).collect();
    while let Some(row) = rows.next().await? {
        let cells = row.into_iter().zip(columns.iter().zip(&is_json));
        let cells = cells.map(|(value, (column, is_json))| types::cell(value, column, *is_json));
        table.push(cells.collect()).map_err(|_| DbError::TooLarge(job.max_size))?;
    }
    Ok(Outcome { values: values.to_vec(), columns, table })
}

fn empty_table(columns: &[Column], job: &Job) -> Table {
    Table::new(columns.iter().map(|column| column.name_str().into_owned()).collect(), job.max_size)
}
