//! Leases and the near cache in a Cluster.

use super::*;

fn fleet(count: usize, rule: &str) -> (Cluster, Origin, Vec<Proxy>) {
    let (cluster, origin) = (Cluster::start(), echo_origin());
    let proxies = Proxy::fleet(count, &cluster.url(), &item_config(&origin, rule));
    (cluster, origin, proxies)
}

/// What a herd gets for a cold key, in one fetch, with `meanwhile` done while it waits.
#[track_caller]
fn herd(proxies: &[Proxy], origin: &Origin, key: &str, each: usize, meanwhile: impl FnOnce()) -> Reply {
    let (before, gate) = (origin.fetches(), origin.hold());
    let mut herd = Herd::send(proxies, each * proxies.len(), ["GET", key]);
    proxies.iter().for_each(|proxy| proxy.wait_for_metric("waiters", each as u64));
    gate.reached();
    meanwhile();
    gate.open();
    let reply = herd.reply();
    assert_eq!(origin.fetches(), before + 1, "{key}");
    reply
}

#[test]
fn a_herd_causes_one_fetch_whatever_braces_its_key_has() {
    let (cluster, origin, proxies) = fleet(3, "");
    assert_eq!(herd(&proxies, &origin, "item:1", 100, || {}), bulk("1"));
    for key in ["item:{a}", "item:{}", "item:{}{a}", "item:{a", "item:}a{", "item:{{a}}", "item:a{b}{c}"] {
        let value = herd(&proxies, &origin, key, 2, || {});
        assert_eq!(cluster.nodes[cluster.owner(key)].call(["GET", key]), value);
    }

    let ids: Vec<_> = (2..40).map(|id| id.to_string()).collect();
    let keys = ids.iter().map(|id| format!(" item:{id}")).collect::<String>();
    let before = origin.fetches();
    assert_eq!(Herd::send(&proxies, 6, format!("MGET{keys}")).reply(), array(ids.iter().map(bulk)));
    assert_eq!(origin.fetches(), before + ids.len());
}

#[test]
fn a_herd_causes_one_fetch_at_every_stage_of_a_migration() {
    let (cluster, origin, proxies) = fleet(2, "[redis]\nlease_ttl = '20s'");
    origin
        .script(|request| if request.path.ends_with("none") { (404, Vec::new()) } else { (200, "v".into()) });
    let herd = |key, meanwhile: Box<dyn FnOnce()>| herd(&proxies, &origin, key, 5, meanwhile);
    assert_eq!(herd("item:{t}old", Box::new(|| {})), bulk("v"));

    let mut moving = None;
    let opens = || moving = Some(cluster.begin_move("t"));
    assert_eq!(self::herd(&proxies, &origin, "item:{t}opens", 5, opens), bulk("v"));
    let moving = moving.unwrap();
    assert_eq!(herd("item:{t}open", Box::new(|| {})), bulk("v"));
    assert_eq!(herd("item:{t}none", Box::new(|| {})), nil());
    let keys = "MGET item:{t}old item:{t}none item:{t}open item:{t}new item:elsewhere";
    let before = origin.fetches();
    assert_eq!(proxies[1].call(keys), array([bulk("v"), nil(), bulk("v"), bulk("v"), bulk("v")]));
    assert_eq!(origin.fetches(), before + 2);

    assert_eq!(self::herd(&proxies, &origin, "item:{t}closes", 5, || moving.finish()), bulk("v"));
    assert_eq!(
        self::herd(&proxies, &origin, "item:{t}moves", 5, || cluster.begin_move("t").finish()),
        bulk("v")
    );
    assert_eq!(cluster.nodes[cluster.owner("t")].call("GET item:{t}moves"), bulk("v"));
}

#[test]
fn writes_win_while_a_slot_migrates() {
    let (cluster, origin, proxies) = fleet(2, "");
    let answer = |text: &'static str| origin.script(move |_| (200, text.into()));
    let overtake = |key: &str, meanwhile: &mut dyn FnMut()| {
        answer("old");
        let (gate, mut early) = (origin.hold_next(), proxies[0].client());
        early.send(["GET", key]);
        gate.reached();
        meanwhile();
        answer("new");
        assert_eq!(proxies[1].call(["DEL", key]).int(), 0);
        gate.open();
        early.read().text();
        proxies.iter().for_each(|proxy| assert_eq!(proxy.call(["GET", key]), bulk("new"), "{key}"));
    };
    overtake("item:{t}still", &mut || {});
    let mut moving = None;
    overtake("item:{t}opens", &mut || moving = Some(cluster.begin_move("t")));
    overtake("item:{t}open", &mut || {});

    // A value that was loaded during the migration is not under its key, and must go all the same.
    answer("newer");
    proxies[0].call("DEL item:{t}open item:{t}still").int();
    assert_eq!(proxies[1].call("MGET item:{t}open item:{t}still"), array(["newer"; 2].map(bulk)));
    overtake("item:{t}closes", &mut || moving.take().unwrap().finish());
}

#[test]
fn the_near_cache_hears_every_primary_and_follows_a_slot() {
    let (cluster, _origin, proxies) = fleet(1, "near_ttl = '1h'");
    let (proxy, mut client) = (&proxies[0], proxies[0].client());
    let mut change = |key: &str, value| {
        cluster.nodes[cluster.owner(key)].client().ok(["SET", key, value]);
        await_near(proxy, &mut client, key, value);
    };
    for key in (0..3).map(|node| cluster.key_on(node, "item:")) {
        change(&key, "first");
        change(&key, "second");
        cluster.begin_move(&key).finish();
        change(&key, "third");
        change(&key, "fourth");
    }
}
