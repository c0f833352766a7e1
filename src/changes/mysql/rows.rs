//! What the row events of one table mean for the rules.

use super::cascades::Trigger;
use super::catalog::{Catalog, Column};
use crate::changes::decode::Malformed;
use crate::changes::decode::binlog_rows::{Cell, Operation, RowChange, RowsEvent, TableMap};
use crate::changes::decode::binlog_value::{Layout, sixteen_bytes};
use crate::changes::plan::{Plan, find_column};
use crate::changes::stale::Stale;
use crate::changes::value::Value;
use crate::telemetry::ClearCause;

/// A table map, joined to the plan's tables that it concerns.
pub struct MappedTable<'a> {
    plan: &'a Plan,
    layouts: Result<Vec<Layout>, Malformed>,
    /// The plan's tables that are this one, each with its columns.
    followed: Vec<(usize, Vec<PlacedColumn<'a>>)>,
    /// The plan's tables that a change of this one cascades to.
    children: Vec<(usize, CascadesOn)>,
}

/// A column with its place in a row. `None` if the table map does not name it.
type PlacedColumn<'a> = Option<(usize, &'a Column)>;

enum CascadesOn {
    Delete,
    /// The places of the columns that are referred to. `None` if the log does not say which they are.
    Update(Option<Vec<usize>>),
}

impl<'a> MappedTable<'a> {
    pub fn new(plan: &'a Plan, catalog: &'a Catalog, map: TableMap) -> Self {
        let place = |name: &str| find_column(map.names.iter().map(String::as_str), name);
        let (mut followed, mut children) = (Vec::new(), Vec::new());
        for (index, table) in catalog.tables() {
            if table.name.is(&map.schema, &map.table) {
                let placed =
                    |column: &'a Option<Column>| column.as_ref().and_then(|it| Some((place(&it.name)?, it)));
                followed.push((index, table.columns.iter().map(placed).collect()));
            }
            let cascades = table.cascades.iter().filter(|cascade| cascade.parent.is(&map.schema, &map.table));
            children.extend(cascades.map(|cascade| match &cascade.trigger {
                Trigger::Delete => (index, CascadesOn::Delete),
                Trigger::Update(columns) => {
                    (index, CascadesOn::Update(columns.iter().map(|it| place(it)).collect()))
                }
            }));
        }
        Self { plan, layouts: map.layouts, followed, children }
    }

    /// Returns how many rows of followed tables the event changes.
    pub fn add_rows(&self, event: RowsEvent<'_>, stale: &mut Stale) -> u64 {
        if self.followed.is_empty() && self.children.is_empty() {
            return 0;
        }
        self.try_add_rows(event, stale).unwrap_or_else(|Malformed| {
            self.add_unknown_rows(stale);
            0
        })
    }

    pub fn add_unknown_rows(&self, stale: &mut Stale) {
        let tables = self.followed.iter().map(|it| it.0).chain(self.children.iter().map(|it| it.0));
        tables.for_each(|table| stale.clear_table(self.plan, table, ClearCause::Undecodable));
    }

    fn try_add_rows(&self, mut event: RowsEvent<'_>, stale: &mut Stale) -> Result<u64, Malformed> {
        let (layouts, mut count) = (self.layouts.as_ref().map_err(|error| *error)?, 0);
        while let Some(change) = event.next_row(layouts)? {
            count += u64::from(!self.followed.is_empty());
            for (table, _) in self.children.iter().filter(|(_, on)| on.is_met(event.operation, &change)) {
                stale.clear_table(self.plan, *table, ClearCause::Cascade);
            }
            for (table, columns) in &self.followed {
                let values = |cells: &[Cell<'_>], fallback: Option<&[Cell<'_>]>| -> Vec<Value> {
                    let read = |(at, column): (usize, &Column)| match (cells.get(at)?, fallback) {
                        (Cell::Omitted, Some(fallback)) => value(fallback[at], layouts[at], column),
                        (cell, _) => value(*cell, layouts[at], column),
                    };
                    columns.iter().map(|column| column.and_then(read).unwrap_or(Value::Unknown)).collect()
                };
                let old = change.old.as_deref().map(|old| values(old, None));
                // A minimal image of the new row leaves out the columns that are as they were.
                let new = change.new.as_deref().map(|new| values(new, change.old.as_deref()));
                let new = new.filter(|new| Some(new) != old.as_ref());
                old.into_iter().chain(new).for_each(|row| stale.add_row(self.plan, *table, &row));
            }
        }
        Ok(count)
    }
}

impl CascadesOn {
    fn is_met(&self, operation: Operation, change: &RowChange<'_>) -> bool {
        match (self, &change.old, &change.new) {
            (Self::Delete, ..) => operation == Operation::Delete,
            (Self::Update(places), Some(old), Some(new)) => places.as_ref().is_none_or(|places| {
                places.iter().any(|&at| new.get(at) != Some(&Cell::Omitted) && new.get(at) != old.get(at))
            }),
            (Self::Update(_), ..) => false,
        }
    }
}

fn value(cell: Cell<'_>, layout: Layout, column: &Column) -> Option<Value> {
    match (cell, &column.encoding) {
        (Cell::Omitted, _) => None,
        (Cell::Null, _) => Some(Value::Null),
        (Cell::Bytes(bytes), Some(encoding)) => {
            layout.text(encoding, bytes).map(if column.ignores_case { Value::AnyCase } else { Value::Text })
        }
        (Cell::Bytes(bytes), None) => sixteen_bytes(bytes).map(Value::Binary16),
    }
}
