//! Judges the errors that a call gets. After MOVED, ASK or TRYAGAIN it did not run, so sending it again repeats nothing.

use std::time::Instant;

use super::call::{Call, Role, Target};
use super::split::halve;
use crate::config::Address;
use crate::resp::{encode, frame};
use crate::topology::{MIGRATION_PATIENCE, Map, PROMPT_RETRIES, Redirect};

/// The errors of a command that did not run. The last is what a failover tells the clients that are blocked.
const REFUSALS: [&[u8]; 4] = [b"-MOVED ", b"-ASK ", b"-TRYAGAIN Multiple keys", b"-UNBLOCKED force unblock"];

pub enum Verdict {
    /// The client gets the error, or these bytes in its place.
    Final(Option<Vec<u8>>),
    /// The call is sent again, as `redirect` says or else to the owner of its slot.
    Retry { slot: u16, redirect: Option<Redirect>, pause: bool },
    /// Its keys lie on two nodes for now, so it is sent in halves.
    Halves(Box<[Call; 2]>),
}

/// Counts how often the first call of a client has been turned away.
#[derive(Default)]
pub struct Retries {
    /// The call's number, the count, and the time of the first.
    current: Option<(u32, u32, Instant)>,
}

impl Retries {
    /// `replies` are all those that the call with this number got from `sender`.
    pub fn judge(
        &mut self,
        (call, number): (&Call, u32),
        replies: &[u8],
        sender: &Address,
        map: &Map,
        now: Instant,
    ) -> Verdict {
        let Some((code, detail)) = refusal(call, replies) else {
            return Verdict::Final(explained(call, replies));
        };
        let named = detail.split(' ').next().and_then(|slot| slot.parse().ok());
        let slot = match (call.target, named) {
            (Target::Slot(own), _) if named.is_none_or(|named| named == own) => own,
            // Its keys were not known, as a module's may not be. The client must not learn of other nodes.
            (Target::Route(_), Some(named)) if !matches!(call.role, Role::Part { .. }) => named,
            _ => return Verdict::Final(None),
        };
        if let Role::Exec { conflict: Some(conflict), .. } = call.role {
            // The watch stays behind on the old node. The client tries again, as after any conflict.
            return Verdict::Final(Some(conflict.to_vec()));
        }
        if code == "TRYAGAIN"
            && let Some(halves) = halve(call)
        {
            return Verdict::Halves(Box::new(halves));
        }
        let (_, count, since) =
            self.current.filter(|current| current.0 == number).unwrap_or((number, 0, now));
        self.current = Some((number, count + 1, since));
        // A command that blocks may see its slot move any number of times.
        if now >= since + MIGRATION_PATIENCE && !(call.nature.blocks && code != "TRYAGAIN") {
            return Verdict::Final(Some(encode::error(format!(
                "TRYAGAIN herdgate: slot {slot} is still being moved"
            ))));
        }
        let redirect = map.redirect(code, detail, sender);
        Verdict::Retry { slot, pause: count >= PROMPT_RETRIES || redirect.is_none(), redirect }
    }
}

/// Whether these replies show that the map of slots is out of date.
pub fn outdates_map(replies: &[u8]) -> bool {
    frame::split(replies).any(|reply| reply.starts_with(b"-MOVED") || reply.starts_with(b"-CLUSTERDOWN"))
}

/// The code and the rest of the error that turned a call away.
fn refusal<'a>(call: &Call, replies: &'a [u8]) -> Option<(&'a str, &'a str)> {
    let mut all = frame::split(replies);
    let last = frame::split(replies).last()?;
    // Had MULTI been refused, some commands would have run.
    let ran = matches!(call.role, Role::Exec { .. }) && last.starts_with(b"-ERR EXEC without MULTI");
    let line = all
        .find(|reply| REFUSALS.iter().any(|start| reply.starts_with(start)))
        .filter(|_| frame::is_error(last) && !ran)?;
    str::from_utf8(&line[1..]).ok()?.split_once(' ')
}

/// A plain EXECABORT would hide why a command was refused, as the client was told that it was queued.
fn explained(call: &Call, replies: &[u8]) -> Option<Vec<u8>> {
    let Role::Exec { warned: false, .. } = call.role else { return None };
    let (last, cause) =
        (frame::split(replies).last()?, frame::split(replies).find(|reply| frame::is_error(reply))?);
    (last.starts_with(b"-EXECABORT") && last != cause)
        .then(|| [b"-EXECABORT Transaction discarded because of: ", &cause[1..]].concat())
}
