//! SCAN's cursor over a whole Cluster. It holds all that is needed to go on, so any connection to any proxy can.

use crate::topology::Map;

/// A Cluster has at most about a thousand nodes.
const NODE_BITS: u32 = 10;

/// Where a scan stands.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Place {
    /// An index among the primaries.
    pub node: usize,
    /// That node's own cursor.
    pub cursor: u64,
    nodes: usize,
    roster: u8,
}

impl Place {
    pub fn of(cursor: u64, map: &Map) -> Self {
        Self::among(cursor, map.primaries.len(), map.roster)
    }

    /// A cursor means nothing to other servers. SCAN may repeat keys but not skip them, so it then begins again.
    fn among(cursor: u64, nodes: usize, roster: u8) -> Self {
        let (given, rest) = (cursor as u8, cursor >> u8::BITS);
        let node = (rest % (1 << NODE_BITS)) as usize;
        let (node, cursor) = if given == roster && node < nodes { (node, rest >> NODE_BITS) } else { (0, 0) };
        Self { node, cursor, nodes, roster }
    }

    /// The client's next cursor, once the node has answered with its own.
    pub fn next(self, cursor: u64) -> u64 {
        let node = self.node + usize::from(cursor == 0);
        if node == self.nodes {
            return 0;
        }
        (cursor << NODE_BITS | node as u64) << u8::BITS | u64::from(self.roster)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_moves_from_node_to_node() {
        for roster in [0, 7, 255] {
            let at = |cursor| Place::among(cursor, 2, roster);
            let mut place = at(0);
            for (answer, expected) in [(9, (0, 9)), (0, (1, 0)), (1 << 40, (1, 1 << 40))] {
                place = at(place.next(answer));
                assert_eq!((place.node, place.cursor), expected);
            }
            assert_eq!(place.next(0), 0);
        }
    }

    #[test]
    fn a_scan_begins_again_among_other_primaries() {
        let cursor = Place::among(0, 3, 1).next(0);
        assert_eq!(Place::among(cursor, 3, 2), Place::among(0, 3, 2));
    }
}
