//! Keeps the histories of the keys that were used lately, within a fixed amount of memory.

use std::time::Duration;

use foldhash::HashMap;
use quick_cache::unsync::Cache;

use super::access::{Access, Effect, digest};
use super::findings::Findings;
use super::history::{History, Sent};
use super::line::Line;

/// The bytes of one generation of histories. That is some 50,000 keys, and there are two generations.
const GENERATION_SIZE: usize = 12 << 20;
/// What a table and the allocator spend on one entry, beyond its key and its reads.
const ENTRY_OVERHEAD: usize = 160;
/// A longer key is a serialised argument rather than a name, and no use in a pattern.
const LONGEST_KEY: usize = 1024;
/// Redis's default `maxclients`.
const MOST_CLIENTS: usize = 10_000;
/// A connection's next write belongs to the same build if it follows within the first time. If it is the very next command,
/// it may take the second, since an application is slow during a herd.
const TOGETHER: Duration = Duration::from_millis(100);
const DIRECTLY_AFTER: Duration = Duration::from_secs(2);

/// By database and key.
type Histories = HashMap<(u32, Vec<u8>), History>;

/// A key that is used moves to the young generation. When that is full, the old one is ended and forgotten.
pub struct Tracker {
    young: Histories,
    young_size: usize,
    old: Histories,
    /// The proxies' own keys begin with this.
    key_prefix: Vec<u8>,
    clients: Cache<u64, Client>,
    /// Who sent the last command. MONITOR does not say whose a script's commands are, but shows them right after it.
    sender: u64,
    findings: Findings,
}

#[derive(Default)]
struct Client {
    is_in_transaction: bool,
    /// The key and time of its last write, if that was a wasted build.
    wasted_build: Option<(Vec<u8>, Duration)>,
    commands_since: u32,
}

impl Tracker {
    pub fn new(key_prefix: &str) -> Self {
        let (young, old, findings) = Default::default();
        let clients = Cache::new(MOST_CLIENTS);
        Self { young, young_size: 0, old, key_prefix: key_prefix.into(), clients, sender: 0, findings }
    }

    pub fn record(&mut self, line: &Line<'_>) {
        if !line.is_from_script() {
            self.sender = digest(line.client);
        }
        let mut client = self.clients.remove(&self.sender).map(|(_, client)| client).unwrap_or_default();
        client.commands_since = client.commands_since.saturating_add(1);
        match Effect::of(line) {
            Some(Effect::OnKeys(accesses)) => {
                accesses
                    .into_iter()
                    .for_each(|(key, access)| self.record_access(line, &mut client, key, access));
            }
            Some(Effect::Transaction(is_open)) => client.is_in_transaction = is_open,
            Some(Effect::Flush(flushed)) => {
                self.end_databases(|db| flushed.is_none_or(|flushed| flushed == db))
            }
            None => {}
        }
        self.clients.insert(self.sender, client);
    }

    pub fn finish(mut self) -> Findings {
        self.end_databases(|_| true);
        self.findings
    }

    fn record_access(&mut self, line: &Line<'_>, client: &mut Client, key: &[u8], access: Access) {
        if key.len() > LONGEST_KEY || key.starts_with(&self.key_prefix) {
            return;
        }
        let history = self.young.entry((line.db, key.to_vec())).or_insert_with_key(|id| {
            let history = self.old.remove(id).unwrap_or_default();
            self.young_size += entry_size(key, &history);
            history
        });
        self.young_size -= history.size();
        let is_unprotected = client.is_in_transaction || line.is_from_script();
        let sent = Sent { time: line.time, client: self.sender, is_unprotected };
        self.findings.add(line.db, key, history.record(access, sent));
        self.young_size += history.size();
        // Collections do not count here, since one that is written beside a value is usually an index of its tags.
        if matches!(access, Access::Write(write) if !write.is_part) {
            let within =
                if std::mem::take(&mut client.commands_since) == 1 { DIRECTLY_AFTER } else { TOGETHER };
            if let Some((before, time)) = client.wasted_build.take()
                && line.time.saturating_sub(time) <= within
            {
                self.findings.add_pair(line.db, &before, key);
            }
            client.wasted_build = history.was_built_again_at(line.time).then(|| (key.to_vec(), line.time));
        }
        if self.young_size > GENERATION_SIZE {
            self.begin_generation(line.time);
        }
    }

    /// Keys on which a herd seems to be gathering stay, in up to half of the room, so that a slow build is seen
    /// even while many other keys go by.
    fn begin_generation(&mut self, now: Duration) {
        let oldest = std::mem::replace(&mut self.old, std::mem::take(&mut self.young));
        self.young_size = 0;
        for ((db, key), history) in oldest {
            if history.is_promising(now) && self.young_size < GENERATION_SIZE / 2 {
                self.young_size += entry_size(&key, &history);
                self.young.insert((db, key), history);
            } else {
                self.findings.add(db, &key, history.end());
            }
        }
    }

    fn end_databases(&mut self, is_meant: impl Fn(u32) -> bool) {
        for histories in [&mut self.old, &mut self.young] {
            for ((db, key), history) in histories.extract_if(|(db, _), _| is_meant(*db)) {
                self.findings.add(db, &key, history.end());
            }
        }
        self.young_size = self.young.iter().map(|((_, key), history)| entry_size(key, history)).sum();
    }
}

fn entry_size(key: &[u8], history: &History) -> usize {
    ENTRY_OVERHEAD + key.len() + history.size()
}
