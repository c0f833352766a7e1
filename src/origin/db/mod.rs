//! Connections to PostgreSQL and MySQL, for loads and for reading change logs.
//!
//! They are built on the protocol crates, because tokio-postgres cannot stream PostgreSQL's log, and mysql_async 0.37
//! can neither take our TLS verifier, which reads certificates of version 1, nor log in with `sha256_password`.

mod error;
mod hosts;
pub mod mysql;
pub mod postgres;
mod tls;
mod transport;

pub use error::DbError;

/// A result whose cells are text or NULL.
pub type Rows = Vec<Vec<Option<String>>>;

/// Neither server sends a longer message.
const MAX_MESSAGE: usize = 1 << 30;
/// Statements that one connection keeps prepared. When there are more, it closes them all and starts again.
const MAX_PREPARED: usize = 128;
