//! A pool of connections to a database of any kind.

use std::sync::Arc;

use super::job::Job;
use super::mysql::Mysql;
use super::pool::Pool;
use super::postgres::Postgres;
use super::sqlite::Sqlite;
use super::statement::{Param, Statement};
use super::table::{Cell, Table};
use crate::config::{self, OriginKind};
use crate::origin::db::Rows;
use crate::origin::error::{LoadError, SetupError};

pub struct Database {
    engine: Engine,
    kind: OriginKind,
    max_size: usize,
}

enum Engine {
    Postgres(Arc<Pool<Postgres>>),
    Mysql(Arc<Pool<Mysql>>),
    Sqlite(Arc<Pool<Sqlite>>),
}

/// A result whose cells are spelt as they would be in a key.
#[derive(Debug, PartialEq)]
pub struct TextTable {
    /// May be empty when there are no rows.
    pub columns: Vec<String>,
    pub rows: Rows,
}

impl Database {
    pub fn new(config: &config::Origin) -> Result<Self, SetupError> {
        let engine = match config.kind {
            OriginKind::Postgres => Engine::Postgres(Pool::new(Postgres::new(config)?, config.timeout)),
            OriginKind::Mysql => Engine::Mysql(Pool::new(Mysql::new(config)?, config.timeout)),
            OriginKind::Sqlite => Engine::Sqlite(Pool::new(Sqlite::new(config), config.timeout)),
            OriginKind::Http => return Err(SetupError::NoDatabase),
        };
        Ok(Self { engine, kind: config.kind, max_size: config.max_response_size })
    }

    pub async fn query(&self, query: &str, params: &[&str]) -> Result<TextTable, LoadError> {
        let params = params.iter().map(|text| Param { text: (*text).to_owned(), integer: false }).collect();
        let job =
            Job { params: Some(params), max_size: self.max_size, bytes: true, ..self.preparation(query) };
        let Table { columns, rows, .. } = self.run(&job).await?;
        let text = |cell: &Cell| match (cell, cell.as_capture()) {
            (Cell::Binary(_), None) => {
                Err(LoadError::Columns("a binary cell cannot be part of a key".into()))
            }
            (_, text) => Ok(text.map(str::to_owned)),
        };
        Ok(TextTable {
            columns,
            rows: rows.iter().map(|row| row.iter().map(text).collect()).collect::<Result<_, _>>()?,
        })
    }

    pub async fn columns(&self, query: &str) -> Result<Vec<String>, LoadError> {
        Ok(self.run(&self.preparation(query)).await?.columns)
    }

    fn preparation(&self, query: &str) -> Job {
        Job::prepare(Arc::new(Statement::new(query, self.kind)))
    }

    pub(super) async fn run(&self, job: &Job) -> Result<Table, LoadError> {
        match &self.engine {
            Engine::Postgres(pool) => pool.run(job).await,
            Engine::Mysql(pool) => pool.run(job).await,
            Engine::Sqlite(pool) => pool.run(job).await,
        }
    }
}
