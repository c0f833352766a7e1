//! Orders of events that a gate forces.

use crate::support::*;

/// Changes the origin, deletes the key through the stack's proxy, and has a new reader join those of `proxy`.
fn write_and_read(stack: &Stack, proxy: &Proxy) -> Client {
    stack.origin.set("/1", "new");
    stack.proxy.call("DEL item:1");
    let late = proxy.ask("GET item:1");
    proxy.wait_for_metric("waiters", 2);
    late
}

#[test]
fn a_write_just_before_or_after_the_store_is_seen_by_the_next_reader() {
    for before in [true, false] {
        let stack = Stack::start("");
        let (relay, proxy) = stack.relayed();
        stack.origin.set("/1", "outdated");
        let gate = if before { relay.hold_request("outdated") } else { relay.hold_reply("accepted") };
        let mut early = proxy.ask("GET item:1");
        gate.reached();
        let mut late = write_and_read(&stack, &proxy);
        gate.open();
        assert_eq!((early.read(), late.read()), (bulk("outdated"), bulk("new")));
        assert_eq!(stack.redis.call("GET item:1"), bulk("new"));
    }
}

#[test]
fn what_a_flight_found_before_a_write_is_not_given_to_a_reader_after_it() {
    for (key, record, finding, old) in [
        ("item:1", "old", "present", bulk("old")),
        (LEASE_KEY, "A", "absent", nil()),
        (LEASE_KEY, "Vold", "kept", bulk("old")),
    ] {
        let stack = Stack::start("");
        let (relay, proxy) = stack.relayed();
        let (look, found) = (relay.hold_request("l:item:1"), relay.hold_reply(finding));
        let mut early = proxy.ask("GET item:1");
        look.reached();
        stack.redis.client().ok(["SET", key, record]);
        look.open();
        found.reached();
        let mut late = write_and_read(&stack, &proxy);
        found.open();
        assert_eq!((early.read(), late.read()), (old, bulk("new")), "{finding}");
    }
}

#[test]
fn absence_or_a_failure_from_before_a_write_is_not_given_to_a_reader_after_it() {
    for status in [404, 500] {
        let stack = Stack::start("");
        stack.origin.respond("/1", status, "");
        let (mut early, gate) = stack.begin_load(stack.proxy.allow("a load failed"));
        let mut late = write_and_read(&stack, &stack.proxy);
        gate.open();
        assert_eq!((early.read().is_error(), late.read()), (status == 500, bulk("new")));
    }
}

#[test]
fn a_reader_after_a_write_does_not_sit_out_the_load_that_it_revoked() {
    let stack = Stack::start("[redis]\nlease_ttl = '2s'");
    stack.origin.set("/1", "old");
    let (mut early, gate) = stack.begin_load(&stack.proxy);
    stack.origin.set("/1", "new");
    assert_eq!(stack.proxy.client().pipeline(["DEL item:1", "GET item:1"])[1], bulk("new"));
    gate.open();
    assert_eq!((early.read(), stack.redis.call("GET item:1")), (bulk("old"), bulk("new")));
}

#[test]
fn a_write_through_this_proxy_splits_a_load_that_has_no_lease() {
    for write in ["DEL item:1", "FLUSHDB"] {
        let stack = Stack::start("");
        stack.redis.client().ok("ACL SETUSER default -@scripting");
        stack.origin.set("/1", "old");
        let (mut early, gate) = stack.begin_load(stack.proxy.allow("no lease can be taken"));
        stack.origin.set("/1", "new");
        stack.proxy.call(write);
        let mut late = stack.proxy.ask("GET item:1");
        stack.proxy.wait_for_metric("waiters", 2);
        gate.open();
        assert_eq!((early.read(), late.read()), (bulk("old"), bulk("new")), "{write}");
    }
}

#[test]
fn a_read_does_not_see_a_write_that_follows_it_in_a_pipeline() {
    let stack = Stack::start("");
    stack.origin.set("/1", "loaded");
    for writes in
        [&["SET item:1 mine"][..], &["MULTI", "SET item:1 mine", "EXEC"], &["FLUSHDB", "SET item:1 mine"]]
    {
        stack.redis.client().ok("FLUSHALL");
        let replies =
            stack.proxy.client().pipeline([&["MGET item:1", "GET item:1"], writes, &["GET item:1"]].concat());
        assert_eq!(replies[..2], [array([bulk("loaded")]), bulk("loaded")], "{writes:?}");
        assert_eq!(replies.last(), Some(&bulk("mine")), "{writes:?}");
    }
}

#[test]
fn each_write_in_a_pipeline_undoes_the_load_before_it() {
    let stack = Stack::start("");
    let replies = stack.proxy.client().pipeline(["DEL item:1", "GET item:1"].repeat(3));
    assert_eq!((replies.last(), stack.origin.fetches()), (Some(&nil()), 3));
}

/// A user who may not touch the side keys, so that the proxy revokes on a connection of its own.
const ANN: [&str; 2] = ["ACL SETUSER ann on >pw ~item:* ~other +@all", "AUTH ann pw"];

#[test]
fn redis_gets_the_settle_mark_then_the_revocation_then_the_write() {
    for login in [&[][..], &ANN] {
        let stack = Stack::start("settle = '1m'");
        let (relay, proxy) = stack.relayed();
        let (mut monitor, mut writer) = (stack.redis.client(), proxy.client());
        writer.pipeline(login);
        writer.ok("SET item:2 first");
        monitor.ok("MONITOR");
        // Whatever did not wait for the mark would overtake it now.
        let mark = relay.hold_request("s:item:1");
        writer.send("SET item:1 mine");
        mark.reached();
        assert_eq!(proxy.call("EXISTS other").int(), 0);
        mark.open();
        assert_eq!(writer.read(), "+OK\r\n");
        let lines = std::iter::repeat_with(|| monitor.read().text()).filter(|line| line.contains("item:1"));
        for (line, command) in lines.take(3).zip([r#"s:item:1" ""#, r#"l:item:1""#, r#""item:1" "mine""#]) {
            assert!(line.contains(command), "{login:?}: {line} is not {command}");
        }
    }
}

#[test]
fn a_write_whose_revocation_fails_is_not_sent() {
    for write in ["SET item:1 mine", "MULTI; SET other x; SET item:1 mine; EXEC"] {
        let stack = Stack::start("");
        let (relay, proxy) = stack.relayed();
        let (mut client, mut admin) = (proxy.allow("").client(), stack.redis.client());
        client.pipeline(ANN);
        // Redis has refused this user's own revocation, so the next takes the proxy's connection.
        client.call("DEL item:2");
        let revocation = relay.hold_request("l:item:1");
        client.send_all(write.split(';'));
        revocation.reached();
        // That connection is cut, and no new one can be made. The client's stays.
        relay.refuse(true);
        admin.call("CLIENT KILL USER default");
        revocation.open();
        let replies = client.read_to_end();
        assert!(!contains(&replies.0, "*2") && (write.contains("MULTI") || replies == ""), "{replies:?}");
        assert_eq!(admin.call("EXISTS item:1 other").int(), 0, "{write}");
    }
}

#[test]
fn a_write_behind_a_delete_stays_although_redis_refused_what_went_before_them() {
    for refusal in ["ACL SETUSER ann resetkeys ~item:*", "CONFIG SET maxmemory 12mb"] {
        let stack = Stack::start("settle = '1m'");
        let (mut client, mut admin) = (stack.proxy.allow("").client(), stack.redis.client());
        client.pipeline(["ACL SETUSER ann on >pw ~* +@all", "AUTH ann pw", "DEL item:2"]);
        // Redis is full only until this is deleted.
        admin.call("SETRANGE item:1 16000000 large");
        admin.ok(refusal);
        assert_eq!(client.pipeline(["DEL item:1", "SET item:1 mine"]), [":1\r\n", "+OK\r\n"], "{refusal}");
        assert_eq!(admin.call("GET item:1"), bulk("mine"), "{refusal}");
    }
}

#[test]
fn a_read_behind_a_delete_forgets_absence_although_redis_refused_what_went_before_it() {
    let stack = Stack::start("absent_ttl = '1h'");
    let mut client = stack.proxy.allow("").client();
    client.pipeline(["ACL SETUSER ann on >pw ~* +@all", "AUTH ann pw", "DEL item:2"]);
    assert_eq!(client.call("GET item:1"), nil());
    stack.origin.set("/1", "created");
    stack.redis.client().ok("ACL SETUSER ann resetkeys ~item:*");
    assert_eq!(client.pipeline(["DEL item:1", "GET item:1"])[1], bulk("created"));
}
