//! A rule's `invalidate`.

use super::fault::Fault;
use super::http::unknown_capture;
use super::rule::find_origin;
use super::table::Table;
use crate::config::{InvalidatedKeys, Invalidation, Origin, OriginKind, Rule};

pub fn read_all(table: &Table, rule: &Rule, origins: &[Origin]) -> Result<Vec<Invalidation>, Fault> {
    table.tables("invalidate")?.iter().map(|entry| read(entry, rule, origins)).collect()
}

fn read(entry: &Table, rule: &Rule, origins: &[Origin]) -> Result<Invalidation, Fault> {
    let origin = match rule.origin() {
        Some(origin) if !entry.has("origin") => origin,
        _ => find_origin(&entry.value("origin")?, origins)?,
    };
    if !matches!(origins[origin].kind, OriginKind::Postgres | OriginKind::Mysql) {
        return Err(entry.fault_at("origin", "only PostgreSQL and MySQL have a change log to follow"));
    }
    let mut columns = Vec::new();
    for (name, column) in entry.pairs("columns")? {
        let capture = rule.pattern.captures().iter().position(|capture| capture.name == name.text());
        let capture = capture.ok_or_else(|| unknown_capture(&name, name.text(), &rule.pattern))?;
        columns.push((capture, column.text().to_owned()));
    }
    columns.sort();
    let keys = match entry.optional("query")? {
        Some(query) => {
            let params = if entry.has("params") { entry.list("params")? } else { Vec::new() };
            let params = params.iter().map(|column| column.text().to_owned()).collect();
            InvalidatedKeys::Query { query: query.text().to_owned(), params }
        }
        None if columns.is_empty() => InvalidatedKeys::All,
        None => InvalidatedKeys::Columns(columns),
    };
    Ok(Invalidation { origin, table: entry.value("table")?.text().to_owned(), keys })
}
