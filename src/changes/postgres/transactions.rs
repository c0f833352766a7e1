//! Turns the messages of `pgoutput` into transactions.

use foldhash::HashMap;

use super::catalog::{Catalog, Column, Spelling};
use super::visibility::Commit;
use crate::changes::decode::Malformed;
use crate::changes::decode::binlog_value::windows_1252;
use crate::changes::decode::pgoutput::{self, Cell, Message};
use crate::changes::log::{Change, Position, Transaction};
use crate::changes::plan::Plan;
use crate::changes::stale::Stale;
use crate::changes::value::Value;
use crate::telemetry::ClearCause;

pub struct Transactions<'a> {
    plan: &'a Plan,
    catalog: &'a Catalog,
    position: Position,
    /// The columns of each followed relation as the stream last described them, by its oid.
    relations: HashMap<u32, Vec<pgoutput::Column>>,
    /// The transaction being read, and what it has done so far.
    xid: Option<u32>,
    rows: u64,
    stale: Stale,
}

impl<'a> Transactions<'a> {
    pub fn new(plan: &'a Plan, catalog: &'a Catalog, position: Position) -> Self {
        Self {
            plan,
            catalog,
            position,
            relations: HashMap::default(),
            xid: None,
            rows: 0,
            stale: Stale::default(),
        }
    }

    /// Returns the transaction that this message ends, if any.
    pub fn read(&mut self, message: Result<Message<'_>, Malformed>) -> Option<Transaction<Commit>> {
        match message {
            // Following the server through other tables' and databases' changes lets it remove that WAL.
            Ok(Message::Keepalive { lsn }) if self.xid.is_none() && lsn > self.position.offset => {
                return Some(self.end_at(lsn, None));
            }
            Ok(Message::Commit { end_lsn, time }) => {
                let commit = Commit { xid: self.xid.take(), lsn: end_lsn };
                let (rows, stale) = (std::mem::take(&mut self.rows), std::mem::take(&mut self.stale));
                return Some(
                    self.end_at(end_lsn, (!stale.is_empty()).then_some(Change { commit, time, rows, stale })),
                );
            }
            Ok(Message::Begin { xid }) => self.xid = Some(xid),
            Ok(Message::Relation { oid, columns }) if !self.catalog.tables_of(oid).is_empty() => {
                self.relations.insert(oid, columns);
            }
            Ok(Message::Insert { oid, new }) => self.add(oid, Tuples::Insert(&new)),
            Ok(Message::Update { oid, old, new }) => self.add(oid, Tuples::Update(old.as_deref(), &new)),
            Ok(Message::Delete { oid, old }) => self.add(oid, Tuples::Delete(&old)),
            Ok(Message::Truncate { oids }) => {
                for &table in oids.into_iter().flat_map(|oid| self.catalog.tables_of(oid)) {
                    self.stale.clear_table(self.plan, table, ClearCause::Truncate);
                }
            }
            Ok(Message::Keepalive { .. } | Message::Relation { .. } | Message::Note) => {}
            Err(Malformed) => self.stale.clear_all(self.plan, ClearCause::Undecodable),
        }
        None
    }

    fn end_at(&mut self, lsn: u64, change: Option<Change<Commit>>) -> Transaction<Commit> {
        self.position.offset = lsn;
        Transaction { end: self.position.clone(), change }
    }

    fn add(&mut self, oid: u32, tuples: Tuples<'_>) {
        let tables = self.catalog.tables_of(oid);
        self.rows += u64::from(!tables.is_empty());
        let sent = self.relations.get(&oid).map_or(&[][..], Vec::as_slice);
        for &table in tables {
            let values = self.catalog.columns(table).iter().map(|column| {
                column
                    .as_ref()
                    .and_then(|column| tuples.values(column, sent))
                    .unwrap_or((Value::Unknown, Value::Unknown))
            });
            let (old, new): (Vec<_>, Vec<_>) = values.unzip();
            self.stale.add_row(self.plan, table, &new);
            if old != new {
                self.stale.add_row(self.plan, table, &old);
            }
        }
    }
}

enum Tuples<'a> {
    Insert(&'a [Cell<'a>]),
    Update(Option<&'a [Cell<'a>]>, &'a [Cell<'a>]),
    Delete(&'a [Cell<'a>]),
}

impl Tuples<'_> {
    /// A column's old and new value. Where the row has only one version, both are that one's.
    fn values(&self, column: &Column, sent: &[pgoutput::Column]) -> Option<(Value, Value)> {
        let at = sent.iter().position(|sent| sent.name == column.name)?;
        let has_old_value = column.has_old_value && sent[at].in_identity;
        let old_in =
            |tuple: &[Cell<'_>]| if has_old_value { value(tuple.get(at), column) } else { Value::Unknown };
        Some(match *self {
            Self::Insert(new) => (value(new.get(at), column), value(new.get(at), column)),
            Self::Delete(old) => (old_in(old), old_in(old)),
            Self::Update(Some(old), new) if new.get(at) == Some(&Cell::Unchanged) => {
                (old_in(old), old_in(old))
            }
            // Without an old row, the columns of the replica identity are as they were.
            Self::Update(old, new) => (old_in(old.unwrap_or(new)), value(new.get(at), column)),
        })
    }
}

fn value(cell: Option<&Cell<'_>>, column: &Column) -> Value {
    let text = match cell {
        Some(Cell::Text(bytes)) if column.is_windows_1252 => windows_1252(bytes),
        Some(Cell::Text(bytes)) => String::from_utf8(bytes.to_vec()).ok(),
        Some(Cell::Null) => return Value::Null,
        Some(Cell::Unchanged) | None => None,
    };
    let Some(text) = text else { return Value::Unknown };
    match column.spelling {
        Spelling::Plain => Value::Text(text),
        Spelling::Padded => Value::Text(text.trim_end_matches(' ').into()),
        Spelling::AnyCase => Value::AnyCase(text),
        Spelling::Ambiguous => Value::Ambiguous(text),
    }
}
