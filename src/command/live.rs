//! Reads a server's reply to COMMAND, which covers its modules and commands newer than the bundled table.

use bb8_redis::redis::{FromRedisValue, Value};

use super::keys::{Begin, Extent, KeySpec};
use super::{Command, Kind, Table};

impl Table {
    /// The bundled table, overlaid with a RESP2 reply to COMMAND.
    pub fn with_reply(reply: &Value) -> Self {
        let mut table = Self::builtin();
        for entry in list(Some(reply)) {
            table.learn(list(Some(entry)));
        }
        table
    }

    fn learn(&mut self, entry: &[Value]) -> Option<()> {
        let name = read::<String>(entry.first())?.to_ascii_lowercase();
        let flags: Vec<String> = read(entry.get(2))?;
        let has = |flag: &str| flags.iter().any(|known| known == flag);
        let specs: Vec<KeySpec> = match entry.get(8) {
            Some(specs) => list(Some(specs)).iter().filter_map(key_spec).collect(),
            // Before Redis 7 an entry says less than the bundled table does.
            None if self.knows(&name) => return None,
            None => first_to_last(entry, has("write")).into_iter().collect(),
        };
        let plain =
            !["admin", "noscript", "pubsub"].into_iter().any(has) && (has("write") || has("readonly"));
        // A module's command may block without declaring it, and Redis 6 flags no command as a module's.
        // Those for JSON never block.
        let of_module = (has("module") || name.contains('.')) && !name.starts_with("json.");
        let kind = if has("blocking") || of_module {
            Kind::Blocking
        } else if plain && !specs.is_empty() && entry.len() > 8 && (!name.contains('|') || self.knows(&name))
        {
            // A new subcommand may use state that a sibling left on the connection.
            Kind::Data
        } else {
            Kind::Other
        };
        self.insert(Command::new(&name, read(entry.get(1))?, kind, specs));
        for child in list(entry.get(9)) {
            self.learn(list(Some(child)));
        }
        Some(())
    }
}

fn first_to_last(entry: &[Value], writes: bool) -> Option<KeySpec> {
    let first = read::<usize>(entry.get(3)).filter(|&first| first > 0)?;
    let last: i64 = read(entry.get(4))?;
    let last = if last < 0 { last } else { last - first as i64 };
    let extent = Extent::Range { last, step: read(entry.get(5))?, limit: 0 };
    Some(KeySpec { writes, begin: Begin::Index(first), extent })
}

fn key_spec(spec: &Value) -> Option<KeySpec> {
    let flags: Vec<String> = read(field(spec, "flags"))?;
    let writes = flags.iter().any(|flag| ["RW", "OW", "RM"].contains(&flag.as_str()));
    let search = field(field(spec, "begin_search")?, "spec")?;
    let begin = match read(field(search, "index")) {
        Some(index) => Begin::Index(index),
        None => {
            let word = read::<String>(field(search, "keyword"))?.to_ascii_lowercase();
            Begin::Keyword { word, from: read(field(search, "startfrom"))? }
        }
    };
    let find = field(field(spec, "find_keys")?, "spec")?;
    let step = read(field(find, "keystep"))?;
    let extent = match read(field(find, "lastkey")) {
        Some(last) => Extent::Range { last, step, limit: read(field(find, "limit"))? },
        None => Extent::Counted {
            at: read(field(find, "keynumidx"))?,
            first: read(field(find, "firstkey"))?,
            step,
        },
    };
    Some(KeySpec { writes, begin, extent })
}

fn list(value: Option<&Value>) -> &[Value] {
    value.and_then(Value::as_sequence).unwrap_or_default()
}

fn read<T: FromRedisValue>(value: Option<&Value>) -> Option<T> {
    T::from_redis_value_ref(value?).ok()
}

fn field<'a>(map: &'a Value, name: &str) -> Option<&'a Value> {
    let mut pairs = map.as_map_iter()?;
    pairs.find(|(key, _)| read::<String>(Some(key)).is_some_and(|key| key == name)).map(|pair| pair.1)
}
