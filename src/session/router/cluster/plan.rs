//! Decides which nodes a request goes to, outside a transaction.

use super::call::{Call, Nature, Role, Target};
use super::describe::describe;
use super::merge::{Combine, Merge};
use super::routes::{MAIN, Routes};
use super::scan::Position;
use super::split::Split;
use crate::command::{Command, Family, Kind};
use crate::resp::{self, Request, encode};
use crate::session::context::Context;
use crate::session::router::route::Sharing;
use crate::session::state::State;
use crate::topology::{SLOTS, slot_of};

/// How the channels `__keyspace@0__:…` and `__keyevent@0__:…` begin, and the usual patterns for them.
const NOTIFICATIONS: &[u8] = b"__key";

pub enum Plan {
    One(Call),
    Several(Vec<Call>, Merge),
    Split(Box<Split>, Merge),
    /// No node is asked.
    Reply(Vec<u8>),
}

/// What a command without keys is about.
#[derive(PartialEq)]
pub enum Scope {
    /// The client's connection, or any one node.
    Main,
    Primaries(Combine),
    /// All primaries, whose lists are joined.
    Lists,
    Scan,
    /// The nodes that the client wrote to.
    Written,
    Slot(u16),
    /// The layout of the Cluster.
    Layout,
}

impl Scope {
    pub fn of(request: &Request) -> Self {
        // This is longer than any of the words below.
        let lower = |index| request.arg(index).get(..32).unwrap_or(request.arg(index)).to_ascii_lowercase();
        match (&lower(0)[..], &lower(1)[..]) {
            (b"dbsize", _) | (b"pubsub", b"shardnumsub") => Self::Primaries(Combine::Sum),
            (b"keys", _) | (b"pubsub", b"shardchannels") => Self::Lists,
            (b"randomkey", _) | (b"script" | b"function", b"kill") => Self::Primaries(Combine::Any(0)),
            (b"script", b"exists") => Self::Primaries(Combine::Least),
            (b"flushall" | b"flushdb", _)
            | (b"script", b"load" | b"flush")
            | (b"function", b"load" | b"delete" | b"flush" | b"restore")
            | (b"config", b"set" | b"resetstat" | b"rewrite")
            | (b"acl", b"setuser" | b"deluser" | b"load" | b"save") => Self::Primaries(Combine::Same),
            (b"scan", _) if request.len() > 1 => Self::Scan,
            (b"wait" | b"waitaof", _) => Self::Written,
            (b"cluster", b"slots" | b"shards" | b"nodes" | b"myid") => Self::Layout,
            (b"cluster", b"countkeysinslot" | b"getkeysinslot") => resp::integer(request.arg(2))
                .filter(|slot| (0..SLOTS as i64).contains(slot))
                .map_or(Self::Main, |slot| Self::Slot(slot as u16)),
            _ => Self::Main,
        }
    }
}

/// The plan for a command that has keys. It is `None` for any other, and for one that Redis will refuse as malformed.
#[inline]
pub fn by_keys(command: &Command, request: &Request, sharing: Sharing) -> Option<Plan> {
    let mut keys = command.keys(request);
    let first = keys.next().filter(|_| command.fits(request))?;
    let nature = Nature { several_keys: keys.next().is_some(), ..nature(command) };
    let name = command.name.as_str();
    if nature.several_keys {
        if name == "mset" && request.len().is_multiple_of(2) {
            // Within one slot Redis complains of the missing value, and not of CROSSSLOT.
            return Some(Plan::One(Call::of(Target::Slot(slot_of(first)), &[b"MSET", first, b"", first])));
        }
        if let Some((split, merge)) = Split::new(name, request, sharing, nature) {
            return Some(Plan::Split(Box::new(split), merge));
        }
    }
    // If the other keys lie elsewhere, Redis says CROSSSLOT itself. MIGRATE's first key may be a blank.
    let key = if name == "migrate" { command.keys(request).last().unwrap_or(first) } else { first };
    Some(Plan::One(Call { sharing, nature, ..Call::new(Target::Slot(slot_of(key)), request.bytes) }))
}

/// The plan for any other command. `address` is where the client believes the proxy to be.
pub fn without_keys(
    (command, request): (&Command, &Request),
    address: Option<&(String, u16)>,
    routes: &mut Routes,
    state: &State,
    cx: &mut Context,
) -> Plan {
    let map = &cx.view.map;
    let call = |target| Call { nature: nature(command), ..Call::new(target, request.bytes) };
    let calls =
        |routes: Vec<usize>| or_main(routes).into_iter().map(|route| call(Target::Route(route))).collect();
    let mut primaries = || calls(map.primaries().iter().map(|node| routes.to(node)).collect());
    match Scope::of(request) {
        Scope::Main => {
            for_main(command, request, state).unwrap_or_else(|| Plan::One(call(Target::Route(MAIN))))
        }
        Scope::Primaries(Combine::Any(_)) => {
            Plan::Several(primaries(), Merge::short(Combine::Any(cx.common.random.usize(..))))
        }
        Scope::Primaries(how) => Plan::Several(primaries(), Merge::short(how)),
        Scope::Lists => Plan::Several(primaries(), Merge::arrays(None)),
        Scope::Written => Plan::Several(calls(routes.written(map)), Merge::short(Combine::Least)),
        Scope::Slot(slot) => Plan::One(call(Target::Slot(slot))),
        // Redis is asked all the same, since it decides whether the client may know.
        Scope::Layout => {
            let layout =
                describe(&request.arg(1).to_ascii_lowercase(), address, state.identity().resp3, cx.view.tls);
            Plan::Several(calls(Vec::new()), Merge::short(Combine::Replace(layout)))
        }
        Scope::Scan => {
            let Some(position) =
                Position::parse(request.arg(1), map.primaries().len(), map.primaries_digest())
            else {
                return Plan::Reply(encode::error("ERR invalid cursor"));
            };
            let cursor = position.cursor().to_string();
            let mut args: Vec<&[u8]> = request.args().collect();
            args[1] = cursor.as_bytes();
            let route = map.primaries().get(position.node()).map_or(MAIN, |node| routes.to(node));
            Plan::One(Call { role: Role::Scan(position), ..Call::of(Target::Route(route), &args) })
        }
    }
}

/// The plan for a command about the connection that cannot go to a node as it is.
fn for_main(command: &Command, request: &Request, state: &State) -> Option<Plan> {
    Some(match command.kind {
        // A primary that has just become a replica must redirect reads, not answer them from its old data.
        Kind::Label if command.name == "readonly" && request.len() == 1 => {
            Plan::One(Call::of(Target::Route(MAIN), &[b"READWRITE"]))
        }
        // CLIENT CACHING would have to reach the node of the next command. Tracking every key is always safe.
        Kind::Caching if state.is_tracking() => Plan::Reply(encode::OK.into()),
        Kind::Tracking if (3..request.len()).any(|index| request.arg_is(index, "redirect")) => {
            Plan::Reply(encode::proxy_error(
                "in a Cluster, tracking needs RESP3 and no REDIRECT: a client id names one node's connection",
            ))
        }
        Kind::Tracking => {
            Plan::One(Call::of(Target::Route(MAIN), &tracking_every_key(request.args().collect())))
        }
        _ => return None,
    })
}

/// The arguments of CLIENT TRACKING without OPTIN and OPTOUT, unless Redis is to refuse those because of BCAST.
pub fn tracking_every_key(mut args: Vec<&[u8]>) -> Vec<&[u8]> {
    let is = |arg: &[u8], word: &str| arg.eq_ignore_ascii_case(word.as_bytes());
    if !args.iter().any(|arg| is(arg, "bcast")) {
        args.retain(|arg| !is(arg, "optin") && !is(arg, "optout"));
    }
    args
}

/// The plan for a command that begins or ends subscriptions. Messages reach every node, but sharded ones and keyspace
/// notifications stay on theirs.
pub fn subscription(request: &Request, family: Family, routes: &mut Routes, cx: &Context) -> Plan {
    let call =
        |target| Call { subscribes: Some((family, request.len() - 1)), ..Call::new(target, request.bytes) };
    let subscribed = routes.subscribed(&[family], &cx.common.connections);
    if family == Family::Shards {
        let calls = match request.len() {
            1 => or_main(subscribed).into_iter().map(Target::Route).map(call).collect(),
            _ => vec![call(Target::Slot(slot_of(request.arg(1))))],
        };
        return Plan::Several(calls, Merge::short(Combine::Confirmations));
    }
    // The main connection has all of the client's subscriptions, so its confirmations are the ones to pass on.
    let mut calls = vec![call(Target::Route(MAIN))];
    let local: Vec<&[u8]> = request.args().skip(1).filter(|name| name.starts_with(NOTIFICATIONS)).collect();
    if request.len() == 1 {
        calls.extend(subscribed.into_iter().filter(|&route| route != MAIN).map(Target::Route).map(call));
    } else if !local.is_empty() {
        let args = [&[request.arg(0)], &local[..]].concat();
        let others =
            cx.view.map.primaries().iter().map(|node| routes.to(node)).filter(|&route| route != MAIN);
        calls.extend(others.map(|route| Call {
            subscribes: Some((family, local.len())),
            ..Call::of(Target::Route(route), &args)
        }));
    }
    Plan::Several(calls, Merge::short(Combine::Same))
}

/// The plan for any other command of a RESP2 subscriber, nearly all of which Redis refuses.
pub fn for_listener(command: &Command, request: &Request, routes: &Routes, cx: &Context) -> Plan {
    // A node would redirect it before it refused it.
    if command.keys(request).next().is_some() {
        return Plan::Reply(encode::error(format!(
            "ERR Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context",
            command.name
        )));
    }
    // Only a node with a subscription refuses the command, or answers PING in the subscriber's form.
    let subscribed =
        routes.subscribed(&[Family::Channels, Family::Patterns, Family::Shards], &cx.common.connections);
    Plan::One(Call::new(Target::Route(or_main(subscribed)[0]), request.bytes))
}

#[inline]
fn nature(command: &Command) -> Nature {
    Nature {
        // A command that the proxy does not know has no name, and may write.
        writes: command.writes || command.name.is_empty(),
        repeatable: command.kind == Kind::Data && !command.writes,
        blocks: matches!(command.kind, Kind::Blocking | Kind::Wait),
        ..Nature::default()
    }
}

fn or_main(routes: Vec<usize>) -> Vec<usize> {
    if routes.is_empty() { vec![MAIN] } else { routes }
}
