//! Why a connection to Redis could not be opened, or one of the proxy's own commands failed.

use std::sync::Arc;

use crate::config::Address;

#[derive(Debug, Clone, thiserror::Error)]
#[error("cannot reach Redis at {address}: {cause}")]
pub struct DialError {
    address: Address,
    cause: Cause,
}

#[derive(Debug, Clone, thiserror::Error)]
enum Cause {
    #[error("{0}")]
    Failed(String),
    /// Only the error's code is kept, because its text may quote the client's password.
    #[error("it answered {0} to this client's handshake")]
    LoginRefused(String),
    #[error("it answered {}", String::from_utf8_lossy(.0).trim_start_matches('-').trim_end())]
    TurnedAway(Arc<[u8]>),
}

impl DialError {
    pub fn new(address: &Address, cause: impl ToString) -> Self {
        Self { address: address.clone(), cause: Cause::Failed(cause.to_string()) }
    }

    pub(super) fn login_refused(address: &Address, code: String) -> Self {
        Self { address: address.clone(), cause: Cause::LoginRefused(code) }
    }

    /// Gives an error if `reply` is one that Redis sends unasked to a new connection, which it then closes.
    pub(super) fn turned_away(address: &Address, reply: &[u8]) -> Option<Self> {
        let is_final = reply.starts_with(b"-ERR max number of clients") || reply.starts_with(b"-DENIED");
        is_final.then(|| Self { address: address.clone(), cause: Cause::TurnedAway(reply.into()) })
    }

    /// Whether Redis is up, and answered a command of the client's login with an error.
    pub fn is_refusal(&self) -> bool {
        matches!(self.cause, Cause::LoginRefused(_))
    }

    /// The reply with which Redis turned the connection away, as a direct client would have read it.
    pub fn refusal(&self) -> Option<&[u8]> {
        if let Cause::TurnedAway(reply) = &self.cause { Some(reply) } else { None }
    }
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Unreachable(#[from] DialError),
    #[error("the connection to Redis was lost during {command}: {cause}")]
    Lost { command: String, cause: String },
    #[error("Redis did not answer in time")]
    Silent,
    #[error("Redis answered {code} {detail}")]
    Refused { code: String, detail: String },
    #[error("Redis gave a reply of an unexpected form")]
    Malformed,
    #[error("{0}")]
    NoPrimary(String),
}

impl CallError {
    pub fn lost(command: impl Into<String>, cause: impl ToString) -> Self {
        Self::Lost { command: command.into(), cause: cause.to_string() }
    }

    pub(super) fn refused(code: &str, detail: &str) -> Self {
        // An unknown command's error quotes its arguments, which may be a password or a value.
        let detail = detail.split(", with args").next().unwrap_or_default();
        Self::Refused { code: code.to_owned(), detail: detail.to_owned() }
    }

    /// Whether this is Redis's own answer, which shows that it is up.
    pub fn is_reply(&self) -> bool {
        match self {
            Self::Unreachable(error) => error.refusal().is_some(),
            error => matches!(error, Self::Refused { .. }),
        }
    }

    /// The first word of Redis's error reply, or the empty string if there was no such reply.
    pub fn code(&self) -> &str {
        if let Self::Refused { code, .. } = self { code } else { "" }
    }

    /// Whether Redis's error has this code or quotes it, which is how Redis 6 reports a script's errors.
    pub fn is(&self, wanted: &str) -> bool {
        matches!(self, Self::Refused { code, detail } if code == wanted || detail.contains(wanted))
    }

    /// Whether Redis takes writes from no one for now.
    pub fn is_write_ban(&self) -> bool {
        ["READONLY", "MISCONF", "NOREPLICAS"].iter().any(|code| self.is(code))
    }

    /// Whether the proxy's user is not let in, or may not run the command, or the command is turned off.
    pub fn is_denial(&self) -> bool {
        let Self::Refused { code, detail } = self else { return false };
        ["NOAUTH", "WRONGPASS", "NOPERM"].contains(&code.as_str())
            || ["unknown command", "unknown subcommand", "The user executing the script", "ACL failure"]
                .iter()
                .any(|text| detail.contains(text))
    }
}
