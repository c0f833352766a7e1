//! The configuration file: its schema, its validation and the key patterns in it.

mod address;
mod file;
mod matcher;
mod model;
mod pattern;
#[cfg(test)]
mod pattern_tests;
mod precious;
mod secret;
pub mod sql;
mod template;
mod tls;

pub use file::{ConfigError, Loaded, json_schema};
pub use matcher::Matcher;
pub use model::*;
pub use pattern::{Capture, CaptureKind, Pattern};
pub use precious::{names_session_or_lock, session_or_lock_words};
pub use secret::Secret;
pub use template::{Part, Template};
pub use tls::TlsError;
