//! Redis alone decides who may read what.

use super::*;

fn guarded() -> (Redis, Origin, Proxy) {
    let (redis, origin) = (Redis::with(&["requirepass hunter2"]), Origin::start());
    origin.script(|_| (200, "loaded".into()));
    let config = format!("redis.password = 'hunter2'\n{}", item_config(&origin, "near_ttl = '1h'"));
    let proxy = Proxy::start(&redis.url(), &config);
    (redis, origin, proxy)
}

fn logged_in(proxy: &Proxy, credentials: &str) -> Client {
    let mut client = proxy.client();
    client.ok(format!("AUTH {credentials}"));
    client
}

#[test]
fn a_client_without_the_password_gets_and_causes_nothing() {
    let (redis, origin, proxy) = guarded();
    let crowd = Crowd::of([(); 2].map(|()| logged_in(&proxy, "hunter2")));
    let mut member = crowd.admit(&redis, logged_in(&proxy, "hunter2"));
    eventually("the value is near", || {
        member.call("GET item:1") == bulk("loaded") && proxy.metric("reads_total outcome=near") > 0
    });
    let commands =
        ["GET item:1", "GET item:2", "MGET item:3", "DEL item:1", "AUTH no", "RESET", "GET item:1", "GET k"];
    // In a pipeline, Redis 8 would drop the reply to the failed login.
    let mut direct = Client::connect(&redis.address());
    let expected = commands.map(|command| direct.call(command));
    assert_eq!(proxy.client().pipeline(commands), expected);
    assert_eq!(member.call("RESET"), "+RESET\r\n");
    assert_eq!(member.pipeline(commands), expected);
    assert_eq!((origin.fetches(), proxy.metric("revocations_total")), (1, 0));
}

#[test]
fn the_small_limits_before_authentication_hold() {
    let (redis, _origin, proxy) = guarded();
    for input in ["*11\r\n", "*2\r\n$4\r\nAUTH\r\n$16385\r\n"] {
        let [direct, proxied] = [redis.address(), proxy.address.clone()].map(|address| {
            let mut client = Client::connect(&address);
            client.write(input);
            client.read_to_end()
        });
        assert_eq!(proxied, direct);
    }
    let big = "x".repeat(20_000);
    let replies = proxy.client().pipeline([vec!["AUTH", "hunter2"], vec!["ECHO", &big]]);
    assert_eq!(replies[1], bulk(&big));
}

#[test]
fn a_user_who_may_not_read_a_key_starts_no_load() {
    let (redis, origin, proxy) = guarded();
    redis.client().ok("ACL SETUSER ann on >pw ~item:mine +@all");
    let mut ann = logged_in(&proxy, "ann pw");
    assert!(ann.call("GET item:1").error().starts_with("NOPERM"));
    assert!(ann.call("MGET item:mine item:1").error().starts_with("NOPERM"));
    assert_eq!(origin.fetches(), 0);
    assert_eq!(ann.call("GET item:mine"), bulk("loaded"));
}

#[test]
fn changes_to_a_user_reach_the_shared_connection() {
    let (redis, _origin, proxy) = guarded();
    let mut admin = redis.client();
    admin.ok("ACL SETUSER ann on >pw ~* +@all");
    let crowd = Crowd::of([(); 2].map(|()| logged_in(&proxy, "ann pw")));
    let mut ann = crowd.admit(&redis, logged_in(&proxy, "ann pw"));

    admin.ok("ACL SETUSER ann -get resetpass >new");
    assert!(ann.call("GET k").error().starts_with("NOPERM"));
    let replies = proxy.client().pipeline(["AUTH ann pw", "STRLEN k"]);
    assert!(replies[0].error().starts_with("WRONGPASS") && replies[1].error().starts_with("NOAUTH"));
    assert_eq!(ann.call("STRLEN k").int(), 0);

    admin.call("ACL DELUSER ann");
    assert_eq!(ann.read_to_end(), "");
}

#[test]
fn a_new_requirepass_stops_new_clients_and_not_old_ones() {
    let (redis, proxy) = plain("");
    proxy.allow("NOAUTH");
    let crowd = Crowd::gather(&proxy);
    let mut old = crowd.admit(&redis, proxy.client());
    old.ok("CONFIG SET requirepass hunter2");
    assert!(proxy.client().pipeline(["GET k"; 3]).iter().all(|reply| reply.error().starts_with("NOAUTH")));
    assert_eq!(old.call("GET k"), nil());
    // This needs a shared connection that can no longer be opened.
    old.ok("SELECT 1");
    assert!((1..50).all(|count| old.call("INCR n").int() == count));
}

#[test]
fn a_user_who_may_not_touch_the_side_keys_still_stops_a_load() {
    // The permission is missing from the start, or is taken away once the proxy has come to rely on it.
    for taken_away in [false, true] {
        let stack = Stack::start("");
        stack
            .redis
            .client()
            .ok(format!("ACL SETUSER ann on >pw +@all {}", if taken_away { "~*" } else { "~item:*" }));
        let mut ann = logged_in(&stack.proxy, "ann pw");
        assert_eq!(ann.call("DEL item:2").int(), 0);
        stack.redis.client().ok("ACL SETUSER ann resetkeys ~item:*");

        stack.origin.set("/1", "old");
        let (mut reader, gate) = stack.begin_load(&stack.proxy);
        stack.origin.set("/1", "new");
        assert_eq!(ann.pipeline(["DEL item:1", "DEL item:3", "DEL item:4"]), [":0\r\n"; 3]);
        assert_eq!(stack.redis.call(["EXISTS", LEASE_KEY]).int(), 0);
        gate.open();
        assert_eq!((reader.read(), ann.call("GET item:1")), (bulk("old"), bulk("new")));
    }
}
