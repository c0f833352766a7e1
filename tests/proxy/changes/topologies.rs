//! Invalidation on Cluster, under Sentinel, and of values in the near cache.

use super::*;

#[test]
fn keys_and_lists_are_invalidated_on_every_node_of_a_cluster() {
    let (shops, cluster) = (Shops::new(Engine::Postgres), Cluster::start());
    let proxy = start_proxy(&cluster.url(), &shops.config(&(shop_names() + &shop_counts())));
    await_reading(&proxy);
    let keys = "shop:1 shop:2 shop:3 count:1 count:2 count:3 count:4";
    becomes(&proxy, keys, "a b c 3 2 1 0");
    shops.sql("UPDATE shop SET name = upper(name); INSERT INTO shop VALUES (4, 1, 'd')");
    becomes(&proxy, keys, "A B C 4 3 2 1");
    shops.sql("TRUNCATE shop");
    becomes(&proxy, keys, "- - - 0 0 0 0");
}

#[test]
fn a_sentinel_failover_clears_what_the_new_primary_may_have_kept() {
    let (shops, monitored) = (Shops::new(Engine::Postgres), Monitored::start(1, &[], &[]));
    let config = format!("redis.sentinel_master = 'main'\n{}", shops.config(&shop_names()));
    let proxy = start_proxy(&monitored.sentinels[0].url(), &config);
    await_reading(proxy.allow(""));
    // As if its deletion had not reached the replica.
    monitored.primary.client().ok("SET shop:1 old");
    eventually("the replica has it", || monitored.replica.call("GET shop:1") == bulk("old"));
    monitored.force_failover();
    becomes(&proxy, "shop:1", "a");
    shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
    becomes(&proxy, "shop:1", "z");
}

#[test]
fn every_proxy_forgets_its_near_copy() {
    let (shops, redis) = (Shops::new(Engine::Postgres), Redis::start());
    let config = shops.config(&(shop_names() + "near_ttl = '50m'"));
    let proxies = [(); 2].map(|()| start_proxy(&redis.url(), &config));
    eventually("a proxy reads the log", || proxies.iter().any(is_reading));
    for proxy in &proxies {
        let mut client = proxy.client();
        eventually("the value is near", || {
            read(&mut client, "shop:1") == "a" && proxy.metric("reads_total outcome=near") > 0
        });
    }
    shops.sql("UPDATE shop SET name = 'z' WHERE id = 1");
    proxies.iter().for_each(|proxy| becomes(proxy, "shop:1", "z"));
}
