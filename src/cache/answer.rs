//! Who reads a missing key, and what that reader is told.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;

use super::pools::Member;
use crate::origin::LoadError;
use crate::telemetry::{DuplicateCause, Outcome};

/// Names one key of one request, in the whole proxy.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReaderId {
    pub connection: u64,
    /// The place of the reply among its connection's, and of the key among its request's.
    pub place: u64,
    pub element: u32,
}

/// What a wait would cost the reader's application.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Patience {
    /// Only the reader itself is held up.
    Full,
    /// Other threads' requests are behind it on its connection.
    Crowded,
    /// It cannot wait for a build at all.
    None,
    /// Its client has left, and wants no answer.
    Gone,
}

/// A read that found no usable value.
#[derive(Clone)]
pub struct Reader {
    pub id: ReaderId,
    /// When it found that.
    pub since: Instant,
    pub patience: Patience,
    /// Several threads use its connection, so a later write there may be another's.
    pub shares_connection: bool,
    /// It is there if the reader's library raises an error when all its connections are in use.
    pub pool: Option<Arc<Member>>,
}

impl Reader {
    /// A reader that has its connection to itself.
    pub fn alone(connection: u64, since: Instant) -> Self {
        let id = ReaderId { connection, ..ReaderId::default() };
        Self { id, since, patience: Patience::Full, shares_connection: false, pool: None }
    }
}

/// A loader gives one of the first three. Under a rule that the client fills, the proxy never sees the value.
#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    Value {
        bytes: Bytes,
        outcome: Outcome,
        /// False if the key does not hold it, so that Redis will never announce its change.
        stored: bool,
    },
    Absent,
    Failed(Failure),
    /// Someone else builds the value. This is the only answer after which another comes.
    Waiting,
    /// The key has been written, and the reader should read it again.
    Written,
    /// The reader gets nil, and others wait for its write.
    Build,
    /// The reader gets nil although a build is under way.
    Nil(DuplicateCause),
}

/// Why a reader gets no value. Each shows as one line that a client may see.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Load(Arc<LoadError>),
    /// A failure as the proxy that met it recorded it in Redis.
    #[error("{0}")]
    Recorded(Arc<str>),
    #[error("timed out waiting for another proxy's load")]
    HolderTooSlow,
    #[error("the origin is far slower than usual, and other requests wait behind this one on its connection")]
    Overdue,
    #[error("the value is not text, so no envelope can hold it")]
    NotText,
    #[error("the load was cancelled")]
    Cancelled,
}

impl From<LoadError> for Failure {
    fn from(error: LoadError) -> Self {
        Self::Load(Arc::new(error))
    }
}

type Callback = Arc<dyn Fn(Answer) + Send + Sync>;

/// Gives one reader its answers. If it is dropped before the last, as in a panic, the reader is told of a failure.
pub struct Reply(Option<Callback>);

impl Reply {
    pub fn new(callback: impl Fn(Answer) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(callback)))
    }

    pub(super) fn waiting(&self) -> Delivery {
        Delivery(self.0.clone(), Answer::Waiting)
    }

    pub(super) fn with(mut self, answer: Answer) -> Delivery {
        Delivery(self.0.take(), answer)
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        Delivery(self.0.take(), Answer::Failed(Failure::Cancelled)).send();
    }
}

/// An answer with its reader. It is sent only once the table of flights is unlocked, as the callback may use the cache.
pub struct Delivery(Option<Callback>, Answer);

impl Delivery {
    pub fn send(self) {
        if let Self(Some(callback), answer) = self {
            callback(answer);
        }
    }
}
