//! What Redis is told before and after a write of a key under a rule. Nothing here sends anything.
//!
//! All that can be done before the write is, since it then travels with the write and costs no round trip. Most writes
//! need nothing afterwards.

use std::time::{Duration, Instant};

use bb8_redis::redis;

use super::call::{Call, millis, token};
use super::keys::{Key, Side, encode_side_key};
use super::listing::is_listed;
use super::marks::mark_life;
use super::rules::Rule;
use crate::command::Effect;
use crate::resp::encode;
use crate::topology::slot_of;
use crate::upstream::Purpose;

/// What goes before a write, in this order.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Before {
    /// A mark that lives so long, by which a load or a build learns that its data may be old.
    pub mark: Option<Duration>,
    /// The deletion of the key's lease, so that no load under way is stored and absence is forgotten.
    pub revokes: bool,
    /// The question whether the key has a record of builds. It may be left out, at the price of a follow-up.
    pub checks: bool,
}

/// What came of that.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Seen {
    NoRecord,
    Record,
    NotAsked,
    /// Redis refused some of it.
    Refused,
}

/// What the proxy's own user does once the write has run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct After {
    pub effect: Effect,
    /// Make up for what was refused. That never deletes the key itself, which the client may have written again.
    pub repeats_before: bool,
    /// Update the key's record of builds, which also wakes its readers.
    pub updates_record: bool,
    /// Hold the key to its rule's limit on life, and list it for the change log.
    pub lists: bool,
    /// The client's acknowledgement waits for all this.
    pub withholds: bool,
    /// The request before the write was a delete of its key.
    pub follows_delete: bool,
}

#[inline]
pub fn before(rule: &Rule, key: &[u8], effect: Effect) -> Before {
    let (policy, deletes) = (rule.policy(), effect == Effect::Delete);
    if rule.is_client_filled() {
        let ignored = deletes && rule.is_precious(key);
        let mark = (deletes && !ignored).then(|| mark_life(policy.settle));
        return Before { mark, revokes: false, checks: !ignored };
    }
    // A `settle` that the file sets stands for a lagging replica, which any write is ahead of.
    let settles = deletes || (policy.settle_follows_commits && effect != Effect::Touch);
    let mark = Some(policy.settle).filter(|settle| settles && !settle.is_zero());
    Before { mark, revokes: effect != Effect::Touch, checks: false }
}

/// `effect` is what the write did, judging by its reply.
#[inline]
pub fn after(rule: &Rule, key: &[u8], effect: Effect, seen: Seen) -> Option<After> {
    let (before, deletes) = (before(rule, key, effect), effect == Effect::Delete);
    let repeats_before = seen == Seen::Refused && before.is_required();
    let updates_record = before.checks && seen != Seen::NoRecord;
    let lists = !deletes && (rule.life_limit().is_some() || is_listed(rule, key));
    let withholds = repeats_before || lists || deletes || seen == Seen::Record;
    let after = After { effect, repeats_before, updates_record, lists, withholds, follows_delete: false };
    (repeats_before || updates_record || lists).then_some(after)
}

impl Before {
    /// Whether the write must wait for the proxy's own user, if this cannot travel with it.
    #[inline]
    pub fn is_required(self) -> bool {
        self.mark.is_some() || self.revokes
    }

    /// Gives each of its commands, with the key whose side key that names. The question is not among them.
    #[inline]
    pub fn commands(
        self,
        rule: &Rule,
        key: &[u8],
        (now, random): (Instant, u64),
        mut send: impl FnMut(&[u8], Command),
    ) {
        if let Some(life) = self.mark {
            rule.marks()
                .add(key, now, life)
                .iter()
                .for_each(|oldest| send(oldest, Command::Delete(Side::Settle)));
            // The mark comes first, so that a lease taken straight after the revocation sees it.
            send(key, Command::Mark { token: token(random), life });
        }
        if self.revokes {
            send(key, Command::Delete(Side::Lease));
        }
    }
}

/// A command on a side key.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Command {
    /// The token tells one delete of a key from the next.
    Mark {
        token: u64,
        life: Duration,
    },
    Delete(Side),
}

impl Command {
    /// As it goes on a client's connection.
    #[inline]
    pub fn encode(self, prefix: &str, key: &[u8], out: &mut Vec<u8>) {
        match self {
            Self::Mark { token, life } => {
                out.extend_from_slice(b"*5\r\n$3\r\nSET\r\n");
                encode_side_key(out, prefix, slot_of(key), Side::Settle, key);
                encode::bulk(out, itoa::Buffer::new().format(token).as_bytes());
                encode::bulk(out, b"PX");
                encode::bulk(out, itoa::Buffer::new().format(millis(life)).as_bytes());
            }
            Self::Delete(side) => {
                out.extend_from_slice(b"*2\r\n$3\r\nDEL\r\n");
                encode_side_key(out, prefix, slot_of(key), side, key);
            }
        }
    }

    /// As the proxy's own user sends it.
    pub(super) fn call(self, purpose: Purpose, key: &Key) -> Call {
        let command = match self {
            Self::Mark { token, life } => {
                redis::cmd("SET").arg(key.side(Side::Settle)).arg(token).arg("PX").arg(millis(life)).take()
            }
            Self::Delete(side) => redis::cmd("DEL").arg(key.side(side)).take(),
        };
        Call::plain(purpose, key, command)
    }
}

/// Appends the question whether any of these keys has a record of builds.
#[inline]
pub fn encode_check<'a>(prefix: &str, keys: impl Iterator<Item = &'a [u8]> + Clone, out: &mut Vec<u8>) {
    encode::header(out, b'*', 1 + keys.clone().count());
    encode::bulk(out, b"EXISTS");
    keys.for_each(|key| encode_side_key(out, prefix, slot_of(key), Side::Fill, key));
}
