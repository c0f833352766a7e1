//! PostgreSQL's log, by streaming logical replication with the built-in `pgoutput`.

mod catalog;
mod server;
mod slot;
mod stream;
mod transactions;
mod visibility;

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{MissedTickBehavior, interval};

use super::decode::pgoutput;
use super::error::{Error, in_time};
use super::finding::{Effect, Finding};
use super::log::{Inspection, Log, Position, Server, Sink};
use super::plan::Plan;
use crate::config;
use crate::origin::postgres::{Connection, Connector};
use catalog::Catalog;
use stream::Stream;
use transactions::Transactions;
use visibility::Commit;

/// A fast shutdown waits for the last position to be confirmed, so this is short.
const STATUS_INTERVAL: Duration = Duration::from_millis(250);

pub struct Postgres;

impl Log for Postgres {
    type Connection = Connection;
    type Catalog = Catalog;
    type Commit = Commit;
    type Stream = Stream;

    async fn connect(origin: &config::Origin, server: Server) -> Result<Connection, Error> {
        let connector = match server {
            Server::Loads => Connector::new(origin, &origin.database)?,
            Server::Source => Connector::new(origin, &origin.changes.database)?,
        };
        Ok(connector.connect(&[]).await?)
    }

    async fn inspect(
        plan: &Plan,
        loads: &mut Connection,
        source: &mut Connection,
    ) -> Result<Inspection<Catalog>, Error> {
        let mut findings = server::inspect(&plan.origin, loads, source).await?;
        let mut inspection = catalog::inspect(plan, loads).await?;
        findings.append(&mut inspection.findings);
        Ok(Inspection { findings, ..inspection })
    }

    async fn test_login(origin: &config::Origin) -> Result<Option<Finding>, Error> {
        match slot::connect(origin).await {
            Err(error) if error.sqlstate() == Some(slot::INSUFFICIENT_PRIVILEGE) => {
                let user = server::current_user(&mut Self::connect(origin, Server::Source).await?).await?;
                let finding =
                    Finding::new(Effect::NoReading, format!("the user {user} may not read the log"));
                Ok(Some(finding.remedy(format!("ALTER ROLE {user} REPLICATION;"))))
            }
            connected => connected.map(|_| None),
        }
    }

    async fn open(origin: &config::Origin, saved: Option<&Position>) -> Result<(Stream, Position), Error> {
        let stream = slot::open(origin, saved).await?;
        let start = stream.start().clone();
        Ok((stream, start))
    }

    async fn end(
        origin: &config::Origin,
        source: &mut Connection,
        last: &Position,
    ) -> Result<(Position, Commit), Error> {
        let lsn = slot::end_of_log(origin, source).await?;
        Ok((Position { offset: lsn, ..last.clone() }, Commit { xid: None, lsn }))
    }

    async fn early_writers(
        stream: &Stream,
        source: &mut Connection,
        catalog: &Catalog,
        tables: &[usize],
    ) -> Result<Vec<Commit>, Error> {
        // The server makes a slot only once the open transactions have ended.
        if stream.has_new_slot() || tables.is_empty() {
            return Ok(Vec::new());
        }
        visibility::early_writers(source, catalog.relations_of(tables)).await
    }

    async fn read(
        mut stream: Stream,
        plan: &Plan,
        catalog: &Catalog,
        sink: Sink<'_, Commit>,
    ) -> Result<Infallible, Error> {
        let transactions = Transactions::new(plan, catalog, stream.start().clone());
        let Err(error) = pump(stream.connection()?, transactions, &sink).await;
        stream.close();
        Err(error)
    }

    async fn clean_up_after(origin: &config::Origin, error: Error) -> Error {
        slot::drop_if_unusable(origin, error).await
    }

    async fn are_visible(
        _: &config::Origin,
        loads: &mut Connection,
        commits: &[Commit],
    ) -> Result<bool, Error> {
        visibility::are_visible(loads, commits).await
    }
}

/// Reads messages while the sink has room, and reports the saved position all the while.
///
/// Silence is no failure: the server says nothing while it works through a large transaction on another table, and
/// would only begin that again. A stream that has died is noticed by [`slot::end_of_log`].
async fn pump(
    connection: &mut Connection,
    mut transactions: Transactions<'_>,
    sink: &Sink<'_, Commit>,
) -> Result<Infallible, Error> {
    let mut status = interval(STATUS_INTERVAL);
    status.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        let message = tokio::select! {
            message = connection.read_copy() => message?.ok_or(Error::StreamEnded)?,
            _ = status.tick() => {
                report(connection, sink).await?;
                continue;
            }
        };
        if let Some(transaction) = transactions.read(pgoutput::decode(&message)) {
            let mut sent = std::pin::pin!(sink.send(transaction));
            loop {
                tokio::select! {
                    () = &mut sent => break,
                    _ = status.tick() => report(connection, sink).await?,
                }
            }
        }
        // Messages that are already buffered arrive without a wait, and must not keep the other stages from running.
        tokio::task::coop::consume_budget().await;
    }
}

async fn report(connection: &mut Connection, sink: &Sink<'_, Commit>) -> Result<(), Error> {
    // The server takes 0 as no position.
    let update = pgoutput::status_update(sink.saved().map_or(0, |position| position.offset));
    in_time(connection.write_copy(&update)).await
}
