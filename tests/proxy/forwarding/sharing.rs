//! When clients share a connection to Redis, and what must not change when they do.

use super::*;

#[test]
fn a_client_that_is_alone_or_may_not_share_keeps_to_its_own_connection() {
    let (redis, proxy) = plain("");
    let mut alone = proxy.client();
    assert!((0..20).all(|_| uses_own_connection(&redis, &mut alone)));

    let proxy = Proxy::start(&redis.url(), "redis.share_connections = false");
    let mut clients = [proxy.client(), proxy.client()];
    assert!((0..50).all(|turn| uses_own_connection(&redis, &mut clients[turn % 2])));
    assert_eq!(proxy.metric("redis_connections"), 2);
}

#[test]
fn watch_sees_a_write_on_the_shared_connection() {
    let (redis, proxy) = plain("");
    let crowd = Crowd::gather(&proxy);
    let [mut watcher, mut writer] = [(); 2].map(|()| crowd.admit(&redis, proxy.client()));
    watcher.ok("WATCH k");
    writer.ok("SET k theirs");
    assert!(watcher.pipeline(["MULTI", "SET k mine", "EXEC"])[2].is_nil());
    assert_eq!(crowd.admit(&redis, watcher).call("GET k"), bulk("theirs"));
}

/// A new client whose last command, this write, took a shared connection.
fn after_shared_write(redis: &Redis, proxy: &Proxy, write: &str) -> Client {
    let name = write.split(' ').next().unwrap().to_lowercase();
    wait_for("a write takes a shared connection", || {
        let mut client = proxy.client();
        let id = client.call("CLIENT ID").int();
        assert!(!client.call(write).is_error());
        (!redis.call(format!("CLIENT LIST ID {id}")).text().contains(&format!("cmd={name}")))
            .then_some(client)
    })
}

#[test]
fn wait_counts_writes_on_the_shared_connection_even_when_redis_is_full() {
    let redis = Redis::with(&["repl-diskless-sync-delay 0"]);
    let replica = Redis::with(&[&format!("replicaof 127.0.0.1 {}", redis.port)]);
    let proxy = Proxy::start(&redis.url(), "");
    let _crowd = Crowd::gather(&proxy);
    redis.client().ok("SET k 1");
    for (maxmemory, write) in [("0", "APPEND k 2"), ("1", "PEXPIRE k 9000000")] {
        redis.client().ok(["CONFIG", "SET", "maxmemory", maxmemory]);
        eventually("the replica follows", || {
            redis.client().pipeline(["PEXPIRE k 9000000", "WAIT 1 100"])[1].int() == 1
        });
        replica.freeze();
        let mut client = after_shared_write(&redis, &proxy, write);
        assert_eq!(client.call("WAIT 1 100").int(), 0);
        replica.thaw();
        assert_eq!(client.call("WAIT 1 0").int(), 1);
        assert_eq!(replica.call("GET k"), redis.call("GET k"));
        assert_eq!(redis.call("KEYS *"), array([bulk("k")]));
    }
}

#[test]
fn an_output_limit_that_no_client_reaches_harms_none() {
    let redis = Redis::start();
    // Valkey sends a larger value without copying it, and then does not count it towards the limit.
    let (proxy, value) = (Proxy::start(&redis.url(), ""), vec![b'x'; 12 * 1024]);
    redis.client().ok([&b"SET"[..], b"page", &value]);
    let crowd = Crowd::gather(&proxy);
    let mut clients = [(); 40].map(|()| crowd.admit(&redis, proxy.client()));
    redis.client().ok(["CONFIG", "SET", "client-output-buffer-limit", "normal 128kb 0 0"]);
    // All the reads reach the proxy in one batch.
    proxy.signal("STOP");
    clients.iter_mut().for_each(|client| client.send("GET page"));
    proxy.signal("CONT");
    assert!(clients.iter_mut().all(|client| client.read() == bulk(&value)));
    assert!(proxy.metric("resent_reads_total") > 0);
}

#[test]
fn many_users_cost_redis_few_more_connections() {
    // With one client for each user nothing can be shared. With two, the cap of 16 applies.
    for (per_user, most_shared) in [(1, 0), (2, 16)] {
        let (redis, proxy) = plain("");
        let mut clients: Vec<_> = (0..40).map(|_| proxy.client()).collect();
        for (number, client) in clients.iter_mut().enumerate() {
            redis.client().ok(format!("ACL SETUSER u{} on >p ~* +@all", number / per_user));
            client.ok(format!("AUTH u{} p", number / per_user));
        }
        for command in ["GET a", "SET a 1"].repeat(5) {
            assert!(clients.iter_mut().all(|client| !client.call(command).is_error()));
        }
        assert!((40..=40 + most_shared).contains(&proxy.metric("redis_connections")));
    }
}

#[test]
fn the_timeout_of_redis_closes_idle_clients_and_spares_busy_and_blocked_ones() {
    let redis = Redis::with(&["timeout 2"]);
    let proxy = Proxy::start(&redis.url(), "");
    let crowd = Crowd::gather(&proxy);
    let (mut busy, mut blocked) = (crowd.admit(&redis, proxy.client()), proxy.client());
    blocked.send("BLPOP jobs 0");
    let id = busy.call("CLIENT ID");
    // A second later than the others, so that they would be closed before it.
    let mut pause = proxy.client();
    pause.send("BLPOP nothing 1");
    while pause.is_silent_for(millis(20)) {
        busy.call("INCR n").int();
    }
    let (mut idle, started) = (proxy.client(), std::time::Instant::now());
    while idle.is_silent_for(millis(20)) {
        assert!(started.elapsed() < PATIENCE, "the idle client stays");
        busy.call("INCR n").int();
    }
    assert_eq!(idle.read_to_end(), "");
    assert_eq!(busy.call("CLIENT ID"), id);
    busy.call("RPUSH jobs a");
    assert_eq!(blocked.read().items()[1], bulk("a"));
}

#[test]
fn workers_share_one_flight() {
    let (redis, origin) = (Redis::start(), Origin::start());
    let proxy = Proxy::start(&redis.url(), &format!("workers = 4\n{}", item_config(&origin, "")));
    origin.set("/1", "one");
    let gate = origin.hold();
    let mut herd = Herd::send(&[&proxy], 40, "GET item:1");
    proxy.wait_for_metric("waiters", 40);
    gate.open();
    assert_eq!((herd.reply(), origin.fetches()), (bulk("one"), 1));
    assert_eq!(proxy.metric("reads_total outcome=coalesced"), 39);
}

#[test]
fn redis_hears_clients_in_the_order_in_which_they_spoke() {
    let (redis, proxy) = plain("redis.share_connections = false");
    let mut herd = Herd::send(&[&proxy], 20, "PING");
    herd.replies();
    // The proxy then finds all the requests in one round.
    proxy.signal("STOP");
    let state = format!("/proc/{}/stat", proxy.process.id());
    eventually("the proxy stands still", || std::fs::read_to_string(&state).unwrap().contains(") T "));
    herd.0.iter_mut().zip(0..).for_each(|(client, number)| client.send(format!("RPUSH order {number}")));
    proxy.signal("CONT");
    herd.replies();
    assert_eq!(redis.call("LRANGE order 0 -1"), array((0..20).map(|number| bulk(number.to_string()))));
}

#[test]
fn wait_is_answered_after_a_login_as_a_user_with_fewer_keys() {
    let (redis, proxy) = plain("");
    redis.client().ok("ACL SETUSER ann on >pw ~hers +@all");
    let _crowd = Crowd::gather(&proxy);
    let mut client = after_shared_write(&redis, &proxy, "APPEND k 1");
    client.ok("AUTH ann pw");
    assert_eq!(client.call("WAIT 0 100"), ":0\r\n");
}
