//! Reads whole messages from PostgreSQL.

use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::{ErrorResponseBody, Message};

use crate::origin::db::error::DbError;
use crate::origin::db::transport::Transport;

/// A type byte, then a length that counts itself.
const HEADER: usize = 5;
/// The type byte of `CopyBothResponse`, which postgres-protocol does not know.
const COPY_BOTH: u8 = b'W';
const COPY_OUT: u8 = b'H';

/// The next message that answers a request, with an error response as `Err`. Safe to cancel.
pub async fn receive(transport: &mut Transport) -> Result<Message, DbError> {
    loop {
        let [kind, length @ ..] = transport.peek::<HEADER>().await?;
        if !kind.is_ascii_alphanumeric() {
            return Err(DbError::Unexpected);
        }
        let length = u32::from_be_bytes(length) as usize;
        if length > transport.limit {
            return Err(DbError::TooLarge(transport.limit));
        }
        let mut bytes = transport.take(length + 1).await?;
        // The two have the same body.
        if kind == COPY_BOTH {
            bytes[0] = COPY_OUT;
        }
        match Message::parse(&mut bytes)?.ok_or(DbError::Unexpected)? {
            Message::ErrorResponse(body) => return Err(server_error(&body)),
            Message::NoticeResponse(_) | Message::NotificationResponse(_) | Message::ParameterStatus(_) => {}
            message => return Ok(message),
        }
    }
}

fn server_error(body: &ErrorResponseBody) -> DbError {
    let field = |kind: u8| {
        let found = body.fields().find(|field| Ok(field.type_() == kind)).ok().flatten();
        found.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned())
    };
    // `V` is the severity in English. Poolers send only `S`, which a server may translate.
    let severity = field(b'V').or_else(|| field(b'S'));
    DbError::Server {
        code: field(b'C').unwrap_or_default(),
        number: 0,
        message: field(b'M').unwrap_or_default(),
        is_fatal: matches!(severity.as_deref(), Some("FATAL" | "PANIC")),
    }
}
