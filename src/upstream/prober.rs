//! Asks a server quick questions, and learns from them whether it is slow or its connections are dead.
//!
//! A host that vanishes sends no reset, so its connections just stay silent, as those of a frozen server do. The two
//! differ afterwards: a server that thaws answers the old connections as well as a new one.

use std::sync::Arc;
use std::time::Duration;

use bb8_redis::redis::{Cmd, Value};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use super::endpoint::{Endpoint, Obsolete};
use super::error::CallError;
use super::multiplexed::Asking;
use super::pool::{Pools, Purpose};

/// A server that was only slow answers all its connections at about the same time, well within this.
const LATE_REPLY_GRACE: Duration = Duration::from_secs(2);

type Reply = Result<Value, CallError>;

pub(super) struct Prober {
    endpoint: Arc<Endpoint>,
    pools: Arc<Pools>,
    /// The reply to the first probe that timed out, which keeps its connection open.
    overdue: Mutex<Option<BoxFuture<'static, Reply>>>,
}

impl Prober {
    pub fn new(endpoint: Arc<Endpoint>, pools: Arc<Pools>) -> Arc<Self> {
        Arc::new(Self { endpoint, pools, overdue: Mutex::default() })
    }

    /// The probe is a task of its own, so that silence is noticed even if the caller takes another server's answer.
    pub async fn ask(self: &Arc<Self>, command: Cmd) -> Reply {
        tokio::spawn(self.clone().run(command)).await.unwrap_or(Err(CallError::Silent))
    }

    async fn run(self: Arc<Self>, command: Cmd) -> Reply {
        // The deadline is later than that of a connect, so that a connect that times out is reported as such.
        let deadline = Instant::now() + self.endpoint.dialer().timeout() * 3 / 2;
        let reply = match self.send(command.clone(), deadline).await {
            // Redis may have closed the connection for being idle.
            Err(CallError::Lost { .. }) => self.send(command, deadline).await,
            reply => reply,
        };
        if reply.as_ref().err().is_none_or(CallError::is_reply)
            && let Some(overdue) = self.overdue.lock().take()
        {
            let endpoint = self.endpoint.clone();
            tokio::spawn(async move {
                if timeout(LATE_REPLY_GRACE, overdue).await.is_err() {
                    endpoint.obsolete().send_replace(Some(Obsolete::ConnectionsDead));
                }
            });
        }
        reply
    }

    async fn send(&self, command: Cmd, deadline: Instant) -> Reply {
        let pool = self.pools.get(Purpose::Probe, 0);
        let checked_out = timeout_at(deadline, pool.check_out()).await.map_err(|_| CallError::Silent)??;
        let connection = checked_out.connection().clone();
        let mut reply = async move { connection.exchange(Asking::No, &command).await }.boxed();
        timeout_at(deadline, &mut reply).await.unwrap_or_else(|_| {
            // This connection may stay silent for good, so the next probe needs a new one.
            self.pools.discard(&pool);
            self.overdue.lock().get_or_insert(reply);
            Err(CallError::Silent)
        })
    }
}
