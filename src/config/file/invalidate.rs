//! The entries of a rule's `invalidate`.

use std::collections::{BTreeMap, HashMap};

use super::keys::Invalidate;
use super::place::Place;
use super::spelling::find_capture;
use super::{Result, origin, query, scalar};
use crate::config::{InvalidatedKeys, Invalidation, Origin, OriginKind, Pattern, Rule};

pub fn read(entry: &Invalidate, place: Place, rule: &Rule, origins: &[Origin]) -> Result<Invalidation> {
    let origin = read_origin(entry, place.key("origin"), rule, origins)?;
    let keys = if let Some(query) = entry.query.clone() {
        place.forbid(&["columns"], "cannot be used with `query`, whose own columns are the captures")?;
        let (params, kind) = (entry.params.clone().unwrap_or_default(), origins[origin].kind);
        query::check_count(&query, place.key("query"), kind, "`params` names", params.len(), "column")?;
        InvalidatedKeys::Query { query, params }
    } else {
        place.forbid(&["params"], "needs `query`")?;
        match &entry.columns {
            Some(columns) => read_columns(columns, place.key("columns"), &rule.pattern)?,
            None => InvalidatedKeys::All,
        }
    };
    Ok(Invalidation { origin, table: scalar::name(&entry.table, place.key("table"))?, keys })
}

fn read_origin(entry: &Invalidate, place: Place, rule: &Rule, origins: &[Origin]) -> Result<usize> {
    let index = match (&entry.origin, rule.origin()) {
        (None, Some(index)) => index,
        (name, _) => {
            origin::find(place.require(name, "it names the database with the table")?, origins, place)?
        }
    };
    let (kind, remedy) = match origins[index].kind {
        OriginKind::Postgres | OriginKind::Mysql => return Ok(index),
        OriginKind::Sqlite => ("SQLite", "have the application send DEL when it writes, or shorten `ttl`"),
        OriginKind::Http => ("HTTP", "name the database behind it, as in { origin = \"db\", table = \"t\" }"),
    };
    Err(place.error(format_args!(
        "`invalidate` follows the change log of PostgreSQL or MySQL, and the {kind} origin `{}` has none; {remedy}",
        origins[index].name
    )))
}

fn read_columns(
    columns: &BTreeMap<String, String>,
    table: Place,
    pattern: &Pattern,
) -> Result<InvalidatedKeys> {
    if columns.is_empty() {
        return Err(table.refuse("names no capture; leave it out to end all the rule's values"));
    }
    let mut found = Vec::new();
    for place in table.children() {
        let unknown =
            |cause| place.error(format!("the capture comes first and its column second, but {cause}"));
        let capture = find_capture(place.name, pattern).map_err(unknown)?;
        found.push((capture, scalar::name(&columns[place.name], place)?));
    }
    found.sort();
    Ok(InvalidatedKeys::Columns(found))
}

/// A PostgreSQL server has one set of slots for all its databases, and each slot takes one reader.
pub fn check_slots(origins: &[Origin], table: Place, rules: &[Rule]) -> Result<()> {
    let is_followed =
        |index| rules.iter().flat_map(|rule| &rule.invalidate).any(|entry| entry.origin == index);
    let mut taken = HashMap::new();
    for (index, (origin, place)) in origins.iter().zip(table.children()).enumerate() {
        if let (OriginKind::Postgres, Some(database)) = (origin.kind, &origin.changes.database)
            && is_followed(index)
            && let Some(other) = taken.insert((&database.hosts, &origin.changes.slot), &origin.name)
        {
            let why = format!(
                "and `{other}` would read the same replication slot; give one its own `changes.slot`"
            );
            return Err(place.refuse(why));
        }
    }
    Ok(())
}
