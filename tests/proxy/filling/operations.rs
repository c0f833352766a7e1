//! Builds under Cluster and Sentinel, the near cache, reloads and drains.

use super::*;

#[test]
fn a_herd_costs_one_build_in_a_cluster_also_while_its_slot_migrates() {
    let cluster = Cluster::start();
    let proxies = Proxy::fleet(2, &cluster.url(), &config(PATIENT));
    for key in ["item:1", "item:{}", "item:{t}before"] {
        herd_builds_once(&proxies, key, 5);
    }
    let moving = cluster.begin_move("t");
    herd_builds_once(&proxies, "item:{t}during", 5);

    expect_slow_builds(&proxies);
    let mut builder = builder(&proxies[0], "item:{t}across");
    let mut waiter = waiter(&proxies[1], "item:{t}across");
    moving.finish();
    builder.ok("SET item:{t}across built");
    assert_eq!(waiter.read(), bulk("built"));
}

#[test]
fn a_herd_costs_one_build_before_and_after_a_sentinel_failover() {
    let monitored = Monitored::start(1, &[], &[]);
    let sentinel = format!("{PATIENT}\n[redis]\nsentinel_master = 'main'");
    let proxies = Proxy::fleet(2, &monitored.sentinels[0].url(), &config(&sentinel));
    herd_builds_once(&proxies, "item:1", 5);
    monitored.force_failover();
    for proxy in &proxies {
        let port = format!("tcp_port:{}", monitored.replica.port);
        let info = || proxy.allow("").client().try_call("INFO server");
        eventually("the proxy has switched", || info().is_ok_and(|info| contains(&info.0, &port)));
    }
    herd_builds_once(&proxies, "item:2", 5);
}

#[test]
fn a_built_value_is_served_from_the_near_cache_until_it_is_deleted() {
    let (_redis, proxies) = fleet::<1>(&format!("{PATIENT}\nnear_ttl = '1h'"));
    let mut client = proxies[0].allow("the near cache is off").client();
    herd_builds_once(&proxies, "item:1", 5);
    eventually("the value is near", || {
        assert_eq!(client.call("GET item:1"), bulk("built"));
        proxies[0].metric("reads_total outcome=near") > 0
    });
    client.call("DEL item:1");
    assert_eq!(client.call("GET item:1"), nil());
}

#[test]
fn a_wait_outlasts_a_reload_that_changes_or_removes_its_rule() {
    for new_config in [config("fill_timeout = '9m'"), config(PATIENT).replace("item", "other")] {
        let (_redis, [proxy]) = fleet(PATIENT);
        let mut builder = builder(&proxy, "item:1");
        let mut waiter = waiter(&proxy, "item:1");
        proxy.rewrite(&new_config);
        proxy.wait_for_metric("reloads_total", 1);
        builder.ok("SET item:1 built");
        assert_eq!(waiter.read(), bulk("built"));
    }
}

#[test]
fn a_drain_answers_its_waiters_and_leaves_its_builds_to_be_written_elsewhere() {
    let (_redis, [mut leaving, staying]) = fleet(PATIENT);
    builder(&leaving, "item:1");
    let [mut drained, mut kept] = [waiter(&leaving, "item:1"), waiter(&staying, "item:1")];
    leaving.signal("TERM");
    eventually("it stops accepting", || Client::try_connect(&leaving.address).is_err());
    staying.client().ok("SET item:1 built");
    assert!([nil(), bulk("built")].contains(&drained.read()));
    drop(drained);
    assert!(leaving.process.wait().success());
    assert_eq!(kept.read(), bulk("built"));
}
