//! Tells a cluster-aware client that the proxy owns every slot, so that it does not go round the rules.

use crate::resp::encode;
use crate::session::turn::Turn;
use crate::topology::SLOTS;

impl Turn<'_> {
    /// What replaces Redis's reply to CLUSTER SLOTS, NODES, MYID or SHARDS.
    pub fn describe(&self, topic: &[u8]) -> Vec<u8> {
        let dialled = || {
            self.client
                .socket
                .local_address()
                .map(|address| (address.ip().to_canonical().to_string(), address.port()))
        };
        let Some((host, port)) = self.hub.shared.server.announce.clone().or_else(dialled) else {
            return encode::proxy_error(
                "a Unix socket has no address to give a cluster-aware client; set announce",
            );
        };
        let id = sha1_smol::Sha1::from(format!("{host}:{port}")).hexdigest();
        let last = SLOTS - 1;
        let bulk = |text: &str| format!("${}\r\n{text}\r\n", text.len());
        let map = |fields: &[(&str, String)]| {
            let header = if self.client.state.identity.resp3 {
                format!("%{}", fields.len())
            } else {
                format!("*{}", fields.len() * 2)
            };
            fields.iter().fold(header + "\r\n", |map, (name, value)| map + &bulk(name) + value)
        };
        let reply = match topic {
            b"slots" => format!("*1\r\n*3\r\n:0\r\n:{last}\r\n*3\r\n{}:{port}\r\n{}", bulk(&host), bulk(&id)),
            b"nodes" => bulk(&format!("{id} {host}:{port}@0 myself,master - 0 0 1 connected 0-{last}\n")),
            b"myid" => bulk(&id),
            _ => {
                let port = format!(":{port}\r\n");
                let mut node = vec![("id", bulk(&id)), ("port", port.clone())];
                node.extend(self.hub.shared.server.tls.as_ref().map(|_| ("tls-port", port)));
                node.extend([("ip", bulk(&host)), ("endpoint", bulk(&host)), ("role", bulk("master"))]);
                node.extend([("replication-offset", ":0\r\n".to_owned()), ("health", bulk("online"))]);
                let shard = map(&[
                    ("slots", format!("*2\r\n:0\r\n:{last}\r\n")),
                    ("nodes", format!("*1\r\n{}", map(&node))),
                ]);
                format!("*1\r\n{shard}")
            }
        };
        reply.into_bytes()
    }
}
