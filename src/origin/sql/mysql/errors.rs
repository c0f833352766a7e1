//! What MySQL's errors mean for a load.

use crate::origin::db::DbError;
use crate::origin::error::{Blame, LoadError, one_line, unquoted};
use crate::origin::sql::job::Job;

pub fn failure(error: DbError, job: &Job) -> LoadError {
    let DbError::Server { code, number, message, .. } = error else { return error.running(job.max_size) };
    let (message, blame) = match (number, code.get(..2).unwrap_or_default()) {
        // The connection was killed, or closed for being idle.
        (1927 | 4031, _) | (_, "08") => return LoadError::Lost(unquoted(&message)),
        // Access is denied, and the message names the user.
        (1044 | 1142 | 1143 | 1370, _) => (unquoted(&message), Blame::Rule),
        // The user's quota is spent.
        (1203 | 1226, _) => (unquoted(&message), Blame::Origin),
        // These quote the query and the schema, never data. 1052 is an ambiguous column.
        (1052, _) | (_, "42" | "25" | "3D" | "0A") => (one_line(&message), Blame::Rule),
        // What a routine signals can hold anything.
        (1644, _) => ("the database raised an error".to_owned(), Blame::Key),
        // A value does not suit a function, a collation or a type.
        (1210 | 1267 | 1270 | 1271 | 1366 | 1525 | 3854 | 3988, _) | (_, "21" | "22") => {
            (unquoted(&message), Blame::Key)
        }
        _ => (unquoted(&message), Blame::Origin),
    };
    LoadError::Query { cause: format!("{message} (error {number})"), blame }
}
