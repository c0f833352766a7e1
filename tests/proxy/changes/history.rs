//! Writers only commit, while proxies and connections are killed and frozen. In the end no key may be stale.
//!
//! Each row is written once, and nothing may be cleared, so that no later invalidation can hide one that was missed.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use super::*;

/// `Shops::add_many` begins with this id.
const FIRST: usize = 100;
const ROWS: usize = 20_000;
const COMMITS_PER_SCRIPT: usize = 3;
/// Readers stay this close to the rows being written, so that each is cached before its change and read after it.
const WINDOW: usize = 12;

struct Run {
    shops: Shops,
    redis: Redis,
    to_database: Relay,
    to_redis: Relay,
    /// Where the readers find the proxies.
    addresses: Mutex<Vec<String>>,
    /// The first row that no writer has taken.
    next_row: AtomicUsize,
    reads: AtomicUsize,
    is_over: AtomicBool,
}

/// Ends the writers and readers even if the faults end in a panic.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

impl Run {
    fn new(engine: Engine) -> Self {
        let (shops, redis) = (Shops::alone(engine), Redis::start());
        shops.add_many(ROWS);
        Self {
            to_database: Relay::start(&format!("127.0.0.1:{}", shops.server().port)),
            to_redis: Relay::start(&redis.address()),
            shops,
            redis,
            addresses: Mutex::default(),
            next_row: FIRST.into(),
            reads: 0.into(),
            is_over: false.into(),
        }
    }

    fn start_proxy(&self) -> Proxy {
        // Few connections and no pause after failures keep the readers going on a slow machine.
        let rules = format!("max_concurrency = 2\nbreaker_failures = 0\n{}", shop_names());
        let direct = format!("127.0.0.1:{}", self.shops.server().port);
        let config = self.shops.config(&rules).replace(&direct, &self.to_database.address());
        let proxy = Proxy::start(&self.to_redis.url(), &config);
        self.addresses.lock().unwrap().push(proxy.allow("").address.clone());
        proxy
    }

    fn write(&self) {
        while !self.is_over.load(SeqCst) {
            let first = self.next_row.fetch_add(COMMITS_PER_SCRIPT, SeqCst);
            let commit = |id| format!("UPDATE shop SET name = 'new' WHERE id = {id};");
            self.shops.sql(&(first..first + COMMITS_PER_SCRIPT).map(commit).collect::<String>());
            thread::sleep(millis(50));
        }
    }

    fn read(&self) {
        while !self.is_over.load(SeqCst) {
            let addresses = self.addresses.lock().unwrap().clone();
            let next = self.next_row.load(SeqCst);
            let keys: String = (next - WINDOW..next + WINDOW).map(|id| format!(" shop:{id}")).collect();
            if let Ok(mut client) = Client::try_connect(fastrand::choice(&addresses).unwrap()) {
                // The proxy may be frozen.
                client.set_timeout(millis(2000));
                let is_answered = client.try_call(format!("MGET{keys}")).is_ok_and(|reply| !reply.is_error());
                self.reads.fetch_add(is_answered.into(), SeqCst);
            }
            thread::sleep(millis(5));
        }
    }

    fn await_reads(&self) {
        let goal = self.reads.load(SeqCst) + 10;
        eventually("the readers go on", || self.reads.load(SeqCst) >= goal);
    }

    fn inflict_faults(&self, fleet: &mut [Proxy; 2]) {
        let reader =
            |fleet: &[Proxy]| wait_for("a proxy reads the log", || fleet.iter().position(is_reading));
        for fault in [
            "hold",
            "kill",
            "cut the database",
            "hold",
            "freeze",
            "cut Redis",
            "freeze Redis",
            "drain",
            "hold",
        ] {
            let at = reader(fleet);
            self.await_reads();
            match fault {
                "hold" => {
                    let _held = self.shops.hold_commits();
                    self.shops.await_held_commit();
                    self.await_reads();
                }
                "kill" | "drain" => {
                    assert_eq!(unplanned_clearings(&fleet[at]), 0);
                    fleet[at].signal(if fault == "kill" { "KILL" } else { "TERM" });
                    fleet[at].process.wait();
                    self.addresses.lock().unwrap().retain(|address| *address != fleet[at].address);
                    fleet[at] = self.start_proxy();
                }
                "freeze" => {
                    fleet[at].signal("STOP");
                    await_reading(&fleet[1 - at]);
                    fleet[at].signal("CONT");
                    eventually("the woken proxy stands down", || !fleet.iter().all(is_reading));
                }
                "freeze Redis" => {
                    self.redis.freeze();
                    let goal = self.next_row.load(SeqCst) + WINDOW;
                    eventually("the writers go on", || self.next_row.load(SeqCst) >= goal);
                    self.redis.thaw();
                }
                "cut Redis" => self.to_redis.cut(),
                _ => self.to_database.cut(),
            }
        }
    }
}

fn no_key_is_left_stale(engine: Engine) {
    let run = Run::new(engine);
    let mut fleet = [run.start_proxy(), run.start_proxy()];
    eventually("a proxy reads the log", || fleet.iter().any(is_reading));
    thread::scope(|scope| {
        let _ending = Ending(&run.is_over);
        for _ in 0..2 {
            scope.spawn(|| run.write());
            scope.spawn(|| run.read());
        }
        run.inflict_faults(&mut fleet);
    });

    // Once this last commit has taken effect, so have all before it.
    becomes(&fleet[0], "shop:1", "a");
    run.shops.sql("UPDATE shop SET name = 'last' WHERE id = 1");
    becomes(&fleet[0], "shop:1", "last");
    let written = FIRST..run.next_row.load(SeqCst).min(FIRST + ROWS);
    let stored = run.redis.client().pipeline(written.clone().map(|id| format!("GET shop:{id}")));
    let stale: Vec<_> =
        written.zip(&stored).filter(|(_, value)| **value == bulk("old")).map(|(id, _)| id).collect();
    assert_eq!(stale, [0; 0], "these shops are stale");
    assert!(stored.contains(&bulk("new")), "the readers kept up with no write");
    assert_eq!(fleet.iter().map(unplanned_clearings).sum::<u64>(), 0);
}

#[test]
fn postgres() {
    no_key_is_left_stale(Engine::Postgres);
}

#[test]
fn mysql() {
    no_key_is_left_stale(Engine::mysql_or_mariadb());
}
