use std::sync::atomic::{AtomicUsize, Ordering};

use super::web::{Web, reply};
use super::*;
use crate::config::Secret;
use crate::telemetry::LoadResult;

const PATH: &str = "path = '/<name>'";

fn header(name: &str, value: &str) -> Vec<(String, Secret)> {
    vec![(name.into(), Secret::new(value))]
}

#[tokio::test]
async fn the_status_tells_value_absence_and_failure_apart() {
    let web = Web::start(|target| {
        reply(target[1..].parse().unwrap(), if target == "/200" { " 茶\r\n" } else { "" })
    })
    .await;
    let rig = Rig::new(&web.url, "k:<name>", PATH);
    assert_eq!(rig.loader.typical_time(), Duration::ZERO);
    assert_eq!(rig.value("k:200").await, " 茶\r\n");
    assert_eq!(rig.value("k:204").await, "");
    assert_eq!(rig.load("k:404").await, Ok(None));
    assert_eq!(rig.load("k:410").await, Ok(None));
    assert_eq!(rig.load("k:403").await, Err(LoadError::Status(403)));
    assert_eq!(rig.error("k:503").await, "the origin answered with HTTP status 503");
    assert_eq!(LoadResult::ALL.map(|result| rig.metrics.rule("r").loads(result)), [2, 2, 2]);
    assert!(rig.loader.typical_time() > Duration::ZERO);
}

#[tokio::test]
async fn captures_stay_text_in_a_url() {
    let web = Web::start(|_| reply(200, "")).await;
    let rig = Rig::new(&format!("{}/v1/?key=s", web.url), "k:<name>", "path = '/u/<name>/card?q=<name>'");
    for key in ["k:../a?x=1&y#", "k:茶 +%2e~", "k:..."] {
        rig.value(key).await;
    }
    for key in ["k:.", "k:.."] {
        assert_eq!(rig.load(key).await, Err(LoadError::DotCapture));
    }
    assert_eq!(rig.load(&format!("k:{}", "a".repeat(40_000))).await, Err(LoadError::BadUrl));
    let expected = ["..%2Fa%3Fx%3D1%26y%23", "%E8%8C%B6%20%2B%252e~", "..."];
    assert_eq!(web.targets(), expected.map(|name| format!("/v1/u/{name}/card?q={name}&key=s")));
}

#[tokio::test]
async fn captures_stay_text_in_a_body() {
    let cases = [
        (None, r#"{"a":"\"<name>","c":<id>}"#, r#"{"a":"\"&\"\\茶","c":-7}"#),
        (Some("application/x-www-form-urlencoded"), "a=<name>&c=<id>", "a=%26%22%5C%E8%8C%B6&c=-7"),
        (Some("text/xml"), r#"<<a id="<id>"><name></a>"#, r#"<a id="-7">&#38;&#34;\茶</a>"#),
    ];
    for (content_type, body, expected) in cases {
        let web = Web::start(|_| reply(200, "")).await;
        let rule = format!("method = 'POST'\npath = '/q'\nbody = '{body}'");
        let rig = Rig::tuned(&web.url, "k:<id:int>:<name>", &rule, |origin| {
            origin.headers = content_type.map_or(Vec::new(), |value| header("Content-Type", value));
        });
        rig.value(r#"k:-7:&"\茶"#).await;
        let request = web.requests().remove(0);
        assert!(request.starts_with("POST /q ") && request.ends_with(expected), "{request}");
        assert_has(&request, &format!("content-type: {}\r\n", content_type.unwrap_or("application/json")));
    }
}

#[tokio::test]
async fn a_pointer_keeps_the_bytes_of_its_part() {
    let document = "\u{feff} {\"a/b\": [0, { \"n\" : 1.10e400, \"big\":123456789012345678901234567890 }], \"~\\u0031\":\"\\u00e9\", \"z\":null}";
    let web = Web::start(|target| reply(200, if target == "/json" { document } else { "<html>" })).await;
    let at = |pointer: &str| Rig::new(&web.url, "k:<name>", &format!("{PATH}\njson_pointer = '{pointer}'"));
    assert_eq!(
        at("/a~1b/1").value("k:json").await,
        r#"{ "n" : 1.10e400, "big":123456789012345678901234567890 }"#
    );
    assert_eq!(at("/~01").value("k:json").await, r#""\u00e9""#);
    assert_eq!(at("/z").value("k:json").await, "null");
    for missing in ["/y", "/a~1b/01", "/a~1b/2", "/z/0"] {
        assert_eq!(at(missing).load("k:json").await, Err(LoadError::NoSuchPart(missing.into())));
    }
    assert_eq!(at("/z").load("k:html").await, Err(LoadError::NotJson));
}

#[tokio::test]
async fn a_large_answer_is_refused_before_its_end() {
    let web = Web::start(|target| match target {
        "/declared" => "HTTP/1.1 200 X\r\ncontent-length: 9999999999\r\n\r\n".into(),
        "/endless" => "HTTP/1.1 200 X\r\ntransfer-encoding: chunked\r\n\r\n3\r\nabc\r\n2\r\nde\r\n".into(),
        _ => reply(200, "abcd"),
    })
    .await;
    let rig = Rig::tuned(&web.url, "k:<name>", PATH, |origin| origin.max_response_size = 4);
    assert_eq!(rig.load("k:declared").await, Err(LoadError::TooLarge(4)));
    assert_eq!(rig.load("k:endless").await, Err(LoadError::TooLarge(4)));
    assert_eq!(rig.value("k:exact").await, "abcd");
}

#[tokio::test]
async fn redirects_are_followed_only_on_request_and_never_carry_headers_away() {
    let other = Web::start(|_| reply(200, "other")).await;
    let (moved, away) = (
        |to: &str| format!("HTTP/1.1 302 X\r\nlocation: {to}\r\ncontent-length: 0\r\n\r\n"),
        other.url.clone(),
    );
    let web = Web::start(move |target| match target {
        "/near" => moved("/here"),
        "/far" => moved(&away),
        "/loop" => moved("/loop"),
        _ => reply(200, "here"),
    })
    .await;
    let following = |headers| {
        Rig::tuned(&web.url, "k:<name>", PATH, |origin| {
            (origin.follow_redirects, origin.headers) = (true, headers)
        })
    };
    assert_eq!(Rig::new(&web.url, "k:<name>", PATH).load("k:near").await, Err(LoadError::Redirect(302)));
    let rig = following(header("X-Key", "s"));
    assert_eq!(rig.value("k:near").await, "here");
    assert_eq!(rig.load("k:far").await, Err(LoadError::Redirect(302)));
    assert_eq!(rig.load("k:loop").await, Err(LoadError::Redirect(302)));
    assert!(other.requests().is_empty());
    assert_eq!(following(Vec::new()).value("k:far").await, "other");
}

#[tokio::test]
async fn a_configured_proxy_is_used() {
    let (web, proxy) =
        (Web::start(|_| reply(200, "direct")).await, Web::start(|target| reply(200, target)).await);
    let rig = Rig::tuned(&web.url, "k:<name>", PATH, |origin| origin.proxy = Some(Secret::new(&proxy.url)));
    assert_eq!(rig.value("k:a").await, format!("{}/a", web.url));
}

#[tokio::test]
async fn a_get_survives_a_reused_connection_closing() {
    let count = AtomicUsize::new(0);
    let web = Web::start(move |_| match count.fetch_add(1, Ordering::Relaxed) {
        0 | 2 => String::new(),
        _ => reply(200, "v"),
    })
    .await;
    let rig = Rig::new(&web.url, "k:<name>", PATH);
    assert!(matches!(rig.load("k:fresh").await, Err(LoadError::Lost(_))));
    assert_eq!(rig.value("k:a").await, "v");
    assert_eq!(rig.value("k:b").await, "v");
    assert_eq!(web.targets(), ["/fresh", "/a", "/b", "/b"]);
}

#[tokio::test]
async fn secrets_are_sent_but_never_shown() {
    let web =
        Web::start(|target| if target.starts_with("/a") { reply(200, "") } else { "junk\r\n\r\n".into() })
            .await;
    let url = web.url.replace("://", "://app:hunter2@") + "/?token=hunter3";
    let rig = Rig::tuned(&url, "k:<name>", PATH, |origin| origin.headers = header("X-Key", "hunter4\n"));
    rig.value("k:a").await;
    for sent in ["/a?token=hunter3 ", "authorization: Basic YXBwOmh1bnRlcjI=\r\n", "x-key: hunter4\r\n"] {
        assert_has(&web.requests()[0], sent);
    }
    let shown = format!("GET {}/a?token=***\nx-key: ***", web.url.replace("://", "://app:***@"));
    assert_eq!(rig.loader.describe(b"k:a"), shown);
    let error = rig.error("k:b").await;
    assert!(!error.contains("hunter") && !error.contains("127.0.0.1"), "{error}");
}

/// Runs the first test again in a process with a hostile environment, which a test cannot set for itself.
#[tokio::test]
async fn plain_http_needs_no_ca_bundle_and_ignores_proxy_variables() {
    let (proxy, empty) = (Web::start(|_| reply(500, "")).await, tempfile::tempdir().unwrap());
    let mut test = tokio::process::Command::new(std::env::current_exe().unwrap());
    test.args(["the_status_tells_value_absence", "redirects_are_followed_only"]);
    test.envs(["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, &proxy.url)));
    test.env_remove("no_proxy")
        .env_remove("NO_PROXY")
        .env_remove("SSL_CERT_FILE")
        .env("SSL_CERT_DIR", empty.path());
    assert_has(&String::from_utf8(test.output().await.unwrap().stdout).unwrap(), "ok. 2 passed");
    assert!(proxy.requests().is_empty());
}
