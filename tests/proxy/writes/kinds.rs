//! Every way of writing a key stops its load and forgets its absence.

use crate::support::*;

/// Each leaves `item:1` missing, so that only the revocation can tell of it. Commands are parted by `;`.
const WRITES: &[&str] = &[
    "DEL item:1",
    "unlink other item:1",
    "GETDEL item:1",
    "EXPIRE item:1 0",
    "SET item:1 x XX",
    "RENAME item:1 other",
    "RENAME missing item:1",
    "SET other x; MSETNX other x item:1 x",
    "SORT missing STORE item:1",
    "BITOP AND item:1 missing",
    "EVAL return(redis.call('DEL',KEYS[2])) 2 other item:1",
    "EVALSHA ffffffffffffffffffffffffffffffffffffffff 1 item:1",
    "MULTI; DEL item:1; EXEC",
    "MULTI; EXEC; WATCH other; MULTI; GET other; UNLINK item:1; EXEC",
    "WATCH other; DEL item:1",
    "FLUSHDB",
    "FLUSHALL ASYNC",
    "MULTI; FLUSHDB; EXEC",
    "SELECT 1; MULTI; SELECT 0; DEL item:1; EXEC",
    "MULTI; SELECT 99; DEL item:1; EXEC",
    "SELECT 1; MOVE item:1 0",
    "SELECT 1; COPY missing item:1 DB 0",
    "SWAPDB 0 1; SELECT 1; FLUSHDB",
    "AUTH narrow pw; DEL item:1",
    "AUTH narrow pw; MULTI; DEL item:1; EXEC",
];

fn with_narrow_user() -> Stack {
    let stack = Stack::start("");
    stack.redis.client().ok("ACL SETUSER narrow on >pw ~item:* +del +multi +exec");
    stack
}

#[test]
fn a_write_through_any_proxy_stops_a_load_in_flight() {
    let stack = with_narrow_user();
    let other = stack.another();
    for (write, writer) in WRITES.iter().flat_map(|write| [(write, &stack.proxy), (write, &other)]) {
        stack.redis.client().ok("FLUSHALL");
        stack.origin.set("/1", "old");
        let (mut early, gate) = stack.begin_load(&stack.proxy);
        stack.origin.set("/1", "new");
        writer.client().pipeline(write.split(';'));
        let mut late = stack.proxy.ask("GET item:1");
        stack.proxy.wait_for_metric("waiters", 2);
        gate.open();
        assert_eq!((early.read(), late.read()), (bulk("old"), bulk("new")), "{write}");
        assert_eq!(stack.redis.call("GET item:1"), bulk("new"), "{write}");
    }
}

#[test]
fn a_write_forgets_absence() {
    let stack = with_narrow_user();
    for write in WRITES {
        stack.redis.client().ok("FLUSHALL");
        stack.origin.respond("/1", 404, "");
        assert_eq!(stack.proxy.call("GET item:1"), nil());
        stack.origin.set("/1", "born");
        assert_eq!(stack.proxy.call("GET item:1"), nil());
        stack.proxy.client().pipeline(write.split(';'));
        assert_eq!(stack.proxy.call("GET item:1"), bulk("born"), "{write}");
    }
}

#[test]
fn a_written_value_is_not_overwritten_by_a_load_even_if_it_bypassed_the_proxy() {
    let stack = Stack::start("");
    for write in ["SET item:1 mine", "MSET other x item:1 mine", "APPEND item:1 mine"] {
        for (writer, loads) in
            [(stack.proxy.client(), true), (stack.redis.client(), true), (stack.redis.client(), false)]
        {
            stack.redis.client().ok("FLUSHALL");
            stack.origin.respond("/1", if loads { 200 } else { 404 }, "old");
            let (mut early, gate) = stack.begin_load(&stack.proxy);
            { writer }.call(write);
            gate.open();
            early.read();
            assert_eq!(stack.proxy.call("GET item:1"), bulk("mine"), "{write}");
        }
    }
}

#[test]
fn a_direct_write_during_a_refresh_wins() {
    let stack = Stack::start(LOGICAL);
    stack.origin.set("/1", "loaded");
    let cases = [
        ("DEL item:1", nil()),
        ("SET item:1 mine KEEPTTL", bulk("mine")),
        ("SET item:1 old", bulk("old")),
        ("SET item:1 old EX 9000", bulk("old")),
    ];
    for (refused, (write, expected)) in (1..).zip(cases) {
        stack.store_expired("old");
        let gate = stack.origin.hold_next();
        eventually("a refresh begins", || stack.proxy.call("GET item:1") == bulk("old") && gate.caught() > 0);
        stack.redis.call(write);
        gate.open();
        stack.proxy.wait_for_metric("refused_stores_total", refused);
        assert_eq!(stack.redis.call("GET item:1"), expected, "{write}");
    }
}

#[test]
fn other_keys_other_databases_and_reads_revoke_nothing() {
    let stack = Stack::start("");
    stack.origin.set("/1", "one");
    let (mut reader, gate) = stack.begin_load(&stack.proxy);
    let harmless =
        "SET other x; DEL other; SET other item:1; EXISTS item:1; TTL item:1; COPY item:1 other; MULTI;
        DEL item:1; DISCARD; SELECT 1; DEL item:1; FLUSHDB; SELECT 0; MULTI; SELECT 1; DEL item:1; EXEC";
    stack.proxy.client().pipeline(harmless.split(';'));
    assert_eq!((stack.proxy.metric("revocations_total"), stack.redis.calls("del")), (0, 3));
    gate.open();
    assert_eq!((reader.read(), stack.redis.call("GET item:1")), (bulk("one"), bulk("one")));
}

#[test]
fn a_long_pipeline_of_writes_revokes_every_key() {
    let stack = Stack::start("settle = '0s'\nabsent_ttl = '1h'");
    let mut client = stack.proxy.client();
    client.pipeline((0..1500).map(|id| format!("GET item:{id}")));
    assert_eq!(stack.redis.call("DBSIZE").int(), 1500);
    client.pipeline((0..1500).map(|id| format!("DEL item:{id}")));
    assert_eq!(stack.redis.call("DBSIZE").int(), 0);
}

#[test]
fn readers_finish_while_a_key_is_written_constantly() {
    let stack = Stack::start("");
    let others = [stack.another(), stack.another()];
    // Every load is revoked before it ends.
    let address = stack.proxy.address.clone();
    stack.origin.script(move |_| {
        Client::connect(&address).call("DEL item:1");
        (200, "one".into())
    });
    for _ in 0..5 {
        assert_eq!(
            Herd::send(&[&stack.proxy, &others[0], &others[1]], 30, "GET item:1").reply(),
            bulk("one")
        );
    }
}

#[test]
fn a_proxy_that_keeps_losing_the_lease_loads_without_it() {
    let stack = Stack::start("");
    stack.origin.set("/1", "one");
    let (mut redis, mut holder) = (stack.redis.client(), 0);
    redis.ok(["SET", LEASE_KEY, "L0"]);
    let mut reader = stack.proxy.ask("GET item:1");
    eventually("the reader is answered", || {
        holder += 1;
        redis.ok(["SET", LEASE_KEY, &format!("L{holder}")]);
        !reader.is_silent_for(millis(20))
    });
    assert_eq!((reader.read(), redis.call("GET item:1")), (bulk("one"), nil()));
}

#[test]
fn a_sliding_expiry_does_not_stop_a_load() {
    for protocol in [2, 3] {
        let stack = Stack::start("");
        stack.origin.set("/1", "one");
        let (mut reader, gate) = stack.begin_load(&stack.proxy);
        let mut poller = stack.proxy.client().speaking(protocol);
        assert_eq!(poller.pipeline(["EXPIRE item:1 60", "PERSIST item:1"]), [":0\r\n"; 2]);
        poller.send("GETEX item:1 EX 60");
        eventually("it has missed", || stack.redis.calls("getex") == 1);
        gate.open();
        assert_eq!([reader.read(), stack.redis.call("GET item:1"), poller.read()], ["one"; 3].map(bulk));
        assert_eq!(stack.origin.fetches(), 1);
    }
}
