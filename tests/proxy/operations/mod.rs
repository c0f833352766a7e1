//! What an operator sees and does.

mod drain;
mod reload;
mod reports;
mod rotation;
