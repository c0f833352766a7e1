//! Checks that no write runs more often than it was sent, and that its client gets the reply that Redis gave.

use std::collections::VecDeque;

use foldhash::HashMap;

use crate::simulation::trace::brief;

/// This much of each argument tells writes apart.
const TELLING_BYTES: usize = 40;

/// All writes with the same arguments. But for DEL, they come from one connection, and so they run in order.
#[derive(Default)]
struct Alike {
    may_run: u32,
    ran: u32,
    /// What Redis answered, until the client has it.
    replies: VecDeque<Vec<u8>>,
}

#[derive(Default)]
pub struct Writes(HashMap<Vec<u8>, Alike>);

impl Writes {
    pub fn sent(&mut self, args: &[Vec<u8>]) {
        self.alike(args).into_iter().for_each(|alike| alike.may_run += 1);
    }

    /// Takes any command that Redis has run for a client.
    pub fn ran(&mut self, args: &[Vec<u8>], reply: impl FnOnce() -> Vec<u8>) {
        let Some(alike) = self.alike(args) else { return };
        alike.ran += 1;
        assert!(
            alike.ran <= alike.may_run,
            "{}ran twice, or after its client was told that it had not",
            brief(args)
        );
        alike.replies.push_back(reply());
    }

    pub fn acknowledged(&mut self, args: &[Vec<u8>], reply: &[u8]) {
        let Some(alike) = self.alike(args) else { return };
        let given = alike
            .replies
            .pop_front()
            .unwrap_or_else(|| panic!("{}was acknowledged but has not run", brief(args)));
        let fits = if args[0] == b"DEL" { reply.starts_with(b":") } else { given == reply };
        assert!(
            fits,
            "{}got the second of these in place of the first: {}",
            brief(args),
            brief(&[&given[..], reply])
        );
    }

    /// Notes that the client has every reason to believe that a write did not run, and never will.
    pub fn withdraw(&mut self, args: &[Vec<u8>]) {
        let Some(alike) = self.alike(args) else { return };
        alike.may_run -= 1;
        assert!(alike.ran <= alike.may_run, "{}ran, but its client never got the reply", brief(args));
    }

    /// A flush, which runs on every server, and a change of TTL are not followed.
    fn alike(&mut self, args: &[Vec<u8>]) -> Option<&mut Alike> {
        matches!(&args[0][..], b"SET" | b"HSET" | b"DEL" | b"INCR" | b"RPUSH" | b"BLPOP").then(|| {
            let starts: Vec<_> = args.iter().map(|arg| &arg[..arg.len().min(TELLING_BYTES)]).collect();
            self.0.entry(starts.join(&b' ')).or_default()
        })
    }
}
