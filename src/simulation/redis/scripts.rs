//! Runs the proxy's real scripts in Lua 5.1, as Redis does.

use std::mem;

use bytes::Bytes;
use foldhash::HashMap;
use mlua::{BString, Function, IntoLua, Lua, Value, Variadic};

use super::keyspace::{Keyspace, keys_of};
use super::reply::Reply;

pub struct Scripts {
    lua: Lua,
    compiled: HashMap<Vec<u8>, Function>,
}

impl Scripts {
    pub fn new() -> mlua::Result<Self> {
        let lua = Lua::new();
        // No command fails in the model, so `call` and `pcall` are the same.
        let call = lua.create_function(|lua, args: Variadic<BString>| {
            let args: Vec<Vec<u8>> = args.into_iter().map(Vec::from).collect();
            let reply = lua.app_data_mut::<Keyspace>().expect("a script is running").run(&args);
            to_lua(lua, reply)
        })?;
        let sha1 = lua.create_function(|_, text: BString| Ok(sha1_smol::Sha1::from(text).hexdigest()))?;
        let redis = lua.create_table_from([("call", call.clone()), ("pcall", call), ("sha1hex", sha1)])?;
        lua.globals().set("redis", redis)?;
        Ok(Self { lua, compiled: HashMap::default() })
    }

    /// `args` are those of an EVAL command.
    pub fn run(&mut self, args: &[Vec<u8>], keyspace: &mut Keyspace) -> mlua::Result<Reply> {
        let (source, keys) = (&args[1], keys_of(args));
        if !self.compiled.contains_key(source) {
            self.compiled.insert(source.clone(), self.lua.load(&source[..]).into_function()?);
        }
        for (name, list) in [("KEYS", keys), ("ARGV", &args[3 + keys.len()..])] {
            let strings = list.iter().map(|arg| BString::from(&arg[..]));
            self.lua.globals().set(name, self.lua.create_sequence_from(strings)?)?;
        }
        self.lua.set_app_data(mem::take(keyspace));
        let result = self.compiled[source].call(());
        *keyspace = self.lua.remove_app_data().expect("it was just put there");
        from_lua(result?)
    }
}

fn to_lua(lua: &Lua, reply: Reply) -> mlua::Result<Value> {
    match reply {
        Reply::Nil => false.into_lua(lua),
        Reply::Status(text) => lua.create_table_from([("ok", text)])?.into_lua(lua),
        Reply::Integer(number) => number.into_lua(lua),
        Reply::Bulk(bytes) => lua.create_string(&bytes[..])?.into_lua(lua),
        reply => panic!("no script is known to need a reply like {reply:?}"),
    }
}

fn from_lua(value: Value) -> mlua::Result<Reply> {
    Ok(match value {
        Value::Nil | Value::Boolean(false) => Reply::Nil,
        Value::Integer(number) => Reply::Integer(number),
        Value::Number(number) => Reply::Integer(number as i64),
        Value::String(text) => Reply::Bulk(Bytes::copy_from_slice(&text.as_bytes())),
        Value::Table(items) => {
            Reply::Array(items.sequence_values().map(|item| from_lua(item?)).collect::<mlua::Result<_>>()?)
        }
        value => panic!("a script returned {value:?}"),
    })
}
