//! Slots move under the feet of clients, who notice nothing.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use super::*;

const TAGS: usize = 6;

/// Every reply is known beforehand, so a write that is lost, repeated or reordered shows at once.
fn write_round(client: &mut Client, name: usize, round: usize) {
    let mut script = Vec::new();
    let mut expect = |command: String, reply: String| script.push((command, reply));
    let keys = |kind: &str| (0..TAGS).map(|tag| format!("{{{tag}}}{kind}{name}")).collect::<Vec<_>>();
    for (tag, list) in keys("list").iter().enumerate() {
        let length = |step| format!(":{}\r\n", round * 4 + step);
        expect(format!("RPUSH {list} a"), length(1));
        expect(format!("EVAL return(redis.call('RPUSH',KEYS[1],'b')) 1 {list}"), length(2));
        expect("MULTI".into(), "+OK\r\n".into());
        expect(format!("RPUSH {list} c"), "+QUEUED\r\n".into());
        expect("EXEC".into(), format!("*1\r\n{}", length(3)));
        expect(format!("RPUSH {list} d"), length(4));
        expect(format!("GET item:{{{tag}}}"), "$1\r\nv\r\n".into());
    }
    let pairs = [keys("x"), keys("y")].concat();
    let values = String::from_utf8(array(pairs.iter().map(|_| bulk(round.to_string()))).0).unwrap();
    expect(pairs.iter().fold("MSET".into(), |all, key| format!("{all} {key} {round}")), "+OK\r\n".into());
    expect(format!("MGET {}", pairs.join(" ")), values);
    expect(format!("DEL {}", keys("x").join(" ")), format!(":{TAGS}\r\n"));
    expect(format!("EXISTS {}", pairs.join(" ")), format!(":{TAGS}\r\n"));
    let replies = client.pipeline(script.iter().map(|step| &step.0));
    for ((command, expected), reply) in script.iter().zip(replies) {
        assert_eq!(reply, expected.as_str(), "{command}");
    }
}

#[test]
fn a_live_reshard_loses_repeats_and_reorders_nothing() {
    let (mut cluster, origin) = (Cluster::start(), Origin::start());
    origin.script(|_| (200, "v".into()));
    let proxies = Proxy::fleet(2, &cluster.url(), &item_config(&origin, "ttl = '100ms'"));
    cluster.add_node();
    let rounds = AtomicU64::new(0);
    thread::scope(|scope| {
        let resharding = scope.spawn(|| {
            for key in (0..3 * TAGS).map(|turn| (turn % TAGS).to_string()) {
                let moving = cluster.begin_move_to(&key, (cluster.owner(&key) + 1) % cluster.nodes.len());
                let before = rounds.load(SeqCst);
                moving.step();
                eventually("a client meets the open slot", || rounds.load(SeqCst) > before);
                moving.finish();
            }
        });
        let resharding = std::sync::Arc::new(resharding);
        for name in 0..4 {
            let (mut client, resharding, rounds) = (proxies[name % 2].client(), resharding.clone(), &rounds);
            scope.spawn(move || {
                let mut done = 0;
                while !resharding.is_finished() {
                    write_round(&mut client, name, done);
                    done += 1;
                    rounds.fetch_add(1, SeqCst);
                }
                for tag in 0..TAGS {
                    let list = client.call(format!("LRANGE {{{tag}}}list{name} 0 -1")).items();
                    assert_eq!(list.iter().map(Reply::text).collect::<String>(), "abcd".repeat(done));
                }
            });
        }
    });
    let proxy = &proxies[0];
    assert!(proxy.metric("redirects_total") > 0);
    eventually("the map has caught up", || {
        let before = proxy.metric("redirects_total");
        proxy.client().pipeline((0..TAGS).map(|tag| format!("GET {tag}")));
        proxy.metric("redirects_total") == before
    });
}

#[test]
fn commands_with_several_keys_work_while_their_slot_lies_on_two_nodes() {
    let (cluster, proxy) = behind_proxy();
    let mut client = proxy.client();
    client.ok("MSET {t}a 1 {t}b 2");
    let moving = cluster.begin_move("t");
    moving.carry("{t}a");
    assert_eq!(client.call("MGET {t}a {t}none {t}b"), array([bulk("1"), nil(), bulk("2")]));
    client.ok("MSET {t}a 3 {t}b 4 {t}new 5 elsewhere 6");
    assert_eq!(client.pipeline(["EXISTS {t}a {t}b {t}new", "DEL {t}new {t}none"]), [":3\r\n", ":1\r\n"]);

    // These cannot be taken apart. A later command would succeed at once, and must not overtake them.
    let redirects = proxy.metric("redirects_total");
    client.send_all(["MSET {t}a 7 {t}b 8", "INCR {t}b"]);
    eventually("it is tried again", || proxy.metric("redirects_total") > redirects + 2);
    assert_eq!(cluster.nodes[moving.from].call("GET {t}b"), bulk("4"));
    moving.carry("{t}b");
    assert_eq!(client.read_many(2), ["+OK\r\n", ":9\r\n"]);
    assert!(client.call("RENAME {t}a {t}c").error().contains("is still being moved"));
    moving.finish();
    client.ok("RENAME {t}a {t}c");
}
