//! Walks over the keys of every primary, a page at a time and at a limited rate.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bb8_redis::redis;
use bytes::Bytes;
use tokio::time::{Interval, MissedTickBehavior, interval};

use crate::topology::{Map, SLOTS, Topology};
use crate::upstream::{CallError, Multiplexed, Purpose};

/// Keys a second on each primary. Looking at so many takes a few percent of one core of Redis's.
pub const DEFAULT_RATE: u32 = 50_000;
/// Keys that one SCAN looks at, which holds Redis up for well under a millisecond.
const LARGEST_PAGE: u32 = 500;
/// A low rate is kept with small pages rather than with long pauses.
const LEAST_PAGES_PER_SECOND: u32 = 10;

#[derive(Debug, thiserror::Error)]
pub enum PurgeError {
    #[error(transparent)]
    Redis(#[from] CallError),
    #[error("keys kept moving between servers, in a failover or a resharding, so some may have been missed")]
    KeysMoved,
}

pub struct Scan {
    topology: Arc<Topology>,
    /// The servers as they were when the scan began.
    map: Arc<Map>,
    glob: Vec<u8>,
    only_strings: bool,
    page_size: u32,
    /// The primaries that have more keys, in the order of their next turns.
    cursors: VecDeque<Cursor>,
    turns_left_in_round: usize,
    rounds: Interval,
}

/// A position means nothing to another server, or after a restart. So each has a connection of its own, whose loss
/// fails the scan, where a pool would quietly reconnect.
struct Cursor {
    connection: Multiplexed,
    position: u64,
}

impl Scan {
    /// Each primary will look at about `keys_per_second` keys, whether or not they match `glob`.
    pub async fn open(
        topology: &Arc<Topology>,
        db: u32,
        glob: Vec<u8>,
        keys_per_second: u32,
    ) -> Result<Self, CallError> {
        let map = topology.map();
        if map.primaries().is_empty() {
            return Err(CallError::NoPrimary(topology.problem()));
        }
        let mut cursors = VecDeque::new();
        for node in map.primaries() {
            let connection = node.connect_multiplexed(db).await?;
            cursors.push_back(Cursor { connection, position: 0 });
        }
        let page_size = (keys_per_second / LEAST_PAGES_PER_SECOND).clamp(1, LARGEST_PAGE);
        let mut rounds = interval(Duration::from_secs(page_size.into()) / keys_per_second.max(1));
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Self {
            topology: topology.clone(),
            map,
            glob,
            only_strings: false,
            page_size,
            cursors,
            turns_left_in_round: 0,
            rounds,
        })
    }

    pub fn only_strings(self) -> Self {
        Self { only_strings: true, ..self }
    }

    /// About how many keys Redis looks at for each page.
    pub fn page_size(&self) -> u32 {
        self.page_size
    }

    /// The next matches, which may be none, or `None` at the end. Like SCAN, it may give a key twice.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Bytes>>, CallError> {
        if self.turns_left_in_round == 0 && !self.cursors.is_empty() {
            self.rounds.tick().await;
            self.turns_left_in_round = self.cursors.len();
        }
        let Some(mut cursor) = self.cursors.pop_front() else { return Ok(None) };
        self.turns_left_in_round -= 1;
        let mut command = redis::cmd("SCAN");
        command.arg(cursor.position).arg("MATCH").arg(&self.glob);
        command.arg("COUNT").arg(self.page_size);
        if self.only_strings {
            command.arg("TYPE").arg("string");
        }
        let (position, keys): (u64, Vec<Vec<u8>>) = cursor.connection.call(&command).await?;
        if position != 0 {
            cursor.position = position;
            self.cursors.push_back(cursor);
        }
        Ok(Some(keys.into_iter().map(Bytes::from).collect()))
    }

    /// Whether a key could have escaped by moving to a server that had been scanned already, or not at all.
    pub(super) async fn keys_may_have_moved(&self) -> Result<bool, CallError> {
        // In this order, a migration that ends between the two questions shows in the second answer.
        let migrating = self.map.is_cluster() && self.is_migrating().await?;
        self.topology.recheck().await;
        let now = self.topology.map();
        let owner = |map: &Map, slot| map.owner(slot).map(|node| node.id());
        Ok(migrating || (0..SLOTS as u16).any(|slot| owner(&self.map, slot) != owner(&now, slot)))
    }

    /// Only a slot's own node tells that it is migrating, as `[SLOT->-NODE]`.
    async fn is_migrating(&self) -> Result<bool, CallError> {
        for node in self.map.primaries() {
            if node.run::<String>(Purpose::Scan, 0, redis::cmd("CLUSTER").arg("NODES")).await?.contains("->-")
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
