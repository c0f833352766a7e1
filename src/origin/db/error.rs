//! Why a database could not be reached or did not answer a query.

use std::io;

use bytesize::ByteSize;

use crate::config::TlsError;
use crate::origin::error::{Blame, LoadError, one_line, unquoted};

/// A server's message may quote stored values, so this is for logs and operators, not for clients.
#[derive(Debug, thiserror::Error)]
pub enum DbError {
    #[error("{message}")]
    Server {
        /// The SQLSTATE.
        code: String,
        /// MySQL's error number. It is 0 on PostgreSQL.
        number: u16,
        message: String,
        /// Whether PostgreSQL said that it closes the connection.
        is_fatal: bool,
    },
    #[error("{}", TlsError::cause_of(.0).unwrap_or_else(|| .0.to_string()))]
    Io(#[from] io::Error),
    #[error("{}", TlsError::cause_of(.0).unwrap_or_else(|| format!("the TLS handshake failed: {}", .0)))]
    Handshake(io::Error),
    #[error("timed out")]
    Timeout,
    #[error("the server sent a message larger than {}", ByteSize(*.0 as u64))]
    TooLarge(usize),
    /// The server works, but not in a way that the settings allow.
    #[error("{0}")]
    Unsuitable(String),
    #[error("the server sent a message that its protocol does not allow here")]
    Unexpected,
}

impl DbError {
    pub fn sqlstate(&self) -> Option<&str> {
        match self {
            Self::Server { code, .. } => Some(code),
            _ => None,
        }
    }

    pub fn number(&self) -> Option<u16> {
        match self {
            Self::Server { number: number @ 1.., .. } => Some(*number),
            _ => None,
        }
    }

    /// Whether PostgreSQL reports a data exception, or the violation of a domain's constraint.
    pub(in crate::origin) fn is_about_a_value(&self) -> bool {
        self.sqlstate().is_some_and(|code| code.starts_with("22") || code.starts_with("23"))
    }

    pub(super) fn unsuitable(cause: impl Into<String>) -> Self {
        Self::Unsuitable(cause.into())
    }

    /// As a client may see it, for an error other than the server's that came during a query.
    pub(in crate::origin) fn running(self, max_size: usize) -> LoadError {
        match self {
            Self::TooLarge(_) => LoadError::TooLarge(max_size),
            Self::Unsuitable(cause) => LoadError::Query { cause, blame: Blame::Key },
            other => LoadError::Lost(one_line(other.to_string())),
        }
    }

    /// As a client may see it, for an error that came while connecting.
    pub(in crate::origin) fn connecting(self) -> LoadError {
        LoadError::Connect(match self {
            Self::Server { message, number: 0, .. } => unquoted(&message),
            Self::Server { message, number, .. } => format!("{} (error {number})", unquoted(&message)),
            other => one_line(other.to_string()),
        })
    }
}
