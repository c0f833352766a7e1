use std::io::Read;

use flate2::Compression;
use flate2::read::{GzEncoder, ZlibEncoder};
use futures_util::future::join_all;

use super::web::{Web, reply};
use super::*;
use crate::telemetry::LoadResult;

const PATH: &str = "path = '/<name>'";

fn moved(status: u16, to: &str) -> String {
    format!("HTTP/1.1 {status} X\r\nlocation: {to}\r\ncontent-length: 0\r\n\r\n")
}

#[tokio::test]
async fn the_status_tells_value_absence_and_failure_apart() {
    let web = Web::start(|target| {
        reply(target[1..].parse().unwrap(), if target == "/200" { " 茶\r\n" } else { "" })
    })
    .await;
    let rig = web.rig();
    assert_eq!(rig.loader.typical_time(), Duration::ZERO);
    assert_eq!(rig.value("k:200").await, " 茶\r\n");
    assert_eq!(rig.value("k:204").await, "");
    assert_eq!(rig.load("k:404").await, Ok(None));
    assert_eq!(rig.load("k:410").await, Ok(None));
    assert_eq!(rig.load("k:403").await, Err(LoadError::Status(403)));
    assert_eq!(rig.error("k:503").await, "the origin answered with HTTP status 503");
    assert_eq!(LoadResult::ALL.map(|result| rig.metrics.rule("r").loads(result)), [2, 2, 2]);
    assert_eq!(rig.load("k:202").await, Err(LoadError::Status(202)));
    assert_eq!(rig.load("k:206").await, Err(LoadError::Status(206)));
    assert!(rig.loader.typical_time() > Duration::ZERO);
}

#[tokio::test]
async fn captures_stay_text_in_a_url() {
    let web = Web::start(|_| reply(200, "")).await;
    let rig = Rig::new(&format!("{}/v1/?key=s", web.url), "k:<name>", "path = '/u/<name>/card?q=<name>'");
    for key in ["k:a../b?x=1&y#", "k:茶 +%2e~", "k:..."] {
        rig.value(key).await;
    }
    for key in ["k:.", "k:..", "k:../internal", r"k:a\..\b", "k:a/.", "k:..;x/b"] {
        assert_eq!(rig.load(key).await, Err(LoadError::DotCapture));
    }
    assert_eq!(rig.load(&format!("k:{}", "a".repeat(40_000))).await, Err(LoadError::BadUrl));
    let expected = ["a..%2Fb%3Fx%3D1%26y%23", "%E8%8C%B6%20%2B%252e~", "..."];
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
        let header = content_type.map(|name| format!("headers.Content-Type = '{name}'"));
        let rig = Rig::new(&web.url, "k:<id:int>:<name>", &rule).tuned(&header.unwrap_or_default());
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
    let rig = web.rig().tuned("max_response_size = 4");
    assert_eq!(rig.load("k:declared").await, Err(LoadError::TooLarge(4)));
    assert_eq!(rig.load("k:endless").await, Err(LoadError::TooLarge(4)));
    assert_eq!(rig.value("k:exact").await, "abcd");
}

#[tokio::test]
async fn redirects_are_followed_only_on_request_and_never_carry_headers_away() {
    let other = Web::start(|_| reply(200, "other")).await;
    let away = other.url.clone();
    let web = Web::start(move |target| match target {
        "/near" => moved(302, "/here"),
        "/far" => moved(302, &away),
        "/loop" => moved(302, "/loop"),
        _ => reply(200, "here"),
    })
    .await;
    let following = web.rig().tuned("follow_redirects = true");
    assert_eq!(web.rig().load("k:near").await, Err(LoadError::Redirect(302)));
    let rig = following.tuned("headers.X-Key = 's'");
    assert_eq!(rig.value("k:near").await, "here");
    assert_eq!(rig.load("k:far").await, Err(LoadError::Redirect(302)));
    assert_eq!(rig.load("k:loop").await, Err(LoadError::Redirect(302)));
    assert!(other.requests().is_empty());
    assert_eq!(following.value("k:far").await, "other");
}

#[tokio::test]
async fn a_configured_proxy_is_used() {
    let (web, proxy) =
        (Web::start(|_| reply(200, "direct")).await, Web::start(|target| reply(200, target)).await);
    let rig = web.rig().tuned(&format!("proxy = '{}'", proxy.url));
    assert_eq!(rig.value("k:a").await, format!("{}/a", web.url));
}

#[tokio::test]
async fn a_request_on_a_new_connection_is_not_repeated() {
    let web = Web::start(|_| "").await;
    assert!(matches!(web.rig().load("k:a").await, Err(LoadError::Lost(_))));
    assert_eq!(web.targets(), ["/a"]);
}

#[tokio::test]
async fn secrets_are_sent_but_never_shown() {
    let web =
        Web::start(|target| if target.starts_with("/a") { reply(200, "") } else { "junk\r\n\r\n".into() })
            .await;
    let url = web.url.replace("://", "://app:hunter2@") + "/?token=hunter3";
    let rig = Rig::new(&url, "k:<name>", PATH).tuned(r#"headers.X-Key = "hunter4\n""#);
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

#[tokio::test]
async fn a_capture_makes_no_dot_segment_with_its_neighbours() {
    let web = Web::start(|_| reply(200, "")).await;
    let cases = [
        ("/u/<a><b>/x", "k:.:.", false),
        ("/u/<a>.<b>", "k:x/.:/y", false),
        ("/u/<a>%2E/<b>", "k:.:y", false),
        ("/u/<a>../<b>", "k:x/:y", false),
        ("/u/<a>.json?q=<b>", "k:.:../..", true),
        ("/u/../v/<a>/<b>", "k:x:y", true),
    ];
    for (path, key, is_sent) in cases {
        let result = Rig::new(&web.url, "k:<a>:<b>", &format!("path = '{path}'")).load(key).await;
        assert_eq!(result.err(), (!is_sent).then_some(LoadError::DotCapture), "{path} {key}");
    }
}

fn read_all(mut encoder: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoder.read_to_end(&mut bytes).unwrap();
    bytes
}

async fn load_coded(coding: &str, body: &[u8]) -> Result<Option<String>, LoadError> {
    let head =
        format!("HTTP/1.1 200 X\r\ncontent-encoding: {coding}\r\ncontent-length: {}\r\n\r\n", body.len());
    let answer = [head.as_bytes(), body].concat();
    let web = Web::start(move |_| answer.clone()).await;
    let result = web.rig().tuned("max_response_size = 5").load("k:a").await;
    assert_has(&web.requests()[0], "accept-encoding: gzip, deflate, br, zstd\r\n");
    result
}

#[tokio::test]
async fn a_compressed_body_is_decoded_and_then_measured() {
    let (hello, zstd) = (&b"hello"[..], |body: &[u8]| zstd::encode_all(body, 1).unwrap());
    let gzip = |body: &[u8]| read_all(GzEncoder::new(body, Compression::fast()));
    let cases = [
        ("identity", hello.to_vec()),
        ("gzip", [gzip(b"he"), gzip(b"llo")].concat()),
        ("deflate", read_all(ZlibEncoder::new(hello, Compression::fast()))),
        ("br", b"\x0b\x02\x80hello\x03".to_vec()),
        ("zstd", zstd(hello)),
    ];
    for (coding, body) in cases {
        assert_eq!(load_coded(coding, &body).await, Ok(Some("hello".into())), "{coding}");
        let cut = load_coded(coding, &body[..body.len() - 2]).await;
        assert!(coding == "identity" || matches!(cut, Err(LoadError::Coding(_))), "{coding}: {cut:?}");
    }
    assert_eq!(load_coded("zstd", &zstd(&[0; 1 << 20])).await, Err(LoadError::TooLarge(5)));
    assert_eq!(load_coded("gzip", &gzip(b"hello!")).await, Err(LoadError::TooLarge(5)));
    assert_has(&load_coded("compress", hello).await.unwrap_err().to_string(), "Content-Encoding `compress`");
}

#[tokio::test]
async fn a_redirected_post_keeps_its_body_unless_the_service_has_read_it() {
    let web = Web::start(|target| match target[1..].parse::<u16>() {
        Ok(status) => moved(status, "/there"),
        Err(_) => reply(200, ""),
    })
    .await;
    let rule = "method = 'POST'\npath = '/<status>'\nbody = '[<status>]'";
    let url = web.url.replace("://", "://app:hunter2@");
    let rig = Rig::new(&url, "k:<status:int>", rule).tuned("follow_redirects = true");
    for status in [301, 302, 303, 307, 308] {
        rig.value(&format!("k:{status}")).await;
        let request = web.requests().pop().unwrap();
        let (start, end) =
            if status == 303 { ("GET", "\r\n".into()) } else { ("POST", format!("[{status}]")) };
        assert!(request.starts_with(&format!("{start} /there ")) && request.ends_with(&end), "{request}");
        assert_has(&request, "authorization: Basic");
    }
}

#[tokio::test]
async fn a_pool_of_dead_connections_costs_no_load() {
    for method in ["GET", "POST"] {
        let web = Web::start(|_| reply(200, "v")).await;
        let rule = format!("{PATH}\nmethod = '{method}'");
        let rig = Rig::new(&web.url, "k:<name>", &rule).tuned("breaker_failures = 1");
        web.gate.send_replace(false);
        let open = async {
            until("each load has a connection", || web.requests().len() == 8).await;
            web.gate.send_replace(true);
        };
        tokio::join!(join_all(["k:a"; 8].map(|key| rig.value(key))), open);
        web.forget_connections();
        assert_eq!(rig.value("k:b").await, "v");
        assert_eq!(web.targets()[8..], ["/b", "/b"]);
        assert_eq!(join_all(["k:c"; 8].map(|key| rig.value(key))).await, ["v"; 8]);
    }
}
