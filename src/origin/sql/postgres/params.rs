//! What becomes of a capture that the type of its placeholder refuses, as `integer` does `tea` and 3000000000.

use std::sync::Arc;

use super::types::wrap;
use crate::origin::db::DbError;
use crate::origin::db::postgres::{self, Connection, Envelope, INTEGERS};
use crate::origin::sql::place::Role;
use crate::origin::sql::statement::{Param, Statement};

/// Has the server plan `query`, which has `count` parameters, and check the user's rights. It reads no row.
pub async fn describe(
    connection: &mut Connection,
    begin: &str,
    query: &str,
    count: usize,
) -> Result<Arc<postgres::Statement>, DbError> {
    let (sql, nulls) = (wrap(query) + " LIMIT 0", vec![None; count]);
    let wrapped = connection.execute(Envelope::Transaction(begin), &sql, &nulls).await?;
    connection.skip_rows().await.map(|()| wrapped)
}

/// A query that means the same and its parameters, if any capture is refused and there is a way around that.
///
/// In a filter, a capture that the other side's type refuses equals nothing, and so becomes NULL. Elsewhere a whole
/// number gets the wider type that it would have as a literal.
pub async fn refit<'a>(
    connection: &mut Connection,
    begin: &str,
    statement: &Statement,
    params: &'a [Param],
) -> Result<Option<(String, Vec<Option<&'a str>>)>, DbError> {
    let texts = statement.places.iter().filter_map(|place| params.get(place.param));
    let mut values: Vec<_> = texts.map(|param| Some(&*param.text)).collect();
    // A parameter has one type however often it is used, so each use gets a parameter of its own. A filter's cast
    // is left out, since it would hide the other side's type.
    let apart = statement.rewritten(|at, place| {
        format!("${}{}", at + 1, if place.role == Role::Filter { "" } else { &place.cast })
    });
    let described = match describe(connection, begin, &apart, values.len()).await {
        // The uses that are left may not tell their types.
        Err(DbError::Server { is_fatal: false, .. }) => return Ok(None),
        result => result?,
    };
    let mut casts = vec![""; values.len()];
    for (at, (place, &oid)) in statement.places.iter().zip(&described.params).enumerate() {
        let text = values[at].unwrap_or_default();
        if connection.accepts(oid, text).await? {
            continue;
        } else if place.role == Role::Filter {
            values[at] = None;
        } else if INTEGERS.contains(&oid) && text.parse::<i128>().is_ok() {
            casts[at] = if text.parse::<i64>().is_ok() { "::int8" } else { "::numeric" };
        } else {
            return Ok(None);
        }
    }
    Ok(Some((statement.rewritten(|at, place| format!("${}{}{}", at + 1, casts[at], place.cast)), values)))
}
