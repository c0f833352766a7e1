//! What is loaded, what is not, and who waits.

use crate::support::*;

#[test]
fn the_value_is_stored_and_served_byte_for_byte() {
    let stack = Stack::start("");
    let value = b"\0\xff\r\n$1\r\n".repeat(20_000);
    stack.origin.set("/a%20%2F%3F%E4%B8%AD", &value);
    let get = ["get", "item:a /?中"];
    assert_eq!(stack.proxy.call(get), bulk(&value));
    assert_eq!(stack.redis.call(get), bulk(&value));
    assert_eq!(stack.proxy.call(get), bulk(&value));
    assert_eq!((stack.origin.fetches(), stack.redis.call("DBSIZE").int()), (1, 1));
}

#[test]
fn keys_with_any_braces_load() {
    let stack = Stack::start("");
    stack.origin.script(|_| (200, "loaded".into()));
    for key in ["item:{a}", "item:{}", "item:}{", "item:{"] {
        assert_eq!(
            (stack.proxy.call(["GET", key]), stack.redis.call(["GET", key])),
            (bulk("loaded"), bulk("loaded"))
        );
    }
}

#[test]
fn only_a_plain_read_in_the_database_of_the_rule_loads() {
    let stack = Stack::start("db = 2");
    stack.origin.set("/1", "one");
    let mut client = stack.proxy.client();
    assert_eq!(client.call("GET item:1"), nil());
    client.ok("SELECT 2");
    assert_eq!(
        client.pipeline(["GET item:", "GET item:1:x", "GET xitem:1", "HGET item:1 field"]),
        [nil(), nil(), nil(), nil()]
    );
    assert_eq!(client.pipeline(["MULTI", "GET item:1", "EXEC"])[2], array([nil()]));
    assert_eq!(client.pipeline(["WATCH other", "GET item:1", "UNWATCH"])[1], nil());
    assert_eq!(client.call("EVAL return(redis.call('GET',KEYS[1])) 1 item:1"), nil());
    assert_eq!(stack.origin.fetches(), 0);

    client.write("GET item:1\r\n");
    assert_eq!(client.read(), bulk("one"));
    assert_eq!(
        stack.redis.client().pipeline(["DBSIZE", "SELECT 2", "GET item:1"]),
        [":0\r\n", "+OK\r\n", "$3\r\none\r\n"]
    );
}

#[test]
fn the_first_rule_that_matches_applies() {
    let stack = Stack::start(
        "[[rules]]\nname = 'rest'\npattern = 'item:<id:rest>'\norigin = 'web'\npath = '/rest/<id>'\nttl = 60",
    );
    stack.origin.script(|request| (200, request.path.clone().into()));
    assert_eq!(stack.proxy.call("MGET item:1 item:1:2"), array([bulk("/1"), bulk("/rest/1%3A2")]));
}

#[test]
fn misses_in_a_pipeline_load_together_and_delay_no_other_client() {
    let stack = Stack::start("");
    stack.origin.script(|request| (200, request.path.clone().into()));
    let crowd = Crowd::gather(&stack.proxy);
    let [mut client, mut other] = [(); 2].map(|()| crowd.admit(&stack.redis, stack.proxy.client()));
    let gate = stack.origin.hold();
    client.send_all((0..10).flat_map(|id| [format!("GET item:{id}"), format!("ECHO {id}")]));
    gate.reached_by(10);
    other.ok("SET item:hot here");
    assert_eq!(other.call("GET item:hot"), bulk("here"));
    gate.open();
    for id in 0..10 {
        assert_eq!(client.read_many(2), [bulk(format!("/{id}")), bulk(id.to_string())]);
    }
}

#[test]
fn a_load_outlives_the_client_that_began_it() {
    let stack = Stack::start("");
    stack.origin.set("/1", "one");
    let (first, gate) = stack.begin_load(&stack.proxy);
    first.socket().set_linger(Some(millis(0))).unwrap();
    drop(first);
    let mut second = stack.proxy.ask("GET item:1");
    stack.proxy.wait_for_metric("waiters", 2);
    gate.open();
    assert_eq!((second.read(), stack.origin.fetches()), (bulk("one"), 1));
    stack.proxy.wait_for_metric("clients", 1);
}

#[test]
fn mget_loads_only_its_missing_positions_and_each_key_once() {
    let stack = Stack::start("");
    stack.origin.set("/cold", "loaded");
    stack.redis.client().pipeline(["MSET item:warm here plain p", "RPUSH item:list a"]);
    let reply = stack
        .proxy
        .client()
        .speaking(3)
        .call("MGET item:cold item:warm none item:gone plain item:list item:cold");
    assert_eq!(reply, "*7\r\n$6\r\nloaded\r\n$4\r\nhere\r\n_\r\n_\r\n$1\r\np\r\n_\r\n$6\r\nloaded\r\n");
    let mut paths: Vec<_> = stack.origin.requests().into_iter().map(|request| request.path).collect();
    paths.sort();
    assert_eq!(paths, ["/cold", "/gone"]);
}

#[test]
fn an_mget_of_more_keys_than_the_queue_holds_is_answered() {
    let (redis, origin) = (Redis::start(), Origin::start());
    origin.script(|request| (200, request.path.clone().into()));
    let config = item_config(&origin, "[redis]\nconnect_timeout = '20s'")
        .replace("breaker_", "max_queue = 600, queue_timeout = 30, breaker_");
    let proxy = Proxy::start(&redis.url(), &config);
    let keys: String = (0..1000).map(|id| format!(" item:{id}")).collect();
    assert_eq!(proxy.call(format!("MGET{keys}")), array((0..1000).map(|id| bulk(format!("/{id}")))));
}

#[test]
fn absence_is_remembered_by_the_fleet_and_is_not_an_empty_value() {
    let stack = Stack::start("absent_ttl = '90s'");
    let other = stack.another();
    stack.origin.set("/empty", "");
    for proxy in [&stack.proxy, &other, &stack.proxy] {
        assert_eq!(proxy.client().pipeline(["GET item:1", "GET item:empty"]), [nil(), bulk("")]);
    }
    assert_eq!((stack.origin.fetches(), stack.redis.call("EXISTS item:1").int()), (2, 0));
    assert!((60..=90).contains(&stack.redis.call(["TTL", LEASE_KEY]).int()));
}

#[test]
fn absence_that_is_not_remembered_is_still_shared_by_those_who_waited() {
    for (absent, expected) in [("nil", nil()), ("empty", bulk(""))] {
        let stack = Stack::start(&format!("absent_ttl = '0s'\nabsent = '{absent}'"));
        let other = stack.another();
        let (mut first, gate) = stack.begin_load(&stack.proxy);
        let looks = stack.redis.calls("evalsha");
        let mut second = other.ask("GET item:1");
        eventually("the other proxy has seen the lease", || stack.redis.calls("evalsha") > looks + 2);
        gate.open();
        assert_eq!((first.read(), second.read(), stack.origin.fetches()), (expected.clone(), expected, 1));
        stack.origin.set("/1", "born");
        assert_eq!(other.call("GET item:1"), bulk("born"));
    }
}

#[test]
fn absence_can_be_stored_as_an_empty_value() {
    let stack = Stack::start(&format!("{LOGICAL}\nabsent = 'empty'\nabsent_ttl = '50s'"));
    assert_eq!([stack.proxy.call("GET item:1"), stack.proxy.call("GET item:1")], [bulk(""), bulk("")]);
    assert_eq!(stack.redis.call("GET item:1"), bulk(""));
    assert!((20..=50).contains(&stack.redis.call("TTL item:1").int()));
    assert_eq!((stack.proxy.metric("reads_total outcome=absent"), stack.origin.fetches()), (2, 1));
}

#[test]
fn every_key_of_a_read_is_tracked_although_the_proxy_asks_its_age() {
    let stack = Stack::start("stale_for = '1m'");
    let (mut redis, mut client) = (stack.redis.client(), stack.proxy.client().speaking(3));
    client.ok("CLIENT TRACKING ON OPTIN");
    redis.pipeline(["SET item:1 one EX 3600", "SET item:2 two EX 3600"]);
    assert_eq!(
        client.pipeline(["CLIENT CACHING YES", "MGET item:1 item:2"])[1],
        array(["one", "two"].map(bulk))
    );
    for key in ["item:1", "item:2"] {
        redis.ok(["SET", key, "changed"]);
        assert_eq!(client.read().items(), [bulk("invalidate"), array([bulk(key)])]);
    }
}
