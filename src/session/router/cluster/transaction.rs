//! Transactions in a Cluster. Their commands wait in the proxy until EXEC, because only their keys tell the node.

use std::mem;

use smallvec::SmallVec;

use super::call::{Call, Nature, Role, Target};
use super::plan::Scope;
use super::routes::MAIN;
use crate::command::{Command, Kind};
use crate::resp::{Request, encode};
use crate::topology::{Map, slot_of};

pub const CROSSSLOT: &[u8] = b"-CROSSSLOT Keys in request don't hash to the same slot\r\n";
const ABORTED: &[u8] = b"-EXECABORT Transaction discarded because of previous errors.\r\n";

struct Watch {
    slot: u16,
    /// The ids of the nodes that watch its keys. There are several only if the slot moved between two WATCHes.
    nodes: SmallVec<[u64; 2]>,
}

#[derive(Default)]
struct Queued {
    requests: Vec<u8>,
    count: u32,
    slot: Option<u16>,
    /// The proxy refused a command, so the transaction must not run.
    failed: bool,
    /// The client was given an error for a command, and the node decides whether that aborts the transaction.
    warned: bool,
}

#[derive(Default)]
pub struct Transaction {
    queued: Queued,
    watch: Option<Watch>,
}

impl Transaction {
    /// The slot to which the transaction is bound, by its keys or by WATCH.
    pub fn slot(&self) -> Option<u16> {
        self.queued.slot.or(self.watch.as_ref().map(|watch| watch.slot))
    }

    pub fn note_watch(&mut self, (slot, node): (u16, u64)) {
        let watch = self.watch.get_or_insert_with(|| Watch { slot, nodes: SmallVec::new() });
        if !watch.nodes.contains(&node) {
            watch.nodes.push(node);
        }
    }

    /// Drops what is queued and watched. The result is the ids of the nodes that must be sent UNWATCH.
    pub fn discard(&mut self) -> SmallVec<[u64; 2]> {
        mem::take(self).watch.map(|watch| watch.nodes).unwrap_or_default()
    }

    /// Takes a command between MULTI and EXEC, and gives its reply. All may take `most` bytes together.
    pub fn queue(&mut self, command: &Command, request: &Request, most: usize) -> Vec<u8> {
        self.queued.slot = self.slot().or_else(|| command.keys(request).next().map(slot_of));
        let queued = &mut self.queued;
        let too_wide = || {
            let name = request.arg(0).escape_ascii();
            Err(encode::proxy_error(format_args!(
                "in a Cluster a transaction runs on one node, so it cannot hold '{name}'"
            )))
        };
        let reply: Result<&[u8], _> = match command.kind {
            _ if queued.requests.len() + request.bytes.len() > most => {
                Err(encode::proxy_error("the transaction is larger than limits.max_request_size"))
            }
            // Redis goes on after these errors and Valkey aborts, so the node is sent the command all the same.
            Kind::Multi => Ok(b"-ERR MULTI calls can not be nested\r\n"),
            Kind::Watch if command.keys(request).all(|key| Some(slot_of(key)) == queued.slot) => {
                Ok(b"-ERR WATCH inside MULTI is not allowed\r\n")
            }
            _ if !command.fits(request) => {
                Err(encode::error(format!("ERR wrong number of arguments for '{}' command", command.name)))
            }
            _ if command.keys(request).any(|key| Some(slot_of(key)) != queued.slot) => {
                Err(CROSSSLOT.to_vec())
            }
            _ if matches!(
                Scope::of(request),
                Scope::Primaries(_) | Scope::Lists | Scope::Scan | Scope::Layout
            ) =>
            {
                too_wide()
            }
            Kind::Data | Kind::Blocking | Kind::Other | Kind::Wait | Kind::Unwatch => Ok(b"+QUEUED\r\n"),
            _ => too_wide(),
        };
        match reply {
            Ok(reply) if !queued.failed => {
                queued.requests.extend_from_slice(request.bytes);
                (queued.count, queued.warned) = (queued.count + 1, queued.warned || reply[0] == b'-');
            }
            _ => (queued.failed, queued.requests) = (true, Vec::new()),
        }
        reply.map_or_else(|error| error, <[u8]>::to_vec)
    }

    /// The call that runs the transaction. Otherwise the result is the reply to EXEC, and `discard` must follow.
    pub fn exec(&mut self, exec: &[u8], resp3: bool, map: &Map) -> Result<Call, &'static [u8]> {
        let conflict = if resp3 { encode::nil(true) } else { b"*-1\r\n" };
        if self.queued.failed {
            return Err(ABORTED);
        }
        if self
            .watch
            .as_ref()
            .is_some_and(|watch| map.owner(watch.slot).is_none_or(|owner| *watch.nodes != [owner.id()]))
        {
            return Err(conflict);
        }
        let target = self.slot().map_or(Target::Route(MAIN), Target::Slot);
        let Self { queued, watch } = mem::take(self);
        Ok(Call {
            request: [b"*1\r\n$5\r\nMULTI\r\n", &queued.requests[..], exec].concat().into(),
            preamble: queued.count + 1,
            role: Role::Exec { warned: queued.warned, conflict: watch.map(|_| conflict) },
            nature: Nature { writes: true, several_keys: true, ..Nature::default() },
            ..Call::new(target, b"")
        })
    }
}
