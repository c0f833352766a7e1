//! An origin: the service or database behind it, and its limits.

use std::sync::Arc;

use tokio::time::timeout;

use super::error::{LoadError, SetupError};
use super::http::Service;
use super::limits::Limits;
use super::sql::{Database, TextTable};
use crate::config::{self, OriginKind};
use crate::telemetry::Metrics;

pub struct Origin {
    config: config::Origin,
    backend: Backend,
    limits: Arc<Limits>,
}

enum Backend {
    Http(Service),
    Sql(Database),
}

impl Origin {
    /// Connects to nothing until the first load.
    pub fn new(config: &config::Origin, metrics: &Metrics) -> Result<Arc<Self>, SetupError> {
        let backend = match config.kind {
            OriginKind::Http => Backend::Http(Service::new(config)?),
            _ => Backend::Sql(Database::new(config)?),
        };
        let limits = Limits::new(config, metrics.origin(&config.name));
        Ok(Arc::new(Self { config: config.clone(), backend, limits }))
    }

    pub fn config(&self) -> &config::Origin {
        &self.config
    }

    /// Whether the origin can be reached and, for a database, logged in to.
    pub async fn verify(&self) -> Result<(), LoadError> {
        match &self.backend {
            Backend::Http(service) => self.in_time(service.verify()).await,
            Backend::Sql(_) => self.columns("SELECT 1").await.map(drop),
        }
    }

    /// Runs a query in a session like a load's. It passes the queue and the breaker, so that it never waits behind
    /// loads. The caller must therefore make only one at a time.
    pub async fn query(&self, query: &str, params: &[&str]) -> Result<TextTable, LoadError> {
        self.in_time(self.database()?.query(query, params)).await
    }

    /// The names of a query's columns, found without running it.
    pub async fn columns(&self, query: &str) -> Result<Vec<String>, LoadError> {
        self.in_time(self.database()?.columns(query)).await
    }

    async fn in_time<T>(&self, request: impl Future<Output = Result<T, LoadError>>) -> Result<T, LoadError> {
        timeout(self.config.timeout, request).await.unwrap_or(Err(LoadError::Timeout(self.config.timeout)))
    }

    pub(super) fn service(&self) -> Result<&Service, LoadError> {
        match &self.backend {
            Backend::Http(service) => Ok(service),
            Backend::Sql(_) => Err(LoadError::WrongKind),
        }
    }

    pub(super) fn database(&self) -> Result<&Database, LoadError> {
        match &self.backend {
            Backend::Sql(database) => Ok(database),
            Backend::Http(_) => Err(LoadError::WrongKind),
        }
    }

    pub(super) fn limits(&self) -> &Arc<Limits> {
        &self.limits
    }
}
