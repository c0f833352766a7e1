//! Metrics, probes and logs.

use crate::support::*;

#[test]
fn each_read_is_counted_once_under_its_outcome() {
    let stack = Stack::start(LOGICAL);
    let proxy = stack.proxy.allow("a load failed");
    stack.origin.script(|_| (200, "v".into()));
    stack.origin.respond("/gone", 404, "");
    stack.origin.respond("/broken", 500, "");
    let gate = stack.origin.hold();
    let mut herd = Herd::send(&[proxy], 5, "GET item:cold");
    proxy.wait_for_metric("waiters", 5);
    gate.open();
    herd.reply();
    stack.store_expired("old");
    let mut client = proxy.client();
    for read in
        ["GET item:cold", "MGET item:cold other item:gone", "GET item:gone", "GET item:broken", "GET item:1"]
    {
        client.call(read);
    }
    let outcomes = ["hit", "near", "stale", "loaded", "coalesced", "absent", "error"];
    assert_eq!(
        outcomes.map(|it| proxy.metric(&format!("reads_total rule=item outcome={it}"))),
        [2, 0, 1, 1, 4, 2, 1]
    );
    proxy.wait_for_metric("load_seconds_count rule=item", 4);
    assert_eq!(
        ["value", "absent", "error"].map(|it| proxy.metric(&format!("loads_total result={it}"))),
        [2, 1, 1]
    );
    assert_eq!(["waiters", "clients", "clients_accepted_total"].map(|name| proxy.metric(name)), [0, 6, 6]);
    assert!(!proxy.http("/metrics").1.contains("item:cold"));
}

#[test]
fn a_herd_that_the_client_fills_counts_as_one_build_and_the_rest_avoided() {
    let redis = Redis::start();
    let rule = "[[rules]]\nname = 'page'\npattern = 'page:<id>'\nfilled_by = 'client'\nfill_timeout = '1m'";
    let proxy = Proxy::start(&redis.url(), rule);
    let mut builder = proxy.client();
    assert_eq!(builder.call("GET page:1"), nil());
    let mut herd = Herd::send(&[&proxy], 4, "GET page:1");
    proxy.wait_for_metric("waiters", 4);
    builder.ok("SET page:1 built");
    assert_eq!(herd.reply().text(), "built");
    builder.call("GET page:1");

    proxy.wait_for_metric("build_seconds_count", 1);
    let counts =
        ["builds_total", "builds_avoided_total", "reads_total outcome=miss", "reads_total outcome=hit"];
    assert_eq!(counts.map(|query| proxy.metric(query)), [1, 4, 1, 1]);
    let page = proxy.http("/").1;
    assert!(page.contains("Helping.") && page.contains("could have cost 5 builds. They cost 1."), "{page}");
}

#[test]
fn an_obstacle_is_logged_once_and_names_a_key_only_if_the_log_may() {
    let redis = Redis::start();
    let proxies = [true, false].map(|keys| {
        let rule = "[[rules]]\nname = 'page'\npattern = 'page:<id>'\nfilled_by = 'client'";
        let proxy = Proxy::start(&redis.url(), &format!("log.keys = {keys}\n{rule}"));
        proxy.client().pipeline(["MULTI", "GET page:s3cret", "EXEC"].repeat(3));
        (proxy, keys)
    });
    for (proxy, keys) in &proxies {
        for shown in [proxy.wait_for_log("inside MULTI"), proxy.http("/").1] {
            assert!(shown.contains("inside MULTI") && shown.contains("s3cret") == *keys, "{shown}");
        }
    }
    // The rules are judged every five seconds.
    std::thread::sleep(millis(5500));
    assert_eq!(proxies[0].0.log().matches("inside MULTI").count(), 1);
}

#[test]
fn the_status_page_names_a_key_that_is_read_often_and_never_filled() {
    let redis = Redis::start();
    let rule = "[[rules]]\nname = 'page'\npattern = 'page:<id>'\nfilled_by = 'client'\nfill_timeout = '50ms'";
    let proxy = Proxy::start(&redis.url(), rule);
    for _ in 0..6 {
        proxy.allow("nobody fills").client().call("GET page:gone");
    }
    let page = proxy.http("/").1;
    assert!(page.contains("empty results too. One such key: <code>page:gone"), "{page}");
}

#[test]
fn the_status_page_says_when_redis_is_too_full_to_store() {
    let stack = Stack::start("");
    stack.origin.set("/1", "v");
    stack.redis.client().ok("CONFIG SET maxmemory 1");
    assert_eq!(stack.proxy.allow("").call("GET item:1").text(), "v");
    eventually("the page says why", || stack.proxy.http("/").1.contains("Not stored because Redis is full"));
}

#[test]
fn readyz_follows_redis_and_healthz_does_not() {
    let mut redis = Redis::stopped(&[]);
    let proxy = Proxy::start(&redis.url(), "");
    proxy.allow("Redis");
    for (ready, up) in [(503, 0), (200, 1), (503, 0), (200, 1)] {
        if up == 1 {
            redis.resume();
        } else {
            redis.kill();
        }
        eventually("readyz follows", || proxy.http("/readyz").0 == ready && proxy.metric("redis_up") == up);
        assert_eq!(proxy.http("/healthz").0, 200);
    }
}

#[test]
fn json_logs_are_one_object_a_line() {
    let mut stack = Stack::start("[log]\nformat = 'json'");
    stack.origin.respond("/1", 500, "");
    stack.proxy.call("GET item:1");
    stack.proxy.allow("a load failed").signal("TERM");
    assert!(stack.proxy.process.wait().success());
    let log = stack.proxy.log();
    let lines: Vec<serde_json::Value> =
        log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert!(
        lines.iter().all(|line| ["timestamp", "level", "message"].iter().all(|key| line[key].is_string()))
    );
    assert!(lines.iter().any(|line| line["level"] == "WARN" && line["rule"] == "item"), "{log}");
}

#[test]
fn many_failures_make_few_log_lines() {
    let stack = Stack::start("");
    stack.origin.script(|_| (500, Vec::new()));
    stack
        .proxy
        .allow("a load failed")
        .allow("left out")
        .client()
        .pipeline((0..300).map(|id| format!("GET item:{id}")));
    assert!((1..=15).contains(&stack.proxy.log().matches("a load failed").count()));
}

#[test]
fn no_secret_or_value_is_in_a_log_an_error_or_a_page() {
    let (mut redis, origin) = (Redis::with(&["requirepass SECRET-redis"]), Origin::start());
    origin.set("/1?key=SECRET-query", r#"{"part":"SECRET-value"}"#);
    origin.set("/2?key=SECRET-query", "SECRET-not-json");
    origin.respond("/3?key=SECRET-query", 500, "SECRET-body");
    let (web, nowhere) = (origin.url().replace("//", "//app:SECRET-basic@"), databases::free_port());
    let config = format!(
        "log.level = 'trace'
         origins.web = {{ url = '{web}', headers = {{ X-Token = 'SECRET-header' }} }}
         origins.db = {{ url = 'postgres://app:SECRET-db@127.0.0.1:{nowhere}/app' }}
         rules = [
           {{ name = 'item', pattern = 'item:<id>', origin = 'web', path = '/<id>?key=SECRET-query', json_pointer = '/part', ttl = 60 }},
           {{ name = 'row', pattern = 'row:<id>', origin = 'db', query = 'SELECT $1', ttl = 60 }},
         ]"
    );
    let proxy = Proxy::start(&redis.url().replace("//", "//:SECRET-redis@"), &config);
    let mut client = proxy.allow("").client();
    client.pipeline(["AUTH SECRET-wrong", "AUTH SECRET-redis", "SET item:4 SECRET-written"]);
    assert!(client.call("GET item:1").text().contains("SECRET-value"));
    let mut shown: Vec<_> =
        client.pipeline(["GET item:2", "GET item:3", "GET row:1"]).iter().map(Reply::error).collect();

    proxy.rewrite(&config.replace("{ url = 'postgres", "{ uri = 'postgres"));
    proxy.wait_for_log("not reloaded");
    redis.kill();
    eventually("Redis is missed", || proxy.http("/readyz").0 == 503);
    assert!(proxy.client().try_call("AUTH SECRET-redis").is_err(), "an outage closes the connection");
    shown.extend(["/", "/metrics", "/readyz"].map(|page| proxy.http(page).1));
    shown.push(proxy.log());
    shown.iter().for_each(|text| assert!(!text.contains("SECRET"), "{text}"));
}
