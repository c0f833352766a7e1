//! What readers are told, and the callbacks that tell them.

use std::sync::Arc;

use bytes::Bytes;

use crate::origin::LoadError;
use crate::telemetry::Outcome;

/// What a reader of a rule with a loader gets in the end, having found no usable value.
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

/// What a reader of a rule that the client fills is told. All but `Waiting` are final.
#[derive(Debug, Clone, PartialEq)]
pub enum Fill {
    /// Someone else builds the value, and this reader waits for it.
    Waiting,
    /// This reader gets nil and is expected to write the key.
    Build,
    Value(Bytes),
    /// This reader gets what Redis gave it, and nobody waits for it.
    Miss,
}

/// Gives one reader its answer. If it is dropped instead, as in a panic, the reader is told that its load failed.
pub struct LoadReply(Option<Box<dyn FnOnce(Answer) + Send>>);

impl LoadReply {
    pub fn new(callback: impl FnOnce(Answer) + Send + 'static) -> Self {
        Self(Some(Box::new(callback)))
    }

    fn send(&mut self, answer: Answer) {
        if let Some(callback) = self.0.take() {
            callback(answer);
        }
    }
}

impl Drop for LoadReply {
    fn drop(&mut self) {
        self.send(Answer::Failed(Failure::Cancelled));
    }
}

type FillCallback = Arc<dyn Fn(Fill) + Send + Sync>;

/// The same for a rule that the client fills. If it is dropped, the reader gets [`Fill::Miss`].
pub struct FillReply(Option<FillCallback>);

impl FillReply {
    pub fn new(callback: impl Fn(Fill) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(callback)))
    }

    /// Lets go of a reader that wants no answer any more.
    pub(super) fn dismiss(mut self) {
        self.0 = None;
    }

    fn send(&mut self, fill: Fill) {
        if let Some(callback) = self.0.take() {
            callback(fill);
        }
    }
}

impl Drop for FillReply {
    fn drop(&mut self) {
        self.send(Fill::Miss);
    }
}

/// An answer with its reader. It is sent only once the table of flights is unlocked, as the callback may use the cache.
pub struct Delivery(Addressed);

enum Addressed {
    Load(LoadReply, Answer),
    Fill(FillReply, Fill),
    Waiting(Option<FillCallback>),
}

impl Delivery {
    pub(super) fn load(reply: LoadReply, answer: Answer) -> Self {
        Self(Addressed::Load(reply, answer))
    }

    pub(super) fn fill(reply: FillReply, fill: Fill) -> Self {
        Self(Addressed::Fill(reply, fill))
    }

    pub(super) fn waiting(reply: &FillReply) -> Self {
        Self(Addressed::Waiting(reply.0.clone()))
    }

    pub fn send(self) {
        match self.0 {
            Addressed::Load(mut reply, answer) => reply.send(answer),
            Addressed::Fill(mut reply, fill) => reply.send(fill),
            Addressed::Waiting(callback) => callback.iter().for_each(|callback| callback(Fill::Waiting)),
        }
    }
}
