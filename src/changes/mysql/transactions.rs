//! Turns the events of a binary log into transactions.

use std::collections::VecDeque;
use std::mem::take;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;

use super::catalog::Catalog;
use super::rows::MappedTable;
use super::visibility::Commit;
use crate::changes::decode::Malformed;
use crate::changes::decode::binlog::{Body, Event};
use crate::changes::decode::statement::{Kind, Statement};
use crate::changes::log::{Change, Position, Transaction};
use crate::changes::plan::Plan;
use crate::changes::stale::{MAX_WEIGHT, Stale};
use crate::telemetry::ClearCause;

/// More XA transactions than are ever prepared at once. The commit of one that was forgotten clears the rules.
const MAX_PREPARED: usize = 1024;

pub struct Transactions<'a> {
    plan: &'a Plan,
    catalog: &'a Catalog,
    /// Where the last event ended.
    position: Position,
    current: Current<'a>,
    /// XA transactions whose rows are logged, but which have not been committed, with the oldest first.
    prepared: VecDeque<Prepared>,
}

/// The transaction being read.
#[derive(Default)]
struct Current<'a> {
    state: State,
    gtid: Option<String>,
    xa: Option<String>,
    /// By the id that row events refer to. Each statement maps its tables anew.
    tables: HashMap<u64, MappedTable<'a>>,
    rows: u64,
    stale: Stale,
}

#[derive(Default, PartialEq)]
enum State {
    #[default]
    Outside,
    /// After a GTID. Unless BEGIN comes next, one statement is the whole transaction.
    Announced,
    /// Only a commit or a prepare ends it.
    Open,
}

struct Prepared {
    id: String,
    rows: u64,
    stale: Stale,
}

impl<'a> Transactions<'a> {
    pub fn new(plan: &'a Plan, catalog: &'a Catalog, position: Position) -> Self {
        Self { plan, catalog, position, current: Current::default(), prepared: VecDeque::new() }
    }

    /// Returns the transaction that this event ends, if any.
    pub fn read(&mut self, event: Event<'_>) -> Option<Transaction<Commit>> {
        // One transaction can make a file longer than the 32 bits of an event's position.
        let length = event.end.map_or(0, |end| end.wrapping_sub(self.position.offset as u32).cast_signed());
        self.position.offset += u64::try_from(length).unwrap_or(0);
        match event.body {
            Ok(Body::Rotate { file, offset }) => {
                self.position =
                    Position { server: take(&mut self.position.server), file, file_time: 0, offset };
            }
            Ok(Body::FileStart) => self.position.file_time = event.timestamp,
            Ok(Body::Gtid { gtid, open }) => {
                (self.current.gtid, self.current.state) =
                    (gtid, if open { State::Open } else { State::Announced });
            }
            Ok(Body::Query { database, text, is_utf8 }) => {
                self.read_statement(&database, &Statement::new(text, is_utf8))
            }
            Ok(Body::TableMap(map)) => {
                self.current.tables.insert(map.id, MappedTable::new(self.plan, self.catalog, map));
            }
            Ok(Body::Rows(rows)) => match self.current.tables.get(&rows.table_id) {
                Some(table) => self.current.rows += table.add_rows(rows, &mut self.current.stale),
                None => self.clear_all(ClearCause::Undecodable),
            },
            Ok(Body::UnreadableRows { table_id }) => match self.current.tables.get(&table_id) {
                Some(table) => table.add_unknown_rows(&mut self.current.stale),
                None => self.clear_all(ClearCause::Undecodable),
            },
            Ok(Body::Commit) => self.current.state = State::Outside,
            Ok(Body::Prepare) => self.prepare(),
            Ok(Body::UnknownChange) | Err(Malformed) => {
                self.clear_all(ClearCause::Undecodable);
                self.end_unless_open();
            }
            Ok(Body::Compressed(_) | Body::Note) => {}
        }
        (self.current.state == State::Outside).then(|| self.finish(event.timestamp))
    }

    fn finish(&mut self, timestamp: u64) -> Transaction<Commit> {
        let Current { gtid, xa, rows, stale, .. } = take(&mut self.current);
        let change = (!stale.is_empty()).then(|| {
            let commit = Commit { end: self.position.clone(), gtids: gtid.unwrap_or_default(), xa };
            // The log has whole seconds. Rounding up keeps a prompt reader from showing a lag.
            Change { commit, time: SystemTime::UNIX_EPOCH + Duration::from_secs(timestamp + 1), rows, stale }
        });
        Transaction { end: self.position.clone(), change }
    }

    fn read_statement(&mut self, database: &str, statement: &Statement) {
        let is_in = |schema: &str| database.eq_ignore_ascii_case(schema) || statement.mentions(schema);
        let mut clear = |cause, concerns: &dyn Fn(&str, &str) -> bool| {
            for (index, _) in
                self.catalog.tables().filter(|(_, it)| concerns(&it.name.schema, &it.name.table))
            {
                self.current.stale.clear_table(self.plan, index, cause);
            }
        };
        let is_named = |schema: &str, table: &str| is_in(schema) && statement.mentions(table);
        match statement.kind() {
            Kind::Begin => self.current.state = State::Open,
            Kind::End => self.current.state = State::Outside,
            Kind::XaEnd(id) => self.current.xa = Some(id.to_owned()),
            Kind::XaCommit(id) => self.commit_prepared(id),
            Kind::XaRollback(id) => self.prepared.retain(|prepared| prepared.id != id),
            Kind::DropDatabase => clear(ClearCause::SchemaChange, &|schema, _| statement.mentions(schema)),
            Kind::Truncate => clear(ClearCause::Truncate, &is_named),
            Kind::Definition => clear(ClearCause::SchemaChange, &is_named),
            // Monitoring tools write statements to databases of their own all day, which must clear nothing.
            Kind::Write if self.catalog.schemas().any(is_in) => self.clear_all(ClearCause::Statement),
            Kind::Write | Kind::Harmless => {}
        }
        self.end_unless_open();
    }

    fn end_unless_open(&mut self) {
        if self.current.state == State::Announced {
            self.current.state = State::Outside;
        }
    }

    fn clear_all(&mut self, cause: ClearCause) {
        self.current.stale.clear_all(self.plan, cause);
    }

    /// Keeps the keys until the commit, since deleting them now would let the old rows be loaded again.
    fn prepare(&mut self) {
        let Current { xa, rows, stale, .. } = take(&mut self.current);
        self.prepared.extend(xa.map(|id| Prepared { id, rows, stale }));
        let weight =
            |all: &VecDeque<Prepared>| all.iter().map(|prepared| prepared.stale.weight()).sum::<usize>();
        while self.prepared.len() > MAX_PREPARED || weight(&self.prepared) > MAX_WEIGHT {
            self.prepared.pop_front();
        }
    }

    fn commit_prepared(&mut self, id: &str) {
        self.current.xa = Some(id.to_owned());
        match self
            .prepared
            .iter()
            .position(|prepared| prepared.id == id)
            .and_then(|at| self.prepared.remove(at))
        {
            Some(prepared) => (self.current.rows, self.current.stale) = (prepared.rows, prepared.stale),
            // It was prepared before this reader began.
            None => self.clear_all(ClearCause::UnknownKeys),
        }
    }
}
