//! What Redis knows of a client's connection, as far as it bears on where requests may go. Does no I/O.

use std::sync::Arc;

use bytes::Bytes;

use super::cluster::Queued;
use super::effects::Effect;
use crate::cache::Rule;
use crate::command::Kind;
use crate::resp::{self, frame};
use crate::upstream::{Identity, Login};

#[derive(Default)]
pub struct State {
    pub identity: Identity,
    /// Redis has served this identity on the client's own connection.
    pub accepted: bool,
    pub transaction: Option<Box<Transaction>>,
    /// MULTI has worked before, so what follows it need not wait for its reply.
    pub may_multi: bool,
    pub watching: bool,
    pub tracking: bool,
    pub subscribed: bool,
    pub monitoring: bool,
    /// Requests and replies no longer pair up.
    pub raw: bool,
    /// In a state that no other connection can be put in.
    pub peculiar: bool,
    pub replies_off: bool,
    pub skips_reply: bool,
    /// The commands that gave the connection its name and modes.
    settings: Vec<Vec<Vec<u8>>>,
}

#[derive(Default)]
pub struct Transaction {
    /// The database at this point of the transaction.
    pub db: u32,
    pub length: usize,
    pub written: Vec<(Arc<Rule>, Bytes)>,
    pub sweeping: bool,
    /// Changes of state, by their place in the reply to EXEC.
    pub effects: Vec<(usize, Effect)>,
    pub queued: Queued,
}

impl State {
    /// Whether a data command means the same on any connection with this identity.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.accepted && !self.is_bound()
    }

    /// Whether something would be lost with the client's own connection.
    #[inline]
    pub fn is_bound(&self) -> bool {
        self.transaction.is_some()
            | self.watching
            | self.tracking
            | self.subscribed
            | self.monitoring
            | self.raw
            | self.peculiar
    }

    #[inline]
    pub fn may_load(&self) -> bool {
        !(self.watching
            | self.monitoring
            | self.replies_off
            | self.skips_reply
            | (self.subscribed && !self.identity.resp3))
    }

    /// Whether the next reply is unwanted. To be called once for each request.
    #[inline]
    pub fn mutes_next(&mut self) -> bool {
        std::mem::take(&mut self.skips_reply) | self.replies_off
    }

    pub fn begin_transaction(&mut self) {
        self.transaction = Some(Box::new(Transaction { db: self.identity.db, ..Transaction::default() }));
    }

    /// Whether the client is told of every change under its prefixes.
    pub fn broadcasts(&self) -> bool {
        self.tracking && self.settings.iter().flatten().any(|word| word.eq_ignore_ascii_case(b"bcast"))
    }

    /// What puts a new connection in this state.
    pub fn login(&self) -> Login {
        let mut login = Login::of(&self.identity);
        for setting in &self.settings {
            login.require(&setting.iter().map(Vec::as_slice).collect::<Vec<_>>());
        }
        login
    }

    /// Follows what a command did, judging by Redis's reply.
    pub fn apply(&mut self, effect: &Effect, reply: &[u8]) {
        let args = &effect.args[..];
        let is = |index: usize, word: &str| {
            args.get(index).is_some_and(|arg| arg.eq_ignore_ascii_case(word.as_bytes()))
        };
        if frame::is_error(reply) {
            // HELLO may authenticate and then fail on a later option.
            let early =
                [&b"-WRONGPASS"[..], b"-NOPROTO", b"-NOAUTH"].iter().any(|code| reply.starts_with(code));
            self.peculiar |=
                effect.kind == Kind::Hello && !early && (2..args.len()).any(|index| is(index, "auth"));
            return;
        }
        match (effect.kind, args) {
            (Kind::Auth, [_, password]) => self.authenticate(b"default", password),
            (Kind::Auth, [_, user, password]) => self.authenticate(user, password),
            (Kind::Hello, [_, version, options @ ..]) => self.hello(version, options),
            (Kind::Select, [_, db]) => self.identity.db = resp::integer(db).unwrap_or(0) as u32,
            (Kind::Reset, _) => *self = Self { peculiar: self.peculiar, ..Self::default() },
            (Kind::Multi, _) => {
                self.may_multi = true;
                self.begin_transaction();
            }
            (Kind::Discard, _) => (self.transaction, self.watching) = (None, false),
            (Kind::Watch | Kind::Unwatch, _) => self.watching = effect.kind == Kind::Watch,
            (Kind::Monitor, _) => self.monitoring = true,
            (Kind::Reply, _) => {
                self.replies_off = is(2, "off") || (self.replies_off && !is(2, "on"));
                self.skips_reply = is(2, "skip");
            }
            (Kind::Tracking | Kind::Label | Kind::Mode, [_, _, ..]) => {
                self.tracking = if effect.kind == Kind::Tracking { is(2, "on") } else { self.tracking };
                self.peculiar |= effect.kind == Kind::Mode;
                self.set(args.to_vec());
            }
            _ => {}
        }
    }

    fn hello(&mut self, version: &[u8], mut options: &[Vec<u8>]) {
        self.identity.resp3 = version == b"3";
        loop {
            options = match options {
                [word, user, password, rest @ ..] if word.eq_ignore_ascii_case(b"auth") => {
                    self.authenticate(user, password);
                    rest
                }
                [_, name, rest @ ..] => {
                    self.set(vec![b"CLIENT".to_vec(), b"SETNAME".to_vec(), name.clone()]);
                    rest
                }
                _ => return,
            };
        }
    }

    fn authenticate(&mut self, user: &[u8], password: &[u8]) {
        self.identity.user = (user != b"default").then(|| user.into());
        self.identity.password = Some(password.into());
        self.may_multi = false;
    }

    /// Replaces the setting made by the same subcommand. Tracking adds to its prefixes until it is turned off.
    fn set(&mut self, args: Vec<Vec<u8>>) {
        let adds = args.iter().skip(3).any(|arg| arg.eq_ignore_ascii_case(b"prefix"));
        self.settings.retain(|old| adds || !old[1].eq_ignore_ascii_case(&args[1]));
        self.settings.push(args);
    }
}
