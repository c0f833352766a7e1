//! Sentinels name the primary, and then another.

use super::traffic::Traffic;
use super::*;

fn proxy_for(sentinels: &[&Redis], origin: &Origin, settings: &str) -> Proxy {
    let urls: Vec<_> = sentinels.iter().map(|sentinel| sentinel.url()).collect();
    let rule = format!("near_ttl = '1h'\n[redis]\nurl = {urls:?}\nsentinel_master = 'main'\n{settings}");
    let proxy = Proxy::start("", &item_config(origin, &rule));
    proxy.allow("the near cache is off");
    proxy
}

#[test]
fn a_forced_failover_is_followed_and_the_old_primary_left_alone() {
    let data = [
        "requirepass data",
        "masterauth data",
        "user app on >app ~* +@all",
        "user proxy on >own ~* &* +@all",
    ];
    let watcher = format!("user {}", super::acl::documented("ACL SETUSER watcher").join(" "));
    let group = Monitored::start(2, &data, &["requirepass admin", "sentinel auth-pass main data", &watcher]);
    let (origin, dead, lagging) = (echo_origin(), Redis::stopped(&[]), &group.sentinels[1]);
    let logins =
        "username = 'proxy'\npassword = 'own'\nsentinel_username = 'watcher'\nsentinel_password = 'PASSWORD'";
    let proxy = proxy_for(&[&dead, lagging, &group.sentinels[0]], &origin, logins);
    let mut client = proxy.client();
    client.ok("AUTH app app");
    await_near(&proxy, &mut client, "item:1", "1");
    let traffic = Traffic::start(&proxy, "list", "AUTH app app");

    lagging.freeze();
    group.force_failover();
    traffic.await_recovery("SENTINEL FAILOVER", &group.replica);
    lagging.thaw();
    eventually("no client is connected to the old primary", || {
        !group.primary.call("CLIENT LIST").text().contains("user=app")
    });
    // Sentinel closes the new primary's clients as it promotes it.
    let mut client = proxy.client();
    client.ok("AUTH app app");
    for value in ["new", "newer"] {
        group.replica.client().ok(["SET", "item:1", value]);
        await_near(&proxy, &mut client, "item:1", value);
    }
    assert_eq!(client.call("GET item:2"), bulk("2"));
    assert_eq!(group.replica.call("GET item:2"), bulk("2"));
    traffic.finish(&group.replica);
    assert!(!group.primary.call("CLIENT LIST").text().contains("user=app"));
}

fn lose_primary(what: &str, strike: fn(&mut Redis)) {
    let (mut group, origin) = (Monitored::start(1, &[], &[]), echo_origin());
    let proxy = proxy_for(&[&group.sentinels[0]], &origin, "");
    proxy.allow("cannot reach Redis").allow("did not answer in time").allow("connection to Redis was lost");
    let traffic = Traffic::start(&proxy, "list", "PING");
    group.sentinels[0].client().ok("SENTINEL SET main down-after-milliseconds 2000");
    strike(&mut group.primary);
    traffic.await_recovery(what, &group.replica);
    traffic.finish(&group.replica);
    await_near(&proxy, &mut proxy.client(), "item:1", "1");
    assert_eq!(group.replica.call("GET item:1"), bulk("1"));
}

#[test]
fn service_returns_after_the_primary_is_killed() {
    lose_primary("a killed primary under Sentinel", Redis::kill);
}

#[test]
fn service_returns_after_the_primary_freezes() {
    lose_primary("a frozen primary under Sentinel", |primary| primary.freeze());
}

#[test]
fn the_latest_epoch_decides_and_a_primary_outlasts_its_sentinels() {
    let (old, new, origin) = (Redis::start(), Redis::start(), echo_origin());
    let sentinel = |primary: &Redis, epoch: u32| {
        let monitor = format!("sentinel monitor main 127.0.0.1 {} 2", primary.port);
        Redis::with(&[&monitor, &format!("sentinel config-epoch main {epoch}")])
    };
    let (mut behind, mut ahead) = (sentinel(&old, 1), sentinel(&new, 2));
    behind.freeze();
    let proxy = proxy_for(&[&behind, &ahead], &origin, "");
    let mut client = proxy.client();
    behind.thaw();
    ahead.kill();
    let asked = || behind.call("CLIENT LIST").text().contains("cmd=sentinel");
    eventually("the Sentinel that is behind is asked", asked);
    for count in [1, 2] {
        let surveys = new.calls("hello");
        eventually("the proxy looks again", || new.calls("hello") > surveys + 1);
        assert_eq!(client.call("INCR count").int(), count);
        behind.kill();
    }
    assert_eq!((old.calls("incr"), proxy.http("/readyz").0), (0, 200));
}

#[test]
fn a_wrong_setup_is_named() {
    let (group, origin) = (Monitored::start(1, &[], &[]), echo_origin());
    let sentinel = &group.sentinels[0];
    let says = |proxy: Proxy, cause: &str| {
        assert_eq!(proxy.ask("GET k").read_to_end(), "", "{cause}");
        proxy.wait_for_log(cause);
        let (status, reason) = proxy.http("/readyz");
        assert!(status == 503 && reason.contains(cause), "{status} {reason}");
    };
    says(Proxy::start(&sentinel.url(), ""), "redis.sentinel_master must be set");
    says(Proxy::start(&sentinel.url(), "redis.sentinel_master = 'other'"), "knows no primary named");
    let mistaken = Redis::with(&[&format!("sentinel monitor main 127.0.0.1 {} 2", group.replica.port)]);
    says(proxy_for(&[&mistaken], &origin, ""), "which is a replica");
}
