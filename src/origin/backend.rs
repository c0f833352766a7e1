//! An origin: the service or database behind it, and its limits.

use std::sync::Arc;

use tokio::time::timeout;

use super::error::{LoadError, SetupError};
use super::http::Service;
use super::limits::Limits;
use super::sql::Database;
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
            OriginKind::Postgres => Backend::Sql(Database::postgres(config)?),
            OriginKind::Mysql => Backend::Sql(Database::mysql(config)?),
            OriginKind::Sqlite => Backend::Sql(Database::sqlite(config)),
        };
        let limits = Limits::new(config, metrics.origin(&config.name));
        Ok(Arc::new(Self { config: config.clone(), backend, limits }))
    }

    pub fn config(&self) -> &config::Origin {
        &self.config
    }

    /// Whether the origin can be reached and, for a database, logged in to.
    pub async fn verify(&self) -> Result<(), LoadError> {
        let probe = async {
            match &self.backend {
                Backend::Http(service) => service.verify().await,
                Backend::Sql(database) => database.verify().await,
            }
        };
        timeout(self.config.timeout, probe).await.unwrap_or(Err(LoadError::Timeout(self.config.timeout)))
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
