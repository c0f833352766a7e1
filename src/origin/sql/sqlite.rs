//! SQLite, on blocking threads.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::limits::Limit;
use rusqlite::types::{Value, ValueRef};
use rusqlite::{Error, ErrorCode, OpenFlags, params_from_iter};

use super::job::Job;
use super::pool::Driver;
use super::statement::Param;
use super::table::{Cell, Table};
use crate::config;
use crate::origin::error::{Blame, LoadError, one_line, unquoted};
use crate::origin::timing::server_timeout;

/// Steps of SQLite's virtual machine between two looks at the stop flag: some tens of microseconds.
const STEPS_PER_CHECK: i32 = 1000;
/// SQLite's limit on a value also holds for those that a query only looks into, such as a document of which it
/// returns one field. So the limit is never lower than this.
const MIN_VALUE_LIMIT: usize = 32 << 20;

pub struct Sqlite {
    path: PathBuf,
    busy_timeout: Duration,
}

/// Dropping it interrupts its query. A flag cannot come too early, as `sqlite3_interrupt` can.
pub struct Connection {
    open: Arc<Mutex<OpenFile>>,
    stop: Arc<AtomicBool>,
}

struct OpenFile {
    database: rusqlite::Connection,
    path: PathBuf,
    identity: (u64, u64),
}

/// What a column's declared type adds to the storage class of its text.
#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Plain,
    Json,
    Time,
}

impl Sqlite {
    pub fn new(config: &config::Origin) -> Self {
        Self { path: config.url.expose().into(), busy_timeout: server_timeout(config) }
    }
}

impl Driver for Sqlite {
    type Connection = Connection;

    async fn connect(&self) -> Result<Connection, LoadError> {
        let (path, busy_timeout) = (self.path.clone(), self.busy_timeout);
        blocking(move || {
            let identity =
                identity(&path).map_err(|cause| LoadError::Connect(format!("its file: {cause}")))?;
            let stop = Arc::new(AtomicBool::new(false));
            let database = open(&path, busy_timeout, stop.clone()).map_err(|error| match error {
                // The longer message holds the path.
                Error::SqliteFailure(code, _) => LoadError::Connect(code.to_string()),
                other => LoadError::Connect(unquoted(&other.to_string())),
            })?;
            Ok(Connection { open: Arc::new(Mutex::new(OpenFile { database, path, identity })), stop })
        })
        .await
    }

    async fn run(&self, connection: &mut Connection, job: &Job) -> Result<Table, LoadError> {
        let (open, job) = (connection.open.clone(), job.clone());
        blocking(move || open.lock().run(&job)).await
    }

    async fn cancel(&self, _: Connection) {}
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}

impl OpenFile {
    fn run(&self, job: &Job) -> Result<Table, LoadError> {
        // A file that is replaced by a rename would otherwise go on being read as it was.
        if identity(&self.path).ok() != Some(self.identity) {
            return Err(LoadError::Lost("its file was replaced".into()));
        }
        let mut table = Table::new(Vec::new(), job.max_size);
        let names = |statement: &rusqlite::Statement| statement.column_names().map(str::to_owned).collect();
        let Some(params) = &job.params else {
            read_schema(&self.database).map_err(failure(Blame::Origin))?;
            table.columns = names(&self.database.prepare(&job.statement.text).map_err(failure(Blame::Rule))?);
            return Ok(table);
        };
        let limit = job.max_row_size().max(MIN_VALUE_LIMIT).try_into().unwrap_or(i32::MAX);
        self.database.set_limit(Limit::SQLITE_LIMIT_LENGTH, limit).map_err(failure(Blame::Origin))?;
        let step_failure = |error: Error| match error.sqlite_error_code() {
            Some(ErrorCode::TooBig) => LoadError::TooLarge(job.max_size),
            _ => failure(Blame::Key)(error),
        };
        let mut statement =
            self.database.prepare_cached(&job.statement.text).map_err(failure(Blame::Rule))?;
        let mut rows =
            statement.query(params_from_iter(params.iter().map(bind))).map_err(failure(Blame::Rule))?;
        let mut meanings = Vec::new();
        while let Some(row) = rows.next().map_err(step_failure)? {
            // Only the first step notices a changed schema.
            if table.rows.is_empty() {
                table.columns = names(row.as_ref());
                meanings = row.as_ref().columns().map(|column| meaning(&column, job)).collect();
            }
            let cells = meanings.iter().enumerate().map(|(at, meaning)| Ok(cell(row.get_ref(at)?, *meaning)));
            table.push(cells.collect::<Result<_, Error>>().map_err(failure(Blame::Key))?)?;
        }
        Ok(table)
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, LoadError> + Send + 'static,
) -> Result<T, LoadError> {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|_| Err(LoadError::Lost("SQLite's thread ended".into())))
}

fn identity(path: &Path) -> std::io::Result<(u64, u64)> {
    path.metadata().map(|file| (file.dev(), file.ino()))
}

fn open(path: &Path, busy_timeout: Duration, stop: Arc<AtomicBool>) -> Result<rusqlite::Connection, Error> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let mut database = rusqlite::Connection::open_with_flags(path, flags)?;
    database.busy_timeout(busy_timeout)?;
    database.progress_handler(STEPS_PER_CHECK, Some(move || stop.load(Relaxed)))?;
    database.pragma_update(None, "query_only", true)?;
    read_schema(&database)?;
    Ok(database)
}

/// Opening and preparing do not look at the file, so they miss one that is no database or has changed.
fn read_schema(database: &rusqlite::Connection) -> Result<(), Error> {
    database.query_row("SELECT count(*) FROM sqlite_schema", [], |_| Ok(()))
}

fn bind(param: &Param) -> Value {
    let number = param.text.parse().ok().filter(|_| param.integer);
    number.map_or_else(|| Value::Text(param.text.clone()), Value::Integer)
}

fn meaning(column: &rusqlite::Column, job: &Job) -> Meaning {
    match column.decl_type().map(str::to_ascii_uppercase) {
        Some(declared) if declared.starts_with("JSON") => Meaning::Json,
        Some(declared) if declared.starts_with("DATE") || declared.starts_with("TIMESTAMP") => Meaning::Time,
        None if job.statement.builds_json(column.name()) => Meaning::Json,
        _ => Meaning::Plain,
    }
}

fn cell(value: ValueRef, meaning: Meaning) -> Cell {
    match value {
        ValueRef::Null => Cell::Null,
        ValueRef::Integer(number) => Cell::Integer(number.to_string()),
        ValueRef::Real(number) => Cell::float(number),
        ValueRef::Blob(bytes) => Cell::Binary(bytes.to_vec()),
        ValueRef::Text(bytes) => match Cell::text(bytes.to_vec(), meaning == Meaning::Json) {
            Cell::Text(text) if meaning == Meaning::Time => Cell::Time(text),
            other => other,
        },
    }
}

/// SQLite has one code for all mistakes, so the caller says whose one is likely to be at that point.
fn failure(mistake: Blame) -> impl Fn(Error) -> LoadError {
    move |error| {
        let blame = match error.sqlite_error_code() {
            None | Some(ErrorCode::Unknown | ErrorCode::TooBig | ErrorCode::TypeMismatch) => mistake,
            Some(ErrorCode::ReadOnly) => Blame::Rule,
            Some(_) => Blame::Origin,
        };
        let cause = match error {
            Error::SqlInputError { msg, .. } => one_line(msg),
            other => unquoted(&other.to_string()),
        };
        LoadError::Query { cause, blame }
    }
}
