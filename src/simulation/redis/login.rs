//! What a server remembers of one connection, and the commands that depend on that.

use std::mem;
use std::rc::Rc;
use std::time::Duration;

use super::keyspace::keys_of;
use super::reply::Reply;
use super::servers::Redis;
use crate::resp::integer;
use crate::simulation::checks::Checks;
use crate::simulation::scenario::CONFIG;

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
    transaction: Option<Transaction>,
    /// It has no client's name and has carried no write, so it is one on which clients share reads.
    only_shares_reads: bool,
}

impl Login {
    pub fn new(redis: Rc<Redis>, checks: Rc<Checks>, server: usize) -> Self {
        let (restricted, resp3, asking, transaction) = (false, false, false, None);
        Self { redis, checks, server, restricted, resp3, asking, transaction, only_shares_reads: true }
    }

    pub fn encode(&self, reply: &Reply) -> Vec<u8> {
        reply.encoded(self.resp3)
    }

    pub fn only_shares_reads(&self) -> bool {
        self.only_shares_reads
    }

    /// Runs a command. A BLPOP that gives nil may be run again.
    pub fn run(&mut self, args: &[Vec<u8>]) -> Reply {
        self.only_shares_reads &= !matches!(&args[0][..], b"CLIENT" | b"MULTI");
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
        let reply = self.redis.run(args);
        let writes = matches!(&args[0][..], b"SET" | b"DEL" | b"INCR" | b"RPUSH" | b"BLPOP");
        if writes && reply != Reply::Nil && !is_side_key(&args[1]) {
            self.checks.writes.borrow_mut().ran(args, self.encode(&reply));
            if let [_, key, value, _, millis] = args {
                let ttl = Duration::from_millis(integer(millis).unwrap() as u64);
                self.checks.history.borrow_mut().set_ran(str::from_utf8(key).unwrap(), value, ttl);
            }
        }
        reply
    }
}

fn is_side_key(key: &[u8]) -> bool {
    key.starts_with(CONFIG.redis.key_prefix.as_bytes())
}
