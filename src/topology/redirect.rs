//! A Cluster's MOVED and ASK errors, and how patiently they are followed.

use std::time::Duration;

use crate::config::Address;

/// This is longer than the migration of one slot takes.
pub const MIGRATION_PATIENCE: Duration = Duration::from_secs(5);
/// A MOVED and then an ASK are followed at once. More redirects mean that the nodes do not agree yet.
pub const PROMPT_RETRIES: u32 = 2;
/// This is about the time between the steps of a resharding tool.
pub const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// What a Cluster that prefers host names says of a node that has none. It may be any host, not only the sender's.
pub(super) const UNKNOWN_HOST: &str = "?";

#[derive(Debug, PartialEq)]
pub struct Redirect {
    pub slot: u16,
    pub address: Address,
    pub asking: bool,
}

impl Redirect {
    pub(super) fn parse(code: &str, detail: &str, sender: &Address) -> Option<Self> {
        let (slot, address) = detail.split_once(' ').filter(|_| code == "MOVED" || code == "ASK")?;
        let (host, port) = address.trim_end().rsplit_once(':')?;
        let address = announced_address(host, port.parse().ok()?, sender);
        Some(Self { slot: slot.parse().ok()?, address, asking: code == "ASK" })
    }
}

/// A node that leaves the host out means the host at which it was reached itself.
pub(super) fn announced_address(host: &str, port: u16, sender: &Address) -> Address {
    let host = match (host, sender) {
        ("", Address::Tcp { host, .. }) => host,
        ("", Address::Unix(_)) => "127.0.0.1",
        _ => host,
    };
    Address::Tcp { host: host.to_owned(), port }
}
