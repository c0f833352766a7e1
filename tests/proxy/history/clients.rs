//! The readers and the writers.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use fastrand::Rng;

use super::ledger::{Key, Ledger};
use crate::support::*;

/// A connection to one of the proxies.
pub struct Visit {
    proxy: usize,
    client: Client,
}

type Act = fn(&Ledger, &mut Visit, &mut Rng) -> io::Result<()>;

/// Acts until the history is over. Connects again now and then, and when its connection breaks.
pub fn run(ledger: &Ledger, proxy: usize, address: &str, mut rng: Rng, act: Act) {
    while !ledger.over.load(SeqCst) {
        let outcome = Client::try_connect(address).and_then(|client| {
            let mut visit = Visit { proxy, client };
            (0..200)
                .take_while(|_| !ledger.over.load(SeqCst))
                .try_for_each(|_| act(ledger, &mut visit, &mut rng))
        });
        if let Err(error) = outcome {
            assert_ne!(error.kind(), ErrorKind::WouldBlock, "a client of proxy {proxy} hung");
            ledger.note_failure(&error.kind().to_string());
            thread::sleep(millis(20));
        }
    }
}

impl Visit {
    /// `None` for an error, which must be the proxy's own word on a fault.
    fn answer(&mut self, ledger: &Ledger) -> io::Result<Option<Reply>> {
        let reply = self.client.try_read()?;
        if reply.is_error() {
            assert!(reply.error().contains("ERR herdgate: "), "{reply:?}");
            ledger.note_failure(&reply.error());
        }
        Ok(Some(reply).filter(|reply| !reply.is_error()))
    }
}

fn pick<'a>(ledger: &'a Ledger, rng: &mut Rng, most: usize) -> Vec<&'a Key> {
    (0..rng.usize(1..=most)).map(|_| &ledger.keys[rng.usize(..ledger.keys.len())]).collect()
}

fn names(keys: &[&Key]) -> String {
    keys.iter().map(|key| format!(" {}", key.name)).collect()
}

/// A pipeline of GETs and MGETs.
pub fn read(ledger: &Ledger, visit: &mut Visit, rng: &mut Rng) -> io::Result<()> {
    let length = if rng.bool() { 1 } else { rng.usize(2..40) };
    let (mut requests, mut bytes) = (Vec::new(), Vec::new());
    for _ in 0..length {
        let (name, most) = if rng.bool() { ("GET", 1) } else { ("MGET", 6) };
        let keys = pick(ledger, rng, most);
        bytes.extend(format!("{name}{}", names(&keys)).encode());
        requests.push((name, keys));
    }
    let floors: HashMap<_, _> = ledger.keys.iter().map(|key| (&key.name, key.floor(visit.proxy))).collect();
    visit.client.try_write(bytes)?;
    for (name, keys) in requests {
        let Some(reply) = visit.answer(ledger)? else { continue };
        let values = if name == "GET" { vec![reply] } else { reply.items() };
        assert_eq!(values.len(), keys.len());
        for (key, value) in keys.into_iter().zip(values) {
            ledger.judge(key, floors[&key.name], &value);
        }
        ledger.counts.requests.fetch_add(1, SeqCst);
    }
    Ok(())
}

/// Commits to the origin's data, and then deletes the keys in one of several ways.
pub fn write(ledger: &Ledger, visit: &mut Visit, rng: &mut Rng) -> io::Result<()> {
    let way = rng.u8(..4);
    let mut keys = pick(ledger, rng, if way == 0 { 3 } else { 1 });
    if rng.bool() {
        keys[0] = &ledger.keys[ledger.lingering.load(SeqCst)];
    }
    keys.iter().for_each(|key| key.absent.store(rng.u8(..4) == 0, SeqCst));
    let (names, sent) = (names(&keys), ledger.tick());
    let commands = match way {
        0 => vec![format!("DEL{names}")],
        1 => vec![format!("UNLINK{names}")],
        2 => vec![format!("EVAL return(redis.call('DEL',KEYS[1])) 1{names}")],
        _ => vec!["MULTI".into(), format!("DEL{names}"), "EXEC".into()],
    };
    visit.client.try_write(commands.iter().flat_map(Words::encode).collect::<Vec<_>>())?;
    let replies = commands.iter().map(|_| visit.answer(ledger)).collect::<io::Result<Vec<_>>>()?;
    if replies.iter().all(Option::is_some) {
        keys.iter().for_each(|key| key.acknowledge(visit.proxy, sent));
        ledger.counts.writes.fetch_add(1, SeqCst);
    }
    thread::sleep(millis(rng.u64(..30)));
    Ok(())
}
