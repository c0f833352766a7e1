//! Finds keys by an entry's query, whose columns are captures.

use super::plan::find_column;
use super::stale::{Lookup, Stale};
use super::value::Value;
use crate::config::Pattern;
use crate::origin::{LoadError, Origin};

pub async fn run(
    origin: &Origin,
    rule: usize,
    pattern: &Pattern,
    lookup: &Lookup,
) -> Result<Stale, LoadError> {
    let params: Vec<_> = lookup.params.iter().map(String::as_str).collect();
    let mut stale = Stale::default();
    let table = match origin.query(&lookup.query, &params).await {
        Ok(table) if !table.rows.is_empty() => table,
        // No row can hold a value that does not fit its column.
        Ok(_) | Err(LoadError::Unfit) => return Ok(stale),
        Err(error) => return Err(error),
    };
    let columns = capture_columns(pattern, &table.columns)?;
    for row in table.rows {
        let row: Vec<_> = row.into_iter().map(|cell| cell.map_or(Value::Null, Value::Text)).collect();
        stale.add_captures(rule, pattern, columns.iter().map(|column| row.get((*column)?)));
    }
    Ok(stale)
}

/// The column of each capture: the one with its name or, if no name matches, the one in its place.
pub fn capture_columns(pattern: &Pattern, columns: &[String]) -> Result<Vec<Option<usize>>, LoadError> {
    let names = || pattern.captures().iter().map(|capture| capture.name.as_str());
    let by_name: Vec<_> = names().map(|name| find_column(columns.iter().map(String::as_str), name)).collect();
    if by_name.iter().any(Option::is_some) {
        Ok(by_name)
    } else if by_name.len() == columns.len() {
        Ok((0..columns.len()).map(Some).collect())
    } else {
        let (columns, captures) = (columns.join(", "), names().collect::<Vec<_>>().join(", "));
        Err(LoadError::Columns(format!("its columns ({columns}) are not named as the captures ({captures})")))
    }
}
