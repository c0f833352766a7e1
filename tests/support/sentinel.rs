//! A primary, its replica, and real Sentinels that know them as `main`.

use super::{Redis, eventually};

pub struct Monitored {
    pub sentinels: Vec<Redis>,
    pub primary: Redis,
    pub replica: Redis,
}

impl Monitored {
    /// `options` are for the data nodes, and `sentinel_options` for the Sentinels. One alone may fail over.
    pub fn start(count: usize, options: &[&str], sentinel_options: &[&str]) -> Self {
        let primary = Redis::with(&[options, &["repl-diskless-sync-delay 0"]].concat());
        let replica = Redis::replica_of(&primary, options);
        let monitor = format!("sentinel monitor main 127.0.0.1 {} 1", primary.port);
        let lines = [&[&monitor, "sentinel failover-timeout main 5000"], sentinel_options].concat();
        let sentinels: Vec<_> = (0..count).map(|_| Redis::with(&lines)).collect();
        eventually("the Sentinels know the replica", || {
            let knows = |sentinel: &Redis| sentinel.call("SENTINEL REPLICAS main").items();
            sentinels.iter().map(knows).all(|known| known.iter().any(|it| super::contains(&it.0, "\nok\r")))
        });
        Self { sentinels, primary, replica }
    }

    /// Has the first Sentinel promote the replica while the primary still works.
    pub fn force_failover(&self) {
        eventually("the failover begins", || !self.sentinels[0].call("SENTINEL FAILOVER main").is_error());
    }
}

impl Redis {
    pub fn replica_of(primary: &Self, options: &[&str]) -> Self {
        let replica = Self::with(&[options, &[&format!("replicaof 127.0.0.1 {}", primary.port)]].concat());
        replica.await_sync();
        replica
    }

    pub fn await_sync(&self) {
        eventually("the replica is in step", || self.info("master_link_status").as_deref() == Some("up"));
    }

    pub fn is_primary(&self) -> bool {
        self.call("ROLE").items()[0].text() == "master"
    }
}
