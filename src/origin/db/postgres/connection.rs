//! Queries on an open PostgreSQL connection.

use bytes::{BufMut, Bytes};
use fallible_iterator::FallibleIterator;
use foldhash::HashMap;
use postgres_protocol::message::backend::{DataRowBody, Message};
use postgres_protocol::message::frontend::{self, BindError};
use postgres_protocol::{IsNull, Oid};

use super::channel::Channel;
use crate::origin::db::error::DbError;
use crate::origin::db::transport::Transport;
use crate::origin::db::{MAX_PREPARED, Rows};

/// Tells `Describe` and `Close` that the name is a statement's and not a portal's.
const STATEMENT: u8 = b'S';
/// The name of the statement and the portal that last only until the next one.
const UNNAMED: &str = "";

/// A call that is cancelled leaves the connection unusable, unless it says otherwise.
pub struct Connection {
    channel: Channel,
    cancel_key: (i32, i32),
    /// How many `ReadyForQuery` messages are still to come.
    unanswered: usize,
    /// The name of each prepared statement, by its text.
    prepared: HashMap<String, String>,
    names_given: u64,
    /// Of the statement that was parsed last, or `None` if it was not valid.
    parameter_types: Option<Vec<Oid>>,
}

/// What surrounds a statement.
#[derive(Clone, Copy)]
pub enum Envelope<'a> {
    /// Nothing. The statement is prepared once, and stays in the session.
    Session,
    /// This script, which begins a transaction, and a commit. Nothing stays in the session.
    Transaction(&'a str),
}

/// The rows of a statement. The connection is ready again once they have ended, or after a server's error.
pub struct Cursor<'a> {
    connection: &'a mut Connection,
}

impl Connection {
    pub(super) async fn after_login(mut channel: Channel) -> Result<Self, DbError> {
        let mut cancel_key = (0, 0);
        loop {
            match channel.receive().await? {
                Message::BackendKeyData(key) => cancel_key = (key.process_id(), key.secret_key()),
                Message::ReadyForQuery(_) => break,
                _ => return Err(DbError::Unexpected),
            }
        }
        Ok(Self {
            channel,
            cancel_key,
            unanswered: 0,
            prepared: HashMap::default(),
            names_given: 0,
            parameter_types: None,
        })
    }

    pub(super) fn transport(&self) -> &Transport {
        self.channel.transport()
    }

    pub(super) fn cancel_key(&self) -> (i32, i32) {
        self.cancel_key
    }

    /// A longer message is refused before it is read, with [`DbError::TooLarge`].
    pub fn set_message_limit(&mut self, bytes: usize) {
        self.channel.set_limit(bytes);
    }

    /// Whether the session is this connection's alone. A pooler makes up the process id that it tells a client.
    pub async fn owns_session(&mut self) -> Result<bool, DbError> {
        let process = self.simple_query("SELECT pg_catalog.pg_backend_pid()").await?;
        Ok(process == [[Some(self.cancel_key.0.to_string())]])
    }

    /// Runs a script without parameters. It also works on a replication connection.
    pub async fn simple_query(&mut self, script: &str) -> Result<Rows, DbError> {
        self.queue_script(script)?;
        self.channel.flush().await?;
        Cursor { connection: self }.text_rows().await
    }

    /// Runs a statement once. Its parameters are text of no stated type, like quoted literals.
    pub async fn query(&mut self, sql: &str, params: &[&str]) -> Result<Rows, DbError> {
        frontend::parse(UNNAMED, sql, [], self.channel.output())?;
        self.queue_execution(UNNAMED, params.iter().copied().map(Some))?;
        self.channel.flush().await?;
        Cursor { connection: self }.text_rows().await
    }

    /// Starts a statement, in one round trip. `None` means that a parameter cannot be of the type it needs.
    pub async fn execute(
        &mut self,
        envelope: Envelope<'_>,
        sql: &str,
        params: &[Option<&str>],
    ) -> Result<Option<Cursor<'_>>, DbError> {
        let was_prepared = self.prepared.contains_key(sql);
        let mut bound = self.bind(envelope, sql, params).await;
        // A prepared statement keeps the types of its parameters, which are wrong once a column's type has changed.
        if was_prepared && bound.as_ref().is_err_and(is_recoverable) {
            bound = self.bind(envelope, sql, params).await;
        }
        match bound {
            Ok(()) => Ok(Some(Cursor { connection: self })),
            Err(error) if is_about_a_value(&error) && self.refuses(params).await? => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Sends the statement, and reads the answer as far as the server's acceptance of the parameters.
    async fn bind(
        &mut self,
        envelope: Envelope<'_>,
        sql: &str,
        params: &[Option<&str>],
    ) -> Result<(), DbError> {
        let params = params.iter().copied();
        match envelope {
            Envelope::Session => {
                let name = self.queue_preparation(sql)?;
                self.queue_execution(&name, params)?;
            }
            Envelope::Transaction(begin) => {
                self.queue_script(begin)?;
                self.queue_parsing(UNNAMED, sql)?;
                self.queue_execution(UNNAMED, params)?;
                self.queue_script("COMMIT")?;
            }
        }
        self.channel.flush().await?;
        loop {
            match self.receive().await {
                Ok(Some(Message::BindComplete)) => return Ok(()),
                Ok(Some(Message::ParameterDescription(types))) => {
                    self.parameter_types = Some(types.parameters().collect()?)
                }
                Ok(Some(_)) => {}
                Ok(None) => return Err(DbError::Unexpected),
                Err(error) => {
                    if let Some(name) = self.prepared.remove(sql) {
                        frontend::close(STATEMENT, &name, self.channel.output())?;
                    }
                    return Err(error);
                }
            }
        }
    }

    /// Whether the parameters alone are refused, by a statement that takes the same types and does nothing.
    ///
    /// The error itself does not tell, since binding also runs the immutable functions of the query.
    async fn refuses(&mut self, params: &[Option<&str>]) -> Result<bool, DbError> {
        let Some(types) = self.parameter_types.take() else { return Ok(false) };
        frontend::parse(UNNAMED, "SELECT", types, self.channel.output())?;
        self.queue_execution(UNNAMED, params.iter().copied())?;
        self.channel.flush().await?;
        match (Cursor { connection: self }).text_rows().await {
            Err(error) if is_about_a_value(&error) => Ok(true),
            result => result.map(|_| false),
        }
    }

    /// Sends a command such as `START_REPLICATION`, after which both sides exchange `CopyData` messages.
    pub async fn start_copy(&mut self, command: &str) -> Result<(), DbError> {
        self.queue_script(command)?;
        self.channel.flush().await?;
        match self.receive().await? {
            Some(Message::CopyOutResponse(_)) => Ok(()),
            _ => Err(DbError::Unexpected),
        }
    }

    /// The next `CopyData` message, or `None` when the server has ended the stream. Safe to cancel.
    pub async fn read_copy(&mut self) -> Result<Option<Bytes>, DbError> {
        match self.channel.receive().await? {
            Message::CopyData(data) => Ok(Some(data.into_bytes())),
            // A server that shuts down sends the second without the first.
            Message::CopyDone | Message::CommandComplete(_) => Ok(None),
            _ => Err(DbError::Unexpected),
        }
    }

    pub async fn write_copy(&mut self, data: &[u8]) -> Result<(), DbError> {
        frontend::CopyData::new(data)?.write(self.channel.output());
        self.channel.flush().await
    }

    fn queue_script(&mut self, script: &str) -> Result<(), DbError> {
        frontend::query(script, self.channel.output())?;
        self.unanswered += 1;
        Ok(())
    }

    /// The statement's name. It is prepared now unless it was before.
    fn queue_preparation(&mut self, sql: &str) -> Result<String, DbError> {
        if let Some(name) = self.prepared.get(sql) {
            return Ok(name.clone());
        }
        if self.prepared.len() == MAX_PREPARED {
            for (_, name) in self.prepared.drain() {
                frontend::close(STATEMENT, &name, self.channel.output())?;
            }
        }
        self.names_given += 1;
        let name = format!("herdgate_{}", self.names_given);
        self.queue_parsing(&name, sql)?;
        self.prepared.insert(sql.to_owned(), name.clone());
        Ok(name)
    }

    fn queue_parsing(&mut self, name: &str, sql: &str) -> Result<(), DbError> {
        self.parameter_types = None;
        frontend::parse(name, sql, [], self.channel.output())?;
        Ok(frontend::describe(STATEMENT, name, self.channel.output())?)
    }

    fn queue_execution<'a>(
        &mut self,
        name: &str,
        params: impl Iterator<Item = Option<&'a str>>,
    ) -> Result<(), DbError> {
        let output = self.channel.output();
        let write = |param: Option<&str>, output: &mut bytes::BytesMut| {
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
            match self.channel.receive().await {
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
        frontend::terminate(self.channel.output());
    }
}

impl Cursor<'_> {
    pub async fn next(&mut self) -> Result<Option<DataRowBody>, DbError> {
        loop {
            match self.connection.receive().await? {
                Some(Message::DataRow(row)) => return Ok(Some(row)),
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }

    async fn text_rows(mut self) -> Result<Rows, DbError> {
        let mut rows = Rows::new();
        while let Some(row) = self.next().await? {
            let text = |range| String::from_utf8_lossy(&row.buffer()[range]).into_owned();
            rows.push(row.ranges().map(|range| Ok(range.map(text))).collect()?);
        }
        Ok(rows)
    }
}

fn is_recoverable(error: &DbError) -> bool {
    matches!(error, DbError::Server { is_fatal: false, .. })
}

/// A data exception, or the violation of a domain's constraint.
fn is_about_a_value(error: &DbError) -> bool {
    error.sqlstate().is_some_and(|code| code.starts_with("22") || code.starts_with("23"))
}
