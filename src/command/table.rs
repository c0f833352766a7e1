//! Commands by name.

use std::time::Duration;

use foldhash::HashMap;

use super::effect::{Effect, Read, Write};
use super::keys::{Begin, Extent, KeySpec};
use super::kind::{Kind, SHORT_REPLY, SPECIAL};
use crate::resp::Request;

/// Longer than the name of any command of Redis or its modules.
const LONGEST_NAME: usize = 48;

#[derive(Debug, Clone)]
pub struct Command {
    /// In lower case; `parent|child` for a subcommand.
    pub name: String,
    pub kind: Kind,
    /// Whether any key may be written.
    pub writes: bool,
    /// It is there if a rule protects this command.
    pub read: Option<Read>,
    write: Write,
    short_reply: bool,
    arity: i64,
    pub(super) specs: Vec<KeySpec>,
    children: HashMap<Box<[u8]>, Command>,
}

impl Command {
    pub(super) fn new(name: &str, arity: i64, kind: Kind, mut specs: Vec<KeySpec>) -> Self {
        if name == "sort" {
            let extent = Extent::Range { last: 0, step: 1, limit: 0 };
            specs.push(KeySpec { writes: true, begin: Begin::SortStore, extent });
        }
        let kind = SPECIAL.iter().find(|special| special.0 == name).map_or(kind, |special| special.1);
        let writes = specs.iter().any(|spec| spec.writes);
        let short_reply = SHORT_REPLY.contains(&name);
        let (read, write) = (Read::of(name), Write::of(name));
        Self {
            name: name.to_owned(),
            kind,
            writes,
            read,
            write,
            short_reply,
            arity,
            specs,
            children: HashMap::default(),
        }
    }

    pub fn keys<'a>(&'a self, request: &'a Request) -> impl Iterator<Item = &'a [u8]> {
        self.keys_of(request, false)
    }

    /// The keys that a request writes, each with what it does to that. `now` is in epoch milliseconds.
    #[inline]
    pub fn effects<'a>(&'a self, request: &'a Request, now: i64) -> impl Iterator<Item = (&'a [u8], Effect)> {
        let (effect, renames) = (self.write.effect(request, now), self.name == "rename");
        let effect_at = move |index| if renames && index == 0 { Effect::Delete } else { effect };
        self.keys_of(request, true).enumerate().map(move |(index, key)| (key, effect_at(index)))
    }

    /// Whether it stores a value, or a part of one.
    pub fn stores(&self) -> bool {
        self.write.stores()
    }

    /// The TTL that a request gives its key, if it states one.
    pub fn ttl(&self, request: &Request, now: i64) -> Option<Duration> {
        self.write.ttl(request, now)
    }

    /// Whether it removes or exchanges all the keys of a database.
    pub fn flushes(&self) -> bool {
        ["flushdb", "flushall", "swapdb"].contains(&self.name.as_str())
    }

    #[inline]
    fn keys_of<'a>(&'a self, request: &'a Request, written: bool) -> impl Iterator<Item = &'a [u8]> {
        let specs = self.specs.iter().filter(move |spec| spec.writes || !written);
        specs.flat_map(|spec| spec.positions(request)).map(|index| request.arg(index))
    }

    /// Whether this is a write whose reply is a few bytes long, whatever its keys hold.
    #[inline]
    pub fn has_short_reply(&self, request: &Request) -> bool {
        // With the option GET, SET returns the old value.
        self.short_reply
            && !(request.len() > 3
                && self.name == "set"
                && (3..request.len()).any(|at| request.arg_is(at, "get")))
    }

    /// Whether the request has a number of arguments that the command takes.
    pub fn fits(&self, request: &Request) -> bool {
        let count = request.len() as i64;
        count == self.arity || (self.arity < 0 && count >= -self.arity)
    }

    /// The subcommand that the request names, or else this command.
    #[inline]
    pub fn resolve(&self, request: &Request) -> &Self {
        if self.children.is_empty() { self } else { lookup(&self.children, request.arg(1)).unwrap_or(self) }
    }
}

#[derive(Debug, Clone)]
pub struct Table {
    commands: HashMap<Box<[u8]>, Command>,
    unknown: Command,
}

impl Table {
    pub fn builtin() -> Self {
        let unknown = Command::new("", -1, Kind::Blocking, Vec::new());
        let mut table = Self { commands: HashMap::default(), unknown };
        for (name, kind) in SPECIAL {
            table.insert(Command::new(name, -1, *kind, Vec::new()));
        }
        for line in include_str!("builtin.txt").lines().filter(|line| !line.starts_with('#')) {
            table.insert(parse_line(line).expect("the bundled command table is well formed"));
        }
        table
    }

    #[inline]
    pub fn named(&self, name: &[u8]) -> &Command {
        lookup(&self.commands, name).unwrap_or(&self.unknown)
    }

    pub fn find(&self, request: &Request) -> &Command {
        self.named(request.arg(0)).resolve(request)
    }

    pub(super) fn knows(&self, name: &str) -> bool {
        match name.split_once('|') {
            Some((parent, child)) => self.named(parent.as_bytes()).children.contains_key(child.as_bytes()),
            None => self.commands.contains_key(name.as_bytes()),
        }
    }

    pub(super) fn insert(&mut self, mut command: Command) {
        let name = command.name.clone();
        if let Some((parent, child)) = name.split_once('|') {
            let bare = || Command::new(parent, -1, Kind::Other, Vec::new());
            let parent = self.commands.entry(parent.as_bytes().into()).or_insert_with(bare);
            parent.children.insert(child.as_bytes().into(), command);
        } else {
            command.children =
                self.commands.remove(name.as_bytes()).map(|old| old.children).unwrap_or_default();
            self.commands.insert(name.as_bytes().into(), command);
        }
    }
}

#[inline]
fn lookup<'a>(commands: &'a HashMap<Box<[u8]>, Command>, name: &[u8]) -> Option<&'a Command> {
    let mut room = [0; LONGEST_NAME];
    let lower = room.get_mut(..name.len())?;
    lower.iter_mut().zip(name).for_each(|(to, from)| *to = from.to_ascii_lowercase());
    commands.get(&*lower)
}

fn parse_line(line: &str) -> Option<Command> {
    let mut words = line.split(' ');
    let (name, arity) = (words.next()?, words.next()?.parse().ok()?);
    let kind = match words.next()? {
        "data" => Kind::Data,
        "blocking" => Kind::Blocking,
        _ => Kind::Other,
    };
    Some(Command::new(name, arity, kind, words.map(parse_spec).collect::<Option<_>>()?))
}

fn parse_spec(text: &str) -> Option<KeySpec> {
    let [access, begin, extent, a, b, c] = text.split(',').collect::<Vec<_>>()[..] else { return None };
    let begin = match begin.split_once('@') {
        Some((word, from)) => Begin::Keyword { word: word.to_owned(), from: from.parse().ok()? },
        None => Begin::Index(begin.parse().ok()?),
    };
    let (b, c) = (b.parse().ok()?, c.parse().ok()?);
    let extent = match extent {
        "range" => Extent::Range { last: a.parse().ok()?, step: b, limit: c },
        _ => Extent::Counted { at: a.parse().ok()?, first: b, step: c },
    };
    Some(KeySpec { writes: access == "w", begin, extent })
}
