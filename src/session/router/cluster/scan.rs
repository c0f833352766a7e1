//! SCAN's cursor over a whole Cluster. It holds all that is needed to go on, so any connection to any proxy can.
//!
//! A node's own cursor is kept whole. The result fits in 64 bits unless that has more than 46.

use crate::resp::{encode, frame};

/// A Cluster has at most about a thousand nodes.
const NODE_BITS: u32 = 10;

/// Where a scan stands.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Position {
    /// An index among the primaries, and that node's own cursor.
    node: u16,
    cursor: u64,
    /// How many primaries there are, and a digest of which.
    nodes: u16,
    digest: u8,
}

impl Position {
    /// Reads a client's cursor. It means nothing to other primaries than those that gave it. SCAN may repeat keys but
    /// not skip them, so it then begins again.
    pub fn parse(text: &[u8], nodes: usize, digest: u8) -> Option<Self> {
        let number: u128 = str::from_utf8(text).ok()?.parse().ok()?;
        let (node, nodes) = (((number >> u8::BITS) % (1 << NODE_BITS)) as u16, nodes as u16);
        let cursor = (number >> (u8::BITS + NODE_BITS)).try_into().ok()?;
        let (node, cursor) = if number as u8 == digest && node < nodes { (node, cursor) } else { (0, 0) };
        Some(Self { node, cursor, nodes, digest })
    }

    pub fn node(self) -> usize {
        self.node.into()
    }

    pub fn cursor(self) -> u64 {
        self.cursor
    }

    /// The start of the node's reply with the client's next cursor in it. It is `None` until the node's has come.
    pub fn rewrite(self, start: &[u8]) -> Option<Vec<u8>> {
        let (_, rest) = frame::array_header(start)?;
        let theirs = frame::split(rest).next()?;
        let cursor = str::from_utf8(frame::bulk(theirs)?).ok()?.parse().ok()?;
        let mut reply = start[..start.len() - rest.len()].to_vec();
        encode::bulk(&mut reply, self.next(cursor).to_string().as_bytes());
        reply.extend_from_slice(&rest[theirs.len()..]);
        Some(reply)
    }

    fn next(self, cursor: u64) -> u128 {
        let node = self.node + u16::from(cursor == 0);
        if node == self.nodes {
            return 0;
        }
        (u128::from(cursor) << NODE_BITS | u128::from(node)) << u8::BITS | u128::from(self.digest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(cursor: u128, digest: u8) -> Position {
        Position::parse(cursor.to_string().as_bytes(), 2, digest).unwrap()
    }

    #[test]
    fn a_scan_moves_from_node_to_node_and_keeps_every_bit_of_their_cursors() {
        for digest in [0, 7, 255] {
            let mut position = at(0, digest);
            for (answer, expected) in [(9, (0, 9)), (0, (1, 0)), (u64::MAX, (1, u64::MAX))] {
                position = at(position.next(answer), digest);
                assert_eq!((position.node, position.cursor), expected);
            }
            assert_eq!(position.next(0), 0);
        }
    }

    #[test]
    fn a_scan_begins_again_among_other_primaries() {
        assert_eq!(at(at(0, 1).next(0), 2), at(0, 2));
    }
}
