//! The right to build one key, held in a side key: the commands that take and end it, and their replies.

use std::sync::Arc;
use std::time::Duration;

use bb8_redis::redis;
use bytes::Bytes;

use crate::cache::call::{
    Call, CallResult, Content, Exchange, Script, Step, is_migration, millis, parse, time_left,
};
use crate::cache::keys::{Key, Side};
use crate::cache::rules::Rule;
use crate::upstream::{CallError, Purpose};

static BUILD: Script = Script::new(include_str!("build.lua"));

/// How long a key that nobody filled makes nobody wait. A hot key for a row that does not exist then delays its
/// readers for a thirtieth of the time, at the default time-out. It is part of the stored format.
pub const UNFILLED_FOR: Duration = Duration::from_secs(30);

/// What a look at a key is for.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Intent {
    /// To get the value or its copy, or else the lease.
    Read,
    /// To get the lease on a value that is near its end, and move that value aside.
    Refresh,
    /// Only to learn how a build is getting on.
    Watch,
    /// To give up a lease that no reader took.
    Release,
}

#[derive(Debug, PartialEq)]
pub enum Found {
    /// The key exists. Its value is there if it was asked for and is a string.
    Present(Option<Bytes>),
    Held {
        holder: String,
        left: Duration,
        copy: Option<Bytes>,
    },
    Acquired {
        copy: Option<Bytes>,
    },
    /// This holder's time is up, and nobody has written the key.
    Unfilled {
        holder: String,
    },
    /// There is neither a value nor a build, and no lease was wanted.
    Missing,
}

pub struct Look {
    rule: Arc<Rule>,
    intent: Intent,
    token: String,
    stage: Stage,
}

/// During a migration the lease comes first. In the other order a build could end between the two calls, and a second
/// one be handed out.
enum Stage {
    Together,
    LeaseAlone,
    KeyAlone(Found),
    CopyAlone(Found),
    /// The lease was taken on a key that turned out to be there.
    Undo(Found),
}

impl Look {
    pub fn new(rule: Arc<Rule>, intent: Intent, token: String) -> Self {
        let stage = if intent == Intent::Release { Stage::LeaseAlone } else { Stage::Together };
        Self { rule, intent, token, stage }
    }

    pub fn intent(&self) -> Intent {
        self.intent
    }

    pub fn into_token(self) -> String {
        self.token
    }
}

impl Exchange for Look {
    type Output = Found;

    fn call(&self, key: &Key) -> Call {
        let intent = match (&self.stage, self.intent) {
            (Stage::KeyAlone(_), _) => return Content::call(key, key.name()),
            (Stage::CopyAlone(_), _) => return Content::call(key, &key.side(Side::Copy)),
            (Stage::Undo(_), _) | (_, Intent::Release) => "release",
            (_, Intent::Read) => "read",
            (_, Intent::Refresh) => "refresh",
            (_, Intent::Watch) => "watch",
        };
        let reach = if matches!(self.stage, Stage::Together) { Reach::AllKeys } else { Reach::LeaseAlone };
        script(Purpose::Load, &self.rule, key, reach, intent, &self.token)
    }

    fn read(&mut self, reply: CallResult) -> Result<Step<Found>, CallError> {
        let wants_copy = self.intent == Intent::Read && self.rule.policy().refresh_ahead;
        self.stage = match std::mem::replace(&mut self.stage, Stage::Together) {
            Stage::Together if is_migration(&reply) => Stage::LeaseAlone,
            Stage::LeaseAlone if self.intent != Intent::Release => Stage::KeyAlone(found(reply)?),
            Stage::Together | Stage::LeaseAlone => return found(reply).map(Step::Done),
            Stage::KeyAlone(lease) => match (Content::read(reply)?, lease) {
                (Content::Missing, lease) if wants_copy => Stage::CopyAlone(lease),
                (Content::Missing, lease) => return Ok(Step::Done(lease)),
                (content, Found::Acquired { .. }) => Stage::Undo(Found::Present(value_of(content))),
                (content, _) => return Ok(Step::Done(Found::Present(value_of(content)))),
            },
            Stage::CopyAlone(mut lease) => {
                if let Found::Held { copy, .. } | Found::Acquired { copy } = &mut lease {
                    *copy = value_of(Content::read(reply)?);
                }
                return Ok(Step::Done(lease));
            }
            Stage::Undo(present) => return Ok(Step::Done(present)),
        };
        Ok(Step::CallAgain)
    }
}

/// Follows a write to a key: removes its lease, its mark and its copy, and wakes the other proxies.
pub struct EndBuild {
    rule: Arc<Rule>,
    /// During a migration, the side key that is being deleted. The other proxies then find the write by polling.
    alone: Option<Side>,
}

impl EndBuild {
    pub fn new(rule: Arc<Rule>) -> Self {
        Self { rule, alone: None }
    }
}

impl Exchange for EndBuild {
    type Output = ();

    fn call(&self, key: &Key) -> Call {
        match self.alone {
            None => script(Purpose::Revocation, &self.rule, key, Reach::AllKeys, "written", ""),
            Some(side) => Call::plain(Purpose::Revocation, key, redis::cmd("DEL").arg(key.side(side)).take()),
        }
    }

    fn read(&mut self, reply: CallResult) -> Result<Step<()>, CallError> {
        self.alone = match self.alone {
            None if is_migration(&reply) => Some(Side::Copy),
            Some(Side::Copy) => reply.map(|_| Some(Side::Build))?,
            _ => return reply.map(|_| Step::Done(())),
        };
        Ok(Step::CallAgain)
    }
}

enum Reach {
    AllKeys,
    LeaseAlone,
}

fn script(purpose: Purpose, rule: &Rule, key: &Key, reach: Reach, intent: &str, token: &str) -> Call {
    let lease_for = rule.builds().map_or(Duration::ZERO, |builds| builds.fill_timeout());
    let windows = rule.builds().filter(|_| rule.policy().refresh_ahead);
    let windows = windows.map_or((0, 0), |it| (millis(it.refresh_window()), millis(it.longest_window())));
    let args = (intent, token, key.wake_up(), millis(lease_for), millis(UNFILLED_FOR), windows);
    let build = key.side(Side::Build);
    match reach {
        Reach::AllKeys => BUILD.call_at(purpose, key, &[&build, key.name(), &key.side(Side::Copy)], args),
        Reach::LeaseAlone => BUILD.call_at(purpose, key, &[&build], args),
    }
}

fn found(reply: CallResult) -> Result<Found, CallError> {
    let (state, holder, left, value): (String, String, i64, Option<Vec<u8>>) = parse(reply)?;
    let value = value.map(Bytes::from);
    Ok(match state.as_str() {
        "present" => Found::Present(value),
        "held" => Found::Held { holder, left: time_left(left).unwrap_or_default(), copy: value },
        "acquired" => Found::Acquired { copy: value },
        "unfilled" => Found::Unfilled { holder },
        "missing" | "ended" => Found::Missing,
        _ => return Err(CallError::Malformed),
    })
}

fn value_of(content: Content) -> Option<Bytes> {
    if let Content::Value { value, .. } = content { Some(value.into()) } else { None }
}
