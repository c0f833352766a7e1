//! Which servers hold the keys: one Redis, the primary that Sentinels name, or the primaries of a Cluster.

mod checks;
mod cluster;
mod map;
mod nodes;
mod redirect;
mod role;
mod sentinel;
mod single;
mod tracker;

use std::sync::Arc;

use bb8_redis::redis::{Cmd, FromRedisValue};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::debug;

pub use map::{Map, SLOTS, slot_of, tag_for};
pub use redirect::{MIGRATION_PATIENCE, PROMPT_RETRIES, RETRY_PAUSE, Redirect};

use crate::config::{self, Address, TlsError};
use crate::telemetry::Metrics;
use crate::upstream::{Access, Asking, CallError, Dialer, Node, Purpose};
use checks::Checks;
use nodes::Nodes;
use sentinel::Sentinels;
use tracker::{Tracked, Tracker};

/// This allows for a connection that was lost while idle and then a change of primary, with one to spare.
const MAX_RESENDS: u32 = 3;

pub struct Topology {
    config: config::Redis,
    dialer: Arc<Dialer>,
    sentinel_dialer: Arc<Dialer>,
    tracked: Arc<Tracked>,
}

impl Topology {
    /// Returns after the first attempt to find Redis, whatever came of it. A Cluster or Sentinels are then polled.
    /// A single Redis is polled only with `watch_health`, so that it otherwise sees no commands but the clients'.
    pub async fn start(
        config: &config::Redis,
        watch_health: bool,
        metrics: Arc<Metrics>,
    ) -> Result<Arc<Self>, TlsError> {
        let [dialer, sentinel_dialer] = access(config)?.map(|it| Dialer::new(it, config.connect_timeout));
        let checks = Arc::new(Checks::new());
        let sentinels = (config.sentinel.as_ref())
            .map(|it| Sentinels::start(&config.addresses, &it.master, &sentinel_dialer, &checks));
        let (map, nodes) = (watch::Sender::new(Arc::new(Map::empty())), Nodes::new(dialer.clone()));
        let tracked = Arc::new(Tracked { map, nodes, checks });
        let first_check = tracked.checks.next_ended();
        tokio::spawn(Tracker::new(tracked.clone(), config, &dialer, sentinels, metrics).run(watch_health));
        first_check.await;
        Ok(Arc::new(Self { config: config.clone(), dialer, sentinel_dialer, tracked }))
    }

    /// Has new connections use the passwords and certificates of `config`. They are meant for the servers that it
    /// names, so they are not used if those are not the ones that the proxy started with.
    pub fn update_access(&self, config: &config::Redis) -> Result<(), TlsError> {
        if config.addresses == self.config.addresses && config.tls.is_some() == self.config.tls.is_some() {
            let [for_redis, for_sentinels] = access(config)?;
            self.dialer.set_access(for_redis);
            self.sentinel_dialer.set_access(for_sentinels);
            self.request_check();
        }
        Ok(())
    }

    /// The settings that the proxy started with.
    pub fn config(&self) -> &config::Redis {
        &self.config
    }

    pub fn map(&self) -> Arc<Map> {
        self.tracked.map.borrow().clone()
    }

    pub fn watch(&self) -> watch::Receiver<Arc<Map>> {
        self.tracked.map.subscribe()
    }

    /// The node of a Cluster at an address that a redirect has named.
    pub fn node(&self, address: &Address) -> Arc<Node> {
        self.tracked.nodes.get(address)
    }

    /// What the last check found.
    pub fn health(&self) -> Result<(), String> {
        self.tracked.checks.health()
    }

    /// Why the map names no server for a key.
    pub fn problem(&self) -> String {
        self.health().err().unwrap_or_else(|| "no Redis primary is known for this key".into())
    }

    /// Has the map checked against Redis soon. It is cheap, so call it at any sign that the map is out of date.
    pub fn request_check(&self) {
        self.tracked.checks.request();
    }

    /// Has the map checked, and waits for the end of a check that began after this call.
    pub async fn recheck(&self) {
        let ended = self.tracked.checks.next_ended();
        self.request_check();
        ended.await;
    }

    /// Whether Redis is up and serves a client that gives no password.
    pub async fn is_unprotected(&self) -> bool {
        let Some(node) = self.map().default_node().cloned() else { return false };
        role::serves_anonymous_clients(&node).await.unwrap_or(false)
    }

    /// Runs one of the proxy's own commands on the server that holds `slot`, following redirects and failovers.
    /// The command may run twice, so it must be safe to repeat.
    pub async fn run<T: FromRedisValue>(
        &self,
        purpose: Purpose,
        db: u32,
        slot: u16,
        command: &Cmd,
    ) -> Result<T, CallError> {
        let mut redirect: Option<Redirect> = None;
        let (began, mut redirects, mut resends) = (Instant::now(), 0, 0);
        loop {
            let owner =
                self.map().owner(slot).cloned().ok_or_else(|| CallError::NoPrimary(self.problem()))?;
            let (node, asking) = match redirect.take() {
                Some(Redirect { address, asking: true, .. }) => (self.node(&address), Asking::Yes),
                Some(Redirect { address, .. }) => (self.node(&address), Asking::No),
                None => (owner.clone(), Asking::No),
            };
            let result = tokio::select! {
                biased;
                result = node.run_with(purpose, db, asking, command) => result,
                // A frozen primary is not waited for once it has been replaced.
                () = self.replacement_of(&owner) => Err(CallError::lost("a failover", "the primary changed")),
            };
            let Err(error) = result else { return result };
            if let CallError::Refused { code, detail } = &error {
                redirect = self.map().redirect(code, detail, node.address());
            }
            if matches!(error, CallError::Silent) || matches!(error.code(), "MOVED" | "CLUSTERDOWN") {
                self.request_check();
            }
            let again = if redirect.is_some() {
                redirects += 1;
                if redirects > PROMPT_RETRIES {
                    sleep(RETRY_PAUSE).await;
                }
                began.elapsed() < MIGRATION_PATIENCE
            } else {
                resends += 1;
                resends <= MAX_RESENDS && self.is_worth_resending(&error, slot, &owner).await
            };
            if !again {
                return Err(error);
            }
            debug!("one of the proxy's own commands is sent again: {error}");
        }
    }

    async fn is_worth_resending(&self, error: &CallError, slot: u16, owner: &Node) -> bool {
        if error.is("READONLY") || matches!(error, CallError::Unreachable(_)) {
            self.recheck().await;
            return self.map().owner(slot).is_some_and(|new| new.id() != owner.id());
        }
        matches!(error, CallError::Lost { .. })
    }

    async fn replacement_of(&self, node: &Node) {
        let _ = self.watch().wait_for(|map| !map.has(node)).await;
    }
}

/// Reads the certificates, and gives what is needed to reach Redis and to reach the Sentinels.
fn access(config: &config::Redis) -> Result<[Access; 2], TlsError> {
    let for_sentinels = match &config.sentinel {
        Some(sentinel) => Access::new(config.tls.as_ref(), sentinel.credentials.as_ref())?,
        None => Access::default(),
    };
    Ok([Access::new(config.tls.as_ref(), config.credentials.as_ref())?, for_sentinels])
}
