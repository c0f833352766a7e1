//! The row-based binary logs of MySQL and MariaDB.

mod cascades;
mod catalog;
mod rows;
mod server;
mod stream;
mod transactions;
mod visibility;

use std::convert::Infallible;

use tokio::task::coop::consume_budget;

use super::decode::Malformed;
use super::decode::binlog::{Body, Decoder, Event, Unpacker};
use super::error::{Error, in_time};
use super::finding::Finding;
use super::log::{Inspection, Log, Position, Server, Sink};
use super::plan::Plan;
use crate::config;
use crate::origin::mysql::Connection;
use catalog::Catalog;
use stream::Stream;
use transactions::Transactions;
use visibility::Commit;

pub struct Mysql;

impl Log for Mysql {
    type Connection = Connection;
    type Catalog = Catalog;
    type Commit = Commit;
    type Stream = Stream;

    async fn connect(origin: &config::Origin, server: Server) -> Result<Connection, Error> {
        server::connect(origin, server).await
    }

    async fn inspect(
        plan: &Plan,
        loads: &mut Connection,
        source: &mut Connection,
    ) -> Result<Inspection<Catalog>, Error> {
        let mut inspection = catalog::inspect(plan, loads).await?;
        let findings = server::inspect(source, inspection.catalog.schemas().collect()).await?;
        inspection.findings.splice(..0, findings);
        Ok(inspection)
    }

    async fn test_login(origin: &config::Origin) -> Result<Option<Finding>, Error> {
        let mut source = Self::connect(origin, Server::Source).await?;
        if !server::is_logging(&mut source).await? {
            return Ok(None);
        }
        match Self::open(origin, None).await {
            Err(error) if server::is_denial(&error) => server::missing_grant(&mut source).await.map(Some),
            opened => opened.map(|_| None),
        }
    }

    async fn open(origin: &config::Origin, saved: Option<&Position>) -> Result<(Stream, Position), Error> {
        Stream::open(in_time(Self::connect(origin, Server::Source)).await?, saved).await
    }

    async fn end(
        _: &config::Origin,
        source: &mut Connection,
        last: &Position,
    ) -> Result<(Position, Commit), Error> {
        let latest = stream::latest_commit(source).await?;
        // After `RESET MASTER`, MariaDB leaves the stream waiting at its old place.
        if latest.end.server != last.server || latest.end.is_before(last) {
            return Err(Error::position_lost(Error::OtherLog));
        }
        Ok((latest.end.clone(), latest))
    }

    /// The binary log covers every table at all times.
    async fn early_writers(
        _: &Stream,
        _: &mut Connection,
        _: &Catalog,
        _: &[usize],
    ) -> Result<Vec<Commit>, Error> {
        Ok(Vec::new())
    }

    async fn read(
        mut stream: Stream,
        plan: &Plan,
        catalog: &Catalog,
        sink: Sink<'_, Commit>,
    ) -> Result<Infallible, Error> {
        let (mut decoder, mut transactions) =
            (Decoder::default(), Transactions::new(plan, catalog, stream.start().clone()));
        // After an event whose very outline is wrong, it is not known where transactions end.
        let lost = |error: Malformed| Error::position_lost(error);
        loop {
            let bytes = stream.next_event().await?;
            let event = decoder.decode(&bytes).map_err(lost)?;
            let compressed = if let Ok(Body::Compressed(events)) = event.body { Some(events) } else { None };
            deliver(event, &mut transactions, &sink).await;
            if let Some(compressed) = compressed {
                let mut events = Unpacker::new(compressed).map_err(lost)?;
                while let Some(event) = events.next_event().map_err(lost)? {
                    deliver(event, &mut transactions, &sink).await;
                }
            }
        }
    }

    async fn clean_up_after(_: &config::Origin, error: Error) -> Error {
        error
    }

    async fn are_visible(
        origin: &config::Origin,
        loads: &mut Connection,
        commits: &[Commit],
    ) -> Result<bool, Error> {
        visibility::are_visible(origin, loads, commits).await
    }
}

async fn deliver(event: Event<'_>, transactions: &mut Transactions<'_>, sink: &Sink<'_, Commit>) {
    if let Some(transaction) = transactions.read(event) {
        sink.send(transaction).await;
    }
    // Events that are already buffered arrive without a wait, and must not keep the other stages from running.
    consume_budget().await;
}
