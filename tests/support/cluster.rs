//! A real Redis Cluster of three primaries, whose slots a test moves step by step.

use std::sync::Mutex;

use super::{Client, Redis, Reply, eventually};

const PRIMARIES: usize = 3;
const SLOTS: usize = 16384;

pub struct Cluster {
    /// The primaries, then any nodes that were added.
    pub nodes: Vec<Redis>,
    ids: Vec<String>,
    /// Where this kit put each slot. A failover does not change it.
    owners: Mutex<Vec<usize>>,
}

pub fn slot_of(key: impl AsRef<[u8]>) -> usize {
    redis_protocol::redis_keyslot(key.as_ref()).into()
}

impl Cluster {
    pub fn start() -> Self {
        Self::with(Vec::new)
    }

    /// `options` gives each node's further lines of redis.conf.
    pub fn with(options: impl Fn() -> Vec<String>) -> Self {
        let owners: Vec<_> = (0..SLOTS).map(|slot| slot * PRIMARIES / SLOTS).collect();
        let mut cluster = Self { nodes: Vec::new(), ids: Vec::new(), owners: Mutex::new(owners.clone()) };
        for index in 0..PRIMARIES {
            let node = start_node(&options());
            let slots = (0..SLOTS).filter(|&slot| owners[slot] == index).map(|slot| format!(" {slot}"));
            node.client().ok(format!("CLUSTER ADDSLOTS{}", slots.collect::<String>()));
            node.client().ok(format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            cluster.join(node);
        }
        cluster.await_agreement();
        cluster
    }

    /// Adds a primary without slots.
    pub fn add_node(&mut self) -> usize {
        self.join(start_node(&[]));
        self.await_agreement();
        self.nodes.len() - 1
    }

    pub fn add_replica(&mut self, primary: usize) -> usize {
        let (replica, id) = (self.add_node(), &self.ids[primary]);
        self.nodes[replica].client().ok(format!("CLUSTER REPLICATE {id}"));
        self.nodes[replica].await_sync();
        eventually("all know the replica", || {
            self.nodes.iter().all(|node| node.call("CLUSTER NODES").text().contains(&format!("slave {id}")))
        });
        replica
    }

    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    pub fn owner(&self, key: impl AsRef<[u8]>) -> usize {
        self.owners.lock().unwrap()[slot_of(key)]
    }

    /// `prefix` and a number, such that the key lies on a node.
    pub fn key_on(&self, node: usize, prefix: &str) -> String {
        (0..).map(|number| format!("{prefix}{number}")).find(|key| self.owner(key) == node).unwrap()
    }

    /// The node that gets the keyless commands of a proxy's client.
    pub fn default_node_of(&self, client: &mut Client) -> usize {
        let id = client.call("INFO server").text();
        let runs = |node: &Redis| id.contains(&format!("process_id:{}\r", node.process().id()));
        self.nodes.iter().position(runs).unwrap()
    }

    /// How often all nodes together have run a command.
    pub fn calls(&self, command: &str) -> u64 {
        self.nodes.iter().map(|node| node.calls(command)).sum()
    }

    /// Opens the slot of `key` for a move to the next primary.
    pub fn begin_move(&self, key: impl AsRef<[u8]>) -> Move<'_> {
        self.begin_move_to(&key, (self.owner(&key) + 1) % PRIMARIES)
    }

    pub fn begin_move_to(&self, key: impl AsRef<[u8]>, to: usize) -> Move<'_> {
        let (slot, from) = (slot_of(&key), self.owner(&key));
        self.nodes[to].client().ok(format!("CLUSTER SETSLOT {slot} IMPORTING {}", self.ids[from]));
        self.nodes[from].client().ok(format!("CLUSTER SETSLOT {slot} MIGRATING {}", self.ids[to]));
        Move { cluster: self, slot, from, to }
    }

    fn join(&mut self, node: Redis) {
        let tls_port = node.call("CONFIG GET tls-port").items().get(1).map(Reply::int);
        let port = tls_port.filter(|&port| port > 0).unwrap_or(node.port.into());
        self.nodes.iter().for_each(|old| old.client().ok(format!("CLUSTER MEET 127.0.0.1 {port}")));
        self.ids.push(node.call("CLUSTER MYID").text());
        self.nodes.push(node);
    }

    fn await_agreement(&self) {
        eventually("the Cluster is up", || {
            self.nodes.iter().all(|node| {
                let known = node.call("CLUSTER NODES").text();
                self.ids.iter().all(|id| known.contains(id))
                    && node.call("CLUSTER INFO").text().contains("cluster_state:ok")
            })
        });
    }
}

fn start_node(options: &[String]) -> Redis {
    let own = [
        "cluster-enabled yes",
        "cluster-replica-validity-factor 0",
        "cluster-allow-replica-migration no",
        "repl-diskless-sync-delay 0",
    ];
    Redis::with(&own.into_iter().chain(options.iter().map(String::as_str)).collect::<Vec<_>>())
}

/// A slot on its way, in the steps of `redis-cli --cluster reshard`.
pub struct Move<'a> {
    cluster: &'a Cluster,
    slot: usize,
    pub from: usize,
    pub to: usize,
}

impl Move<'_> {
    pub fn carry(&self, key: &str) {
        let port = self.cluster.nodes[self.to].port.to_string();
        let reply = self.cluster.nodes[self.from].call(["MIGRATE", "127.0.0.1", &port, key, "0", "20000"]);
        assert!(!reply.is_error(), "{reply:?}");
    }

    /// Carries any one key over, unless none is left.
    pub fn step(&self) -> bool {
        let keys = self.cluster.nodes[self.from].call(format!("CLUSTER GETKEYSINSLOT {} 1", self.slot));
        keys.items().first().inspect(|key| self.carry(&key.text())).is_some()
    }

    pub fn finish(self) {
        while self.step() {}
        let Cluster { nodes, ids, owners } = self.cluster;
        // Redis takes a new epoch only if its own is not the highest that it knows of, so it must know them all.
        let epoch = |node: &Redis| {
            let info = node.call("CLUSTER INFO").text();
            info.lines().find(|line| line.starts_with("cluster_current_epoch")).unwrap().to_owned()
        };
        eventually("the nodes agree on the epoch", || {
            nodes.iter().all(|node| epoch(node) == epoch(&nodes[0]))
        });
        let others = (0..nodes.len()).filter(|node| ![self.to, self.from].contains(node));
        for node in [self.to, self.from].into_iter().chain(others) {
            nodes[node].client().ok(format!("CLUSTER SETSLOT {} NODE {}", self.slot, ids[self.to]));
        }
        owners.lock().unwrap()[self.slot] = self.to;
    }
}
