//! The keys of a rule whose origin is a database.

use std::collections::BTreeSet;

use jiff::tz::TimeZone;

use super::Result;
use super::keys::{Names, Nulls, Rule, Times};
use super::place::{At, Place};
use super::spelling::find_capture;
use crate::config::sql::{self, Token};
use crate::config::{Batch, JsonStyle, OriginKind, Pattern, SqlRequest};

/// First words of the statements that people may try and that a read-only session refuses.
const WRITES: &[&str] =
    &["insert", "update", "delete", "replace", "merge", "truncate", "drop", "alter", "create"];

pub fn read(
    rule: &Rule,
    place: Place,
    pattern: &Pattern,
    kind: OriginKind,
    zone: &TimeZone,
) -> Result<SqlRequest> {
    let query = place.key("query").require(&rule.query, "it is the statement that loads a value")?;
    let params: Vec<_> = match &rule.params {
        Some(names) => names.iter().map(|name| find_capture(name, pattern)).collect::<Result<_, _>>(),
        None => Ok((0..pattern.captures().len()).collect()),
    }
    .at(place.key("params"))?;
    let source = if rule.params.is_some() { "`params` names" } else { "the pattern has" };
    check_count(query, place.key("query"), kind, source, params.len(), "capture")?;
    if let Some(warm) = &rule.warm_query {
        let place = place.key("warm_query");
        let what = "free of placeholders: its columns are the captures of the keys to warm";
        place.expect(placeholder_count(warm, place, kind)? == 0, what)?;
    }
    // A query that is all one variable is SQL kept in a file, not a secret.
    let concealed = place.key("query").concealed().filter(|text| text.trim() != "***");
    Ok(SqlRequest {
        query: query.clone(),
        shown_query: concealed.unwrap_or_else(|| query.clone()),
        params,
        shape: rule.shape,
        json: JsonStyle {
            camel_case: rule.json.names == Names::CamelCase,
            omit_nulls: rule.json.nulls == Nulls::Omit,
            epoch_millis: rule.json.times == Times::EpochMillis,
            time_zone: rule.json.time_zone.is_some().then(|| zone.clone()),
        },
        batch: read_batch(rule, place, pattern, kind)?,
        warm_query: rule.warm_query.clone(),
    })
}

/// Checks that the query has a placeholder for each of the `given` values, which are the `noun`s that `source` counts.
pub fn check_count(
    query: &str,
    place: Place,
    kind: OriginKind,
    source: &str,
    given: usize,
    noun: &str,
) -> Result<()> {
    let wanted = placeholder_count(query, place, kind)?;
    let advice = match (wanted, kind) {
        _ if wanted == given => return Ok(()),
        (0, OriginKind::Postgres) => "PostgreSQL's placeholders are `$1`, `$2` and so on, outside any quotes",
        (0, _) => "this database's placeholder is `?`, outside any quotes",
        _ => "`params` names one for each placeholder in turn, as in params = [\"id\", \"id\"]",
    };
    let count = |number: usize, noun: &str| format!("{number} {noun}{}", if number == 1 { "" } else { "s" });
    let (wanted, given) = (count(wanted, "placeholder"), count(given, noun));
    Err(place.error(format_args!("the query has {wanted} but {source} {given}; {advice}")))
}

fn read_batch(rule: &Rule, section: Place, pattern: &Pattern, kind: OriginKind) -> Result<Option<Batch>> {
    let Some(query) = &rule.batch_query else {
        return section.forbid(&["batch_key"], "needs `batch_query`").map(|()| None);
    };
    let place = section.key("batch_query");
    let key = rule.batch_key.clone();
    let key = key.ok_or_else(|| place.refuse("needs `batch_key`, the column that holds the capture"))?;
    if pattern.captures().len() != 1 {
        return Err(place.refuse("needs a pattern with exactly one capture"));
    }
    // The list may be wanted twice, as in a UNION: every `?` stands for it, and so does every `$1`.
    let (is_valid, example) = match (placeholder_count(query, place, kind)?, kind) {
        (lists, OriginKind::Postgres) => (lists == 1, "id = ANY($1)"),
        (lists, _) => (lists > 0, "id IN (?)"),
    };
    place.expect(
        is_valid,
        format_args!("a query with one placeholder for the list, as in `WHERE {example}`"),
    )?;
    Ok(Some(Batch { query: query.clone(), key }))
}

/// Checks that `query` is one whole statement, and counts the values it must be given.
fn placeholder_count(query: &str, place: Place, kind: OriginKind) -> Result<usize> {
    let statement = sql::statement(query, kind);
    let (mut numbers, mut first_word) = (BTreeSet::new(), None);
    for (token, range) in sql::tokens(statement, kind) {
        match (token, &statement[range]) {
            (Token::Unclosed, _) => return Err(place.refuse("has a quote or a comment that is never closed")),
            (Token::Semicolon, _) => return Err(place.must_be("a single statement")),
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
    let first_word = first_word.ok_or_else(|| place.must_be("a SQL statement"))?;
    let writes = WRITES.iter().any(|word| word.eq_ignore_ascii_case(first_word));
    place.warn_if(writes, "this statement writes, and will fail: origins are read in read-only sessions");
    let has_no_gap = numbers.iter().copied().eq(1..=numbers.len());
    place.expect(has_no_gap, "a query whose placeholders are numbered from 1 with none left out")?;
    Ok(numbers.len())
}
