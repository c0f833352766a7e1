//! Chooses among the servers of a URL.
//!
//! They are tried in order, but one that does not answer holds the next up only briefly. Its attempt goes on beside
//! the later ones, since it may be merely slow and the only one that works.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::error::DbError;
use super::tls::Tls;
use crate::config::{self, Address, Database};
use crate::origin::error::SetupError;
use crate::origin::timing::connect_timeout;

/// The longest head start of one server over the next. It is enough for a login across a continent.
const MAX_HEAD_START: Duration = Duration::from_secs(1);
/// How long a server that did not answer is tried last, so that not every new connection waits for it.
const DEMOTION: Duration = Duration::from_secs(30);

/// The servers of a URL, and how each of them is reached.
pub struct Hosts {
    /// The origin's name, for the log.
    pub origin: String,
    pub database: Database,
    pub tls: Option<Tls>,
    timeout: Duration,
    demoted_until: Mutex<Vec<Option<Instant>>>,
}

/// How well a server that let us in suits the URL.
pub enum Found<C> {
    Wanted(C),
    /// It will do if no other is wanted.
    Fallback(C),
}

impl Hosts {
    /// `protocol` is offered by ALPN.
    pub fn new(
        origin: &config::Origin,
        database: &Option<Database>,
        protocol: Option<&str>,
    ) -> Result<Self, SetupError> {
        let database = database.clone().ok_or(SetupError::NoDatabase)?;
        Ok(Self {
            origin: origin.name.clone(),
            tls: Tls::new(&database, protocol)?,
            timeout: connect_timeout(origin),
            demoted_until: Mutex::new(vec![None; database.hosts.len()]),
            database,
        })
    }

    pub async fn connect<'a, C, F>(&'a self, attempt: impl Fn(&'a Address) -> F) -> Result<C, DbError>
    where
        F: Future<Output = Result<Found<C>, DbError>>,
    {
        timeout(self.timeout, self.race(attempt)).await.unwrap_or(Err(DbError::Timeout))
    }

    async fn race<'a, C, F>(&'a self, attempt: impl Fn(&'a Address) -> F) -> Result<C, DbError>
    where
        F: Future<Output = Result<Found<C>, DbError>>,
    {
        // Half of the time is left for the last server's login and for the query.
        let head_start = MAX_HEAD_START.min(self.timeout / (2 * self.database.hosts.len() as u32));
        // The URL's `connect_timeout` counts for each server.
        let host_timeout = self.database.connect_timeout.unwrap_or(self.timeout).min(self.timeout);
        let start = |at: usize| {
            let attempt = timeout(host_timeout, attempt(&self.database.hosts[at]));
            async move { (at, attempt.await.unwrap_or(Err(DbError::Timeout))) }
        };
        let (mut order, mut attempts) = (self.order().into_iter(), FuturesUnordered::new());
        let (mut fallback, mut failure) = (None, DbError::Timeout);
        loop {
            let started = order.next();
            attempts.extend(started.map(start));
            tokio::select! {
                biased;
                ended = attempts.next() => match ended {
                    None => return fallback.ok_or(failure),
                    Some((at, Ok(Found::Wanted(connection)))) => {
                        self.demoted_until.lock()[at] = None;
                        return Ok(connection);
                    }
                    Some((_, Ok(Found::Fallback(connection)))) => fallback = fallback.or(Some(connection)),
                    // A server's refusal says more than another server's silence.
                    Some((_, Err(_))) if failure.sqlstate().is_some() => {}
                    Some((_, Err(error))) => failure = error,
                },
                () = sleep(head_start), if started.is_some() || fallback.is_some() => match started {
                    Some(at) => self.demoted_until.lock()[at] = Some(Instant::now() + DEMOTION),
                    None => return fallback.ok_or(failure),
                },
            }
        }
    }

    fn order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.database.hosts.len()).collect();
        if self.database.shuffle_hosts {
            fastrand::shuffle(&mut order);
        }
        let (demoted_until, now) = (self.demoted_until.lock(), Instant::now());
        order.sort_by_key(|at| demoted_until[*at].is_some_and(|until| now < until));
        order
    }
}
