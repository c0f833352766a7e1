//! Why a proxy stopped reading a change log. Unless it is told to stop, it tries again.

use std::time::Duration;

use super::decode::Malformed;
use super::finding::Finding;
use crate::origin::{DbError, LoadError, SetupError};
use crate::purge::PurgeError;
use crate::upstream::CallError;

/// Far longer than a query of the catalog or the gap between two heartbeats takes, even on a struggling server.
pub const DATABASE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Setup(#[from] SetupError),
    #[error(transparent)]
    Database(#[from] DbError),
    #[error("the database did not answer in time")]
    DatabaseSilent,
    #[error("the database ended the stream")]
    StreamEnded,
    #[error(
        "other readers hold both of the replication slot's names; give each fleet its own `changes.slot`"
    )]
    SlotsInUse,
    #[error(
        "the slot keeps over four times max_wal_size, as the reader is behind or a transaction stays open"
    )]
    TooMuchWal,
    #[error("the binary log was reset, or another server answers")]
    OtherLog,
    #[error("the database gave an answer of an unexpected form")]
    UnexpectedAnswer,
    #[error("{0}")]
    Unmet(Finding),
    /// The reader must forget its position, and so clear the rules when it starts again.
    #[error("it cannot be resumed, so its rules will be cleared: {0}")]
    PositionLost(Box<Error>),
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Lookup(LoadError),
    #[error(transparent)]
    Redis(#[from] CallError),
    #[error(transparent)]
    Purge(#[from] PurgeError),
    #[error("this proxy's lease on it ran out")]
    LeaseLost,
}

impl Error {
    pub fn sqlstate(&self) -> Option<&str> {
        if let Self::Database(error) = self { error.sqlstate() } else { None }
    }

    pub fn position_lost(cause: impl Into<Self>) -> Self {
        Self::PositionLost(Box::new(cause.into()))
    }
}

/// Gives an exchange with the database a deadline.
pub async fn in_time<T, E: Into<Error>>(exchange: impl Future<Output = Result<T, E>>) -> Result<T, Error> {
    tokio::time::timeout(DATABASE_PATIENCE, exchange)
        .await
        .map_err(|_| Error::DatabaseSilent)?
        .map_err(Into::into)
}
