//! An origin behind its limits. Every load passes through [`Origin::call`].

use std::sync::Arc;

use tokio::time::{Instant, timeout, timeout_at};

use super::admission::Admission;
use super::breaker::Breaker;
use super::error::Blame;
use super::http::Service;
use super::sql::Database;
use super::{LoadError, SetupError, Urgency};
use crate::config::{self, OriginKind};
use crate::telemetry::{Metrics, OriginMetrics};

pub struct Origin {
    config: config::Origin,
    backend: Backend,
    admission: Admission,
    breaker: Breaker,
    metrics: Arc<OriginMetrics>,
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
        let metrics = metrics.origin(&config.name);
        Ok(Arc::new(Self {
            config: config.clone(),
            backend,
            admission: Admission::new(config, metrics.clone()),
            breaker: Breaker::new(config, metrics.clone()),
            metrics,
        }))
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

    /// Runs `request` when the limits allow. Both deadlines count from `asked`, when the load began, so a load
    /// that needs several requests still ends within `queue_timeout + timeout`.
    pub(super) async fn call<T>(
        &self,
        urgency: &Urgency,
        asked: Instant,
        request: impl Future<Output = Result<T, LoadError>>,
    ) -> Result<T, LoadError> {
        let queue_deadline = asked + self.config.queue_timeout;
        let admitted = async {
            self.breaker.check()?;
            let place = self.admission.enter(urgency, queue_deadline).await?;
            // The breaker may have opened while this load was queued.
            Ok((place, self.breaker.attempt()?))
        };
        let (_place, attempt) = admitted.await.inspect_err(|_: &LoadError| {
            self.metrics.rejected.inc();
        })?;
        let deadline = Instant::now().min(queue_deadline) + self.config.timeout;
        let result =
            timeout_at(deadline, request).await.unwrap_or(Err(LoadError::Timeout(self.config.timeout)));
        attempt.finish(result.as_ref().err().filter(|error| error.blame() == Blame::Origin));
        result
    }
}
