//! Which servers hold the keys: one Redis, the primary that Sentinels name, or the primaries of a Cluster.

mod call;
mod cluster;
mod map;
mod sentinel;
mod server;
mod survey;

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

pub use call::{MIGRATION_PATIENCE, PROMPT_RETRIES, RETRY_PAUSE, Redirect};
pub use map::{Map, SLOTS, slot_of, tag_for};

use crate::command::Table;
use crate::config::{self, Address};
use crate::telemetry::Metrics;
use crate::upstream::{Dialer, Node};

pub struct Topology {
    config: config::Redis,
    dialer: Arc<Dialer>,
    map: watch::Sender<Arc<Map>>,
    nodes: Mutex<HashMap<Address, Arc<Node>>>,
    /// How many surveys have begun, and the number of the last that ended.
    surveys: watch::Sender<(u64, u64)>,
    doubt: Notify,
    health: Mutex<Result<(), String>>,
    metrics: Arc<Metrics>,
}

impl Topology {
    /// Returns after the first attempt to find Redis, whatever came of it. Cluster and Sentinel are then polled; a
    /// single Redis only if `watch_health`, so that it otherwise sees no commands but the clients'.
    pub async fn start(
        config: &config::Redis,
        watch_health: bool,
        metrics: Arc<Metrics>,
    ) -> Result<Arc<Self>, config::TlsError> {
        let topology = Arc::new(Self {
            config: config.clone(),
            dialer: Arc::new(Dialer::new(config)?),
            map: watch::Sender::new(Arc::new(Map::empty(Arc::new(Table::builtin())))),
            nodes: Mutex::default(),
            surveys: watch::Sender::new((0, 0)),
            doubt: Notify::new(),
            health: Mutex::new(Err("Redis has not been tried yet".into())),
            metrics,
        });
        let mut surveys = topology.surveys.subscribe();
        tokio::spawn(survey::run(topology.clone(), watch_health));
        let _ = surveys.wait_for(|&(_, ended)| ended > 0).await;
        Ok(topology)
    }

    pub fn config(&self) -> &config::Redis {
        &self.config
    }

    pub fn map(&self) -> Arc<Map> {
        self.map.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<Map>> {
        self.map.subscribe()
    }

    /// What the last survey found.
    pub fn health(&self) -> Result<(), String> {
        self.health.lock().clone()
    }

    /// Why the map names no server for a key.
    pub fn problem(&self) -> String {
        self.health().err().unwrap_or_else(|| "no Redis primary is known for this key".into())
    }

    /// Reports a sign that the map is out of date.
    pub fn doubt(&self) {
        self.doubt.notify_one();
    }

    /// Waits for the end of a survey that begins after this call.
    pub async fn recheck(&self) {
        let mut surveys = self.surveys.subscribe();
        let begun = surveys.borrow().0;
        self.doubt();
        let _ = surveys.wait_for(|&(_, ended)| ended > begun).await;
    }

    pub fn node(&self, address: &Address) -> Arc<Node> {
        self.nodes.lock().entry(address.clone()).or_insert_with(|| self.new_node(address)).clone()
    }

    fn new_node(&self, address: &Address) -> Arc<Node> {
        Node::new(address.clone(), self.dialer.clone(), self.config.credentials.clone())
    }

    /// Whether Redis is up and serves a client that gives no password.
    pub async fn is_unprotected(&self) -> bool {
        let Some(node) = self.map().entry().cloned() else { return false };
        server::ping(&node).await.unwrap_or(false)
    }
}
