//! Sends one of the proxy's own commands to the server that holds a slot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bb8_redis::redis::{Cmd, FromRedisValue};

use super::Topology;
use crate::config::Address;
use crate::upstream::{CallError, Node};

/// Enough for a connection that was lost while idle and then a change of primary, with one to spare.
const RESTARTS: u32 = 3;
/// Longer than the migration of one slot takes.
pub const MIGRATION_PATIENCE: Duration = Duration::from_secs(5);
/// A MOVED and then an ASK are followed at once. More means that the nodes do not agree yet.
pub const PROMPT_RETRIES: u32 = 2;
/// About the time between the steps of a resharding tool.
pub const RETRY_PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug, PartialEq)]
pub struct Redirect {
    pub slot: u16,
    pub address: Address,
    pub asking: bool,
}

impl Redirect {
    /// Reads the detail of a MOVED or ASK error that came from `sender`.
    pub fn parse(code: &str, detail: &str, sender: &Address) -> Option<Self> {
        let (slot, address) = detail.split_once(' ').filter(|_| code == "MOVED" || code == "ASK")?;
        let (host, port) = address.trim_end().rsplit_once(':')?;
        let address = endpoint(host, port.parse().ok()?, sender);
        Some(Self { slot: slot.parse().ok()?, address, asking: code == "ASK" })
    }
}

/// A node that does not know a host's name leaves it out, and means the host at which it was reached itself.
pub(super) fn endpoint(host: &str, port: u16, sender: &Address) -> Address {
    let host = match (host, sender) {
        ("" | "?", Address::Tcp { host, .. }) => host,
        ("" | "?", Address::Unix(_)) => "127.0.0.1",
        _ => host,
    };
    Address::Tcp { host: host.to_owned(), port }
}

impl Topology {
    /// Follows redirects and failovers. The command may run twice, so it must be safe to repeat.
    pub async fn call<T: FromRedisValue>(&self, db: u32, slot: u16, command: &Cmd) -> Result<T, CallError> {
        let mut redirect: Option<Redirect> = None;
        let (began, mut redirects, mut restarts) = (Instant::now(), 0, 0);
        loop {
            let owner =
                self.map().owner(slot).cloned().ok_or_else(|| CallError::NoPrimary(self.problem()))?;
            let (node, asking) = match redirect.take() {
                Some(redirect) => (self.node(&redirect.address), redirect.asking),
                None => (owner.clone(), false),
            };
            let result = tokio::select! {
                result = send(&node, db, command, asking) => result,
                // A frozen primary is not waited for once it has been replaced.
                () = self.retirement(&owner) => Err(CallError::Lost),
            };
            let Err(error) = result else { return result };
            if let CallError::Refused { code, detail } = &error {
                redirect = Redirect::parse(code, detail, &node.address);
                if code == "MOVED" || code == "CLUSTERDOWN" {
                    self.doubt();
                }
            }
            let again = if redirect.is_some() {
                redirects += 1;
                if redirects > PROMPT_RETRIES {
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                began.elapsed() < MIGRATION_PATIENCE
            } else {
                restarts += 1;
                restarts <= RESTARTS && self.may_do_better(&error, slot, &owner).await
            };
            if !again {
                return Err(error);
            }
        }
    }

    /// Whether a command that `owner` failed is worth sending again.
    async fn may_do_better(&self, error: &CallError, slot: u16, owner: &Node) -> bool {
        if error.is("READONLY") || matches!(error, CallError::Unreachable(_)) {
            self.recheck().await;
            return self.map().owner(slot).is_some_and(|new| new.id != owner.id);
        }
        matches!(error, CallError::Lost)
    }

    async fn retirement(&self, node: &Node) {
        let _ = self.watch().wait_for(|map| !map.has(node)).await;
    }
}

async fn send<T: FromRedisValue>(
    node: &Arc<Node>,
    db: u32,
    command: &Cmd,
    asking: bool,
) -> Result<T, CallError> {
    let control = node.control(db).await?;
    let result = if asking { control.call_asking(command).await } else { control.call(command).await };
    if result.as_ref().is_err_and(|error| error.code() == "NOAUTH") {
        // Whether a connection needs a password is settled when it opens.
        control.close();
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_names_a_host_or_means_the_senders() {
        let tcp = |host: &str, port| Address::Tcp { host: host.into(), port };
        let parse = |code, detail| Redirect::parse(code, detail, &tcp("seed", 1));
        for (detail, host) in
            [("7 ::1:6381\r\n", "::1"), ("7 :6381", "seed"), ("7 ?:6381", "seed"), ("7 b:6381", "b")]
        {
            assert_eq!(
                parse("ASK", detail),
                Some(Redirect { slot: 7, address: tcp(host, 6381), asking: true })
            );
        }
        assert_eq!(parse("MOVED", "house"), None);
        assert_eq!(parse("ERR", "7 b:6381"), None);
    }
}
