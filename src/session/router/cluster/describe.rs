//! Tells a cluster-aware client that the proxy owns every slot, so that it does not go round the rules.

use redis_protocol::resp2::types::{OwnedFrame, Resp2Frame};

use crate::resp::encode;
use crate::topology::SLOTS;

/// What replaces Redis's reply to CLUSTER SLOTS, NODES, MYID or SHARDS.
pub fn describe(topic: &[u8], address: Option<&(String, u16)>, resp3: bool, tls: bool) -> Vec<u8> {
    let Some((host, port)) = address else {
        return encode::proxy_error(
            "a Unix socket has no address to give a cluster-aware client; set announce",
        );
    };
    let id = sha1_smol::Sha1::from(format!("{host}:{port}")).hexdigest();
    let (port, last) = (i64::from(*port), SLOTS as i64 - 1);
    let text = |text: &str| encoded(&OwnedFrame::BulkString(text.into()));
    let number = |number| encoded(&OwnedFrame::Integer(number));
    let array = |elements: &[Vec<u8>]| aggregate(b'*', elements.len(), elements);
    // The library's maps do not keep the order of their fields, on which some clients rely.
    let map = |fields: Vec<(&str, Vec<u8>)>| {
        let flat: Vec<_> = fields.into_iter().flat_map(|(name, value)| [text(name), value]).collect();
        if resp3 { aggregate(b'%', flat.len() / 2, &flat) } else { array(&flat) }
    };
    match topic {
        b"slots" => {
            array(&[array(&[number(0), number(last), array(&[text(host), number(port), text(&id)])])])
        }
        b"nodes" => text(&format!("{id} {host}:{port}@0 myself,master - 0 0 1 connected 0-{last}\n")),
        b"myid" => text(&id),
        _ => {
            let mut node = vec![("id", text(&id)), ("port", number(port))];
            node.extend(tls.then(|| ("tls-port", number(port))));
            node.extend([("ip", text(host)), ("endpoint", text(host)), ("role", text("master"))]);
            node.extend([("replication-offset", number(0)), ("health", text("online"))]);
            array(&[map(vec![("slots", array(&[number(0), number(last)])), ("nodes", array(&[map(node)]))])])
        }
    }
}

fn encoded(frame: &OwnedFrame) -> Vec<u8> {
    let mut bytes = vec![0; frame.encode_len(false)];
    redis_protocol::resp2::encode::encode(&mut bytes, frame, false)
        .expect("the buffer has the frame's own length");
    bytes
}

fn aggregate(kind: u8, count: usize, elements: &[Vec<u8>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode::header(&mut bytes, kind, count);
    bytes.extend(elements.concat());
    bytes
}
