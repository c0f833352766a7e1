//! The task that competes for one origin's lease, and reads the log whenever it wins.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::error::Error;
use super::lease::{Attempt, LEASE_INTERVAL, Lease};
use super::log::Log;
use super::mysql::Mysql;
use super::postgres::Postgres;
use super::source::Source;
use super::term::Term;
use crate::config::{self, OriginKind};

/// Longer than [`LEASE_INTERVAL`], so that a proxy which cannot reach the database lets another try.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Reader {
    origin: config::Origin,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Reader {
    pub fn start(source: Source) -> Self {
        let (origin, (stop, stopped)) = (source.plan().origin.clone(), oneshot::channel());
        let task = match origin.kind {
            OriginKind::Postgres => tokio::spawn(compete::<Postgres>(source, stopped)),
            _ => tokio::spawn(compete::<Mysql>(source, stopped)),
        };
        Self { origin, stop, task }
    }

    pub fn origin(&self) -> &config::Origin {
        &self.origin
    }

    pub async fn stop(mut self, patience: Duration) {
        drop(self.stop);
        if timeout(patience, &mut self.task).await.is_err() {
            self.task.abort();
        }
    }
}

async fn compete<L: Log>(source: Source, mut stopped: oneshot::Receiver<()>) {
    let origin = source.name();
    loop {
        let lease = Lease::new(source.topology().clone(), origin);
        let pause = match lease.take().await {
            Ok(Attempt::Taken(saved)) => {
                let term = Term::new(&source, &lease, saved);
                let ending = tokio::select! {
                    ending = term.run::<L>() => ending,
                    _ = &mut stopped => return term.end(None).await,
                };
                term.end(ending.as_ref().err()).await;
                match ending {
                    Ok(change) => {
                        info!(origin, "{change}, so the change log is opened again");
                        Duration::ZERO
                    }
                    Err(error) => failed(origin, &error),
                }
            }
            Ok(Attempt::HeldByAnother) => LEASE_INTERVAL,
            Err(error) => failed(origin, &error.into()),
        };
        tokio::select! {
            () = sleep(pause) => {}
            _ = &mut stopped => return,
        }
    }
}

fn failed(origin: &str, error: &Error) -> Duration {
    warn!(origin, "cannot read the change log: {error}");
    PAUSE_AFTER_FAILURE
}
