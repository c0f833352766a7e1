//! Which keys have rules, when their values expire, and one load or build for all who wait.
//!
//! Sessions ask for work as a [`Job`]. The table in `flights` and the flights in it decide what readers get, and
//! `writes` decides what goes with a write. They do no I/O: `driver` and `follow_up` do that for them, through a `Host`.

mod action;
mod answer;
mod call;
mod driver;
mod envelope;
mod fill;
mod flights;
mod folding;
mod follow_up;
mod guards;
mod host;
mod jobs;
mod key_list;
mod keys;
mod listing;
mod load;
mod loaded_values;
mod marks;
mod policy;
mod pools;
mod records;
mod rules;
mod service;
mod stamp;
#[cfg(test)]
mod test_bench;
mod waiters;
mod wake;
pub mod writes;

pub use answer::{Answer, Failure as LoadFailure, Patience, Reader, ReaderId};
pub use call::Script;
#[cfg(test)]
pub use call::{Call, CallResult, Redis};
pub use envelope::envelope_data;
pub use fill::{Due, Writer};
pub use folding::{fold, fold_number, fold_uuid};
#[cfg(test)]
pub use follow_up::OwnUser;
#[cfg(test)]
pub use host::Host;
pub use host::send;
#[cfg(test)]
pub use jobs::Jobs;
pub use jobs::{FollowUp, Job, Report};
pub use key_list::{KeyBytes, KeyList, RuleNumbers};
pub use keys::{side_key, side_key_owner};
pub use listing::List;
pub use loaded_values::{Fingerprint, fingerprint};
pub use policy::{Life, epoch_millis};
pub use pools::{Membership, Pools};
pub use records::{Record, SideRecords, side_records};
pub use rules::{Rule, Rules, RulesError};
pub use service::{Cache, wake_channel};
pub use stamp::Stamp;
