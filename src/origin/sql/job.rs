//! What a driver is asked to do.

use std::sync::Arc;

use super::statement::{Param, Statement};
use crate::config::OriginKind;

/// Room for column names and the protocol's framing around the largest row.
const ROW_OVERHEAD: usize = 64 << 10;

#[derive(Clone)]
pub struct Job {
    pub statement: Arc<Statement>,
    /// `None` only prepares the statement, for a table with its columns and no rows.
    pub params: Option<Vec<Param>>,
    pub max_size: usize,
    /// Whether times are wanted as instants, which can cost a driver extra work.
    pub instants: bool,
    /// Whether a binary cell is wanted as bytes rather than as PostgreSQL writes it in JSON.
    pub bytes: bool,
}

impl Job {
    /// Asks only for the columns of `query`.
    pub fn describe(query: &str, kind: OriginKind) -> Self {
        Self::prepare(Arc::new(Statement::new(query, kind)))
    }

    pub fn prepare(statement: Arc<Statement>) -> Self {
        Self { statement, params: None, max_size: usize::MAX, instants: false, bytes: false }
    }

    /// The size from which a row is refused unread. On its way a cell can be twice its size, as hex or escaped.
    pub fn max_row_size(&self) -> usize {
        self.max_size.saturating_mul(2).saturating_add(ROW_OVERHEAD)
    }
}
