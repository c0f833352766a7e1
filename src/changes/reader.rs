//! The task that competes for one origin's lease, and reads the log whenever it wins.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::audit;
use super::error::{Error, in_time};
use super::fallback;
use super::inspect::Inspector;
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
            OriginKind::Postgres => tokio::spawn(run::<Postgres>(source, stopped)),
            _ => tokio::spawn(run::<Mysql>(source, stopped)),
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

async fn run<L: Log>(source: Source, stopped: oneshot::Receiver<()>) {
    tokio::select! {
        () = compete::<L>(&source, stopped) => {}
        never = fallback::run::<L>(&source) => match never {},
        never = audit::run(&source) => match never {},
    }
}

async fn compete<L: Log>(source: &Source, mut stopped: oneshot::Receiver<()>) {
    let origin = source.name();
    loop {
        let lease = Lease::new(source.topology().clone(), source.plan());
        let attempt = tokio::select! {
            attempt = take::<L>(source, &lease) => attempt,
            _ = &mut stopped => return lease.release(None).await,
        };
        let pause = match attempt {
            Ok(Attempt::Taken(saved)) => {
                let term = Term::new(source, &lease, saved);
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
            Ok(Attempt::HeldBy(_)) => LEASE_INTERVAL,
            Err(error) => failed(origin, &error),
        };
        tokio::select! {
            () = sleep(pause) => {}
            _ = &mut stopped => return,
        }
    }
}

/// Takes the lease if it is free, or if its holder lacks some of this proxy's rules and has no others.
async fn take<L: Log>(source: &Source, lease: &Lease) -> Result<Attempt, Error> {
    match lease.take(None).await? {
        Attempt::HeldBy(holder) if lease.outranks(&holder) => {
            // A proxy that cannot read the log must not disturb one that can.
            Inspector::<L>::connect(source.plan()).await?.inspect().await?.require_readable()?;
            if let Some(finding) = in_time(L::test_login(&source.plan().origin)).await? {
                return Err(Error::Unmet(finding));
            }
            Ok(lease.take(Some(&holder)).await?)
        }
        attempt => Ok(attempt),
    }
}

fn failed(origin: &str, error: &Error) -> Duration {
    warn!(origin, "cannot read the change log: {error}");
    PAUSE_AFTER_FAILURE
}
