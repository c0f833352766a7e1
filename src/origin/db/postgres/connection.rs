//! Queries on an open PostgreSQL connection.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use fallible_iterator::FallibleIterator;
use foldhash::HashMap;
use postgres_protocol::message::backend::{DataRowBody, Message};
use postgres_protocol::message::frontend::{self, BindError};
use postgres_protocol::{IsNull, Oid};

use super::message::receive;
use crate::origin::db::error::DbError;
use crate::origin::db::transport::Transport;
use crate::origin::db::{MAX_PREPARED, Rows};

/// Tells `Describe` and `Close` that the name is a statement's and not a portal's.
const STATEMENT: u8 = b'S';
/// The name of the statement and the portal that last only until the next one.
const UNNAMED: &str = "";
/// `smallint`, `integer` and `bigint`. The ids of built-in types are the same on every server.
pub const INTEGERS: [Oid; 3] = [21, 23, 20];
const INTEGER_ARRAYS: [Oid; 3] = [1005, 1007, 1016];

/// A call that is cancelled leaves the connection unusable, unless it says otherwise.
pub struct Connection {
    pub(super) transport: Transport,
    pub(super) cancel_key: (i32, i32),
    /// How many `ReadyForQuery` messages are still to come.
    unanswered: usize,
    /// By their text.
    prepared: HashMap<String, Arc<Statement>>,
    names_given: u64,
}

/// A statement as the server described it when it was prepared.
#[derive(Default)]
pub struct Statement {
    name: String,
    pub params: Vec<Oid>,
    pub columns: Vec<(String, Oid)>,
}

/// What surrounds a statement.
#[derive(Clone, Copy)]
pub enum Envelope<'a> {
    /// Nothing. The statement is prepared once, and stays in the session.
    Session,
    /// This script, which begins a transaction, and a commit. Nothing stays in the session.
    Transaction(&'a str),
}

impl Connection {
    pub(super) async fn after_login(mut transport: Transport) -> Result<Self, DbError> {
        let mut cancel_key = (0, 0);
        loop {
            match receive(&mut transport).await? {
                Message::BackendKeyData(key) => cancel_key = (key.process_id(), key.secret_key()),
                Message::ReadyForQuery(_) => break,
                _ => return Err(DbError::Unexpected),
            }
        }
        Ok(Self { transport, cancel_key, unanswered: 0, prepared: HashMap::default(), names_given: 0 })
    }

    /// A longer message is refused before it is read, with [`DbError::TooLarge`].
    pub fn set_message_limit(&mut self, bytes: usize) {
        self.transport.limit = bytes;
    }

    /// Whether the session is this connection's alone. A pooler makes up the process id that it tells a client.
    pub async fn owns_session(&mut self) -> Result<bool, DbError> {
        let process = self.simple_query("SELECT pg_catalog.pg_backend_pid()").await?;
        Ok(process == [[Some(self.cancel_key.0.to_string())]])
    }

    /// Runs a script without parameters. It also works on a replication connection.
    pub async fn simple_query(&mut self, script: &str) -> Result<Rows, DbError> {
        self.queue_script(script)?;
        self.transport.flush().await?;
        self.text_rows().await
    }

    /// Runs a statement once. Its parameters are text of no stated type, like quoted literals.
    pub async fn query(&mut self, sql: &str, params: &[&str]) -> Result<Rows, DbError> {
        frontend::parse(UNNAMED, sql, [], self.transport.output())?;
        self.queue_execution(UNNAMED, &params.iter().copied().map(Some).collect::<Vec<_>>())?;
        self.transport.flush().await?;
        self.text_rows().await
    }

    /// Starts a statement, whose rows must then be read. That takes one round trip, unless a table has changed since it was prepared.
    pub async fn execute(
        &mut self,
        envelope: Envelope<'_>,
        sql: &str,
        params: &[Option<&str>],
    ) -> Result<Arc<Statement>, DbError> {
        match envelope {
            Envelope::Session => self.start_in_session(sql, params).await,
            Envelope::Transaction(begin) => {
                self.queue_script(begin)?;
                self.queue_parsing(UNNAMED, sql)?;
                self.queue_execution(UNNAMED, params)?;
                self.queue_script("COMMIT")?;
                self.bind().await.map(Arc::new)
            }
        }
    }

    async fn start_in_session(
        &mut self,
        sql: &str,
        params: &[Option<&str>],
    ) -> Result<Arc<Statement>, DbError> {
        if let Some(known) = self.prepared.get(sql).cloned() {
            match self.start_again(&known, sql, params).await {
                Ok(true) => return Ok(known),
                Err(error) if !is_recoverable(&error) => return Err(error),
                // The error may be the old statement's own, as when its columns have changed.
                _ => drop(self.prepared.remove(sql)),
            }
            frontend::close(STATEMENT, &known.name, self.transport.output())?;
        }
        if self.prepared.len() == MAX_PREPARED {
            for (_, statement) in self.prepared.drain() {
                frontend::close(STATEMENT, &statement.name, self.transport.output())?;
            }
        }
        self.names_given += 1;
        let name = format!("herdgate_{}", self.names_given);
        self.queue_parsing(&name, sql)?;
        self.queue_execution(&name, params)?;
        let statement = self.bind().await.or_else(|error| {
            frontend::close(STATEMENT, &name, self.transport.output())?;
            Err(error)
        })?;
        let statement = Arc::new(Statement { name, ..statement });
        self.prepared.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    /// Returns whether the statement is still up to date. If not, its rows have been skipped.
    ///
    /// A prepared statement keeps the types of its parameters. Once a column has changed from `text` to `citext`, it
    /// would still compare as text. So the server parses it anew beside the execution, which costs no planning.
    /// Integers need no such check, since one compares alike with every type that does not refuse it.
    async fn start_again(
        &mut self,
        known: &Statement,
        sql: &str,
        params: &[Option<&str>],
    ) -> Result<bool, DbError> {
        let is_checked =
            !known.params.iter().all(|oid| INTEGERS.contains(oid) || INTEGER_ARRAYS.contains(oid));
        if is_checked {
            self.queue_parsing(UNNAMED, sql)?;
        }
        self.queue_execution(&known.name, params)?;
        if self.bind().await?.params != known.params && is_checked {
            return self.skip_rows().await.map(|()| false);
        }
        Ok(true)
    }

    /// Sends what is queued, and reads as far as the server's acceptance of the parameters. Returns what the server
    /// has described on the way.
    async fn bind(&mut self) -> Result<Statement, DbError> {
        self.transport.flush().await?;
        let mut statement = Statement::default();
        loop {
            match self.receive().await?.ok_or(DbError::Unexpected)? {
                Message::BindComplete => return Ok(statement),
                Message::ParameterDescription(types) => statement.params = types.parameters().collect()?,
                // The envelope's script may have columns too, but they come first.
                Message::RowDescription(row) => {
                    let columns = row.fields().map(|field| Ok((field.name().into(), field.type_oid())));
                    statement.columns = columns.collect()?
                }
                _ => {}
            }
        }
    }

    /// The connection is ready again once the rows have ended, or after a server's error.
    pub async fn next_row(&mut self) -> Result<Option<DataRowBody>, DbError> {
        loop {
            match self.receive().await? {
                Some(Message::DataRow(row)) => return Ok(Some(row)),
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }

    pub async fn skip_rows(&mut self) -> Result<(), DbError> {
        while self.next_row().await?.is_some() {}
        Ok(())
    }

    async fn text_rows(&mut self) -> Result<Rows, DbError> {
        let mut rows = Rows::new();
        while let Some(row) = self.next_row().await? {
            let text = |range| String::from_utf8_lossy(&row.buffer()[range]).into_owned();
            rows.push(row.ranges().map(|range| Ok(range.map(text))).collect()?);
        }
        Ok(rows)
    }

    /// Whether `text` is a value of the type `oid`.
    pub async fn accepts(&mut self, oid: Oid, text: &str) -> Result<bool, DbError> {
        frontend::parse(UNNAMED, "SELECT", [oid], self.transport.output())?;
        self.queue_execution(UNNAMED, &[Some(text)])?;
        self.transport.flush().await?;
        match self.skip_rows().await {
            Err(error) if error.is_about_a_value() => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// Sends a command such as `START_REPLICATION`, after which both sides exchange `CopyData` messages.
    pub async fn start_copy(&mut self, command: &str) -> Result<(), DbError> {
        self.queue_script(command)?;
        self.transport.flush().await?;
        match self.receive().await? {
            Some(Message::CopyOutResponse(_)) => Ok(()),
            _ => Err(DbError::Unexpected),
        }
    }

    /// The next `CopyData` message, or `None` when the server has ended the stream. Safe to cancel.
    pub async fn read_copy(&mut self) -> Result<Option<Bytes>, DbError> {
        match receive(&mut self.transport).await? {
            Message::CopyData(data) => Ok(Some(data.into_bytes())),
            // A server that shuts down sends the second without the first.
            Message::CopyDone | Message::CommandComplete(_) => Ok(None),
            _ => Err(DbError::Unexpected),
        }
    }

    pub async fn write_copy(&mut self, data: &[u8]) -> Result<(), DbError> {
        frontend::CopyData::new(data)?.write(self.transport.output());
        self.transport.flush().await
    }

    fn queue_script(&mut self, script: &str) -> Result<(), DbError> {
        frontend::query(script, self.transport.output())?;
        self.unanswered += 1;
        Ok(())
    }

    fn queue_parsing(&mut self, name: &str, sql: &str) -> Result<(), DbError> {
        frontend::parse(name, sql, [], self.transport.output())?;
        Ok(frontend::describe(STATEMENT, name, self.transport.output())?)
    }

    fn queue_execution(&mut self, name: &str, params: &[Option<&str>]) -> Result<(), DbError> {
        let output = self.transport.output();
        let write = |param: &Option<&str>, output: &mut bytes::BytesMut| {
            output.put_slice(param.unwrap_or_default().as_bytes());
            Ok(if param.is_some() { IsNull::No } else { IsNull::Yes })
        };
        // With no formats given, parameters and cells are all text.
        frontend::bind(UNNAMED, name, [], params, write, [], output).map_err(|error| match error {
            BindError::Conversion(cause) => std::io::Error::other(cause),
            BindError::Serialization(cause) => cause,
        })?;
        frontend::execute(UNNAMED, 0, output)?;
        frontend::sync(output);
        self.unanswered += 1;
        Ok(())
    }

    /// The next message, or `None` once all that was sent is answered. After an error it reads on to that point.
    async fn receive(&mut self) -> Result<Option<Message>, DbError> {
        let mut failure = None;
        while self.unanswered > 0 {
            match receive(&mut self.transport).await {
                Ok(Message::ReadyForQuery(_)) => self.unanswered -= 1,
                Ok(message) if failure.is_none() => return Ok(Some(message)),
                Ok(_) => {}
                Err(error) if is_recoverable(&error) => failure = failure.or(Some(error)),
                Err(error) => return Err(error),
            }
        }
        failure.map_or(Ok(None), Err)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        frontend::terminate(self.transport.output());
    }
}

fn is_recoverable(error: &DbError) -> bool {
    matches!(error, DbError::Server { is_fatal: false, .. })
}
