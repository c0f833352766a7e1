//! Which nodes a request goes to.

use foldhash::HashMap;

use super::merge::Merge;
use super::scan::Place;
use super::scatter::{Piece, Scatter, Target};
use crate::command::Kind;
use crate::resp::{self, Request, encode};
use crate::session::dispatch::Order;
use crate::session::replies::Task;
use crate::session::turn::Turn;
use crate::topology::{SLOTS, slot_of};

/// What a command without keys is about.
pub enum Scope {
    Home,
    Primaries(Merge),
    Scan,
    /// The nodes that the client wrote to.
    Written,
    Slot(u16),
    /// The layout of the Cluster.
    Layout,
}

impl Scope {
    pub fn of(request: &Request) -> Self {
        // Longer than any of the words below.
        let lower = |index| request.arg(index).get(..32).unwrap_or(request.arg(index)).to_ascii_lowercase();
        match (&lower(0)[..], &lower(1)[..]) {
            (b"dbsize", _) | (b"pubsub", b"shardnumsub") => Self::Primaries(Merge::Sum),
            (b"keys", _) | (b"pubsub", b"shardchannels") => Self::Primaries(Merge::Join),
            (b"randomkey", _) | (b"script" | b"function", b"kill") => Self::Primaries(Merge::Any),
            (b"script", b"exists") => Self::Primaries(Merge::Least),
            (b"flushall" | b"flushdb", _)
            | (b"script", b"load" | b"flush")
            | (b"function", b"load" | b"delete" | b"flush" | b"restore")
            | (b"config", b"set" | b"resetstat" | b"rewrite")
            | (b"acl", b"setuser" | b"deluser" | b"load" | b"save") => Self::Primaries(Merge::Same),
            (b"scan", _) if request.len() > 1 => Self::Scan,
            (b"wait" | b"waitaof", _) => Self::Written,
            (b"cluster", b"slots" | b"shards" | b"nodes" | b"myid") => Self::Layout,
            (b"cluster", b"countkeysinslot" | b"getkeysinslot") => resp::integer(request.arg(2))
                .filter(|slot| (0..SLOTS as i64).contains(slot))
                .map_or(Self::Home, |slot| Self::Slot(slot as u16)),
            _ => Self::Home,
        }
    }
}

impl Turn<'_> {
    /// The pieces of a request, or the reply that refuses it.
    pub fn plan(&mut self, order: &mut Order) -> Result<Scatter, Vec<u8>> {
        let (command, request) = (order.command, order.request);
        let whole = |target| Piece::new(target, order.bytes.to_vec());
        let routes = 0..self.client.routes.len();
        match command.kind {
            Kind::Subscribe(family) | Kind::Unsubscribe(family) => {
                return Ok(self.plan_subscription(order, family));
            }
            Kind::Reset | Kind::Quit => {}
            // A node would redirect it before it refused it.
            _ if self.only_listens() && command.keys(request).next().is_some() => {
                return Err(encode::error(format!(
                    "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET \
                     are allowed in this context",
                    command.name
                )));
            }
            // Only a node with a subscription refuses the command, or answers PING in the subscriber's form.
            _ if self.only_listens() => {
                let subscribed = routes.filter(|&route| self.subscriptions(route).any()).take(1);
                return Ok(Scatter::new(
                    self.targets_or_home(subscribed).into_iter().map(whole),
                    Merge::Same,
                ));
            }
            _ => {}
        }
        let mut keys = command.keys(request);
        let Some(first) = keys.next().filter(|_| command.fits(request)) else {
            return self.plan_keyless(order);
        };
        let several = keys.next().is_some();
        Ok(match command.name.as_str() {
            "mget" if several => split(request, 1, Merge::Gather(Vec::new())),
            "del" | "unlink" | "exists" | "touch" if several => split(request, 1, Merge::Sum),
            "mset" if several && request.len() % 2 == 1 => split(request, 2, Merge::Same),
            // Within one slot, so that Redis complains of the missing value and not of CROSSSLOT.
            "mset" if several => Scatter::new(
                [Piece::of(Target::Slot(slot_of(first)), &[b"MSET", first, b"", first])],
                Merge::Same,
            ),
            // If the other keys lie elsewhere, Redis says CROSSSLOT itself. MIGRATE's first key may be a blank.
            name => {
                let key =
                    if name == "migrate" { command.keys(request).last().unwrap_or(first) } else { first };
                Scatter::new([Piece { fences: several, ..whole(Target::Slot(slot_of(key))) }], Merge::Same)
            }
        })
    }

    fn plan_keyless(&mut self, order: &mut Order) -> Result<Scatter, Vec<u8>> {
        let (targets, merge) = match Scope::of(order.request) {
            Scope::Home => (self.targets_or_home(0..0), Merge::Same),
            Scope::Primaries(merge) => {
                (self.view.map.primaries.iter().cloned().map(Target::Node).collect(), merge)
            }
            Scope::Scan => return self.plan_scan(order.request),
            Scope::Written => {
                let routes = &self.client.routes;
                let written = (0..routes.len()).filter(|&route| routes[route].wrote.is_some());
                (self.targets_or_home(written), Merge::Least)
            }
            Scope::Slot(slot) => (vec![Target::Slot(slot)], Merge::Same),
            // Redis is asked all the same, since it decides whether the client may know.
            Scope::Layout => {
                order.task = Task::Replace(self.describe(&order.request.arg(1).to_ascii_lowercase()));
                (self.targets_or_home(0..0), Merge::Same)
            }
        };
        Ok(Scatter::new(targets.into_iter().map(|target| Piece::new(target, order.bytes.to_vec())), merge))
    }

    fn plan_scan(&self, request: &Request) -> Result<Scatter, Vec<u8>> {
        let cursor = str::from_utf8(request.arg(1)).ok().and_then(|cursor| cursor.parse().ok());
        let place = Place::of(cursor.ok_or(b"-ERR invalid cursor\r\n")?, &self.view.map);
        let cursor = place.cursor.to_string();
        let mut args: Vec<&[u8]> = request.args().collect();
        args[1] = cursor.as_bytes();
        let node = self.view.map.primaries[place.node].clone();
        Ok(Scatter::new([Piece::of(Target::Node(node), &args)], Merge::Scan(place)))
    }

    pub fn targets_or_home(&self, routes: impl Iterator<Item = usize>) -> Vec<Target> {
        let target = |route: usize| Target::Node(self.client.routes[route].node.clone());
        let targets: Vec<Target> = routes.map(target).collect();
        if targets.is_empty() { vec![target(0)] } else { targets }
    }
}

/// One piece for each slot, since Redis refuses keys of two slots even on one node. Each key has `width` arguments.
fn split(request: &Request, width: usize, mut merge: Merge) -> Scatter {
    let mut places = HashMap::<u16, u32>::default();
    let mut groups = Vec::<(u16, Vec<&[u8]>)>::new();
    for at in (1..request.len()).step_by(width) {
        let slot = slot_of(request.arg(at));
        let place = *places.entry(slot).or_insert_with(|| {
            groups.push((slot, vec![request.arg(0)]));
            groups.len() as u32 - 1
        });
        groups[place as usize].1.extend((at..at + width).map(|at| request.arg(at)));
        if let Merge::Gather(order) = &mut merge {
            order.push(place);
        }
    }
    // People give keys one hash tag so that their MSET is atomic.
    let divisible = (width == 1 || groups.len() > 1).then_some(width);
    let pieces = groups
        .into_iter()
        .map(|(slot, args)| Piece { fences: args.len() > 1 + width, ..Piece::of(Target::Slot(slot), &args) });
    Scatter { divisible, ..Scatter::new(pieces, merge) }
}
