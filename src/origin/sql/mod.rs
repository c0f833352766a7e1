//! SQL origins. A driver turns a job into a table, and the rest is the same for every database.

mod assign;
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

pub use self::assign::Answer;
pub use self::job::Job;
pub use self::mysql::Mysql;
pub use self::pool::Pool;
pub use self::postgres::Postgres;
pub use self::queries::Queries;
pub use self::render::{Loaded, camel_case, epoch_millis};
pub use self::sqlite::Sqlite;
pub use self::statement::{MAX_BATCH, Param};
pub use self::table::{Table, TextTable};
