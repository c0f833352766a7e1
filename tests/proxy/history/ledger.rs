//! The origin's data, and the record by which reads are judged. Time is one counter that all threads share.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::thread::sleep;

use fastrand::Rng;

use super::PROXIES;
use crate::support::*;

/// Keys have so few slots that most of them are migrating at some time.
pub const TAGS: usize = 4;
const RULES: [(&str, &str); 5] = [
    ("mutex", "ttl = '200ms'"),
    ("fallback", "ttl = '100ms'\nstale_for = '1h'\nabsent_ttl = '0s'"),
    ("logical", "ttl = '50ms'\nstale_for = '1h'\nstrategy = 'logical'"),
    ("empty", "ttl = '1h'\nabsent = 'empty'"),
    ("near", "ttl = '1h'\nnear_ttl = '1h'"),
];

pub fn config(origin: &Origin) -> String {
    let head = format!(
        "redis.lease_ttl = '300ms'\norigins.web = {{ url = '{}', breaker_cooldown = '50ms' }}\n",
        origin.url()
    );
    RULES.iter().fold(head, |config, (name, keys)| {
        let path = format!("path = '/{name}/<tag>'\n{keys}");
        format!("{config}[[rules]]\nname = '{name}'\npattern = '{name}:{{<tag>}}'\norigin = 'web'\n{path}\n")
    })
}

#[derive(Default)]
pub struct Key {
    pub name: String,
    path: String,
    pub absent: AtomicBool,
    /// When the origin was last asked and had nothing.
    found_absent: AtomicU64,
    /// By proxy: when the latest write that it has acknowledged was sent.
    written: [AtomicU64; PROXIES],
}

#[derive(Debug, Default)]
pub struct Counts {
    /// GETs and MGETs that were answered, and what they gave.
    pub requests: AtomicU64,
    pub values: AtomicU64,
    pub absences: AtomicU64,
    pub writes: AtomicU64,
    pub loads: AtomicU64,
    /// Loads during which a write to their key was sent and acknowledged: the races that matter.
    pub overtaken: AtomicU64,
}

pub struct Ledger {
    pub keys: Vec<Key>,
    pub counts: Counts,
    /// Error replies and broken connections, by cause.
    pub failures: Mutex<BTreeMap<String, u64>>,
    /// The key whose load last waited to be overtaken.
    pub lingering: AtomicUsize,
    pub failing: AtomicBool,
    pub over: AtomicBool,
    clock: AtomicU64,
    delays: Mutex<Rng>,
}

impl Key {
    pub fn acknowledge(&self, proxy: usize, sent: u64) {
        self.written[proxy].fetch_max(sent, SeqCst);
    }

    /// A read that is sent now must get a load that began after this. A near cache knows only its own proxy's writes.
    pub fn floor(&self, proxy: usize) -> u64 {
        let known = if self.name.starts_with("near") { &self.written[proxy..=proxy] } else { &self.written };
        known.iter().map(|sent| sent.load(SeqCst)).max().unwrap()
    }
}

impl Ledger {
    pub fn new(seed: u64) -> Self {
        let key = |rule, tag| Key {
            name: format!("{rule}:{{{tag}}}"),
            path: format!("/{rule}/{tag}"),
            ..Key::default()
        };
        Self {
            keys: RULES.iter().flat_map(|rule| (0..TAGS).map(|tag| key(rule.0, tag))).collect(),
            counts: Counts::default(),
            failures: Mutex::default(),
            lingering: AtomicUsize::new(0),
            failing: AtomicBool::new(false),
            over: AtomicBool::new(false),
            clock: AtomicU64::new(1),
            delays: Mutex::new(Rng::with_seed(seed)),
        }
    }

    pub fn tick(&self) -> u64 {
        self.clock.fetch_add(1, SeqCst)
    }

    pub fn note_failure(&self, text: &str) {
        let cause = text.rsplit(": ").next().unwrap().to_owned();
        *self.failures.lock().unwrap().entry(cause).or_default() += 1;
    }

    /// Keys read, not counting errors.
    pub fn answered(&self) -> u64 {
        self.counts.values.load(SeqCst) + self.counts.absences.load(SeqCst)
    }

    /// The origin. A value says when it was read, and is then slow to arrive.
    pub fn load(&self, path: &str) -> Response {
        let (index, key) = self.keys.iter().enumerate().find(|(_, key)| key.path == path).unwrap();
        if self.failing.load(SeqCst) {
            return (500, Vec::new());
        }
        let began = self.tick();
        let response = if key.absent.load(SeqCst) {
            key.found_absent.fetch_max(began, SeqCst);
            (404, Vec::new())
        } else {
            (200, format!("{} {began}", key.name).into())
        };
        let delay = self.delays.lock().unwrap().u64(..10);
        sleep(millis(delay));
        // One in ten waits for a writer, so that there are races on a machine of any speed.
        if delay == 0 {
            self.lingering.store(index, SeqCst);
            (0..200).take_while(|_| key.floor(0) < began).for_each(|_| sleep(millis(1)));
        }
        self.counts.loads.fetch_add(1, SeqCst);
        self.counts.overtaken.fetch_add((key.floor(0) > began).into(), SeqCst);
        response
    }

    pub fn judge(&self, key: &Key, floor: u64, reply: &Reply) {
        let (began, count) = if reply.is_nil() || *reply == bulk("") {
            (key.found_absent.load(SeqCst), &self.counts.absences)
        } else {
            let text = reply.text();
            let (name, began) = text.split_once(' ').unwrap();
            assert_eq!(name, key.name, "another key's value");
            (began.parse().unwrap(), &self.counts.values)
        };
        assert!(
            began > floor,
            "stale: {} gave {reply:?}, loaded at {began}, after a write sent at {floor} was acknowledged",
            key.name
        );
        count.fetch_add(1, SeqCst);
    }
}
