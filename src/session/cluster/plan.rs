//! Which nodes a request goes to.

use foldhash::HashMap;

use super::merge::Merge;
use super::scatter::{Piece, Scatter, Target};
use crate::command::{Family, Kind};
use crate::resp::{Request, encode};
use crate::session::dispatch::Order;
use crate::session::replies::Task;
use crate::session::turn::Turn;
use crate::topology::slot_of;

/// The low bits of a SCAN cursor name the node. A Cluster has at most about a thousand.
pub const CURSOR_NODE_BITS: u32 = 10;

impl Turn<'_> {
    /// The pieces of a request, or the reply that refuses it.
    pub fn plan(&mut self, order: &mut Order) -> Result<Scatter, Vec<u8>> {
        let (command, request) = (order.command, order.request);
        let whole = |target| Piece::new(target, order.bytes.to_vec());
        if let Kind::Subscribe(Family::Shards) | Kind::Unsubscribe(Family::Shards) = command.kind {
            let subscribed = (0..self.client.routes.len())
                .filter(|&route| self.subscriptions(route).of(Family::Shards) > 0);
            let targets = match request.len() {
                1 => self.targets_or_home(subscribed),
                _ => vec![Target::Slot(slot_of(request.arg(1)))],
            };
            return Ok(Scatter::new(targets.into_iter().map(whole), Merge::Confirmations));
        }
        let mut keys = command.keys(request);
        let Some(first) = keys.next().filter(|_| command.fits(request)) else {
            return self.plan_keyless(order);
        };
        let several = keys.next().is_some();
        Ok(match command.name.as_str() {
            "mget" if several => split(request, 1, true),
            "del" | "unlink" | "exists" | "touch" if several => {
                Scatter { merge: Merge::Sum, ..split(request, 1, false) }
            }
            "mset" if several && request.len() % 2 == 1 => split(request, 2, false),
            // If the other keys lie elsewhere, Redis says CROSSSLOT itself. MIGRATE's first key may be a blank.
            name => {
                let key =
                    if name == "migrate" { command.keys(request).last().unwrap_or(first) } else { first };
                Scatter::new([Piece { fences: several, ..whole(Target::Slot(slot_of(key))) }], Merge::Same)
            }
        })
    }

    fn plan_keyless(&mut self, order: &mut Order) -> Result<Scatter, Vec<u8>> {
        let request = order.request;
        let lower = |index| request.arg(index).get(..32).unwrap_or(request.arg(index)).to_ascii_lowercase();
        let bytes = order.bytes;
        let to = |targets: Vec<Target>, merge| {
            Scatter::new(targets.into_iter().map(|target| Piece::new(target, bytes.to_vec())), merge)
        };
        let everywhere =
            |merge| to(self.view.map.primaries.iter().cloned().map(Target::Node).collect(), merge);
        let routes = 0..self.client.routes.len();
        Ok(match (&lower(0)[..], &lower(1)[..]) {
            (b"dbsize", _) => everywhere(Merge::Sum),
            (b"keys", _) | (b"pubsub", b"shardchannels") => everywhere(Merge::Join),
            (b"randomkey", _) | (b"script" | b"function", b"kill") => everywhere(Merge::Any),
            (b"script", b"exists") | (b"pubsub", b"shardnumsub") => {
                everywhere(if request.arg_is(0, "script") { Merge::Least } else { Merge::Sum })
            }
            (b"flushall" | b"flushdb", _)
            | (b"script", b"load" | b"flush")
            | (b"function", b"load" | b"delete" | b"flush" | b"restore") => everywhere(Merge::Same),
            (b"scan", _) if request.len() > 1 => self.plan_scan(request)?,
            (b"wait" | b"waitaof", _) => to(
                self.targets_or_home(routes.filter(|&route| self.client.routes[route].wrote.is_some())),
                Merge::Least,
            ),
            // RESP2 answers PING in another form on a subscribed connection.
            (b"ping", _) => to(
                self.targets_or_home(routes.filter(|&route| self.subscriptions(route).any()).take(1)),
                Merge::Same,
            ),
            (name, topic) => {
                if name == b"cluster"
                    && let Some(description) = self.describe(topic)
                {
                    order.task = Task::Replace(description);
                }
                to(self.targets_or_home(0..0), Merge::Same)
            }
        })
    }

    fn plan_scan(&self, request: &Request) -> Result<Scatter, Vec<u8>> {
        let primaries = &self.view.map.primaries;
        let cursor = str::from_utf8(request.arg(1)).ok().and_then(|cursor| cursor.parse::<u64>().ok());
        let place =
            cursor.map(|cursor| ((cursor % (1 << CURSOR_NODE_BITS)) as usize, cursor >> CURSOR_NODE_BITS));
        let (node, cursor) =
            place.filter(|place| place.0 < primaries.len()).ok_or(b"-ERR invalid cursor\r\n")?;
        let cursor = cursor.to_string();
        let mut args: Vec<&[u8]> = request.args().collect();
        args[1] = cursor.as_bytes();
        let mut bytes = Vec::new();
        encode::command(&mut bytes, &args);
        let merge = Merge::Scan { node: node as u64, next: ((node + 1) % primaries.len()) as u64 };
        Ok(Scatter::new([Piece::new(Target::Node(primaries[node].clone()), bytes)], merge))
    }

    pub fn targets_or_home(&self, routes: impl Iterator<Item = usize>) -> Vec<Target> {
        let target = |route: usize| Target::Node(self.client.routes[route].node.clone());
        let targets: Vec<Target> = routes.map(target).collect();
        if targets.is_empty() { vec![target(0)] } else { targets }
    }
}

/// One piece for each slot, since Redis refuses keys of two slots even on one node. Each key has `width` arguments.
fn split(request: &Request, width: usize, gathers: bool) -> Scatter {
    let mut places = HashMap::<u16, u32>::default();
    let (mut groups, mut order) = (Vec::<(u16, Vec<&[u8]>)>::new(), Vec::new());
    for at in (1..request.len()).step_by(width) {
        let slot = slot_of(request.arg(at));
        let place = *places.entry(slot).or_insert_with(|| {
            groups.push((slot, vec![request.arg(0)]));
            groups.len() as u32 - 1
        });
        groups[place as usize].1.extend((at..at + width).map(|at| request.arg(at)));
        order.extend(gathers.then_some(place));
    }
    let pieces = groups.into_iter().map(|(slot, args)| {
        let mut bytes = Vec::new();
        encode::command(&mut bytes, &args);
        Piece { fences: args.len() > 1 + width, ..Piece::new(Target::Slot(slot), bytes) }
    });
    Scatter::new(pieces, if gathers { Merge::Gather(order) } else { Merge::Same })
}
