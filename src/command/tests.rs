use bb8_redis::redis;

use super::*;
use crate::resp::{Parsed, RequestLimits, RequestParser};

/// The kind of an inline command, its keys and those that it writes.
fn describe(table: &Table, line: &str) -> (Kind, String, String) {
    let (mut parser, line) = (RequestParser::default(), format!("{line}\r\n"));
    let limits = RequestLimits { bulk: 1 << 20, request: 1 << 20 };
    let Ok(Parsed::Request(request)) = parser.parse(line.as_bytes(), limits) else { panic!("{line}") };
    let command = table.find(&request);
    let join = |keys: Vec<&[u8]>| String::from_utf8(keys.join(&b' ')).unwrap();
    (
        command.kind,
        join(command.keys(&request).collect()),
        join(command.effects(&request, 0).map(|written| written.0).collect()),
    )
}

const CASES: &[(&str, Kind, &str, &str)] = &[
    ("gEt a", Kind::Data, "a", ""),
    ("MSET a 1 b 2", Kind::Data, "a b", "a b"),
    ("RENAME a b", Kind::Data, "a b", "a b"),
    ("COPY a b DB 1", Kind::Data, "a b", "b"),
    ("BITOP AND d a b", Kind::Data, "d a b", "d"),
    ("ZUNIONSTORE d 2 a b WEIGHTS 1 2", Kind::Data, "d a b", "d"),
    ("SORT a BY store LIMIT 0 1 STORE x GET store STORE d", Kind::Data, "a d", "d"),
    ("GEORADIUS a 0 0 1 km STORE d", Kind::Data, "a d", "d"),
    ("OBJECT encoding a", Kind::Data, "a", ""),
    ("EVAL s 2 a b c", Kind::Other, "a b", "a b"),
    ("EVAL s 9223372036854775807 a", Kind::Other, "a", "a"),
    ("EVAL s -1 a", Kind::Other, "", ""),
    ("BLPOP a b 0", Kind::Blocking, "a b", "a b"),
    ("XREAD COUNT 1 STREAMS a b 0 0", Kind::Blocking, "a b", ""),
    ("MIGRATE h 1 x 0 1 KEYS a b", Kind::Other, "x a b", "x a b"),
    ("DEL", Kind::Data, "", ""),
    ("CLIENT reply off", Kind::Reply, "", ""),
    ("CLIENT list", Kind::Other, "", ""),
    ("NOSUCH a", Kind::Blocking, "", ""),
];

fn assert_cases(table: &Table) {
    for &(line, kind, keys, written) in CASES {
        assert_eq!(describe(table, line), (kind, keys.to_owned(), written.to_owned()), "{line}");
    }
}

#[test]
fn the_bundled_table_finds_keys() {
    assert_cases(&Table::builtin());
}

#[test]
fn a_running_server_agrees_with_the_bundled_table() {
    let folder = tempfile::tempdir().unwrap();
    let socket = folder.path().join("redis.sock");
    let program = std::env::var("REDIS_SERVER").unwrap_or("redis-server".into());
    let mut server = std::process::Command::new(program);
    server.args(["--port", "0", "--logfile", "log", "--unixsocket"]).arg(&socket).current_dir(&folder);
    let mut server = server.spawn().unwrap();
    let client = redis::Client::open(format!("redis+unix://{}", socket.display())).unwrap();
    let reply = (0..1000).find_map(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        redis::cmd("COMMAND").query::<redis::Value>(&mut client.get_connection().ok()?).ok()
    });
    server.kill().unwrap();
    server.wait().unwrap();

    let (live, bundled) = (Table::with_reply(&reply.unwrap()), Table::builtin());
    assert_cases(&live);
    assert_eq!(describe(&live, "TIME").0, Kind::Other);
    for name in include_str!("builtin.txt").lines().filter_map(|line| line.split(' ').next()) {
        let (live, bundled) = (live.named(name.as_bytes()), bundled.named(name.as_bytes()));
        assert_eq!((live.kind, live.writes), (bundled.kind, bundled.writes), "{name}");
    }
}

fn with_request<T>(line: &str, act: impl FnOnce(&Command, &crate::resp::Request) -> T) -> T {
    let (mut parser, line) = (RequestParser::default(), format!("{line}\r\n"));
    let limits = RequestLimits { bulk: 1 << 20, request: 1 << 20 };
    let Ok(Parsed::Request(request)) = parser.parse(line.as_bytes(), limits) else { panic!("{line}") };
    act(Table::builtin().find(&request), &request)
}

#[test]
fn a_write_is_judged_by_its_arguments_and_its_reply() {
    use Effect::*;
    for (line, reply, expected) in [
        ("SET k nx EX 5", "+OK", &[Some(Replace)][..]),
        ("SET k v NX", "$-1", &[Some(Change)]),
        ("SET k v PXAT 9000", "+OK", &[Some(Delete)]),
        ("SET k v", "-NOPERM no", &[None]),
        ("EXPIRE k 60", ":1", &[Some(Touch)]),
        ("EXPIRE k 60", ":0", &[None]),
        ("EXPIRE k -1", ":1", &[Some(Delete)]),
        ("EXPIREAT k 11", ":1", &[Some(Touch)]),
        ("GETEX k EXAT 10", "$-1", &[Some(Delete)]),
        ("DEL k", ":0", &[Some(Delete)]),
        ("HSET k a 1", ":0", &[Some(Extend)]),
        ("RENAME a b", "+OK", &[Some(Delete), Some(Replace)]),
        ("EVAL s 1 k", "-ERR halfway", &[Some(Change)]),
    ] {
        let reply = format!("{reply}\r\n");
        let effects: Vec<_> = with_request(line, |command, request| {
            command.effects(request, 10_000).map(|(_, effect)| effect.given(reply.as_bytes())).collect()
        });
        assert_eq!(effects, expected, "{line}");
    }
}

#[test]
fn each_protected_read_knows_the_reply_for_a_missing_key() {
    for (line, missing, found) in [
        ("GETEX k", "_", "$0\r\n"),
        ("HGET k a", "$-1", "-WRONGTYPE no"),
        ("HMGET k a b", "*2\r\n$-1\r\n$-1", "*2\r\n$-1\r\n$1\r\nv"),
        ("HGETALL k", "%0", "%1\r\n+a\r\n+b"),
        ("SMEMBERS k", "~0", "~1\r\n+a"),
        ("LRANGE k 0 -1", "*0", "*1\r\n+a"),
        ("ZRANGE k 0 -1", "*0", "*1\r\n+a"),
    ] {
        let read = with_request(line, |command, _| command.read.unwrap());
        let misses = |reply| read.finds_nothing(format!("{reply}\r\n").as_bytes());
        assert_eq!((misses(missing), misses(found)), (true, false), "{line}");
    }
}
