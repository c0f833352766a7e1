//! What Redis knows of a client's connection, as far as that bears on where its requests may go.

use std::mem;

use crate::command::Kind;
use crate::resp::{self, Request, frame};
use crate::upstream::{Identity, Login};

/// A command that changes the state of its connection. Only Redis's reply tells whether it did.
#[derive(Clone)]
pub struct Change {
    kind: Kind,
    args: Vec<Vec<u8>>,
}

impl Change {
    pub fn new(kind: Kind, request: &Request) -> Self {
        Self { kind, args: request.args().map(<[u8]>::to_vec).collect() }
    }

    pub fn of(kind: Kind, args: &[&[u8]]) -> Self {
        Self { kind, args: args.iter().map(|arg| arg.to_vec()).collect() }
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn args(&self) -> Vec<&[u8]> {
        self.args.iter().map(Vec::as_slice).collect()
    }

    /// Whether commands of this kind make a setting that lasts, and that a transaction queues like any command.
    pub fn is_setting(kind: Kind) -> bool {
        matches!(kind, Kind::Auth | Kind::Hello | Kind::Select | Kind::Tracking | Kind::Label | Kind::Mode)
    }

    /// Whether later requests would mean something else if a command of this kind were left out.
    pub fn steers_later_requests(kind: Kind) -> bool {
        Self::is_setting(kind) || matches!(kind, Kind::Reset | Kind::Multi | Kind::Watch | Kind::Quit)
    }

    pub fn arg_is(&self, index: usize, word: &str) -> bool {
        self.args.get(index).is_some_and(|arg| arg.eq_ignore_ascii_case(word.as_bytes()))
    }
}

/// Settings that a transaction makes, each with its place in the reply to EXEC.
pub type QueuedChanges = Vec<(usize, Change)>;

struct Transaction {
    /// The database at this point of the transaction. It is `None` after a SELECT that may yet fail.
    db: Option<u32>,
    length: usize,
    changes: QueuedChanges,
}

#[derive(Default)]
pub struct State {
    identity: Identity,
    /// Redis has served this identity on the client's own connection.
    accepted: bool,
    /// The highest database that the client has been in. Redis has all the lower ones too.
    highest_db: u32,
    transaction: Option<Box<Transaction>>,
    /// MULTI has worked before, so what follows it need not wait for its reply.
    may_multi: bool,
    watching: bool,
    tracking: bool,
    subscribed: bool,
    monitoring: bool,
    /// Requests and replies no longer pair up.
    raw: bool,
    /// The connection is in a state that no other can be put in.
    unique: bool,
    replies_off: bool,
    skips_reply: bool,
    /// The commands that gave the connection its name and modes.
    settings: Vec<Change>,
}

impl State {
    #[inline]
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    /// Only a client that Redis serves can open a transaction. A question to Redis would become part of it.
    #[inline]
    pub fn is_accepted(&self) -> bool {
        self.accepted || self.in_transaction()
    }

    #[inline]
    pub fn accept(&mut self) {
        self.accepted = true;
    }

    /// The client gets a new connection of its own, on which Redis may judge it otherwise.
    pub fn forget_acceptance(&mut self) {
        (self.accepted, self.may_multi) = (false, false);
    }

    /// Whether a data command means the same on any connection with this identity.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.accepted && !self.in_transaction() && !self.is_bound()
    }

    /// Whether something other than a transaction would be lost with the client's own connection.
    #[inline]
    pub fn is_bound(&self) -> bool {
        self.watching | self.tracking | self.subscribed | self.monitoring | self.raw | self.unique
    }

    /// Whether a read that misses may be answered with anything but Redis's nil.
    #[inline]
    pub fn may_load(&self) -> bool {
        !(self.watching | self.monitoring | self.replies_off | self.skips_reply | self.only_listens())
    }

    /// Whether the client is a RESP2 subscriber, which Redis allows no data commands.
    #[inline]
    pub fn only_listens(&self) -> bool {
        self.subscribed && !self.identity.resp3
    }

    pub fn is_subscribed(&self) -> bool {
        self.subscribed
    }

    pub fn set_subscribed(&mut self, subscribed: bool) {
        self.subscribed = subscribed;
    }

    pub fn is_tracking(&self) -> bool {
        self.tracking
    }

    /// Whether the client is told of every change under its prefixes.
    pub fn tracks_prefixes(&self) -> bool {
        self.tracking
            && self
                .settings
                .iter()
                .flat_map(|setting| &setting.args)
                .any(|word| word.eq_ignore_ascii_case(b"bcast"))
    }

    pub fn is_monitoring(&self) -> bool {
        self.monitoring
    }

    #[inline]
    pub fn is_raw(&self) -> bool {
        self.raw
    }

    pub fn go_raw(&mut self) {
        self.raw = true;
    }

    pub fn has_replies_off(&self) -> bool {
        self.replies_off
    }

    /// Whether the next reply is unwanted. To be called once for each request.
    #[inline]
    pub fn mutes_next(&mut self) -> bool {
        mem::take(&mut self.skips_reply) | self.replies_off
    }

    /// Whether MULTI is known to work.
    pub fn may_multi(&self) -> bool {
        self.may_multi
    }

    pub fn is_watching(&self) -> bool {
        self.watching
    }

    #[inline]
    pub fn in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    pub fn begin_transaction(&mut self) {
        self.transaction =
            Some(Box::new(Transaction { db: Some(self.identity.db), length: 0, changes: Vec::new() }));
    }

    /// The database in which the next request will run, if `is_db_known`.
    #[inline]
    pub fn db(&self) -> u32 {
        self.transaction.as_ref().and_then(|transaction| transaction.db).unwrap_or(self.identity.db)
    }

    #[inline]
    pub fn is_db_known(&self) -> bool {
        !self.raw && self.transaction.as_ref().is_none_or(|transaction| transaction.db.is_some())
    }

    /// Notes a command that the transaction has queued.
    pub fn queue(&mut self, kind: Kind, request: &Request) {
        let Some(transaction) = &mut self.transaction else { return };
        if Change::is_setting(kind) {
            transaction.changes.push((transaction.length, Change::new(kind, request)));
        }
        if kind == Kind::Select {
            let db = resp::integer(request.arg(1)).and_then(|db| db.try_into().ok());
            transaction.db = db.filter(|&db| db <= self.highest_db);
        }
        transaction.length += 1;
    }

    pub fn queued_changes(&self) -> &[(usize, Change)] {
        self.transaction.as_ref().map_or(&[], |transaction| &transaction.changes)
    }

    pub fn end_transaction(&mut self) {
        (self.transaction, self.watching) = (None, false);
    }

    /// What puts a new connection in this state.
    pub fn login(&self) -> Login {
        let mut login = Login::of(&self.identity);
        self.settings.iter().for_each(|setting| login.require(&setting.args()));
        login
    }

    /// Follows what a command did, judging by Redis's reply.
    pub fn apply(&mut self, change: &Change, reply: &[u8]) {
        let (args, is) = (&change.args[..], |index, word| change.arg_is(index, word));
        if frame::is_error(reply) {
            // HELLO may authenticate and then fail on a later option.
            let early =
                [&b"-WRONGPASS"[..], b"-NOPROTO", b"-NOAUTH"].iter().any(|code| reply.starts_with(code));
            self.unique |=
                change.kind == Kind::Hello && !early && (2..args.len()).any(|index| is(index, "auth"));
            return;
        }
        match (change.kind, args) {
            (Kind::Auth, [_, password]) => self.authenticate(b"default", password),
            (Kind::Auth, [_, user, password]) => self.authenticate(user, password),
            (Kind::Hello, [_, version, options @ ..]) => self.hello(version, options),
            (Kind::Select, [_, db]) => {
                self.identity.db = resp::integer(db).unwrap_or(0) as u32;
                self.highest_db = self.highest_db.max(self.identity.db);
            }
            (Kind::Reset, _) => *self = Self { unique: self.unique, ..Self::default() },
            (Kind::Multi, _) => {
                self.may_multi = true;
                self.begin_transaction();
            }
            (Kind::Discard, _) => self.end_transaction(),
            (Kind::Watch | Kind::Unwatch, _) => self.watching = change.kind == Kind::Watch,
            (Kind::Monitor, _) => self.monitoring = true,
            (Kind::Reply, _) => {
                self.replies_off = is(2, "off") || (self.replies_off && !is(2, "on"));
                self.skips_reply = is(2, "skip");
            }
            (Kind::Tracking | Kind::Label | Kind::Mode, [_, _, ..]) => {
                self.tracking = if change.kind == Kind::Tracking { is(2, "on") } else { self.tracking };
                self.unique |= change.kind == Kind::Mode;
                self.set(change.clone());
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
                    self.set(Change::of(Kind::Label, &[b"CLIENT", b"SETNAME", name]));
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
    fn set(&mut self, setting: Change) {
        let adds = (3..setting.args.len()).any(|index| setting.arg_is(index, "prefix"));
        self.settings.retain(|old| adds || !old.args[1].eq_ignore_ascii_case(&setting.args[1]));
        self.settings.push(setting);
    }
}
