//! Rules that the client fills.

mod connections;
mod format;
mod operations;
mod refreshing;
mod timeouts;
mod waiting;

use crate::support::*;

/// Longer than any test, so that only a write or the proxy's own decision can explain the end of a wait.
const PATIENT: &str = "fill_timeout = '10m'";
/// The side keys of `item:1` that hold the lease on its build and the copy of its old value.
const BUILD_KEY: &str = "herdgate:{54780}b:item:1";
const COPY_KEY: &str = "herdgate:{54780}k:item:1";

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
    let (before, count) = (total("builds_total"), each * proxies.len());
    let mut herd = Herd::send(proxies, count, ["GET", key]);
    eventually("all but one wait", || total("waiters") == count as u64 - 1);
    proxies[0].client().ok(["SET", key, "built", "EX", "300"]);
    let mut replies = herd.replies();
    replies.retain(|reply| *reply != bulk("built"));
    assert_eq!((replies, total("builds_total") - before), (vec![nil()], 1), "{key}");
}
