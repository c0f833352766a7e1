//! The entries of a rule's `invalidate`.

use std::collections::HashMap;

use super::context::Context;
use super::fault::{Fault, Located, forbid};
use super::keys::{Invalidate, Root};
use super::scalar::Name;
use super::setting::{List, Named, Section, Setting};
use super::{origin, query};
use crate::config::{InvalidatedKeys, Invalidation, Origin, OriginKind, Pattern, Rule};

pub fn read(
    entry: &Section<Invalidate>,
    rule: &Rule,
    origins: &[Origin],
    context: &Context,
) -> Result<Invalidation, Fault> {
    let origin = read_source(entry, rule, origins)?;
    let keys = match (&entry.query, &entry.columns) {
        (Some(query), columns) => {
            forbid(&[columns], "cannot be used with `query`, whose own columns are the captures")?;
            read_query(query, &entry.params, origins[origin].kind, context)?
        }
        (None, columns) => {
            forbid(&[&entry.params], "needs `query`")?;
            columns
                .as_ref()
                .map_or(Ok(InvalidatedKeys::All), |columns| read_columns(columns, &rule.pattern))?
        }
    };
    Ok(Invalidation { origin, table: entry.table.0.clone(), keys })
}

fn read_source(entry: &Section<Invalidate>, rule: &Rule, origins: &[Origin]) -> Result<usize, Fault> {
    let index = match (&entry.origin, rule.origin()) {
        (None, Some(index)) => index,
        (name, _) => origin::find(entry.require("origin", name)?, origins)?,
    };
    let (kind, help) = match origins[index].kind {
        OriginKind::Postgres | OriginKind::Mysql => return Ok(index),
        OriginKind::Sqlite => ("SQLite", "have the application send DEL when it writes, or shorten `ttl`"),
        OriginKind::Http => {
            ("HTTP", "name the database behind it, as in { origin = \"db\", table = \"shop\" }")
        }
    };
    let message = format!(
        "`invalidate` follows the change log of PostgreSQL or MySQL, and the {kind} origin `{}` has none",
        origins[index].name
    );
    Err(if entry.origin.is_some() { entry.origin.fault(message) } else { entry.fault(message) }.help(help))
}

fn read_columns(
    columns: &Section<Named<Setting<Name>>>,
    pattern: &Pattern,
) -> Result<InvalidatedKeys, Fault> {
    let mut found = Vec::new();
    for (name, column) in columns.entries() {
        let capture = query::find_capture(name, name.get_ref(), pattern).map_err(|fault| {
            let suggestion = fault.help.as_ref().map_or(String::new(), |help| format!("; {help}"));
            fault.help(format!("the capture comes first and its column second{suggestion}"))
        })?;
        found.push((capture, column.0.clone()));
    }
    if found.is_empty() {
        return Err(columns
            .fault("`columns` names no capture")
            .help("leave it out to end all the rule's values"));
    }
    found.sort();
    Ok(InvalidatedKeys::Columns(found))
}

fn read_query(
    query: &Setting<String>,
    params: &Option<List>,
    kind: OriginKind,
    context: &Context,
) -> Result<InvalidatedKeys, Fault> {
    let params: Vec<String> = params.iter().flat_map(List::items).map(|column| column.to_string()).collect();
    let wanted = query::placeholder_count(query, kind, context)?;
    if wanted != params.len() {
        let help = "`params` names the changed row's column for each placeholder, as in params = [\"id\"]";
        let given = format!("`params` names {}", query::count(params.len(), "column"));
        return Err(query::miscounted(query, wanted, &given, kind, help));
    }
    Ok(InvalidatedKeys::Query { query: query.to_string(), params })
}

/// A PostgreSQL server has one set of slots for all its databases, and each slot takes one reader.
pub fn check_slots(root: &Root, origins: &[Origin], rules: &[Rule]) -> Result<(), Fault> {
    let is_followed =
        |index| rules.iter().flat_map(|rule| &rule.invalidate).any(|entry| entry.origin == index);
    let mut taken = HashMap::new();
    for (index, (origin, (name, _))) in origins.iter().zip(root.origins.entries()).enumerate() {
        if let (OriginKind::Postgres, Some(database)) = (origin.kind, &origin.changes.database)
            && is_followed(index)
            && let Some(other) = taken.insert((&database.hosts, &origin.changes.slot), &origin.name)
        {
            return Err(name.fault(format!(
                "the origins `{other}` and `{}` would read the same replication slot; give one its own `changes.slot`",
                origin.name
            )));
        }
    }
    Ok(())
}
