//! Foreign keys that change a table by themselves. MySQL and MariaDB log only the change of the parent.

use std::collections::BTreeSet;
use std::fmt;

use super::server;
use crate::changes::error::Error;
use crate::changes::finding::{Effect, Finding};
use crate::changes::log::last_row;
use crate::config::OriginKind;
use crate::config::sql::{self, Token};
use crate::origin::mysql::Connection;

/// The user may not see the table, or its database; or it does not exist, as a foreign key allows.
const DENIED: [u16; 2] = [1142, 1044];
const NO_SUCH_TABLE: [u16; 2] = [1146, 1049];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct TableName {
    pub schema: String,
    pub table: String,
}

/// A change of `parent` that can reach a followed table, directly or through others.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cascade {
    pub parent: TableName,
    pub trigger: Trigger,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trigger {
    Delete,
    /// Of any of these columns.
    Update(Vec<String>),
}

#[derive(Debug, PartialEq)]
struct ForeignKey {
    columns: Vec<String>,
    parent: TableName,
    parent_columns: Vec<String>,
    on_delete: Action,
    on_update: Action,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Action {
    Refuse,
    Cascade,
    /// SET NULL or SET DEFAULT.
    Set,
}

/// Follows the foreign keys upwards from `table`, and warns of what it finds.
pub async fn find(
    loads: &mut Connection,
    table: &TableName,
    findings: &mut Vec<Finding>,
) -> Result<BTreeSet<Cascade>, Error> {
    let mut cascades = BTreeSet::new();
    // Each table with the change of it that matters, which for the followed table is any.
    let mut pending = vec![(table.clone(), None)];
    while let Some((child, change)) = pending.pop() {
        let definition = definition(loads, &child, findings).await?;
        if let Some(end) = end_of_version(&definition).filter(|_| change == Some(Trigger::Delete)) {
            cascades.insert(Cascade { parent: child.clone(), trigger: Trigger::Update(vec![end]) });
        }
        for key in parse(&definition, &child.schema) {
            for trigger in key.triggers_of(change.as_ref()) {
                if cascades.insert(Cascade { parent: key.parent.clone(), trigger: trigger.clone() }) {
                    pending.push((key.parent.clone(), Some(trigger)));
                }
            }
        }
    }
    findings.extend(cascades.iter().map(|cascade| {
        let problem =
            format!("{cascade} cascades to {table} without being logged there, and so clears its rules");
        Finding::new(Effect::Warning, problem)
    }));
    Ok(cascades)
}

/// MariaDB's `information_schema` hides the actions from a user who may only SELECT, so the definition is read.
/// It is empty if that cannot be done.
async fn definition(
    loads: &mut Connection,
    table: &TableName,
    findings: &mut Vec<Finding>,
) -> Result<String, Error> {
    match loads.simple_query(&format!("SHOW CREATE TABLE {}", table.quoted())).await {
        Ok(rows) => last_row(rows).map(|[_, definition]| definition),
        Err(error) if error.number().is_some_and(|number| NO_SUCH_TABLE.contains(&number)) => {
            Ok(String::new())
        }
        Err(error) if error.number().is_some_and(|number| DENIED.contains(&number)) => {
            let grant = format!("GRANT SELECT ON {} TO {};", table.quoted(), server::account(loads).await?);
            let problem =
                format!("the foreign keys of {table} cannot be read, so cascades through it are missed");
            findings.push(Finding::new(Effect::MissedChanges, problem).remedy(grant));
            Ok(String::new())
        }
        Err(error) => Err(error.into()),
    }
}

/// MariaDB logs a DELETE from a system-versioned table as an UPDATE of this column.
fn end_of_version(definition: &str) -> Option<String> {
    let period = definition.lines().find_map(|line| line.trim().strip_prefix("PERIOD FOR SYSTEM_TIME"));
    let named = period.and_then(|columns| columns.rsplit('`').nth(1));
    definition.contains("WITH SYSTEM VERSIONING").then(|| named.unwrap_or("row_end").to_owned())
}

/// The server writes each foreign key as `FOREIGN KEY (…) REFERENCES [db.]table (…) [ON DELETE …] [ON UPDATE …]` on one line.
fn parse(definition: &str, schema: &str) -> Vec<ForeignKey> {
    let key = |line: &str| {
        let tokens = sql::tokens(line, OriginKind::Mysql).filter(|(token, _)| *token != Token::Blank);
        let words: Vec<_> = tokens.map(|(_, range)| &line[range]).collect();
        let start = words.windows(2).position(|pair| pair == ["FOREIGN", "KEY"])?;
        let mut parts = words[start..].split(|word| ["(", ")"].contains(word)).skip(1);
        let (columns, mut parent, parent_columns) =
            (names(parts.next()?), names(parts.next()?), names(parts.next()?));
        let actions = parts.next()?;
        let action = |event| match actions.windows(2).find(|pair| pair[0] == event).map(|pair| pair[1]) {
            Some("CASCADE") => Action::Cascade,
            Some("SET") => Action::Set,
            _ => Action::Refuse,
        };
        let parent =
            TableName { table: parent.pop()?, schema: parent.pop().unwrap_or_else(|| schema.to_owned()) };
        Some(ForeignKey {
            columns,
            parent,
            parent_columns,
            on_delete: action("DELETE"),
            on_update: action("UPDATE"),
        })
    };
    definition.lines().filter_map(key).collect()
}

/// The quoted names among some words.
fn names(words: &[&str]) -> Vec<String> {
    words
        .iter()
        .filter_map(|word| Some(word.strip_prefix('`')?.strip_suffix('`')?.replace("``", "`")))
        .collect()
}

impl ForeignKey {
    /// The changes of the parent that cause this change of the child, or any change if it is `None`.
    fn triggers_of(&self, change: Option<&Trigger>) -> Vec<Trigger> {
        let (deletes, updates) = match change {
            None => (true, true),
            Some(Trigger::Delete) => (true, false),
            Some(Trigger::Update(columns)) => (
                false,
                columns.iter().any(|column| self.columns.iter().any(|own| own.eq_ignore_ascii_case(column))),
            ),
        };
        let by_delete =
            (deletes && self.on_delete == Action::Cascade) || (updates && self.on_delete == Action::Set);
        let by_update = updates && self.on_update != Action::Refuse;
        let triggers = [
            by_delete.then_some(Trigger::Delete),
            by_update.then(|| Trigger::Update(self.parent_columns.clone())),
        ];
        triggers.into_iter().flatten().collect()
    }
}

impl TableName {
    /// Ignores case, as some servers do. Mistaking one table for another at worst invalidates too much.
    pub fn is(&self, schema: &str, table: &str) -> bool {
        self.table.eq_ignore_ascii_case(table) && self.schema.eq_ignore_ascii_case(schema)
    }

    fn quoted(&self) -> String {
        format!("`{}`.`{}`", self.schema.replace('`', "``"), self.table.replace('`', "``"))
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, self.table)
    }
}

impl fmt::Display for Cascade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.trigger {
            Trigger::Delete => write!(f, "a DELETE from {}", self.parent),
            Trigger::Update(columns) => write!(f, "an UPDATE of {} ({})", self.parent, columns.join(", ")),
        }
    }
}
