//! One Redis server, and the pooled connections for the proxy's own commands to it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bb8_redis::bb8::{ManageConnection, Pool};
use bb8_redis::redis::{Cmd, FromRedisValue};
use foldhash::HashMap;
use parking_lot::Mutex;

use super::{CallError, Control, Dialer, Protocol};
use crate::config::{Address, Credentials};

/// Callers that arrive this soon after a failed connect wait, and share the next one.
const REDIAL_AFTER: Duration = Duration::from_millis(15);

pub struct Node {
    /// Unique in the process. A name that now leads to another server gets a new node.
    pub id: u64,
    pub address: Address,
    pub(super) dialer: Arc<Dialer>,
    pub(super) credentials: Option<Credentials>,
    pools: Mutex<HashMap<u32, Pool<Manager>>>,
}

impl Node {
    pub fn new(address: Address, dialer: Arc<Dialer>, credentials: Option<Credentials>) -> Arc<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Arc::new(Self { id, address, dialer, credentials, pools: Mutex::default() })
    }

    /// The connection to a database. It is multiplexed, so the pool holds one and lends out copies.
    pub async fn control(self: &Arc<Self>, db: u32) -> Result<Control, CallError> {
        let build = || {
            let pool = Pool::builder().max_size(1).max_lifetime(None).idle_timeout(None);
            pool.connection_timeout(self.dialer.timeout * 3)
                .build_unchecked(Manager { node: Arc::downgrade(self), db })
        };
        let pool = self.pools.lock().entry(db).or_insert_with(build).clone();
        let asked = Instant::now();
        loop {
            let Attempt { result, ended } = pool.get().await.map_err(|_| CallError::Silent)?.clone();
            // A failure from before the question says nothing of the server now.
            if result.is_ok() || ended >= asked {
                return result;
            }
            tokio::time::sleep_until((ended + REDIAL_AFTER).into()).await;
        }
    }

    pub async fn call<T: FromRedisValue>(self: &Arc<Self>, db: u32, command: &Cmd) -> Result<T, CallError> {
        self.control(db).await?.call(command).await
    }
}

struct Manager {
    node: Weak<Node>,
    db: u32,
}

/// A failed connect is pooled like a connection, since the pool would report it only as a time-out.
#[derive(Clone)]
struct Attempt {
    result: Result<Control, CallError>,
    ended: Instant,
}

impl ManageConnection for Manager {
    type Connection = Attempt;
    type Error = CallError;

    async fn connect(&self) -> Result<Attempt, CallError> {
        let node = self.node.upgrade().ok_or(CallError::Lost)?;
        let result = Control::open(&node, Protocol::Resp2 { db: self.db }).await;
        // A server that hangs up at once would otherwise be dialled again and again for one caller.
        let result =
            result.and_then(|control| if control.is_broken() { Err(CallError::Lost) } else { Ok(control) });
        Ok(Attempt { result, ended: Instant::now() })
    }

    async fn is_valid(&self, attempt: &mut Attempt) -> Result<(), CallError> {
        if self.has_broken(attempt) { Err(CallError::Lost) } else { Ok(()) }
    }

    fn has_broken(&self, attempt: &mut Attempt) -> bool {
        attempt.result.as_ref().map_or_else(|_| attempt.ended.elapsed() > REDIAL_AFTER, Control::is_broken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_server_that_is_back_is_not_reported_by_the_failure_before() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("redis.sock");
        let dialer = Dialer::plain(Duration::from_secs(5));
        let node = Node::new(Address::Unix(path.clone()), Arc::new(dialer), None);
        assert!(matches!(node.control(0).await, Err(CallError::Unreachable(_))));
        let _listener = std::os::unix::net::UnixListener::bind(path).unwrap();
        assert_eq!(node.control(0).await.err().map(|error| error.to_string()), None);
    }
}
