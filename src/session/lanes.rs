//! A worker's shared connections: one for reads and one for writes, for each node and identity.
//!
//! Reads have their own because Redis, while it pauses writes for a failover, runs nothing that follows one.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::arena::Id;
use super::hub::{Hub, Role};
use crate::upstream::{Identity, Login, Node};

/// Sharing pays only when several clients are busy: two within this time, and then for a while.
const CROWD_WITHIN: Duration = Duration::from_millis(50);
const CROWD_LASTS: Duration = Duration::from_secs(1);
/// After a lane could not be opened, its clients stay at home this long.
const RETRY: Duration = Duration::from_secs(1);
/// Each refusal of WAIT's marker is an entry in Redis's ACL LOG, so it is seldom tried again.
const RETRY_IF_REFUSED: Duration = Duration::from_secs(3600);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct LaneKey {
    node: u64,
    identity: Identity,
    writes: bool,
}

enum Lane {
    Open(Id),
    Barred { until: Instant },
}

#[derive(Default)]
pub struct Lanes {
    lanes: HashMap<LaneKey, Lane>,
    last_sender: Option<(Id, Instant)>,
    crowded_until: Option<Instant>,
}

impl Lanes {
    /// Notes that `client` has a request that could be shared. A client that is alone stays at home, where CLIENT
    /// LIST, MONITOR and SLOWLOG show its commands as its own.
    #[inline]
    pub fn is_crowded(&mut self, client: Id, now: Instant) -> bool {
        let last = self.last_sender.replace((client, now));
        if last.is_some_and(|(last, at)| last != client && (now == at || now < at + CROWD_WITHIN)) {
            self.crowded_until = Some(now + CROWD_LASTS);
        }
        self.crowded_until.is_some_and(|until| now < until)
    }

    pub fn closed(&mut self, key: &LaneKey, was_open: bool, now: Instant) {
        if was_open {
            self.lanes.remove(key);
        } else {
            self.lanes.insert(key.clone(), Lane::Barred { until: now + RETRY });
        }
    }

    pub fn sweep(&mut self, now: Instant) {
        self.lanes.retain(|_, lane| !matches!(lane, Lane::Barred { until } if *until <= now));
    }
}

impl Hub {
    /// The shared connection, which is dialled if there is none.
    pub fn lane(&mut self, node: &Arc<Node>, identity: &Identity, writes: bool) -> Option<Id> {
        let key = LaneKey { node: node.id, identity: identity.clone(), writes };
        match self.lanes.lanes.get(&key) {
            Some(Lane::Open(id)) => return Some(*id),
            Some(Lane::Barred { .. }) => return None,
            None => {}
        }
        let mut login = Login::of(identity);
        if writes {
            // WAIT counts a lane's writes only through a marker that the client's user must be allowed to write.
            login.ask(&[b"MULTI"]);
            login.ask(&[b"PSETEX", &self.marker(0), b"1", b""]);
            login.ask(&[b"DISCARD"]);
        } else if identity.password.is_none() {
            login.ask(&[b"PING"]);
        }
        let id = self.dial(node, Role::Lane(key.clone()), login);
        self.lanes.lanes.insert(key, Lane::Open(id));
        Some(id)
    }

    /// Judges the answers to a new lane's questions, and closes it if they are not good enough.
    pub fn vet_lane(&mut self, id: Id, answers: &[Vec<u8>]) -> bool {
        let Some(Role::Lane(key)) = self.conns.get(id).map(|conn| &conn.role) else { return true };
        let (key, says) = (key.clone(), |code: &[u8]| answers.iter().any(|answer| answer.starts_with(code)));
        let refused = key.writes && (says(b"-NOPERM") || says(b"-ERR unknown"));
        // Redis may have been given a password since it accepted the clients, or be full of connections.
        if !refused && !says(b"-NOAUTH") && !says(b"-ERR max") {
            return true;
        }
        self.close(id);
        if refused {
            self.lanes.lanes.insert(key, Lane::Barred { until: self.now + RETRY_IF_REFUSED });
        }
        false
    }

    /// No later GET may share the reply of one that is queued now.
    pub fn seal_lanes(&mut self) {
        for lane in self.lanes.lanes.values() {
            if let Lane::Open(id) = lane
                && let Some(conn) = self.conns.get_mut(*id)
            {
                conn.link.seal();
            }
        }
    }
}
