use super::*;

#[test]
fn health_follows_redis_and_the_proxy_with_or_without_an_admin_port() {
    let mut redis = Redis::with(&["requirepass hunter2"]);
    let mut proxy = Proxy::start(&redis.url(), "");
    proxy.allow("");
    let by_ping = Desk::new(&format!("listen = '{}'", proxy.address));
    let by_admin = Desk::new(&format!("admin.listen = '{}'", proxy.admin().replace("127.0.0.1", "0.0.0.0")));
    let desks = [&by_ping, &by_admin];
    for desk in desks {
        desk.run("health").expect(0, &["ready"]);
    }
    Desk::new("not toml").run(&format!("health --admin {}", proxy.admin())).expect(0, &["ready"]);

    redis.kill();
    eventually("the proxy misses Redis", || proxy.http("/readyz").0 == 503);
    for desk in desks {
        desk.run("health").expect(1, &["not ready", "cannot reach Redis"]);
        desk.run("health --live").expect(0, &["live"]);
    }

    proxy.process.kill();
    for desk in desks {
        desk.run("health --live").expect(1, &["no proxy answers"]);
    }
}
