//! The Redis wire protocol: where requests and replies end, and how to write a few of our own.

pub mod encode;
pub mod frame;
mod inline;
mod request;
mod scanner;

pub use request::{Parsed, Request, RequestLimits, RequestParser, integer};
pub use scanner::Scanner;

#[cfg(test)]
mod tests;
