//! What goes wrong during a history.

use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;

use fastrand::Rng;

use super::PROXIES;
use super::ledger::Ledger;
use crate::support::databases::free_port;
use crate::support::*;

/// Proxies that come back on the same ports.
pub struct Fleet {
    proxies: Vec<Proxy>,
    url: String,
    config: String,
}

impl Fleet {
    pub fn start(url: &str, config: &str) -> Self {
        let mut fleet = Self { proxies: Vec::new(), url: url.into(), config: config.into() };
        fleet.proxies = (0..PROXIES).map(|_| fleet.launch(&format!("127.0.0.1:{}", free_port()))).collect();
        fleet
    }

    pub fn addresses(&self) -> Vec<String> {
        self.proxies.iter().map(|proxy| proxy.address.clone()).collect()
    }

    fn launch(&self, address: &str) -> Proxy {
        let config = format!("listen = '{address}'\n{}", self.config);
        let proxy = Proxy::start_with(&self.url, &config, |command, file| {
            if let Some(binary) = std::env::var_os("HISTORY_BINARY") {
                *command = Command::new(binary);
                command.args(["run", "--config"]).arg(file);
            }
        });
        // Warnings are due. A panic still fails the test.
        proxy.allow("");
        proxy
    }
}

#[derive(Clone, Copy)]
pub enum Fault {
    KillProxy,
    /// Often for longer than a lease lasts.
    FreezeProxy,
    CutConnections,
    CutSubscriptions,
    FlushScripts,
    FailOrigin,
}

impl Fault {
    pub const ALL: [Self; 6] = [
        Self::KillProxy,
        Self::FreezeProxy,
        Self::CutConnections,
        Self::CutSubscriptions,
        Self::FlushScripts,
        Self::FailOrigin,
    ];

    /// Returns once it is repaired.
    pub fn strike(self, rng: &mut Rng, fleet: &mut Fleet, nodes: &[Redis], ledger: &Ledger) {
        let (victim, node) = (rng.usize(..PROXIES), &nodes[rng.usize(..nodes.len())]);
        match self {
            Self::KillProxy => {
                fleet.proxies[victim].process.kill();
                fleet.proxies[victim] = fleet.launch(&fleet.proxies[victim].address);
            }
            Self::FreezeProxy => {
                fleet.proxies[victim].signal("STOP");
                sleep(millis(rng.u64(100..600)));
                fleet.proxies[victim].signal("CONT");
            }
            Self::CutConnections => _ = node.call("CLIENT KILL TYPE normal").int(),
            Self::CutSubscriptions => _ = node.call("CLIENT KILL TYPE pubsub").int(),
            Self::FlushScripts => node.client().ok("SCRIPT FLUSH"),
            Self::FailOrigin => {
                ledger.failing.store(true, SeqCst);
                sleep(millis(rng.u64(20..150)));
                ledger.failing.store(false, SeqCst);
            }
        }
    }
}
