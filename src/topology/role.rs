//! What a server says that it is.

use std::collections::HashMap;

use bb8_redis::redis::{self, Value};

use crate::resp::frame;
use crate::upstream::{CallError, DialError, Login, Node};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Role {
    Primary,
    Replica,
    Cluster,
    /// The server is up but does not tell the proxy, for this reason. Clients bring their own passwords, so it may
    /// well serve them.
    Unknown(String),
}

/// Asks with HELLO, which needs no permission.
pub(super) async fn role_of(node: &Node) -> Result<Role, CallError> {
    let address = node.address();
    match node.probe::<HashMap<String, Value>>(redis::cmd("HELLO").arg(2)).await {
        Ok(fields) => {
            let is = |name: &str, text: &str| fields.get(name) == Some(&Value::BulkString(text.into()));
            if is("mode", "sentinel") {
                let problem = format!("{address} is a Sentinel, so redis.sentinel_master must be set");
                return Err(CallError::NoPrimary(problem));
            }
            let single = if is("role", "replica") { Role::Replica } else { Role::Primary };
            Ok(if is("mode", "cluster") { Role::Cluster } else { single })
        }
        Err(error) if error.is_reply() => Ok(Role::Unknown(error.to_string())),
        Err(CallError::Lost { command, cause }) => Err(match serves_anonymous_clients(node).await {
            Ok(_) => CallError::NoPrimary(format!(
                "{address} answers PING but closes the connection on {command}, which the proxy needs. \
                 If it is another proxy, such as twemproxy, set redis.url to Redis itself"
            )),
            Err(_) => DialError::new(address, cause).into(),
        }),
        Err(error) => Err(error),
    }
}

/// Whether a new connection that gives no password gets its PING answered without an error.
pub(super) async fn serves_anonymous_clients(node: &Node) -> Result<bool, DialError> {
    let mut login = Login::default();
    login.ask(&[b"PING"]);
    Ok(!login.open(node).await?.answers.iter().any(|reply| frame::is_error(reply)))
}
