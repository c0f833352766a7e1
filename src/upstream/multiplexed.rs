//! A connection on which many tasks run the proxy's own commands at once, without waiting for each other's replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bb8_redis::redis::aio::MultiplexedConnection;
use bb8_redis::redis::{self, Arg, AsyncConnectionConfig, Cmd, FromRedisValue, RedisConnectionInfo, Value};
use tokio::sync::watch;
use tokio::time::timeout;

use super::connection::Connection;
use super::error::CallError;

/// Long enough to sit out a fork or a slow script of someone else's. Redis itself answers BUSY after 5 s.
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(6);
/// The library's queue of unsent commands. Callers beyond it wait, each of which costs a further wake-up.
const QUEUE: usize = 1024;

/// A clone is another handle to the same connection, which closes with its last handle and never reconnects.
#[derive(Clone)]
pub struct Multiplexed(Arc<Shared>);

struct Shared {
    connection: MultiplexedConnection,
    in_flight: AtomicUsize,
    closed: watch::Sender<bool>,
}

/// Whether ASKING goes straight before a command, with no other caller's command between them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Asking {
    No,
    Yes,
}

impl Multiplexed {
    /// Takes over a connection that is logged in already. The library's own login hides what Redis answered.
    pub(super) async fn new(connection: Connection) -> Result<Self, CallError> {
        let info = RedisConnectionInfo::default().set_skip_set_lib_name();
        let config = AsyncConnectionConfig::new().set_response_timeout(None).set_pipeline_buffer_size(QUEUE);
        let opened =
            MultiplexedConnection::new_with_config(&info, connection.into_stream().into_io(), config);
        let (connection, driver) = opened.await.map_err(|error| CallError::lost("the login", error))?;
        let closed = watch::Sender::new(false);
        let shared = Shared { connection, in_flight: AtomicUsize::new(0), closed: closed.clone() };
        let mut closing = closed.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                () = driver => {}
                _ = closing.changed() => {}
            }
            closed.send_replace(true);
        });
        Ok(Self(Arc::new(shared)))
    }

    pub async fn call<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, CallError> {
        self.call_with(Asking::No, command).await
    }

    pub(super) async fn call_with<T: FromRedisValue>(
        &self,
        asking: Asking,
        command: &Cmd,
    ) -> Result<T, CallError> {
        let reply = timeout(REPLY_TIMEOUT, self.exchange(asking, command)).await;
        let reply = reply.unwrap_or_else(|_| {
            self.close();
            Err(CallError::Silent)
        });
        T::from_redis_value(reply?).map_err(|_| CallError::Malformed)
    }

    /// Sends a command and waits for its reply without a deadline.
    pub(super) async fn exchange(&self, asking: Asking, command: &Cmd) -> Result<Value, CallError> {
        let (mut connection, _in_flight) = (self.0.connection.clone(), InFlight::new(&self.0.in_flight));
        let reply = match asking {
            Asking::No => connection.send_packed_command(command).await,
            Asking::Yes => {
                let mut both = redis::pipe();
                both.cmd("ASKING").add_command(command.clone());
                let replies = connection.send_packed_commands(&both, 0, 2).await;
                // If ASKING itself is refused, that is the error to report.
                replies.map(|mut replies| replies.swap_remove(usize::from(replies[0] == Value::Okay)))
            }
        };
        match reply {
            Ok(Value::ServerError(error)) => {
                Err(CallError::refused(error.code(), error.details().unwrap_or_default()))
            }
            Ok(value) => Ok(value),
            Err(error) => {
                self.close();
                Err(CallError::lost(name_of(command), error))
            }
        }
    }

    /// How many commands wait for their replies.
    pub(super) fn in_flight(&self) -> usize {
        self.0.in_flight.load(Ordering::Relaxed)
    }

    pub(super) fn close(&self) {
        self.0.closed.send_replace(true);
    }

    pub(super) fn is_closed(&self) -> bool {
        *self.0.closed.borrow()
    }

    pub(super) async fn closed(&self) {
        // `self` holds a sender, so the wait cannot fail.
        let _ = self.0.closed.subscribe().wait_for(|closed| *closed).await;
    }
}

impl Drop for Shared {
    /// The library would wait for the replies to cancelled calls, which a vanished host never sends.
    fn drop(&mut self) {
        self.closed.send_replace(true);
    }
}

/// Counts a command for as long as its caller waits, even if that caller is cancelled.
struct InFlight<'a>(&'a AtomicUsize);

impl<'a> InFlight<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

fn name_of(command: &Cmd) -> String {
    match command.args_iter().next() {
        Some(Arg::Simple(name)) => String::from_utf8_lossy(name).into_owned(),
        _ => "a command".into(),
    }
}
