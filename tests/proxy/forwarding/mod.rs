//! Outside the rules a client gets the bytes that Redis would have sent.

mod access;
mod input;
mod leaving;
mod memory;
mod outages;
mod pressure;
mod random;
mod sharing;
mod transcripts;
mod waiting;

use crate::support::*;

/// A proxy with no rules. It comes last, so that it ends first.
fn plain(config: &str) -> (Redis, Proxy) {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis.url(), config);
    (redis, proxy)
}

#[track_caller]
fn wait_until_blocked(redis: &Redis, count: usize) {
    eventually(&format!("{count} are blocked"), || redis.info("blocked_clients") == Some(count.to_string()));
}

/// Without the connection's number, which HELLO gives.
fn anonymous(Reply(mut bytes): Reply) -> Reply {
    const LABEL: &[u8] = b"$2\r\nid\r\n:";
    let places: Vec<_> = memchr::memmem::rfind_iter(&bytes, LABEL).map(|at| at + LABEL.len()).collect();
    for start in places {
        let digits = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        bytes.drain(start..start + digits);
    }
    Reply(bytes)
}
