use serde_json::{Value, json};

use super::*;

fn inspect(desk: &Desk, key: &str) -> Value {
    serde_json::from_str(&desk.run(&format!("inspect {key} --json")).expect(0, &[]).out).unwrap()
}

/// Whether a time in milliseconds is within half a minute below `seconds`.
fn is_nearly(time: &Value, seconds: u64) -> bool {
    time.as_u64().is_some_and(|time| (seconds * 1000 - 30_000..=seconds * 1000).contains(&time))
}

#[test]
fn each_state_of_a_loaded_key_is_told_with_its_times() {
    let rule = "stale_for = '10m'\njitter = 0\nabsent_ttl = '5m'";
    let stack = Stack::start(rule);
    let desk = Desk::on(&stack.redis, &item_config(&stack.origin, rule));
    stack.origin.set("/fresh", "hunter2");
    stack.proxy.call("MGET item:fresh item:absent");
    stack.redis.client().pipeline(["SET item:stale v EX 480", "SET item:own v", "HSET item:hash a b"]);
    let _load = stack.begin_load(&stack.proxy);

    let [fresh, stale, absent, loading, own, hash, missing] =
        ["fresh", "stale", "absent", "1", "own", "hash", "none"]
            .map(|id| inspect(&desk, &format!("item:{id}")));
    let states =
        [&fresh, &stale, &absent, &loading, &own, &hash, &missing].map(|it| it["state"].as_str().unwrap());
    assert_eq!(states, ["fresh", "stale", "absent", "loading", "fresh", "missing", "missing"]);
    assert_eq!((&fresh["rule"], &fresh["size"]), (&json!("item"), &json!(7)));
    assert!(is_nearly(&fresh["fresh_for_ms"], 3600) && is_nearly(&fresh["ttl_ms"], 4200), "{fresh}");
    assert!(is_nearly(&stale["expired_for_ms"], 150) && is_nearly(&stale["age_ms"], 3750), "{stale}");
    assert!(is_nearly(&absent["ttl_ms"], 300) && is_nearly(&loading["lease"]["left_ms"], 60));
    desk.run("inspect item:stale").expect(0, &["state     stale", "size      1 byte", "expires   2m"]);
    desk.run("inspect item:own").expect(0, &["expires   never"]);
    desk.run("inspect item:hash").expect(0, &["other than a string"]);
}

#[test]
fn a_failure_is_shown_with_its_cause() {
    let stack = Stack::start("");
    stack.proxy.allow("503");
    stack.origin.respond("/1", 503, "");
    let desk = Desk::on(&stack.redis, &item_config(&stack.origin, ""));
    assert!(stack.proxy.call("GET item:1").is_error());
    desk.run("inspect item:1").expect(0, &["state     failed", "HTTP status 503", "1 load in a row"]);
}

#[test]
fn a_client_filled_key_is_loading_until_it_is_written() {
    let redis = Redis::start();
    let config = format!("{PAGES}db = 3");
    let (proxy, desk) = (Proxy::start(&redis.url(), &config), Desk::on(&redis, &config));
    let mut builder = proxy.client();
    builder.pipeline(["SELECT 3", "GET page:1"]);
    desk.run("inspect page:1")
        .expect(0, &["database 3", "filled by the client", "state     loading", "a client is"]);
    builder.ok("SET page:1 built EX 100");
    let built = inspect(&desk, "page:1");
    assert!(
        built["state"] == "fresh" && is_nearly(&built["fresh_for_ms"], 100) && built["age_ms"].is_null(),
        "{built}"
    );
    desk.run("inspect page:1 --db 0").expect(0, &["state     missing", "try --db 3"]);
    desk.run("inspect \x1b[2J").expect(0, &[r"\u{1b}[2J", "passed through"]);
}

#[test]
fn a_client_filled_hash_is_told_like_a_string() {
    let redis = Redis::start();
    let (proxy, desk) = (Proxy::start(&redis.url(), PAGES), Desk::on(&redis, PAGES));
    let mut builder = proxy.client();
    assert_eq!(builder.call("HGETALL page:1"), array([]));
    assert_eq!(inspect(&desk, "page:1")["state"], "loading");
    builder.pipeline(["HSET page:1 field hunter2", "EXPIRE page:1 100"]);
    let built = inspect(&desk, "page:1");
    assert!(built["state"] == "fresh" && is_nearly(&built["fresh_for_ms"], 100), "{built}");
    desk.run("inspect page:1").expect(0, &["readers get the stored collection"]);
    desk.run("purge --rule page").expect(0, &["ended 1 value"]);
    assert_eq!(inspect(&desk, "page:1")["state"], "missing");
}
