//! What the reader needs of a database. `postgres` and `mysql` provide it.

use std::convert::Infallible;
use std::str::FromStr;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc, watch};

use super::error::Error;
use super::finding::{Effect, Finding};
use super::plan::Plan;
use super::stale::{KEY_WEIGHT, MAX_WEIGHT, Stale};
use crate::config;
use crate::origin::Rows;

pub trait Log: Sized + 'static {
    /// A connection for ordinary queries.
    type Connection: Send;
    /// What must be known of the tables to decode their rows.
    type Catalog: PartialEq + Send + Sync;
    /// Names a commit to the server that loads use.
    type Commit: Send + Sync;
    /// A connection on which the log is arriving.
    type Stream: Send + Sync;

    fn connect(
        origin: &config::Origin,
        server: Server,
    ) -> impl Future<Output = Result<Self::Connection, Error>> + Send;

    /// Tests the requirements and reads the tables' definitions. It changes nothing.
    fn inspect(
        plan: &Plan,
        loads: &mut Self::Connection,
        source: &mut Self::Connection,
    ) -> impl Future<Output = Result<Inspection<Self::Catalog>, Error>> + Send;

    /// Tests whether the user may read the log, which only an attempt shows. It changes nothing.
    fn test_login(origin: &config::Origin) -> impl Future<Output = Result<Option<Finding>, Error>> + Send;

    /// Starts the stream at `saved` if it can, and otherwise wherever the log allows. Also returns where that is.
    fn open(
        origin: &config::Origin,
        saved: Option<&Position>,
    ) -> impl Future<Output = Result<(Self::Stream, Position), Error>> + Send;

    /// Where the log ends now, and a commit that is visible only once all before that is. It fails if the server shows
    /// that the stream cannot get there from `last`, which is where it started or where the log last ended.
    fn end(
        origin: &config::Origin,
        source: &mut Self::Connection,
        last: &Position,
    ) -> impl Future<Output = Result<(Position, Self::Commit), Error>> + Send;

    /// The transactions whose writes to these tables the stream may lack, if the log did not cover the tables then.
    fn early_writers(
        stream: &Self::Stream,
        source: &mut Self::Connection,
        catalog: &Self::Catalog,
        tables: &[usize],
    ) -> impl Future<Output = Result<Vec<Self::Commit>, Error>> + Send;

    /// Sends each transaction to `sink`, until the stream fails.
    fn read(
        stream: Self::Stream,
        plan: &Plan,
        catalog: &Self::Catalog,
        sink: Sink<'_, Self::Commit>,
    ) -> impl Future<Output = Result<Infallible, Error>> + Send;

    /// Removes from the server whatever would make the next stream fail as this one did. It is apart from
    /// [`Self::read`], which is cancelled as soon as [`Self::end`] sees that the stream has died.
    fn clean_up_after(origin: &config::Origin, error: Error) -> impl Future<Output = Error> + Send;

    /// Whether a query on this server would now see all these commits.
    fn are_visible(
        origin: &config::Origin,
        loads: &mut Self::Connection,
        commits: &[Self::Commit],
    ) -> impl Future<Output = Result<bool, Error>> + Send;
}

#[derive(Clone, Copy)]
pub enum Server {
    /// The origin's `url`, which may be a replica or a pooler.
    Loads,
    /// The server whose log is read, with the login in `changes`.
    Source,
}

#[derive(PartialEq)]
pub struct Inspection<Catalog> {
    pub findings: Vec<Finding>,
    pub catalog: Catalog,
    /// See [`Plan::fingerprints`].
    pub table_versions: Vec<String>,
}

impl<Catalog> Inspection<Catalog> {
    pub fn require_readable(&self) -> Result<(), Error> {
        let fatal = self.findings.iter().find(|finding| finding.effect() == Effect::NoReading);
        fatal.map_or(Ok(()), |finding| Err(Error::Unmet(finding.clone())))
    }

    /// Whether every change of the rule's tables reaches the log.
    pub fn covers(&self, plan: &Plan, rule: usize) -> bool {
        !plan.tables_of(rule).any(|table| self.findings.iter().any(|finding| finding.hides(table)))
    }
}

/// A place between two transactions in a log.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// Tells logs apart, since an offset means nothing after a failover.
    pub server: String,
    /// Empty for PostgreSQL, whose offsets run through all its files.
    pub file: String,
    /// When the file was begun, in seconds since 1970, since a log that is reset uses its names again. 0 if not known.
    #[serde(default)]
    pub file_time: u64,
    pub offset: u64,
}

impl Position {
    /// Orders places in one server's log. A file's number can outgrow its six digits.
    pub fn is_before(&self, other: &Self) -> bool {
        (self.file.len(), &self.file, self.offset) < (other.file.len(), &other.file, other.offset)
    }
}

pub struct Transaction<Commit> {
    pub end: Position,
    /// `None` if the log moved on without changing anything that a rule follows.
    pub change: Option<Change<Commit>>,
}

pub struct Change<Commit> {
    pub commit: Commit,
    pub time: SystemTime,
    /// How many rows of the rules' tables it changed.
    pub rows: u64,
    pub stale: Stale,
}

/// A transaction that waits to be invalidated, and its share of the memory allowed for those.
pub type Queued<'a, Commit> = (Transaction<Commit>, SemaphorePermit<'a>);

/// Where a stream puts its transactions, and learns how far they are dealt with.
pub struct Sink<'a, Commit> {
    queue: mpsc::UnboundedSender<Queued<'a, Commit>>,
    room: &'a Semaphore,
    saved: watch::Receiver<Option<Position>>,
}

impl<'a, Commit> Sink<'a, Commit> {
    /// `room` must have [`MAX_WEIGHT`] permits.
    pub fn new(
        room: &'a Semaphore,
        saved: watch::Receiver<Option<Position>>,
    ) -> (Self, mpsc::UnboundedReceiver<Queued<'a, Commit>>) {
        let (queue, receiver) = mpsc::unbounded_channel();
        (Self { queue, room, saved }, receiver)
    }

    /// Waits while the queue is full, so that a backlog stays in the database's log.
    pub async fn send(&self, transaction: Transaction<Commit>) {
        let keys = transaction.change.as_ref().map_or(0, |change| change.stale.weight());
        // The transaction itself takes about as much memory as ten keys.
        let weight = (keys + 10 * KEY_WEIGHT).min(MAX_WEIGHT);
        // The semaphore is never closed, and the receiver is dropped only together with the stream.
        if let Ok(permit) = self.room.acquire_many(weight as u32).await {
            let _ = self.queue.send((transaction, permit));
        }
    }

    /// The position last saved in Redis. The database may forget its log before that.
    pub fn saved(&self) -> Option<Position> {
        self.saved.borrow().clone()
    }
}

/// The first `N` cells of the last row, with NULL as the empty text.
pub fn last_row<const N: usize>(mut rows: Rows) -> Result<[String; N], Error> {
    cells(rows.pop().ok_or(Error::UnexpectedAnswer)?)
}

pub fn cells<const N: usize>(row: Vec<Option<String>>) -> Result<[String; N], Error> {
    let cells: Vec<_> = row.into_iter().take(N).map(Option::unwrap_or_default).collect();
    cells.try_into().map_err(|_| Error::UnexpectedAnswer)
}

pub fn number<T: FromStr>(text: &str) -> Result<T, Error> {
    text.parse().map_err(|_| Error::UnexpectedAnswer)
}
