//! The formats of the change logs, as functions from bytes to values.
//!
//! This module imports nothing from the crate, so that the fuzz targets can compile it alone.

pub mod binlog;
pub mod binlog_rows;
pub mod binlog_value;
mod cursor;
pub mod pgoutput;
pub mod statement;

pub use cursor::Malformed;
