//! Queries on an open MySQL or MariaDB connection.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use foldhash::HashMap;
use mysql_common::constants::{CapabilityFlags, Command, StatusFlags};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{
    Column, ComStmtClose, ComStmtExecuteRequestBuilder, CommonOkPacket, OkPacketDeserializer, StmtPacket,
};
use mysql_common::proto::{Binary, Text};
use mysql_common::row::RowDeserializer;
use mysql_common::value::{ServerSide, Value};

use super::channel::{Channel, END, OK, decode, encode};
use crate::origin::db::error::DbError;
use crate::origin::db::{MAX_PREPARED, Rows};

/// A call that is cancelled leaves the connection unusable, unless it says otherwise.
pub struct Connection {
    channel: Channel,
    /// The id by which `KILL` knows the connection.
    pub id: u32,
    is_mariadb: bool,
    /// By their text.
    prepared: HashMap<String, Arc<Prepared>>,
}

/// A statement as the server described it when it was prepared.
pub struct Prepared {
    id: u32,
    pub params: Vec<Column>,
    pub columns: Vec<Column>,
}

/// The rows of a statement. The connection is ready again once they have ended, or after a server's error.
pub struct Cursor<'a> {
    connection: &'a mut Connection,
    pub columns: Arc<[Column]>,
    /// Prepared statements answer in the binary protocol, and others in text.
    is_binary: bool,
    has_ended: bool,
}

/// How a result begins.
enum Head {
    Columns(Vec<Column>),
    /// It has no rows. `true` if another result follows.
    Done(bool),
}

impl Connection {
    pub(super) async fn after_login(channel: Channel, id: u32) -> Result<Self, DbError> {
        let mut connection = Self { channel, id, is_mariadb: false, prepared: HashMap::default() };
        // The greeting may be that of a proxy in between, so the server itself is asked.
        let version = connection.simple_query("SELECT VERSION()").await?;
        connection.is_mariadb = version.iter().flatten().flatten().any(|version| version.contains("MariaDB"));
        Ok(connection)
    }

    pub fn is_mariadb(&self) -> bool {
        self.is_mariadb
    }

    /// A longer packet is refused before it is read, with [`DbError::TooLarge`].
    pub fn set_message_limit(&mut self, bytes: usize) {
        self.channel.transport.limit = bytes;
    }

    /// Runs one statement without parameters.
    pub async fn simple_query(&mut self, sql: &str) -> Result<Rows, DbError> {
        self.send_text(Command::COM_QUERY, sql).await?;
        self.cursor(false).await?.text_rows().await
    }

    /// Runs a statement whose parameters are text.
    pub async fn query(&mut self, sql: &str, params: &[&str]) -> Result<Rows, DbError> {
        let statement = self.prepare(sql).await?;
        let params: Vec<_> = params.iter().copied().map(Value::from).collect();
        self.execute(&statement, &params).await?.text_rows().await
    }

    /// Asks the server only the first time.
    pub async fn prepare(&mut self, sql: &str) -> Result<Arc<Prepared>, DbError> {
        match self.prepared.get(sql) {
            Some(known) => Ok(known.clone()),
            None => self.prepare_anew(sql).await,
        }
    }

    /// Prepares the statement for the tables as they are now.
    pub async fn prepare_anew(&mut self, sql: &str) -> Result<Arc<Prepared>, DbError> {
        let is_full = self.prepared.len() == MAX_PREPARED;
        // The server does not answer these.
        for (_, statement) in self.prepared.extract_if(|text, _| is_full || text == sql) {
            self.channel.queue_command(&*encode(&ComStmtClose::new(statement.id)));
        }
        self.send_text(Command::COM_STMT_PREPARE, sql).await?;
        let head: StmtPacket = decode(&self.channel.receive().await?, ())?;
        let params = self.read_columns(head.num_params().into()).await?;
        let columns = self.read_columns(head.num_columns().into()).await?;
        let statement = Arc::new(Prepared { id: head.statement_id(), params, columns });
        self.prepared.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    pub async fn execute(&mut self, statement: &Prepared, params: &[Value]) -> Result<Cursor<'_>, DbError> {
        let (request, is_too_long) = ComStmtExecuteRequestBuilder::new(statement.id).build(params);
        if params.len() != statement.params.len() {
            let (wanted, given) = (statement.params.len(), params.len());
            return Err(DbError::unsuitable(format!("the query takes {wanted} parameters, not {given}")));
        } else if is_too_long {
            return Err(DbError::unsuitable("the query's parameters are longer than 16 MiB"));
        }
        self.channel.send_command(&*encode(&request)).await?;
        self.cursor(true).await
    }

    /// Sends a command that has no method here, such as the request for the binary log.
    pub async fn send_command(&mut self, packet: &[u8]) -> Result<(), DbError> {
        self.channel.send_command(packet).await
    }

    /// The next packet of a command's answer. Safe to cancel.
    pub async fn read_packet(&mut self) -> Result<Bytes, DbError> {
        self.channel.receive().await
    }

    async fn send_text(&mut self, command: Command, text: &str) -> Result<(), DbError> {
        self.channel.send_command([command as u8].as_slice().chain(text.as_bytes())).await
    }

    async fn cursor(&mut self, is_binary: bool) -> Result<Cursor<'_>, DbError> {
        let columns = match self.read_head().await? {
            Head::Columns(columns) => columns,
            Head::Done(more) => self.skip_results(more).await.map(|()| Vec::new())?,
        };
        Ok(Cursor { has_ended: columns.is_empty(), columns: columns.into(), is_binary, connection: self })
    }

    async fn read_head(&mut self) -> Result<Head, DbError> {
        let packet = self.channel.receive().await?;
        if packet.first() != Some(&OK) {
            let count = ParseBuf(&packet).checked_eat_lenenc_int().ok_or(DbError::Unexpected)?;
            return self.read_columns(count).await.map(Head::Columns);
        }
        let done: OkPacketDeserializer<CommonOkPacket> =
            decode(&packet, CapabilityFlags::CLIENT_PROTOCOL_41)?;
        Ok(Head::Done(done.into_inner().status_flags().contains(StatusFlags::SERVER_MORE_RESULTS_EXISTS)))
    }

    async fn read_columns(&mut self, count: u64) -> Result<Vec<Column>, DbError> {
        let mut columns = Vec::new();
        for _ in 0..count {
            columns.push(decode(&self.channel.receive().await?, ())?);
        }
        if count > 0 {
            end_of_rows(&self.channel.receive().await?).ok_or(DbError::Unexpected)?;
        }
        Ok(columns)
    }

    /// A stored procedure sends further results after its first.
    async fn skip_results(&mut self, mut more: bool) -> Result<(), DbError> {
        while more {
            more = match self.read_head().await? {
                Head::Done(more) => more,
                Head::Columns(_) => loop {
                    if let Some(more) = end_of_rows(&self.channel.receive().await?) {
                        break more;
                    }
                },
            };
        }
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.channel.queue_command([Command::COM_QUIT as u8].as_slice());
    }
}

impl Cursor<'_> {
    pub async fn next(&mut self) -> Result<Option<Vec<Value>>, DbError> {
        if self.has_ended {
            return Ok(None);
        }
        let packet = self.connection.channel.receive().await?;
        if let Some(more) = end_of_rows(&packet) {
            self.has_ended = true;
            return self.connection.skip_results(more).await.map(|()| None);
        }
        let columns = self.columns.clone();
        let row = match self.is_binary {
            true => decode::<RowDeserializer<ServerSide, Binary>>(&packet, columns)?.into_inner(),
            false => decode::<RowDeserializer<ServerSide, Text>>(&packet, columns)?.into_inner(),
        };
        Ok(Some(row.unwrap_raw().into_iter().flatten().collect()))
    }

    pub async fn text_rows(mut self) -> Result<Rows, DbError> {
        let text = |value: Value| match value {
            Value::NULL => None,
            Value::Bytes(bytes) => Some(String::from_utf8_lossy(&bytes).into_owned()),
            other => Some(other.as_sql(true).trim_matches('\'').to_owned()),
        };
        let mut rows = Rows::new();
        while let Some(row) = self.next().await? {
            rows.push(row.into_iter().map(text).collect());
        }
        Ok(rows)
    }
}

/// If `packet` ends a result, whether another follows. A row can begin with the same byte, but is then much longer.
fn end_of_rows(packet: &[u8]) -> Option<bool> {
    let [END, _, _, low, high] = *packet else { return None };
    let status = StatusFlags::from_bits_retain(u16::from_le_bytes([low, high]));
    Some(status.contains(StatusFlags::SERVER_MORE_RESULTS_EXISTS))
}
