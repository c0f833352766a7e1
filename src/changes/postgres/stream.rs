//! The connection on which the log arrives. A temporary slot lives only as long as it does.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::changes::decode::pgoutput::status_update;
use crate::changes::error::Error;
use crate::changes::log::Position;
use crate::origin::postgres::Connection;

/// How long a temporary slot outlasts its stream, so that the next reader can copy it and need not clear the rules.
/// That reader starts within a second or so, and the server ends a silent stream after `wal_sender_timeout`.
const HANDOVER_TIME: Duration = Duration::from_secs(3);

pub struct Stream {
    /// `None` once it is closed.
    connection: Option<Connection>,
    start: Position,
    is_temporary: bool,
    has_new_slot: bool,
}

impl Stream {
    pub fn new(connection: Connection, start: Position, is_temporary: bool, has_new_slot: bool) -> Self {
        Self { connection: Some(connection), start, is_temporary, has_new_slot }
    }

    pub fn start(&self) -> &Position {
        &self.start
    }

    pub fn has_new_slot(&self) -> bool {
        self.has_new_slot
    }

    pub fn connection(&mut self) -> Result<&mut Connection, Error> {
        self.connection.as_mut().ok_or(Error::StreamEnded)
    }

    /// Leaves nothing for the next reader.
    pub fn close(mut self) {
        self.connection = None;
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let Some(mut connection) = self.connection.take().filter(|_| self.is_temporary) else { return };
        tokio::spawn(timeout(HANDOVER_TIME, async move {
            // The server counts no stream without a position as a synchronous standby, so no commit waits for this one.
            if connection.write_copy(&status_update(0)).await.is_ok() {
                sleep(HANDOVER_TIME).await;
            }
        }));
    }
}
