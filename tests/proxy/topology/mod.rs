//! Cluster, Sentinel, failovers, TLS and ACLs.

mod acl;
mod cluster_commands;
mod cluster_failover;
mod cluster_loading;
mod cluster_state;
mod moves;
mod pools;
mod protected;
mod resharding;
mod sentinel;
mod tls;
mod traffic;
mod transactions;
mod unusual_servers;

use crate::support::*;

/// A Cluster behind a proxy that has no rules.
fn behind_proxy() -> (Cluster, Proxy) {
    let cluster = Cluster::start();
    let proxy = Proxy::start(&cluster.url(), "");
    (cluster, proxy)
}

/// An origin whose value for each id is the id.
fn echo_origin() -> Origin {
    let origin = Origin::start();
    origin.script(|request| (200, request.path[1..].into()));
    origin
}

/// Reads `key` until the near cache answers with `value`.
#[track_caller]
fn await_near(proxy: &Proxy, client: &mut Client, key: &str, value: &str) {
    eventually("the near cache has the value", || {
        let before = proxy.metric("reads_total outcome=near");
        client.call(["GET", key]) == bulk(value) && proxy.metric("reads_total outcome=near") > before
    });
}

fn sorted(reply: &Reply) -> Vec<String> {
    let mut texts: Vec<_> = reply.items().iter().map(Reply::text).collect();
    texts.sort();
    texts
}

fn message(kind: &str, channel: &str, text: &str) -> Reply {
    array([kind, channel, text].map(bulk))
}
