//! The keys of a rule whose origin is a database.

use std::collections::BTreeSet;

use super::context::Context;
use super::fault::{Fault, Located};
use super::http::unknown_capture;
use super::keys::{Json, Names, Nulls, Rule, Times};
use super::setting::{Section, Setting};
use crate::config::sql::{self, Token};
use crate::config::{Batch, JsonStyle, OriginKind, Pattern, SqlRequest};

/// First words of the statements that people may try and that a read-only session refuses.
const WRITES: &[&str] =
    &["insert", "update", "delete", "replace", "merge", "truncate", "drop", "alter", "create"];

pub fn read(
    rule: &Section<Rule>,
    pattern: &Pattern,
    kind: OriginKind,
    context: &Context,
) -> Result<SqlRequest, Fault> {
    let query = rule.require("query", &rule.query)?;
    let (wanted, params) = (placeholder_count(query, kind, context)?, read_params(rule, pattern)?);
    if wanted != params.len() {
        let source = if rule.params.is_some() { "`params` names" } else { "the pattern has" };
        let given = format!("{source} {}", count(params.len(), "capture"));
        let help = "`params` names the capture for each placeholder in turn, as in params = [\"id\", \"id\"]";
        return Err(miscounted(query, wanted, &given, kind, help));
    }
    if let Some(warm) = &rule.warm_query
        && placeholder_count(warm, kind, context)? > 0
    {
        return Err(warm.expected("free of placeholders: its columns are the captures of the keys to warm"));
    }
    // A query that is all one variable is SQL kept in a file, not a secret.
    let concealed = context.concealed(query).filter(|text| text.trim() != "***");
    Ok(SqlRequest {
        query: query.to_string(),
        shown_query: concealed.unwrap_or(query).to_owned(),
        params,
        shape: *rule.shape,
        json: read_json(&rule.json),
        batch: read_batch(rule, pattern, kind, context)?,
        warm_query: rule.warm_query.as_deref().cloned(),
    })
}

/// The fault of a query whose `wanted` placeholders are not as many as the values that are `given`.
pub fn miscounted(
    query: &Setting<String>,
    wanted: usize,
    given: &str,
    kind: OriginKind,
    help: &str,
) -> Fault {
    query.fault(format!("the query has {} but {given}", count(wanted, "placeholder"))).help(
        match (wanted, kind) {
            (0, OriginKind::Postgres) => {
                "PostgreSQL's placeholders are `$1`, `$2` and so on, outside any quotes"
            }
            (0, _) => "this database's placeholder is `?`, outside any quotes",
            _ => help,
        },
    )
}

fn read_json(json: &Json) -> JsonStyle {
    JsonStyle {
        camel_case: *json.names == Names::CamelCase,
        omit_nulls: *json.nulls == Nulls::Omit,
        epoch_millis: *json.times == Times::EpochMillis,
        time_zone: json.time_zone.as_deref().cloned(),
    }
}

fn read_params(rule: &Rule, pattern: &Pattern) -> Result<Vec<usize>, Fault> {
    match &rule.params {
        Some(names) => names.items().iter().map(|name| find_capture(name, name, pattern)).collect(),
        None => Ok((0..pattern.captures().len()).collect()),
    }
}

/// The index of the capture that is named at `place`.
pub fn find_capture(place: &impl Located, name: &str, pattern: &Pattern) -> Result<usize, Fault> {
    let name = name.trim_matches(['<', '>']);
    let index = pattern.captures().iter().position(|capture| capture.name == name);
    index.ok_or_else(|| unknown_capture(place, name, pattern))
}

fn read_batch(
    rule: &Rule,
    pattern: &Pattern,
    kind: OriginKind,
    context: &Context,
) -> Result<Option<Batch>, Fault> {
    let (query, key) = match (&rule.batch_query, &rule.batch_key) {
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
    let lists = placeholder_count(query, kind, context)?;
    if lists == 0 || (lists > 1 && kind == OriginKind::Postgres) {
        let example = if kind == OriginKind::Postgres { "id = ANY($1)" } else { "id IN (?)" };
        return Err(
            query.expected(&format!("a query with one placeholder for the list, as in `WHERE {example}`"))
        );
    }
    Ok(Some(Batch { query: query.to_string(), key: key.to_string() }))
}

/// Checks that `value` is one whole statement, and counts the values it must be given.
pub fn placeholder_count(
    value: &Setting<String>,
    kind: OriginKind,
    context: &Context,
) -> Result<usize, Fault> {
    let statement = sql::statement(value, kind);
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
        context.warn(
            value.fault("this statement writes, and will fail: origins are read in read-only sessions"),
        );
    }
    if !numbers.iter().copied().eq(1..=numbers.len()) {
        return Err(value.fault("the query's placeholders must be numbered from 1 with none left out"));
    }
    Ok(numbers.len())
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
