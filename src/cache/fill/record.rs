//! The operations on a client-filled key's record in Redis, and their results. `record.lua` carries them out.

use std::time::Duration;

use bb8_redis::redis::Value;

use crate::cache::call::{
    Call, CallResult, Content, MISSING, Redis, Script, is_migration, limit_life, millis, parse, time_left,
    token,
};
use crate::cache::keys::{Key, Side};
use crate::cache::marks::mark_life;
use crate::cache::stamp::{Guard, Stamp};
use crate::command::Effect;
use crate::upstream::{CallError, Purpose};

static SCRIPT: Script = Script::new(include_str!("record.lua"));

pub enum Operation {
    /// Asks what becomes of readers who found the key missing.
    Read(Readers),
    /// Follows a write that was no delete.
    Wrote {
        effect: Effect,
        author: Option<Author>,
        own_delete: bool,
    },
    /// Follows a delete, which has left a mark if Redis took that.
    Deleted,
    /// Goes before a delete of the proxy's own, and says how long the key then settles.
    Invalidate(Duration),
    /// Counts a nil for a key that is still there, if its PTTL is between these.
    Refresh {
        least: Duration,
        most: Duration,
    },
    /// Notes a value that no write has announced, and holds a doubted one to its limit.
    Guard {
        /// The id of a record, and how many of its nils are counted again if it has gone.
        unanswered: Option<(u64, usize)>,
    },
    Evict,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Readers {
    pub all: usize,
    /// Those who get nil if the key is missing, whoever builds it.
    pub leaving: usize,
    /// Those of them who are taken to read twice, and so to write nothing of their own.
    pub rereads: usize,
    /// Those of the others who get nil if the build is overdue.
    pub crowded: usize,
    /// The age at which it is, if that is known.
    pub overdue: Option<Duration>,
    /// A value whose miss came before this is removed.
    pub unwanted: Option<Stamp>,
}

/// The nil from this proxy that a write is taken to answer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Author {
    pub stamp: Stamp,
    /// The nil went to the connection that writes, and that connection has no unanswered nil from another round.
    pub own: bool,
    /// Only one thread uses that connection, so the write is certainly the answer to this nil.
    pub sure: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum State {
    #[default]
    Present,
    /// The key's value has just been removed, because it may be old.
    Removed,
    /// No build was under way, and one is now.
    First,
    Held,
    Overdue,
    /// Nobody wrote the key within `fill_timeout`.
    Unfilled,
}

/// How things stand after an operation. A key without a record is present, or nobody asked.
#[derive(Debug, Clone, Copy, Default)]
pub struct Status {
    pub state: State,
    pub stamp: Stamp,
    /// The round of the nil that the value answers.
    pub value_round: u64,
    /// How many readers get nil.
    pub granted: usize,
    /// Tells the build that is under way from the record's others.
    pub build: u64,
    /// When the state changes by itself.
    pub changes_in: Duration,
    /// The key's TTL.
    pub life: Option<Duration>,
    /// For a write that answered a nil, how long after that it came.
    pub took: Option<Duration>,
    /// This operation found that the value may be old.
    pub doubted: bool,
    /// How much longer the value may live, if it is in doubt.
    pub limit: Option<Duration>,
    /// The guard that the key needs.
    pub guard: Option<Guard>,
}

pub struct Update {
    operation: Operation,
    /// By this the script knows a call that is sent again. It also becomes the id of a new record or guard.
    call: u64,
    fill_timeout: Duration,
    settle: Duration,
}

impl Update {
    pub fn new(operation: Operation, (fill_timeout, settle): (Duration, Duration), random: u64) -> Self {
        Self { operation, call: token(random), fill_timeout, settle }
    }

    fn script(&self, key: &Key, keys: &[&[u8]], more: &[(&str, i64)]) -> Call {
        let ms = |time: Duration| time.as_millis() as u64;
        let (name, mut numbers) = match self.operation {
            Operation::Read(Readers { all, leaving, rereads, crowded, overdue, unwanted }) => {
                let counts =
                    [("readers", all), ("leaving", leaving), ("rereads", rereads), ("crowded", crowded)];
                let Stamp { record, round } = unwanted.unwrap_or_default();
                let mut numbers = counts.map(|(name, count)| (name, count as u64)).to_vec();
                numbers.push(("overdue", overdue.map_or(0, millis)));
                numbers.extend([("unwanted_record", record), ("unwanted_before", round)]);
                ("read", numbers)
            }
            Operation::Wrote { effect, author, own_delete } => {
                let Stamp { record, round } = author.map(|author| author.stamp).unwrap_or_default();
                let flags = [
                    ("whole", effect == Effect::Replace),
                    ("part", effect == Effect::Extend),
                    ("touch", effect == Effect::Touch),
                    ("own_delete", own_delete),
                    ("nils", author.is_some()),
                    ("own", author.is_some_and(|author| author.own)),
                    ("sure", author.is_some_and(|author| author.sure)),
                ];
                let flags = flags.into_iter().map(|(name, flag)| (name, flag.into()));
                ("wrote", flags.chain([("record", record), ("round", round)]).collect())
            }
            Operation::Deleted => ("deleted", vec![("settle", ms(self.settle))]),
            Operation::Invalidate(settle) => ("invalidate", vec![("settle", ms(settle))]),
            Operation::Refresh { least, most } => ("refresh", vec![("least", ms(least)), ("most", ms(most))]),
            Operation::Guard { unanswered } => {
                let (record, nils) = unanswered.unwrap_or_default();
                ("guard", vec![("record", record), ("nils", nils as u64)])
            }
            Operation::Evict => ("evict", Vec::new()),
        };
        numbers.extend([("call", self.call), ("timeout", millis(self.fill_timeout))]);
        numbers.push(("mark_extra", ms(mark_life(self.settle) - self.settle)));
        numbers.retain(|(_, number)| *number > 0);
        SCRIPT.call_at(self.purpose(), key, keys, (name, key.wake_up(), numbers, more))
    }

    /// A client's write must not queue behind a flood of misses, nor behind the clearing of a whole rule.
    fn purpose(&self) -> Purpose {
        match self.operation {
            Operation::Wrote { .. } | Operation::Deleted => Purpose::Revocation,
            Operation::Invalidate(_) => Purpose::Scan,
            _ => Purpose::Load,
        }
    }

    /// The call for an eviction, which needs the record alone.
    pub fn record_alone(&self, key: &Key) -> Call {
        self.script(key, &[&key.side(Side::Fill)], &[])
    }

    pub async fn run(self, redis: &dyn Redis, key: &Key) -> Result<Status, CallError> {
        let together = self.script(key, &[&key.side(Side::Fill), key.name(), &key.side(Side::Settle)], &[]);
        let reply = redis.call(together).await;
        if is_migration(&reply) { self.run_key_by_key(redis, key).await } else { status(reply) }
    }

    /// While a slot migrates, no script can reach two keys, so the script's other work is done one key at a time.
    async fn run_key_by_key(mut self, redis: &dyn Redis, key: &Key) -> Result<Status, CallError> {
        let mut life = parse(redis.call(limit_life(key, None)).await)?;
        loop {
            let (mark, mark_life) = match Content::read(redis, key, &key.side(Side::Settle)).await? {
                Content::Value { value, pttl } => (crate::resp::integer(&value).unwrap_or(0), pttl),
                _ => (0, 0),
            };
            let seen = [("life", life), ("mark", mark), ("mark_life", mark_life)];
            let status = status(redis.call(self.script(key, &[&key.side(Side::Fill)], &seen)).await)?;
            if life != MISSING || status.granted == 0 {
                if status.limit.is_some() {
                    redis.call(limit_life(key, status.limit)).await?;
                }
                return Ok(status);
            }
            // A build may have ended between the look at its key and that at its record. Its readers must not get nil.
            life = parse(redis.call(limit_life(key, None)).await)?;
            if life == MISSING {
                return Ok(status);
            }
            self.call += 1;
        }
    }
}

fn status(reply: CallResult) -> Result<Status, CallError> {
    let words: Vec<Value> = parse(reply)?;
    let (state, numbers) = words.split_first().ok_or(CallError::Malformed)?;
    let state = match parse::<String>(Ok(state.clone()))?.as_str() {
        "present" => State::Present,
        "removed" => State::Removed,
        "first" => State::First,
        "held" => State::Held,
        "overdue" => State::Overdue,
        "unfilled" => State::Unfilled,
        _ => return Err(CallError::Malformed),
    };
    let numbers: Vec<i64> = parse(Ok(Value::Array(numbers.to_vec())))?;
    let &[
        record,
        round,
        value_round,
        granted,
        build,
        changes_in,
        life,
        took,
        doubted,
        limit,
        guard,
        guard_in,
    ] = &numbers[..]
    else {
        return Ok(Status::default());
    };
    Ok(Status {
        state,
        stamp: Stamp { record: record as u64, round: round as u64 },
        value_round: value_round as u64,
        granted: granted as usize,
        build: build as u64,
        changes_in: time_left(changes_in).unwrap_or_default(),
        life: time_left(life),
        took: time_left(took),
        doubted: doubted > 0,
        limit: time_left(limit),
        guard: time_left(guard_in).map(|after| Guard { id: guard as u64, after }),
    })
}

/// The age of the build that a record with this TTL shows to be under way, if it does.
pub fn build_age(record: &[u8], left: Duration) -> Option<Duration> {
    let field =
        |index| str::from_utf8(record).ok()?.split(' ').nth(index)?.parse().ok().map(Duration::from_millis);
    let (ends, began): (Duration, Duration) = (field(1)?, field(8)?);
    (!began.is_zero()).then(|| ends.saturating_sub(left + began))
}
