//! The address of a single Redis comes to lead elsewhere, or its host vanishes.

use std::fs;

use tempfile::TempDir;

use super::*;

/// The name `redis.test`, in a hosts file that only the proxy reads, through nss_wrapper.
struct Name(TempDir);

impl Name {
    fn of(host: &str) -> Self {
        let name = Self(tempfile::tempdir().unwrap());
        name.point_at(host);
        name
    }

    fn point_at(&self, host: &str) {
        let draft = self.0.path().join("draft");
        fs::write(&draft, format!("{host} redis.test\n")).unwrap();
        fs::rename(draft, self.0.path().join("hosts")).unwrap();
    }

    fn proxy(&self, port: u16, config: &str) -> Proxy {
        Proxy::start_with(&format!("redis://redis.test:{port}"), config, |command, _| {
            command
                .env("LD_PRELOAD", "libnss_wrapper.so")
                .env("NSS_WRAPPER_HOSTS", self.0.path().join("hosts"));
        })
    }
}

/// Has new clients write and read until they are served by `new`. Any of them may be closed on the way, but none may
/// miss its own write, as it would if it were split over two servers.
fn use_until_moved(proxy: &Proxy, login: &str, new: &Redis) {
    let round = || -> Option<()> {
        let mut clients = [(); 3].map(|()| proxy.client());
        for client in &mut clients {
            assert!(!client.try_call(login).ok()?.is_error());
        }
        for _ in 0..5 {
            for client in &mut clients {
                let value = fastrand::u64(..).to_string();
                assert_eq!(client.try_call(["SET", "k", &value]).ok()?, "+OK\r\n");
                // A script takes the client's own connection, and the other two may take shared ones.
                assert_eq!(
                    client.try_call(["EVAL", "return redis.call('GET', 'k')", "0"]).ok()?,
                    bulk(&value)
                );
                assert_eq!(client.try_call("GET k").ok()?, bulk(&value));
            }
        }
        Some(())
    };
    eventually("clients are served by the new server", || round().is_some() && !new.call("GET k").is_nil());
}

/// Shows that loads and revocations go to the server that clients' commands go to.
fn assert_caches_in(redis: &Redis, mut client: Client, origin: &Origin) {
    assert_eq!((client.call("GET item:1"), redis.call("EXISTS item:1").int()), (nil(), 0));
    origin.set("/1", "created");
    client.call("DEL item:1").int();
    assert_eq!([client.call("GET item:1"), redis.call("GET item:1")], [bulk("created"), bulk("created")]);
}

#[test]
fn all_connections_follow_a_name_together_while_the_old_server_lives() {
    let (old, origin, name) = (Redis::start(), Origin::start(), Name::of("127.0.0.1"));
    let (new, proxy) = (old.twin("127.0.0.2"), name.proxy(old.port, &item_config(&origin, "")));
    let mut early = proxy.client();
    assert_eq!(early.call("GET item:1"), nil());
    use_until_moved(&proxy, "PING", &old);

    name.point_at("127.0.0.2");
    use_until_moved(&proxy, "PING", &new);
    assert_eq!(early.read_to_end(), "");
    assert_caches_in(&new, proxy.client(), &origin);
    eventually("the old server is left alone", || old.info("connected_clients").unwrap() == "1");
}

#[test]
fn a_name_that_leads_to_the_same_server_or_to_a_replica_closes_no_client() {
    let (primary, name) = (Redis::start(), Name::of("127.0.0.1"));
    primary.client().ok(["CONFIG", "SET", "bind", "127.0.0.1 127.0.0.3"]);
    let replica = primary.twin("127.0.0.2");
    replica.client().ok(format!("REPLICAOF 127.0.0.1 {}", primary.port));
    let proxy = name.proxy(primary.port, "");
    let mut client = proxy.client();
    client.ok("SET k v");

    name.point_at("127.0.0.2");
    eventually("the proxy has looked twice", || replica.calls("hello") > 2);
    client.ok("SET k v");
    name.point_at("127.0.0.3");
    eventually("new connections take the new route", || {
        proxy.call("CLIENT INFO").text().contains("laddr=127.0.0.3")
    });
    client.ok("SET k v");
}

#[test]
fn all_connections_follow_a_load_balancer_together_and_none_keeps_the_proxys_login() {
    let options = ["user gate on >own ~* &* +@all", "requirepass secret"];
    let (old, new, origin) = (Redis::with(&options), Redis::with(&options), Origin::start());
    let balancer = Relay::start(&old.address());
    let login = "[redis]\nusername = 'gate'\npassword = 'own'";
    let proxy = Proxy::start_without_admin(&balancer.url(), &item_config(&origin, login));
    let mut early = proxy.allow("now leads to another server").client();
    assert!(early.call("GET item:1").error().starts_with("NOAUTH"));
    early.ok("AUTH secret");
    assert_eq!(early.call("GET item:1"), nil());
    use_until_moved(&proxy, "AUTH secret", &old);

    balancer.retarget(&new.address());
    use_until_moved(&proxy, "AUTH secret", &new);
    assert_eq!(early.read_to_end(), "");
    let mut client = proxy.client();
    client.ok("AUTH secret");
    assert_caches_in(&new, client, &origin);
}

#[test]
fn a_server_that_is_reached_directly_gets_no_added_command_for_a_new_client() {
    let redis = Redis::start();
    let proxy = Proxy::start_without_admin(&redis.url(), "");
    redis.client().ok("CONFIG RESETSTAT");
    assert_eq!(proxy.call("ECHO first"), bulk("first"));
    let statistics = redis.call("INFO commandstats").text();
    assert_eq!(statistics.matches("cmdstat_").count(), 2, "only CONFIG and ECHO: {statistics}");
}

/// A managed service may hide its servers' ids, and leave the old primary running as a replica.
#[test]
fn a_demoted_server_is_left_for_the_primary_even_if_neither_tells_its_id() {
    let (servers, origin) = ([(); 3].map(|()| Redis::with(&["rename-command INFO ''"])), echo_origin());
    let [old, new, newest] = &servers;
    let balancer = Relay::start(&old.address());
    // With an admin port the proxy would poll, and find out without READONLY.
    let proxy = Proxy::start_without_admin(&balancer.url(), &item_config(&origin, ""));
    let mut client = proxy.allow("READONLY").client();
    assert_eq!(client.call("GET item:1"), bulk("1"));
    balancer.retarget(&new.address());
    old.client().ok(format!("REPLICAOF 127.0.0.1 {}", new.port));
    client.send("DEL item:1");
    client.read_to_end();
    assert_eq!([proxy.call("GET item:2"), new.call("GET item:2")], [bulk("2"), bulk("2")]);

    // This time the address moves only after the proxy has looked.
    new.client().ok(format!("REPLICAOF 127.0.0.1 {}", newest.port));
    let mut client = proxy.client();
    assert_eq!(client.call("GET item:3"), bulk("3"));
    balancer.retarget(&newest.address());
    assert_eq!(client.read_to_end(), "");
    proxy.client().ok("SET k v");
}

#[test]
fn service_returns_after_a_host_vanishes_without_a_reset() {
    let (redis, origin) = (Redis::start(), echo_origin());
    let network = Relay::start(&redis.address());
    let proxy = Proxy::start(&network.url(), &item_config(&origin, ""));
    let mut stranded = proxy.client();
    assert_eq!(stranded.call("GET item:1"), bulk("1"));
    network.vanish();
    proxy.wait_for_log("did not answer in time");
    eventually("the proxy is ready again", || proxy.http("/readyz").0 == 200);
    // Its connection would never answer again.
    assert_eq!(stranded.read_to_end(), "");
    assert_eq!([proxy.call("GET item:2"), redis.call("GET item:2")], [bulk("2"), bulk("2")]);
}

#[test]
fn a_server_that_was_only_frozen_keeps_its_clients() {
    let redis = Redis::start();
    let proxy = Proxy::start(&redis.url(), "");
    let mut blocked = proxy.ask("BLPOP jobs 0");
    eventually("the client is blocked", || redis.info("blocked_clients").unwrap() == "1");
    redis.freeze();
    eventually("the proxy is unready", || proxy.http("/readyz").0 == 503);
    redis.thaw();
    eventually("the proxy is ready again", || proxy.http("/readyz").0 == 200);
    // So many polls take longer than the proxy waits for the reply that was overdue.
    let polls = redis.calls("hello");
    eventually("the proxy has polled on", || redis.calls("hello") > polls + 4);
    redis.call("RPUSH jobs a").int();
    assert_eq!(blocked.read(), array(["jobs", "a"].map(bulk)));
}
