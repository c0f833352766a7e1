//! Tells one Redis server from another that later takes its address.

use std::net::SocketAddr;

use bytes::Bytes;
use redis_protocol::resp2::types::Resp2Frame;

use super::connection::{Connection, Frame, decode};
use super::dial::Access;
use super::error::CallError;

/// The command whose reply holds the server's `run_id`.
pub(super) const INFO_SERVER: [&str; 2] = ["INFO", "server"];

/// What the proxy could learn about the server at an address. The default value knows nothing.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct ServerId {
    /// What the name resolved to. New connections go there without asking DNS again.
    resolved: Option<SocketAddr>,
    /// The random id that Redis takes at each start. Some services hide it, and an ACL may deny it.
    run_id: Option<String>,
    /// Whether a load balancer or NAT lies between, so that the same IP address may lead elsewhere tomorrow.
    forwarded: bool,
}

impl ServerId {
    /// Asks on a new connection to `resolved`. What the server refuses to tell is left unknown.
    pub(super) async fn read(
        mut connection: Connection,
        access: &Access,
        resolved: Option<SocketAddr>,
    ) -> Self {
        let Some(peer) = resolved else { return Self::default() };
        if let Some(auth) = access.auth_command() {
            // If this fails, so do the questions below, and the check of the server's role reports why.
            let _ = connection.call(&auth).await;
        }
        let run_id = field(connection.call(&INFO_SERVER).await, "run_id:");
        let mut forwarded = false;
        if run_id.is_some() {
            let own_address = field(connection.call(&["CLIENT", "INFO"]).await, "laddr=");
            // A client's connection can be checked under the proxy's user only if RESET then logs that out.
            forwarded = own_address.is_some_and(|address| !is_same_endpoint(&address, peer))
                && (access.auth_command().is_none() || connection.call(&["RESET"]).await.is_ok());
        }
        Self { resolved, run_id, forwarded }
    }

    pub(super) fn resolved(&self) -> Option<SocketAddr> {
        self.resolved
    }

    /// Whether each new connection must ask which server it has reached.
    pub fn is_forwarded(&self) -> bool {
        self.forwarded
    }

    /// Whether the server was reached over TCP and did not tell its id.
    pub fn is_hidden(&self) -> bool {
        self.resolved.is_some() && self.run_id.is_none()
    }

    /// Stops the checks of new connections, for an address that may rightly lead to several servers.
    pub fn unchecked(self) -> Self {
        Self { forwarded: false, ..self }
    }

    /// Whether a reply to [`INFO_SERVER`] proves that it comes from another server.
    pub(super) fn is_contradicted_by(&self, reply: &Bytes) -> bool {
        field(decode(reply), "run_id:").is_some_and(|run_id| Some(run_id) != self.run_id)
    }

    /// Judges `later`, which was read at the same address. `has_alternatives` says that the name has several
    /// IP addresses.
    pub(super) fn compare(&self, later: Self, has_alternatives: bool) -> Comparison {
        let same_ip = self.resolved == later.resolved;
        match (&self.run_id, &later.run_id) {
            (Some(old), Some(new)) if old == new => Comparison::Same(later),
            // Redis was restarted in place. No connection to the old process is left, and those to the new one are good.
            (Some(_), Some(_)) if same_ip && !self.forwarded => Comparison::Same(later),
            (Some(_), Some(_)) => Comparison::Other(later),
            (Some(_), None) if same_ip => Comparison::Same(self.clone()),
            // A service with several front ends gives different addresses in turn, all for the same data.
            _ if same_ip || has_alternatives => Comparison::Same(later),
            _ => Comparison::Other(later),
        }
    }
}

/// Whether an address still leads to the same server, and what is now known of the one that it leads to.
#[derive(Debug, PartialEq)]
pub enum Comparison {
    Same(ServerId),
    Other(ServerId),
}

/// The value that follows `name` in the text of INFO or CLIENT INFO.
fn field(reply: Result<Frame, CallError>, name: &str) -> Option<String> {
    let reply = reply.ok()?;
    let text = String::from_utf8_lossy(reply.as_bytes()?);
    text.split_ascii_whitespace().find_map(|word| word.strip_prefix(name)).map(str::to_owned)
}

fn is_same_endpoint(text: &str, peer: SocketAddr) -> bool {
    let endpoint = |address: SocketAddr| (address.ip().to_canonical(), address.port());
    text.parse().is_ok_and(|address| endpoint(address) == endpoint(peer))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn server(host: u8, run_id: Option<&str>, forwarded: bool) -> ServerId {
        ServerId { resolved: Some(([127, 0, 0, host], 1).into()), run_id: run_id.map(Into::into), forwarded }
    }

    #[test]
    fn only_a_move_to_another_server_counts_as_one() {
        let (a, b) = (Some("a"), Some("b"));
        for (what, old, new, has_alternatives, moved) in [
            ("a second route", server(1, a, true), server(2, a, true), false, false),
            ("a restart", server(1, a, false), server(1, b, false), false, false),
            ("a new DNS record", server(1, a, false), server(2, b, false), true, true),
            ("a new backend", server(1, a, true), server(1, b, true), false, true),
            ("a new record, with no ids", server(1, None, false), server(2, None, false), false, true),
            ("another front end", server(1, None, false), server(2, None, false), true, false),
            ("a user that now may ask", server(1, None, false), server(1, a, true), false, false),
        ] {
            let expected = if moved { Comparison::Other(new.clone()) } else { Comparison::Same(new.clone()) };
            assert_eq!(old.compare(new, has_alternatives), expected, "{what}");
        }
    }

    #[test]
    fn a_server_that_does_not_tell_for_a_while_keeps_its_id() {
        let known = server(1, Some("a"), true);
        assert_eq!(known.compare(server(1, None, false), false), Comparison::Same(known.clone()));
        assert!(!known.is_contradicted_by(&"-BUSY\r\n".into()));
        assert!(!known.is_contradicted_by(&"$10\r\nrun_id:a\r\n\r\n".into()));
        assert!(known.is_contradicted_by(&"$10\r\nrun_id:b\r\n\r\n".into()));
    }
}
