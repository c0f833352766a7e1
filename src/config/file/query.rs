//! The keys of a rule whose origin is a database.

use std::collections::BTreeSet;

use super::fault::Fault;
use super::http::unknown_capture;
use super::table::Table;
use super::value::Value;
use crate::config::sql::{self, Token};
use crate::config::{Batch, JsonStyle, OriginKind, Pattern, Shape, SqlRequest};

/// First words of the statements that people may try and that a read-only session refuses.
const WRITES: &[&str] =
    &["insert", "update", "delete", "replace", "merge", "truncate", "drop", "alter", "create"];

pub fn read(
    table: &Table,
    pattern: &Pattern,
    kind: OriginKind,
    json: JsonStyle,
) -> Result<SqlRequest, Fault> {
    let query = table.value("query")?;
    let (wanted, params) = (parameter_count(table, &query, kind)?, read_params(table, pattern)?);
    if wanted != params.len() {
        let given = if table.has("params") { "`params` names" } else { "the pattern has" };
        let message = format!(
            "the query has {} but {given} {}",
            count(wanted, "placeholder"),
            count(params.len(), "capture")
        );
        let help = match (wanted, kind) {
            (0, OriginKind::Postgres) => {
                "PostgreSQL's placeholders are `$1`, `$2` and so on, outside any quotes"
            }
            (0, _) => "this database's placeholder is `?`, outside any quotes",
            _ => "`params` names the capture for each placeholder in turn, as in params = [\"id\", \"id\"]",
        };
        return Err(query.fault(message).help(help));
    }
    let warm_query = table.optional("warm_query")?;
    if let Some(warm) = &warm_query
        && parameter_count(table, warm, kind)? > 0
    {
        return Err(warm.expected("free of placeholders: its columns are the captures of the keys to warm"));
    }
    let shape = match table.value("shape")?.choice()? {
        "rows" => Shape::Rows,
        "value" => Shape::Value,
        _ => Shape::Row,
    };
    Ok(SqlRequest {
        query: query.text().to_owned(),
        // A query that is all one variable is SQL kept in a file, not a secret.
        shown_query: if query.concealed().trim() == "***" { query.text() } else { query.concealed() }
            .to_owned(),
        params,
        shape,
        json,
        batch: read_batch(table, pattern, kind)?,
        warm_query: warm_query.map(|value| value.text().to_owned()),
    })
}

fn read_params(table: &Table, pattern: &Pattern) -> Result<Vec<usize>, Fault> {
    let captures = pattern.captures();
    if !table.has("params") {
        return Ok((0..captures.len()).collect());
    }
    let find = |value: &Value| {
        let name = value.text().trim_matches(['<', '>']);
        captures
            .iter()
            .position(|capture| capture.name == name)
            .ok_or_else(|| unknown_capture(value, name, pattern))
    };
    table.list("params")?.iter().map(find).collect()
}

fn read_batch(table: &Table, pattern: &Pattern, kind: OriginKind) -> Result<Option<Batch>, Fault> {
    let (query, key) = match (table.optional("batch_query")?, table.optional("batch_key")?) {
        (Some(query), Some(key)) => (query, key),
        (Some(query), None) => {
            return Err(query.fault("`batch_query` needs `batch_key`, the column that holds the capture"));
        }
        (None, Some(key)) => return Err(key.fault("`batch_key` needs `batch_query`")),
        (None, None) => return Ok(None),
    };
    if pattern.captures().len() != 1 {
        return Err(query.fault("`batch_query` needs a pattern with exactly one capture"));
    }
    // The list may be wanted twice, as in a UNION: every `?` stands for it, and so does every `$1`.
    let lists = parameter_count(table, &query, kind)?;
    if lists == 0 || (lists > 1 && kind == OriginKind::Postgres) {
        let example = if kind == OriginKind::Postgres { "id = ANY($1)" } else { "id IN (?)" };
        return Err(
            query.expected(&format!("a query with one placeholder for the list, as in `WHERE {example}`"))
        );
    }
    Ok(Some(Batch { query: query.text().to_owned(), key: key.text().to_owned() }))
}

/// Checks that `value` is one whole statement, and counts the values it must be given.
fn parameter_count(table: &Table, value: &Value, kind: OriginKind) -> Result<usize, Fault> {
    let statement = sql::statement(value.text(), kind);
    let (mut numbers, mut first_word) = (BTreeSet::new(), None);
    for (token, range) in sql::tokens(statement, kind) {
        match (token, &statement[range]) {
            (Token::Unclosed, _) => {
                return Err(value.fault("a quote or a comment in the query is never closed"));
            }
            (Token::Semicolon, _) => return Err(value.expected("a single statement")),
            (Token::Code, word) => first_word = first_word.or(Some(word)),
            (Token::Placeholder, "?") => {
                numbers.insert(numbers.last().map_or(1, |last: &usize| last.saturating_add(1)));
            }
            (Token::Placeholder, numbered) => {
                numbers.insert(numbered[1..].parse().unwrap_or(0));
            }
            (Token::Blank | Token::Quoted, _) => {}
        }
    }
    let first_word = first_word.ok_or_else(|| value.expected("a SQL statement"))?;
    if WRITES.iter().any(|word| word.eq_ignore_ascii_case(first_word)) {
        table.warn(
            value.fault("this statement writes, and will fail: origins are read in read-only sessions"),
        );
    }
    if !numbers.iter().copied().eq(1..=numbers.len()) {
        return Err(value.fault("the query's placeholders must be numbered from 1 with none left out"));
    }
    Ok(numbers.len())
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
