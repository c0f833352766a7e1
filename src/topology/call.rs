//! Sends one of the proxy's own commands to the server that holds a slot.

use std::sync::Arc;

use bb8_redis::redis::{Cmd, FromRedisValue};

use super::Topology;
use crate::config::Address;
use crate::upstream::{CallError, Node};

/// Enough for a lost connection, a MOVED and an ASK in a row, with one to spare.
const ATTEMPTS: usize = 5;

#[derive(Debug, PartialEq)]
pub struct Redirect {
    pub address: Address,
    pub asking: bool,
}

impl Redirect {
    /// Reads the detail of a MOVED or ASK error that came from `sender`.
    pub fn parse(code: &str, detail: &str, sender: &Address) -> Option<Self> {
        let (host, port) =
            detail.split(' ').nth(1).filter(|_| code == "MOVED" || code == "ASK")?.rsplit_once(':')?;
        Some(Self { address: endpoint(host, port.trim_end().parse().ok()?, sender), asking: code == "ASK" })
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
        let mut result = Err(CallError::Lost);
        for _ in 0..ATTEMPTS {
            let owner =
                self.map().owner(slot).cloned().ok_or_else(|| CallError::NoPrimary(self.problem()))?;
            let (node, asking) = match redirect.take() {
                Some(redirect) => (self.node(&redirect.address), redirect.asking),
                None => (owner.clone(), false),
            };
            result = tokio::select! {
                result = send(&node, db, command, asking) => result,
                // A frozen primary is not waited for once it has been replaced.
                () = self.retirement(&owner) => Err(CallError::Lost),
            };
            match &result {
                Err(CallError::Lost) => continue,
                Err(error) if error.is("READONLY") || matches!(error, CallError::Unreachable(_)) => {
                    self.recheck().await;
                    if self.map().owner(slot).is_some_and(|new| new.id != owner.id) {
                        continue;
                    }
                }
                Err(CallError::Refused { code, detail }) => {
                    redirect = Redirect::parse(code, detail, &node.address);
                    if code == "MOVED" {
                        self.doubt();
                    }
                }
                _ => {}
            }
            if redirect.is_none() {
                break;
            }
        }
        result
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
