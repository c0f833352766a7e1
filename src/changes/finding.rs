//! A way in which a database's set-up falls short, and what to do about it.

use std::fmt;

#[derive(Debug, Clone, PartialEq)]
pub struct Finding {
    effect: Effect,
    /// The one of the plan's tables that it is about, if it is not about all.
    table: Option<usize>,
    problem: String,
    remedy: Option<String>,
}

/// From the mildest to the worst.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Effect {
    /// Everything works, but there is a risk or a cost to know of.
    Warning,
    /// Changes clear whole rules where they should invalidate a few keys.
    NeedlessClearing,
    /// Some changes do not reach the log.
    MissedChanges,
    /// The log cannot be read, or reading it would harm the database.
    NoReading,
}

impl Finding {
    pub(super) fn new(effect: Effect, problem: impl Into<String>) -> Self {
        Self { effect, table: None, problem: problem.into(), remedy: None }
    }

    /// Adds the SQL or the setting that puts it right.
    pub(super) fn remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub(super) fn about(self, table: usize) -> Self {
        Self { table: Some(table), ..self }
    }

    /// Whether it keeps some changes of that table out of the log.
    pub(super) fn hides(&self, table: usize) -> bool {
        self.effect >= Effect::MissedChanges && self.table.is_none_or(|own| own == table)
    }

    pub(super) fn missing_table(name: &str) -> Self {
        Self::new(
            Effect::MissedChanges,
            format!("the table {name} does not exist, or the origin's user cannot see it"),
        )
    }

    pub(super) fn missing_column(table: &str, column: &str) -> Self {
        Self::new(Effect::NeedlessClearing, format!("the table {table} has no column `{column}`"))
    }

    pub(super) fn effect(&self) -> Effect {
        self.effect
    }

    /// False for a mere warning.
    pub fn is_error(&self) -> bool {
        self.effect > Effect::Warning
    }
}

/// The remedy stands on lines of its own, ready to be copied.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem)?;
        self.remedy.iter().flat_map(|remedy| remedy.lines()).try_for_each(|line| write!(f, "\n    {line}"))
    }
}
