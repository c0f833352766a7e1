//! Questions to one server.

use std::collections::HashMap;
use std::sync::Arc;

use bb8_redis::redis::{self, Cmd, FromRedisValue, Value};
use tokio::time::timeout;
use tracing::warn;

use super::Topology;
use crate::resp::frame;
use crate::upstream::{CallError, DialError, Login, Node};

/// What a server says of itself.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Role {
    Primary,
    Replica,
    Cluster,
    /// It is up but does not tell the proxy. Clients bring their own passwords, so it may well serve them.
    Untold,
}

/// Asks with HELLO, which needs no permission.
pub(super) async fn role(topology: &Topology, node: &Arc<Node>) -> Result<Role, CallError> {
    match ask::<HashMap<String, Value>>(topology, node, redis::cmd("HELLO").arg(2)).await {
        Ok(fields) => {
            let is = |name: &str, text: &str| fields.get(name) == Some(&Value::BulkString(text.into()));
            if is("mode", "sentinel") {
                let problem = format!("{} is a Sentinel, so redis.sentinel_master must be set", node.address);
                return Err(CallError::NoPrimary(problem));
            }
            let single = if is("role", "replica") { Role::Replica } else { Role::Primary };
            Ok(if is("mode", "cluster") { Role::Cluster } else { single })
        }
        Err(error @ CallError::Refused { .. }) => {
            if topology.config.credentials.is_some() || topology.map().primaries.is_empty() {
                warn!(
                    "the proxy cannot ask {} whether it is a primary or part of a Cluster; \
                     check redis.username and redis.password: {error}",
                    node.address
                );
            }
            Ok(Role::Untold)
        }
        // TLS 1.3 refuses a client's certificate only after the handshake, and the library drops the reason.
        Err(CallError::Lost) if topology.config.tls.is_some() => {
            Err(ping(node).await.err().map_or(CallError::Lost, CallError::from))
        }
        Err(error) => Err(error),
    }
}

/// Whether a new connection that gives no password is served.
pub(super) async fn ping(node: &Node) -> Result<bool, DialError> {
    let mut login = Login::default();
    login.ask(&[b"PING"]);
    Ok(!login.open(node).await?.answers.iter().any(|reply| frame::is_error(reply)))
}

/// A question whose answer is of no use if it is late.
pub(super) async fn ask<T: FromRedisValue>(
    topology: &Topology,
    node: &Arc<Node>,
    command: &Cmd,
) -> Result<T, CallError> {
    let asking = async {
        match node.call(0, command).await {
            Err(CallError::Lost) => node.call(0, command).await,
            result => result,
        }
    };
    // Half as long again, so that a connect that times out is reported as that.
    timeout(topology.config.connect_timeout * 3 / 2, asking).await.unwrap_or(Err(CallError::Silent))
}
