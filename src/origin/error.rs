//! Why an origin cannot be set up, and why a load failed.

use std::error::Error;
use std::time::Duration;

use bytesize::ByteSize;
use humantime::format_duration;

use crate::config::TlsError;

/// Enough for any cause, while a database that quotes a long query cannot flood a reply.
const MAX_CAUSE_CHARS: usize = 240;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("its url is not valid: {0}")]
    Url(String),
    #[error("it is not a PostgreSQL or MySQL server")]
    NoDatabase,
    #[error("its proxy is not a valid URL")]
    Proxy,
    #[error("cannot set up its HTTP client: {0}")]
    Client(String),
    #[error(transparent)]
    Tls(#[from] TlsError),
}

/// Clients see these, so each is one line without URLs, credentials or values.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum LoadError {
    #[error("the origin's queue is full")]
    QueueFull,
    #[error("waited {} in the origin's queue", format_duration(*.0))]
    QueueTimeout(Duration),
    #[error("the origin's circuit breaker is open; last failure: {0}")]
    BreakerOpen(Box<LoadError>),
    #[error("the origin asked with Retry-After for a pause, which is not over")]
    Paused,
    #[error("the origin timed out after {}", format_duration(*.0))]
    Timeout(Duration),
    #[error("cannot connect to the origin: {0}")]
    Connect(String),
    #[error("lost the connection to the origin: {0}")]
    Lost(String),
    #[error("the origin answered with HTTP status {0}")]
    Status(u16),
    #[error("the origin answered with HTTP status {status} and asked for a pause of {}", format_duration(*pause))]
    RetryAfter { status: u16, pause: Duration },
    #[error("the origin's answer cannot be decoded: {0}")]
    Coding(String),
    #[error("the origin's redirect (HTTP status {0}) was not followed")]
    Redirect(u16),
    #[error("the origin's answer is larger than the limit of {}", ByteSize(*.0 as u64))]
    TooLarge(usize),
    #[error("the origin's answer is not JSON")]
    NotJson,
    #[error("the origin's answer has nothing at json_pointer `{0}`")]
    NoSuchPart(String),
    #[error("a capture cannot put `.` or `..` between the slashes of a URL")]
    DotCapture,
    #[error("the key makes a URL that is too long or not valid")]
    BadUrl,
    #[error("the key does not match the rule's pattern")]
    NoMatch,
    #[error("the query failed: {cause}")]
    Query { cause: String, blame: Blame },
    #[error("the query returned several rows; expected at most one, or shape = \"rows\"")]
    SeveralRows,
    #[error("{0}")]
    Columns(String),
    #[error("the rule's request is of another kind than its origin")]
    WrongKind,
}

/// How far a failure reaches.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Blame {
    /// Other keys of the rule may load.
    Key,
    /// Other rules of the origin may load.
    Rule,
    /// Only these open the breaker; otherwise one odd key or one broken query would shut out all the others.
    Origin,
}

impl LoadError {
    /// Whether this is only this proxy's trouble, so that another proxy may well be able to load the key.
    pub fn is_local(&self) -> bool {
        matches!(
            self,
            Self::QueueFull
                | Self::QueueTimeout(_)
                | Self::BreakerOpen(_)
                | Self::Paused
                | Self::Connect(_)
                | Self::Status(407)
        )
    }

    pub(super) fn blame(&self) -> Blame {
        match self {
            Self::QueueFull | Self::QueueTimeout(_) | Self::BreakerOpen(_) | Self::Paused => Blame::Origin,
            Self::Timeout(_) | Self::Connect(_) | Self::Lost(_) => Blame::Origin,
            Self::Status(401 | 407 | 408 | 429 | 500..) | Self::RetryAfter { .. } => Blame::Origin,
            Self::Query { blame, .. } => *blame,
            Self::Columns(_) | Self::WrongKind => Blame::Rule,
            Self::Status(_) | Self::Redirect(_) | Self::NotJson | Self::NoSuchPart(_) => Blame::Key,
            Self::DotCapture | Self::BadUrl | Self::NoMatch | Self::Coding(_) => Blame::Key,
            Self::TooLarge(_) | Self::SeveralRows => Blame::Key,
        }
    }
}

/// The innermost cause. The layers around it add little, and some of them add the URL.
pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let tls = causes(error).find_map(|cause| TlsError::cause_of(cause.downcast_ref()?));
    one_line(tls.unwrap_or_else(|| causes(error).last().unwrap_or(error).to_string()))
}

pub(super) fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

pub(super) fn one_line(text: impl AsRef<str>) -> String {
    text.as_ref().chars().map(|c| if c.is_control() { ' ' } else { c }).take(MAX_CAUSE_CHARS).collect()
}

/// A database's message without the part that it quotes, which may be a stored value or a user's name.
pub(super) fn unquoted(message: &str) -> String {
    const QUOTES: [char; 5] = ['"', '\'', '«', '»', '“'];
    let Some((before, rest)) = message.split_once(QUOTES) else { return one_line(message) };
    // A message cut short inside a value does not end at its closing quote, so the tail is not safe either,
    // unless it is a fixed phrase that says what was wrong.
    let tail = [" is out of range", " does not exist"].into_iter().find(|phrase| rest.contains(phrase));
    one_line(format!("{before}…{}", tail.unwrap_or_default()))
}
