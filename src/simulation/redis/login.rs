//! What a server remembers of one connection, and the commands that depend on that.

use std::mem;
use std::rc::Rc;

use super::keyspace::keys_of;
use super::reply::Reply;
use super::servers::Redis;
use crate::simulation::checks::Checks;
use crate::simulation::scenario::config;
use crate::simulation::trace::brief;

/// This user may not touch the proxy's side keys.
pub const RESTRICTED_USER: &str = "restricted";

#[derive(Default)]
struct Transaction {
    commands: Vec<Vec<Vec<u8>>>,
    failed: bool,
}

pub struct Login {
    redis: Rc<Redis>,
    checks: Rc<Checks>,
    server: usize,
    restricted: bool,
    resp3: bool,
    asking: bool,
    /// Keys are tracked only on request, and the last command was such a request.
    tracks: bool,
    caching: bool,
    transaction: Option<Transaction>,
    /// It has no client's name and has carried no write, so it is one on which clients share reads.
    only_shares_reads: Option<bool>,
}

impl Login {
    pub fn new(redis: Rc<Redis>, checks: Rc<Checks>, server: usize) -> Self {
        let (restricted, resp3, asking, tracks, caching, transaction) = Default::default();
        Self {
            redis,
            checks,
            server,
            restricted,
            resp3,
            asking,
            tracks,
            caching,
            transaction,
            only_shares_reads: None,
        }
    }

    pub fn encode(&self, reply: &Reply) -> Vec<u8> {
        reply.encoded(self.resp3)
    }

    pub fn only_shares_reads(&self) -> bool {
        // One that has run nothing yet may be a client's own.
        self.only_shares_reads == Some(true)
    }

    /// Runs a command. A BLPOP that gives nil may be run again.
    pub fn run(&mut self, args: &[Vec<u8>]) -> Reply {
        *self.only_shares_reads.get_or_insert(true) &= !matches!(&args[0][..], b"CLIENT" | b"MULTI");
        self.tracks |= args[0] == b"CLIENT" && args.iter().any(|arg| arg == b"OPTIN");
        let reads = matches!(&args[0][..], b"GET" | b"MGET" | b"HGET" | b"HMGET" | b"HGETALL" | b"LRANGE");
        assert!(
            !(reads && self.tracks) || self.caching,
            "{}is not tracked, as its client asked",
            brief(args)
        );
        self.caching = args[0] == b"CLIENT" && (self.caching || args[1].eq_ignore_ascii_case(b"CACHING"));
        let reply = match &args[0][..] {
            b"AUTH" => {
                self.restricted = args[1] == RESTRICTED_USER.as_bytes();
                Reply::OK
            }
            b"HELLO" => {
                self.resp3 = true;
                Reply::Hello
            }
            b"CLIENT" | b"ASKING" => Reply::OK,
            b"MULTI" => {
                assert!(self.transaction.replace(Transaction::default()).is_none(), "MULTI came twice");
                Reply::OK
            }
            b"DISCARD" => self.transaction.take().map(|_| Reply::OK).expect("MULTI came before DISCARD"),
            b"EXEC" => self.exec(),
            _ => self.run_or_queue(args),
        };
        self.asking = args[0] == b"ASKING" || (self.asking && self.transaction.is_some());
        reply
    }

    fn run_or_queue(&mut self, args: &[Vec<u8>]) -> Reply {
        let refusal = self.refusal(keys_of(args).iter());
        refusal.iter().for_each(|_| self.checks.note_refusal(args));
        let Some(transaction) = &mut self.transaction else {
            return refusal.unwrap_or_else(|| self.execute(args));
        };
        transaction.failed |= refusal.is_some();
        transaction.commands.push(args.to_vec());
        refusal.unwrap_or(Reply::Status("QUEUED"))
    }

    fn exec(&mut self) -> Reply {
        let Transaction { commands, failed } =
            mem::take(&mut self.transaction).expect("MULTI came before EXEC");
        if failed {
            return Reply::Error("EXECABORT Transaction discarded because of previous errors.".into());
        }
        let refusal = self.refusal(commands.iter().flat_map(|args| keys_of(args)));
        refusal.unwrap_or_else(|| Reply::Array(commands.iter().map(|args| self.execute(args)).collect()))
    }

    fn refusal<'a>(&self, keys: impl Iterator<Item = &'a Vec<u8>>) -> Option<Reply> {
        let keys: Vec<&[u8]> = keys.map(Vec::as_slice).collect();
        if (self.restricted || self.redis.restricts_everyone()) && keys.iter().any(|key| is_side_key(key)) {
            return Some(Reply::Error("NOPERM No permissions to access a key".into()));
        }
        self.redis.refusal(self.server, &keys, self.asking)
    }

    /// Runs a command, and tells the checks if it is a client's write.
    fn execute(&self, args: &[Vec<u8>]) -> Reply {
        let reply = self.redis.run(self.server, args, false);
        if reply != Reply::Nil && !keys_of(args).iter().any(|key| is_side_key(key)) {
            self.checks.writes.borrow_mut().ran(args, || self.encode(&reply));
        }
        reply
    }
}

fn is_side_key(key: &[u8]) -> bool {
    key.starts_with(config(false).redis.key_prefix.as_bytes())
}
