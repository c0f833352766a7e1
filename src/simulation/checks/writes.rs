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
        self.alike(args).may_run += 1;
    }

    pub fn ran(&mut self, args: &[Vec<u8>], reply: Vec<u8>) {
        let alike = self.alike(args);
        alike.ran += 1;
        assert!(
            alike.ran <= alike.may_run,
            "{}ran twice, or after its client was told that it had not",
            brief(args)
        );
        alike.replies.push_back(reply);
    }

    pub fn acknowledged(&mut self, args: &[Vec<u8>], reply: &[u8]) {
        let given = self.alike(args).replies.pop_front();
        let given = given.unwrap_or_else(|| panic!("{}was acknowledged but has not run", brief(args)));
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
        let alike = self.alike(args);
        alike.may_run -= 1;
        assert!(alike.ran <= alike.may_run, "{}ran, but its client never got the reply", brief(args));
    }

    fn alike(&mut self, args: &[Vec<u8>]) -> &mut Alike {
        let starts: Vec<_> = args.iter().map(|arg| &arg[..arg.len().min(TELLING_BYTES)]).collect();
        self.0.entry(starts.join(&b' ')).or_default()
    }
}
