//! The readers and the writers.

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

/// One MGET, or a pipeline of GETs.
pub fn read(ledger: &Ledger, visit: &mut Visit, rng: &mut Rng) -> io::Result<()> {
    let keys = pick(ledger, rng, 4);
    let floors: Vec<_> = keys.iter().map(|key| key.floor(visit.proxy)).collect();
    let replies = if rng.bool() {
        visit.client.try_write(format!("MGET{}", names(&keys)).encode())?;
        let values = visit.answer(ledger)?.map(|reply| reply.items());
        assert!(values.as_ref().is_none_or(|values| values.len() == keys.len()));
        values.into_iter().flatten().map(Some).collect()
    } else {
        visit
            .client
            .try_write(keys.iter().flat_map(|key| ["GET", &key.name].encode()).collect::<Vec<_>>())?;
        keys.iter().map(|_| visit.answer(ledger)).collect::<io::Result<Vec<_>>>()?
    };
    for ((key, floor), reply) in keys.into_iter().zip(floors).zip(replies) {
        reply.inspect(|reply| ledger.judge(key, floor, reply));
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
