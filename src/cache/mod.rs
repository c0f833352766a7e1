//! Which keys have rules, when their values expire, and one load or build for all who wait.
//!
//! The table in `flights` and the flights in it make every decision, and do no I/O. `driver` runs them on tokio, and [`Cache`] is
//! what the rest of the proxy calls.

mod action;
mod answer;
mod build_history;
mod call;
mod driver;
mod envelope;
mod fill;
mod flights;
mod folding;
mod keys;
mod listing;
mod load;
mod loaded_values;
mod policy;
mod records;
mod rules;
mod service;
mod store;
#[cfg(test)]
mod test_bench;
mod wake;
mod writes;

pub use answer::{Answer, Failure as LoadFailure, Fill};
pub use call::Script;
pub use envelope::envelope_data;
pub use folding::{fold, fold_number, fold_uuid};
pub use keys::{side_key, side_key_owner};
pub use listing::List;
pub use loaded_values::{Fingerprint, fingerprint};
pub use policy::{Life, epoch_millis};
pub use records::{Record, SideRecords, side_records};
pub use rules::{Rule, Rules, RulesError};
pub use service::{Cache, FillWait, wake_channel};
pub use store::send;
pub use writes::revocation;

/// The parts without I/O, for tests that play Redis, the origin and the clock themselves.
#[cfg(test)]
pub mod core {
    pub use super::action::{Action, Context, Event, Progress};
    pub use super::answer::{FillReply, LoadReply};
    pub use super::call::{Call, CallResult, Exchange, Step};
    pub use super::fill::EndBuild;
    pub use super::flights::{Admission, Capacity, FlightId, Flights, Ticket};
    pub use super::keys::parse_wake_up;
    pub use super::load::OldValue;
}
