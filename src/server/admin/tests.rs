//! The admin port over real connections, and its page in a real browser.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::telemetry::{
    BreakerState, ClearCause, DuplicateCause, LoadResult, Obstacle, Outcome, RuleMetrics, StoreFailure,
};

async fn start(metrics: &Arc<Metrics>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, watched) = (listener.local_addr().unwrap(), metrics.clone());
    let readiness =
        move || if watched.redis_up.get() == 1 { Ok(()) } else { Err("Redis is <away>".to_owned()) };
    tokio::spawn(Admin::start(metrics.clone(), Arc::new(readiness)).serve(listener));
    address
}

/// The status and the body.
async fn ask(address: SocketAddr, request: &str) -> (u16, String) {
    ask_with(address, request, "Host: localhost").await
}

async fn ask_with(address: SocketAddr, request: &str, header: &str) -> (u16, String) {
    let (mut stream, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(format!("{request} HTTP/1.1\r\n{header}\r\n\r\n").as_bytes()).await.unwrap();
    stream.shutdown().await.unwrap();
    stream.read_to_string(&mut response).await.unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
}

#[tokio::test]
async fn each_route_answers() {
    let metrics = Metrics::new();
    let address = start(&metrics).await;
    assert_eq!(ask(address, "GET /healthz").await, (200, "ok\n".into()));
    assert_eq!(ask(address, "GET /readyz").await, (503, "Redis is <away>\n".into()));
    metrics.redis_up.set(1);
    assert_eq!(ask(address, "GET /readyz?verbose").await, (200, "ready\n".into()));
    assert_eq!(ask(address, "GET /metrics").await, (200, metrics.encode()));
    assert_eq!(ask(address, "HEAD /").await, (200, String::new()));
    assert!(ask(address, "GET /").await.1.contains("There are no rules"));
    assert_eq!(ask(address, "GET /other").await.0, 404);
    assert_eq!(ask(address, "POST /metrics").await.0, 405);
    assert_eq!(ask(address, "not a request").await.0, 400);
}

#[tokio::test]
async fn a_replica_is_shown_at_once_and_a_store_failure_for_five_minutes() {
    let metrics = Metrics::new();
    let address = start(&metrics).await;
    metrics.redis_up.set(1);
    metrics.redis_replica.set(1);
    metrics.rule("shop").store_failed(StoreFailure::Denied);
    let page = ask(address, "GET /").await.1;
    assert!(page.contains("a replica: nothing is stored") && page.contains("Redis denies"), "{page}");

    time::pause();
    time::sleep(history::STEP * (history::STEPS as u32 + 2)).await;
    time::resume();
    let page = ask(address, "GET /").await.1;
    assert!(page.contains("<h3>shop</h3>") && !page.contains("Redis denies"), "{page}");
}

/// A client-filled rule under which one reader built a key, `shared` got its value, and `duplicates` waited in vain.
fn herd(metrics: &Metrics, name: &str, shared: usize, duplicates: usize) -> Arc<RuleMetrics> {
    let rule = metrics.rule(name);
    rule.set_client_filled(true);
    rule.read(Outcome::Miss, b"page:s3cret");
    rule.builds.inc();
    for is_shared in (0..shared + duplicates).map(|reader| reader < shared) {
        rule.read(if is_shared { Outcome::Coalesced } else { Outcome::Miss }, b"page:s3cret");
        rule.waited(Duration::from_millis(100), is_shared);
    }
    (0..duplicates).for_each(|_| rule.duplicate_build(DuplicateCause::TimedOut));
    rule
}

#[tokio::test]
async fn a_verdict_weighs_shared_misses_against_duplicates_and_explains_only_what_costs() {
    for (shared, duplicates, verdict, is_explained) in [
        (
            0,
            0,
            "No herd so far.</b> Without the proxy, the misses could have cost 4 builds. They cost 3 to 4.<",
            false,
        ),
        (
            20,
            0,
            "Helping.</b> Without the proxy, the misses could have cost 24 builds. They cost 3 to 4. R",
            false,
        ),
        (0, 1, "No herd so far.", false),
        (20, 2, "Helping.</b>", false),
        (
            20,
            10,
            "They cost 13 to 14, of which 10 repeated another. Readers waited 3.00 s in all, 1.00 s of it in",
            true,
        ),
        (20, 10, "Helping in part.", true),
        (5, 20, "Not helping.", true),
    ] {
        let metrics = Metrics::new();
        let rule = herd(&metrics, "pages", shared, duplicates);
        rule.builds.inc_by(2);
        rule.duplicate_build(DuplicateCause::SecondRead);
        rule.note_obstacle(Obstacle::SlowBuild, b"page:slow");
        let page = ask(start(&metrics).await, "GET /").await.1;
        assert_eq!(page.matches(verdict).count(), 2, "{verdict} for the proxy and the rule in\n{page}");
        assert_eq!(page.contains("Raise fill_timeout") && page.contains("page:slow"), is_explained, "{page}");
    }
}

#[tokio::test]
async fn keys_count_as_never_filled_only_if_they_are_many_of_the_reads_and_no_write_came_late() {
    for (hits, written_late, is_said) in [(0, false, true), (100, false, false), (0, true, false)] {
        let metrics = Metrics::new();
        let rule = herd(&metrics, "pages", 0, 0);
        rule.build_timeouts.inc();
        rule.note_obstacle(Obstacle::NotFilled, b"page:gone");
        (0..10).for_each(|_| rule.duplicate_build(DuplicateCause::Unfilled));
        (0..hits).for_each(|_| rule.read(Outcome::Hit, b"page:1"));
        if written_late {
            rule.note_obstacle(Obstacle::SlowBuild, b"page:gone");
        }
        let page = ask(start(&metrics).await, "GET /").await.1;
        assert_eq!(
            (page.contains("nobody fills"), page.contains("Not helping")),
            (is_said, hits == 0),
            "{page}"
        );
    }
}

#[tokio::test]
async fn a_rule_that_cannot_act_says_why() {
    let metrics = Metrics::new();
    let (address, rule) = (start(&metrics).await, metrics.rule("pages"));
    let page = ask(address, "GET /").await.1;
    assert!(
        ["Not in use", "need attention: pages", "No read has matched"].iter().all(|it| page.contains(it)),
        "{page}"
    );
    rule.note_obstacle(Obstacle::ReadInTransaction, b"page:1");
    let page = ask(address, "GET /").await.1;
    assert!(
        page.contains("Not helping") && page.contains("MULTI") && !page.contains("No read has"),
        "{page}"
    );
}

#[test]
fn a_pause_is_reported_until_its_end_even_if_no_read_comes() {
    let (metrics, now) = (Metrics::new(), std::time::Instant::now());
    for (end, value) in [(now + Duration::from_secs(600), 1), (now, 0)] {
        herd(&metrics, "pages", 0, 0).set_paused_until(Some(end));
        assert!(metrics.encode().contains(&format!("herdgate_fill_paused{{rule=\"pages\"}} {value}")));
    }
}

#[tokio::test]
async fn keys_are_named_only_to_this_host() {
    let metrics = Metrics::new();
    herd(&metrics, "pages", 0, 5).note_obstacle(Obstacle::NotFilled, b"page:s3cret");
    let address = start(&metrics).await;
    assert_eq!(ask(address, "GET /").await.1.matches("s3cret").count(), 2);
    let page = ask_with(address, "GET /", "X-Forwarded-For: 192.0.2.7").await.1;
    assert!(page.contains("nobody fills them") && !page.contains("s3cret"), "{page}");
    let is_local =
        |peer: &str| is_from_this_host(peer.parse().unwrap(), [192, 0, 2, 1].into(), &HeaderMap::new());
    assert_eq!(["192.0.2.1", "::ffff:127.0.0.1", "192.0.2.7"].map(is_local), [true, true, false]);
}

#[tokio::test]
async fn idle_connections_make_way_for_a_probe_and_then_time_out() {
    let address = start(&Metrics::new()).await;
    let mut idle = Vec::new();
    for _ in 0..MAX_CONNECTIONS {
        idle.push(TcpStream::connect(address).await.unwrap());
    }
    assert_eq!(ask(address, "GET /healthz").await.0, 200);
    assert_eq!(time::timeout(DEADLINE / 2, idle[0].read(&mut [0])).await.unwrap().unwrap(), 0);
    assert_eq!(idle[1].try_read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);

    time::pause();
    time::advance(DEADLINE).await;
    time::resume();
    assert_eq!(time::timeout(DEADLINE / 2, idle[1].read(&mut [0])).await.unwrap().unwrap(), 0);
}

/// The document as Chromium holds it once it has loaded. `HERDGATE_SCREENSHOT` names a PNG file to draw it in.
async fn browse(address: SocketAddr) -> String {
    let profile = tempfile::tempdir().unwrap();
    let program = std::env::var("CHROMIUM").unwrap_or_else(|_| "chromium".to_owned());
    let mut browser = tokio::process::Command::new(program);
    browser.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--no-proxy-server"]);
    browser.args(["--disable-background-networking", "--disable-component-update", "--disable-sync"]);
    browser.args(["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--window-size=1280,1300"]);
    // Chromium refuses to start as root with its sandbox on.
    browser.args((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    browser.args(std::env::var("HERDGATE_SCREENSHOT").map(|path| format!("--screenshot={path}")));
    browser.arg(format!("--user-data-dir={}", profile.path().display()));
    browser.args(["--dump-dom", &format!("http://{address}/")]).kill_on_drop(true);
    let output = time::timeout(Duration::from_secs(120), browser.output()).await.unwrap();
    let output = output.expect("this test needs `chromium` on PATH, or a browser named by CHROMIUM");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn a_browser_shows_the_figures_and_takes_keys_as_text() {
    let metrics = Metrics::new();
    let address = start(&metrics).await;
    metrics.origin("shops");
    metrics.origin("<i>api</i>").set_breaker(BreakerState::Open);
    let (shop, odd) = (metrics.rule("shop"), metrics.rule("<i>odd</i>"));
    let (pages, log) = (metrics.rule("pages"), metrics.changes("shops"));
    pages.set_client_filled(true);
    time::pause();
    for step in 0..40 {
        (0..70 + step)
            .for_each(|read| shop.read(Outcome::Hit, format!("shop:{}", 12 / (read % 12 + 1)).as_bytes()));
        (step..40).for_each(|_| shop.read(Outcome::Coalesced, b"shop:1"));
        shop.read(Outcome::Loaded, b"shop:1");
        shop.load(LoadResult::Value, Duration::from_millis(160 + step % 5 * 20));
        pages.read(Outcome::Miss, b"page:/");
        pages.builds.inc();
        pages.built(Duration::from_millis(400));
        (0..step).for_each(|_| pages.read(Outcome::Coalesced, b"page:/"));
        (0..step).for_each(|_| pages.waited(Duration::from_millis(300), true));
        time::sleep(history::STEP).await;
    }
    time::resume();
    odd.read(Outcome::Error, "<img src=x>&amp;商店\u{202e}".as_bytes());
    odd.load(LoadResult::Error, Duration::from_secs(3));
    odd.store_failed(StoreFailure::Full);
    [&shop, &odd].iter().for_each(|rule| rule.has_invalidate.store(true, Relaxed));
    shop.followed.set(1);
    shop.audits.inc_by(20);
    shop.audit_stale.inc();
    pages.set_paused_until(Some(std::time::Instant::now() + Duration::from_secs(600)));
    log.reading.set(1);
    log.rows.inc_by(1500);
    log.keys_invalidated.inc_by(30);
    log.set_lag(Duration::from_secs(12));
    [ClearCause::FirstStart, ClearCause::Truncate].into_iter().for_each(|cause| log.cleared(cause));

    let document = browse(address).await;
    for text in [
        "Not ready: Redis is &lt;away&gt;",
        r#"<td>&lt;i&gt;api&lt;/i&gt;</td><td class="bad">open: failing</td>"#,
        "Helping in part.</b> Without the proxy, the misses could have cost 1,680 builds. They cost 61.",
        "Reads 4,440",
        "Misses that shared a load<b>820</b>",
        "proven to be followed",
        "no proof that it is followed",
        "20 audits found 1 stale value",
        "Mean load time<b>200 ms <small>99% within 250 ms</small>",
        "Share</th></tr><tr><td><code>shop:1</code>",
        r"<code>&lt;img src=x&gt;&amp;amp;商店\u{202e}</code>",
        "failed reads 1",
        "Not stored because Redis is full: 1",
        "Mean wait<b>300 ms",
        "No reader is made to wait",
        "Misses that shared a build<b>780</b>",
        "from nil to write<b>400 ms",
        r#">reading, with proof</span></td><td class="bad">12.00 s</td><td>1,500</td><td>30</td><td>first start 1, truncate 1"#,
    ] {
        assert!(document.contains(text), "{text} is not in\n{document}");
    }
    assert!(document.matches("<rect").count() >= 3 * 39, "{document}");
    assert!(
        ["<img", "<i>", "<script", "http:", "https:"].iter().all(|text| !document.contains(text)),
        "{document}"
    );
}
