//! A Cluster replaces a primary while clients write to it.

use super::traffic::Traffic;
use super::*;

struct Scene {
    traffic: Traffic,
    proxy: Proxy,
    /// Connected, named and idle throughout.
    bystander: Client,
    origin: Origin,
    cluster: Cluster,
    victim: usize,
    replica: usize,
    /// A matching key on the victim.
    key: String,
}

impl Scene {
    /// The victim is the default node, or the one so many after it.
    fn set(after_default: usize) -> Self {
        let (mut cluster, origin) = (Cluster::start(), echo_origin());
        let proxy = Proxy::start(&cluster.url(), &item_config(&origin, "near_ttl = '1h'"));
        proxy.allow("the near cache is off");
        let mut bystander = proxy.client();
        bystander.ok("CLIENT SETNAME bystander");
        let victim = (cluster.default_node_of(&mut bystander) + after_default) % 3;
        let replica = cluster.add_replica(victim);
        let key = cluster.key_on(victim, "item:");
        await_near(&proxy, &mut bystander, &key, &key["item:".len()..]);
        let traffic = Traffic::start(&proxy, &key, "PING");
        Self { traffic, proxy, bystander, origin, cluster, victim, replica, key }
    }

    fn hasten(&self) {
        self.cluster.nodes.iter().for_each(|node| node.client().ok("CONFIG SET cluster-node-timeout 1500"));
    }

    /// Returns how many writes failed, and how many are missing.
    fn recover(mut self, what: &str) -> (u64, u64) {
        let successor = &self.cluster.nodes[self.replica];
        self.traffic.await_recovery(what, successor);
        let outcome = self.traffic.finish(successor);
        eventually("the bystander is served", || self.bystander.call("CLIENT GETNAME") == bulk("bystander"));
        self.origin.script(|_| (200, "later".into()));
        successor.call(["DEL", &self.key]).int();
        await_near(&self.proxy, &mut self.bystander, &self.key, "later");
        assert_eq!(successor.call(["GET", &self.key]), bulk("later"));
        outcome
    }
}

fn kill(after_default: usize, what: &str) {
    let mut scene = Scene::set(after_default);
    scene.hasten();
    scene.cluster.nodes[scene.victim].kill();
    scene.recover(what);
}

#[test]
fn service_returns_after_a_primary_is_killed() {
    kill(1, "a killed Cluster primary");
}

#[test]
fn service_returns_after_the_default_node_is_killed() {
    kill(0, "a killed default node");
}

#[test]
fn service_returns_after_a_primary_freezes() {
    let scene = Scene::set(0);
    let mut subscriber = scene.proxy.client();
    subscriber.call("SUBSCRIBE news");
    scene.hasten();
    scene.cluster.nodes[scene.victim].freeze();
    scene.traffic.await_recovery("a frozen Cluster primary", &scene.cluster.nodes[scene.replica]);
    // It would never hear anything again.
    assert_eq!(subscriber.read_to_end(), "");
    scene.recover("later writes");
}

#[test]
fn a_planned_failover_goes_unnoticed() {
    let scene = Scene::set(0);
    let (queue, [mut blocked, mut subscriber]) =
        (format!("{{{}}}q", scene.key), [(); 2].map(|()| scene.proxy.client()));
    subscriber.call("SUBSCRIBE news");
    blocked.send(["BLPOP", &queue, "0"]);
    let (old, new) = (&scene.cluster.nodes[scene.victim], &scene.cluster.nodes[scene.replica]);
    eventually("the client is blocked", || old.info("blocked_clients").unwrap() == "1");
    new.client().ok("CLUSTER FAILOVER");
    eventually("the client is blocked anew", || new.info("blocked_clients").unwrap() == "1");
    scene.proxy.client().pipeline([["RPUSH", &queue, "job"], ["PUBLISH", "news", "hi"]]);
    assert_eq!(blocked.read(), array([&queue, "job"].map(bulk)));
    assert_eq!(subscriber.read(), message("message", "news", "hi"));
    assert_eq!(scene.recover("CLUSTER FAILOVER"), (0, 0));
}
