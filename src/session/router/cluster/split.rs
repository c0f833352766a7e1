//! Splits MGET, MSET, DEL and the like by slot, since Redis refuses keys of two slots even on one node.
//!
//! Calls are made a few at a time, so a request with a million keys costs little more than its own size.

use foldhash::HashMap;

use super::call::{Call, Nature, Role, Target};
use super::merge::{Combine, Merge};
use crate::resp::{Request, frame};
use crate::session::router::route::Sharing;
use crate::topology::slot_of;

/// So many keys are turned into calls at once.
const WINDOW: usize = 1024;

pub struct Split {
    /// The command's name and its arguments, and the index of the first key that has no call yet.
    args: Strings,
    next: usize,
    /// How many arguments each key has.
    width: usize,
    /// The reply lists the keys' values, so only neighbours can share a call.
    ordered: bool,
    sharing: Sharing,
    nature: Nature,
}

impl Split {
    /// It is `None` for other commands, and for an MSET that must stay whole.
    pub fn new(name: &str, request: &Request, sharing: Sharing, nature: Nature) -> Option<(Self, Merge)> {
        let (width, merge) = match name {
            "mget" => (1, Merge::arrays(Some(request.len() - 1))),
            "del" | "unlink" | "exists" | "touch" => (1, Merge::short(Combine::Sum)),
            "mset" => (2, Merge::short(Combine::Same)),
            _ => return None,
        };
        // People give keys one hash tag so that their MSET is atomic.
        if width == 2 && one_slot(request.args().skip(1).step_by(2)) {
            return None;
        }
        let mut args = Strings::default();
        request.args().for_each(|arg| args.push(arg));
        Some((Self { args, next: 1, width, ordered: name == "mget", sharing, nature }, merge))
    }

    pub fn is_done(&self) -> bool {
        self.next == self.args.len()
    }

    pub fn next_calls(&mut self) -> Vec<Call> {
        let (args, width) = (&self.args, self.width);
        // Keys of one slot stay in one call however many they are, so that it is as atomic as it would be directly.
        let whole = self.next == 1 && one_slot((1..args.len()).step_by(width).map(|at| args.get(at)));
        let end = if whole { args.len() } else { args.len().min(self.next + WINDOW * width) };
        let (mut groups, mut places) = (Vec::<(u16, Vec<&[u8]>)>::new(), HashMap::<u16, usize>::default());
        for at in (self.next..end).step_by(width) {
            let slot = slot_of(args.get(at));
            let known =
                places.get(&slot).copied().filter(|&place| !self.ordered || place + 1 == groups.len());
            let place = known.unwrap_or_else(|| {
                places.insert(slot, groups.len());
                groups.push((slot, vec![args.get(0)]));
                groups.len() - 1
            });
            groups[place].1.extend((at..at + width).map(|at| args.get(at)));
        }
        let last = groups.len().checked_sub(1).filter(|_| end == args.len());
        let calls = groups.iter().enumerate().map(|(index, (slot, args))| {
            part(Target::Slot(*slot), args, width, Some(index) == last, self.sharing, self.nature)
        });
        let calls = calls.collect();
        self.next = end;
        calls
    }
}

/// The two halves of a call that a migration has put off. A call with one key is never put off.
pub fn halve(call: &Call) -> Option<[Call; 2]> {
    let Role::Part { last, keys: keys @ 2.. } = call.role else { return None };
    let args: Vec<&[u8]> = frame::elements(&call.request).filter_map(frame::bulk).collect();
    let width = (args.len() - 1) / keys as usize;
    let (former, latter) = args[1..].split_at(keys as usize / 2 * width);
    let half = |keys: &[&[u8]], last| {
        part(call.target, &[&args[..1], keys].concat(), width, last, Sharing::Never, call.nature)
    };
    Some([half(former, false), half(latter, last)])
}

fn part(target: Target, args: &[&[u8]], width: usize, last: bool, sharing: Sharing, nature: Nature) -> Call {
    let keys = ((args.len() - 1) / width) as u32;
    let nature = Nature { several_keys: keys > 1, ..nature };
    Call { role: Role::Part { last, keys }, sharing, nature, ..Call::of(target, args) }
}

fn one_slot<'a>(mut keys: impl Iterator<Item = &'a [u8]>) -> bool {
    let first = keys.next().map(slot_of);
    keys.all(|key| Some(slot_of(key)) == first)
}

/// Byte strings, stored end to end.
#[derive(Default)]
struct Strings {
    bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl Strings {
    fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        self.ends.push(self.bytes.len() as u32);
    }

    fn len(&self) -> usize {
        self.ends.len()
    }

    fn get(&self, index: usize) -> &[u8] {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start as usize..self.ends[index] as usize]
    }
}
