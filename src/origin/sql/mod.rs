//! SQL origins. A driver turns a job into a table, and the rest is the same for every database.

mod assign;
mod database;
mod job;
mod mysql;
mod place;
mod pool;
mod postgres;
mod queries;
mod render;
mod sqlite;
mod statement;
mod table;

pub use self::database::{Database, TextTable};
pub use self::queries::{Answer, Queries};
pub use self::render::{Loaded, camel_case, epoch_millis};
pub use self::statement::MAX_BATCH;
