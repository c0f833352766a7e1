//! Rules that the client fills.

mod connections;
mod doubt;
mod floods;
mod format;
mod operations;
mod reads;
mod refreshing;
mod timeouts;
mod waiting;

use crate::support::*;

/// Longer than any test, so that only a write or the proxy's own decision can explain the end of a wait.
const PATIENT: &str = "fill_timeout = '10m'";
/// The side key that holds the record of the builds of `item:1`.
const RECORD_KEY: &str = "herdgate:{54780}f:item:1";

/// The rule `item`, for `item:<id>`. `more` adds to its keys, and may go on with other sections.
fn config(more: &str) -> String {
    let rule = format!("[[rules]]\nname = 'item'\npattern = 'item:<id>'\nfilled_by = 'client'\n{more}");
    with_defaults(&rule, &[("redis", "connect_timeout", "20s")])
}

/// Redis, and proxies with [`config`]. Bound in this order, the proxies end first.
fn fleet<const N: usize>(more: &str) -> (Redis, [Proxy; N]) {
    let redis = Redis::start();
    let proxies = std::array::from_fn(|_| Proxy::start(&redis.url(), &config(more)));
    (redis, proxies)
}

/// Runs a test on one Redis, on a Cluster, and there again while the slot of `item:1` migrates. The test gets a proxy
/// without rules, which shows what Redis holds, and two with [`config`].
fn on_each_topology(more: &str, test: impl Fn(&Proxy, &[Proxy])) {
    let run = |name: &str, url: &str| {
        println!("on {name}");
        let direct = Proxy::start(url, "[redis]\nconnect_timeout = '20s'");
        test(&direct, &Proxy::fleet(2, url, &config(more)));
        direct.client().ok("FLUSHALL");
    };
    run("one Redis", &Redis::start().url());
    let cluster = Cluster::start();
    run("a Cluster", &cluster.url());
    let _moving = cluster.begin_move("item:1");
    run("a migrating slot", &cluster.url());
}

/// One of many keys in the slot of `item:1`.
fn neighbour(name: impl std::fmt::Display) -> String {
    format!("item:{{54780}}{name}")
}

/// Sends commands in one write, and returns their replies. They are parted by `;`, and `@` stands for the key.
#[track_caller]
fn run(client: &mut Client, commands: &str, key: &str) -> Vec<Reply> {
    client.pipeline(commands.replace('@', key).split(';'))
}

/// The command that stores the record of a build which another proxy handed out so many milliseconds ago.
fn planted_build(record_key: &str, age: u64) -> Vec<String> {
    let record = "7 10001 0 0 0 1 0 0 1 1 1 1 0 0 0 0 0 0 0 0 0 0 0 1 1";
    ["SET", record_key, record, "PX", &(10_000 - age).to_string()].map(String::from).into()
}

/// Makes the build of `item:1` older by so many milliseconds. A record reads the time from its own TTL.
fn age_build(redis: &Redis, millis: u64) {
    let script = "return redis.call('PEXPIRE', KEYS[1], redis.call('PTTL', KEYS[1]) - ARGV[1])";
    assert_eq!(redis.call(["EVAL", script, "1", RECORD_KEY, &millis.to_string()]).int(), 1);
}

/// Shows a proxy a build that took so many milliseconds. Later ones are overdue at twice that.
fn show_build(proxy: &Proxy, took: u64) {
    let (key, seen, mut client) = (neighbour("shown"), proxy.metric("build_seconds_count"), proxy.client());
    let record_key = RECORD_KEY.replace("item:1", &key);
    client.ok(planted_build(&record_key, took));
    client.ok(["SET", &key, "built", "PX", "1"]);
    proxy.wait_for_metric("build_seconds_count", seen + 1);
    client.call(["DEL", &record_key]);
}

/// For tests with several builds. After a quick one, a busy machine could make the next overdue.
fn expect_slow_builds(proxies: &[Proxy]) {
    proxies.iter().for_each(|proxy| show_build(proxy, 5000));
}

/// A client that has been handed the build of `key`.
#[track_caller]
fn builder(proxy: &Proxy, key: &str) -> Client {
    let (before, mut client) = (proxy.metric("builds_total"), proxy.client());
    assert_eq!((client.call(["GET", key]), proxy.metric("builds_total")), (nil(), before + 1));
    client
}

/// Has `client` send a read, and returns it once the proxy holds that read for one key.
#[track_caller]
fn held(proxy: &Proxy, mut client: Client, read: impl Words) -> Client {
    let before = proxy.metric("waiters");
    client.send(read);
    proxy.wait_for_metric("waiters", before + 1);
    client
}

#[track_caller]
fn waiter(proxy: &Proxy, key: &str) -> Client {
    held(proxy, proxy.client(), ["GET", key])
}

/// Has a herd miss `key` on every proxy, and checks that one reader builds it and all the others get its value.
#[track_caller]
fn herd_builds_once(proxies: &[Proxy], key: &str, each: usize) {
    let total = |query| proxies.iter().map(|proxy| proxy.metric(query)).sum::<u64>();
    if total("build_seconds_count") > 0 {
        expect_slow_builds(proxies);
    }
    let (before, count) = (total("builds_total"), each * proxies.len());
    let mut herd = Herd::send(proxies, count, ["GET", key]);
    eventually("all but one wait", || total("waiters") == count as u64 - 1);
    proxies[0].client().ok(["SET", key, "built", "EX", "300"]);
    let mut replies = herd.replies();
    replies.retain(|reply| *reply != bulk("built"));
    assert_eq!((replies, total("builds_total") - before), (vec![nil()], 1), "{key}");
}
