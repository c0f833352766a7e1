//! The admin port over real connections, and its page in a real browser.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;
use crate::telemetry::{BreakerState, ClearCause, LoadResult, Outcome, StoreFailure};

async fn start(metrics: &Arc<Metrics>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, watched) = (listener.local_addr().unwrap(), metrics.clone());
    let readiness =
        move || if watched.redis_up.get() == 1 { Ok(()) } else { Err("Redis is <away>".to_owned()) };
    tokio::spawn(serve(listener, metrics.clone(), Arc::new(readiness)));
    address
}

/// The status and the body.
async fn ask(address: SocketAddr, request: &str) -> (u16, String) {
    let (mut stream, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
    stream.write_all(format!("{request} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).await.unwrap();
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
        time::sleep(history::STEP).await;
    }
    time::resume();
    odd.read(Outcome::Error, "<img src=x>&amp;商店\u{202e}".as_bytes());
    odd.load(LoadResult::Error, Duration::from_secs(3));
    odd.store_failed(StoreFailure::Full);
    pages.build_timeouts.inc();
    pages.fill_paused.set(1);
    log.reading.set(1);
    log.rows.inc_by(1500);
    log.keys_invalidated.inc_by(30);
    log.set_lag(Duration::from_secs(12));
    [ClearCause::FirstStart, ClearCause::Truncate].into_iter().for_each(|cause| log.cleared(cause));

    let document = browse(address).await;
    for text in [
        "Not ready: Redis is &lt;away&gt;",
        r#"<td>&lt;i&gt;api&lt;/i&gt;</td><td class="bad">open: failing</td>"#,
        "Reads 4,440 · loads 40",
        "Hit ratio<b>80.6%</b>",
        "Origin loads avoided<b>4,400</b>",
        "Mean load time<b>200 ms <small>99% within 250 ms</small>",
        "Share</th></tr><tr><td><code>shop:1</code>",
        r"<code>&lt;img src=x&gt;&amp;amp;商店\u{202e}</code>",
        "failed reads 1",
        "Not stored because Redis is full: 1",
        "Reads 820 · builds 40",
        "builds timed out 1",
        "No reader is made to wait",
        "Builds avoided<b>780</b>",
        "Mean build time<b>400 ms",
        r#">reading</span></td><td class="bad">12.00 s</td><td>1,500</td><td>30</td><td>first start: 1<br>truncate: 1"#,
    ] {
        assert!(document.contains(text), "{text} is not in\n{document}");
    }
    assert!(document.matches("<rect").count() >= 3 * 39, "{document}");
    assert!(
        ["<img", "<i>", "<script", "http:", "https:"].iter().all(|text| !document.contains(text)),
        "{document}"
    );
}
