//! SQL origins. A driver turns a [`Job`] into a [`Table`]; the rest is the same for every database.

mod assign;
mod mysql;
mod mysql_connect;
mod mysql_types;
mod pool;
mod postgres;
mod postgres_types;
mod queries;
mod render;
mod sqlite;
mod statement;
mod table;
mod tls;

use std::sync::Arc;

use self::mysql_connect::Mysql;
use self::pool::Pool;
use self::postgres::Postgres;
pub use self::queries::{Answer, Loaded, Queries};
use self::sqlite::Sqlite;
pub use self::statement::MAX_BATCH;
use self::statement::Statement;
use self::table::Table;
use super::{LoadError, SetupError};
use crate::config;

pub struct Database(Engine);

enum Engine {
    Postgres(Arc<Pool<Postgres>>),
    Mysql(Arc<Pool<Mysql>>),
    Sqlite(Arc<Pool<Sqlite>>),
}

#[derive(Clone)]
struct Job {
    statement: Arc<Statement>,
    /// `None` only prepares the statement, for a table with its columns and no rows.
    params: Option<Vec<Param>>,
    max_size: usize,
    /// Whether times are wanted as instants, which can cost a driver extra work.
    instants: bool,
    /// Whether a binary cell is wanted as bytes rather than as JSON; likewise.
    bytes: bool,
}

#[derive(Clone)]
struct Param {
    text: String,
    /// From an `int` capture.
    integer: bool,
}

impl Job {
    fn prepare(statement: Arc<Statement>) -> Self {
        Self { statement, params: None, max_size: usize::MAX, instants: false, bytes: false }
    }
}

impl Database {
    pub fn postgres(config: &config::Origin) -> Result<Self, SetupError> {
        Ok(Self(Engine::Postgres(Pool::new(Postgres::new(config)?))))
    }

    pub fn mysql(config: &config::Origin) -> Result<Self, SetupError> {
        Ok(Self(Engine::Mysql(Pool::new(Mysql::new(config)?))))
    }

    pub fn sqlite(config: &config::Origin) -> Self {
        Self(Engine::Sqlite(Pool::new(Sqlite::new(config))))
    }

    pub async fn verify(&self) -> Result<(), LoadError> {
        match &self.0 {
            Engine::Postgres(pool) => pool.verify().await,
            Engine::Mysql(pool) => pool.verify().await,
            Engine::Sqlite(pool) => pool.verify().await,
        }
    }

    async fn run(&self, job: &Job) -> Result<Table, LoadError> {
        match &self.0 {
            Engine::Postgres(pool) => pool.run(job).await,
            Engine::Mysql(pool) => pool.run(job).await,
            Engine::Sqlite(pool) => pool.run(job).await,
        }
    }
}
