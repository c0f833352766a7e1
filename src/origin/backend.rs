//! An origin: the service or database behind it, and its limits.

use std::sync::Arc;

use tokio::time::timeout;

use super::error::{LoadError, SetupError};
use super::http::Service;
use super::limits::Limits;
use super::sql::{Job, Mysql, Param, Pool, Postgres, Sqlite, Table, TextTable};
use crate::config::{self, OriginKind};
use crate::telemetry::Metrics;

pub struct Origin {
    config: Arc<config::Origin>,
    backend: Backend,
    pub(super) limits: Arc<Limits>,
}

enum Backend {
    Http(Service),
    Postgres(Arc<Pool<Postgres>>),
    Mysql(Arc<Pool<Mysql>>),
    Sqlite(Arc<Pool<Sqlite>>),
}

impl Origin {
    /// Connects to nothing until the first load.
    pub fn new(config: &config::Origin, metrics: &Metrics) -> Result<Arc<Self>, SetupError> {
        let backend = match config.kind {
            OriginKind::Http => Backend::Http(Service::new(config)?),
            OriginKind::Postgres => Backend::Postgres(Pool::new(Postgres::new(config)?, config.timeout)),
            OriginKind::Mysql => Backend::Mysql(Pool::new(Mysql::new(config)?, config.timeout)),
            OriginKind::Sqlite => Backend::Sqlite(Pool::new(Sqlite::new(config), config.timeout)),
        };
        let config = Arc::new(config.clone());
        let limits = Limits::new(config.clone(), metrics.origin(&config.name));
        Ok(Arc::new(Self { config, backend, limits }))
    }

    pub fn config(&self) -> &config::Origin {
        &self.config
    }

    /// Whether the origin can be reached and, for a database, logged in to.
    pub async fn verify(&self) -> Result<(), LoadError> {
        match &self.backend {
            Backend::Http(service) => self.in_time(service.verify()).await,
            _ => self.columns("SELECT 1").await.map(drop),
        }
    }

    /// Runs a query in a session like a load's. It passes the queue and the breaker, so that it never waits behind
    /// loads. The caller must therefore make only one at a time.
    pub async fn query(&self, query: &str, params: &[&str]) -> Result<TextTable, LoadError> {
        let params = params.iter().map(|text| Param { text: (*text).to_owned(), integer: false }).collect();
        let (max_size, job) = (self.config.max_response_size, Job::describe(query, self.config.kind));
        self.in_time(self.run(&Job { params: Some(params), max_size, bytes: true, ..job })).await?.into_text()
    }

    /// The names of a query's columns, found without running it.
    pub async fn columns(&self, query: &str) -> Result<Vec<String>, LoadError> {
        Ok(self.in_time(self.run(&Job::describe(query, self.config.kind))).await?.columns)
    }

    async fn in_time<T>(&self, request: impl Future<Output = Result<T, LoadError>>) -> Result<T, LoadError> {
        timeout(self.config.timeout, request).await.unwrap_or(Err(LoadError::Timeout(self.config.timeout)))
    }

    pub(super) fn service(&self) -> Result<&Service, LoadError> {
        match &self.backend {
            Backend::Http(service) => Ok(service),
            _ => Err(LoadError::WrongKind),
        }
    }

    pub(super) async fn run(&self, job: &Job) -> Result<Table, LoadError> {
        match &self.backend {
            Backend::Postgres(pool) => pool.run(job).await,
            Backend::Mysql(pool) => pool.run(job).await,
            Backend::Sqlite(pool) => pool.run(job).await,
            Backend::Http(_) => Err(LoadError::WrongKind),
        }
    }
}
