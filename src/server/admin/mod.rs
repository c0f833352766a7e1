//! The admin port: metrics, probes and the status page. Nothing here changes the proxy.

mod chart;
mod history;
mod page;
mod rule_card;
#[cfg(test)]
mod tests;
mod text;
mod verdict;

use std::collections::{HashSet, VecDeque};
use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time;

use self::history::History;
use self::page::Page;
use self::verdict::{Advice, Verdict};
use crate::telemetry::{Metrics, logs_keys};

/// Ample for scrapers, probes and a few browsers, and a small share of the process's file descriptors.
const MAX_CONNECTIONS: usize = 64;
/// For the request and its response together. Prometheus gives up on a scrape after as long.
const DEADLINE: Duration = Duration::from_secs(10);
/// Room for a browser's cookies, which other services on the same host may have set.
const MAX_REQUEST_HEAD: usize = 64 * 1024;
/// Keeps a lasting failure to accept, such as having no file descriptors, from spinning.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// A rule that has matched no read for so many steps, a minute, while clients are connected is likely to be wrong.
const QUIET_STEPS: usize = 12;

const PLAIN: &str = "text/plain; charset=utf-8";

/// Says why the proxy should get no traffic, if it should not.
type Readiness = Arc<dyn Fn() -> Result<(), String> + Send + Sync>;

pub struct Admin {
    metrics: Arc<Metrics>,
    readiness: Readiness,
    history: Mutex<History>,
}

impl Admin {
    /// Begins to watch the rules, which goes on whether or not there is a port to serve.
    pub fn start(metrics: Arc<Metrics>, readiness: Readiness) -> Arc<Self> {
        let admin = Arc::new(Self { metrics, readiness, history: Mutex::default() });
        tokio::spawn(admin.clone().watch());
        admin
    }

    /// Keeps the history, and logs each piece of advice once for each rule.
    ///
    /// Advice must hold at two steps in a row, since a slow build looks like one that never ends until it is written.
    async fn watch(self: Arc<Self>) {
        let (mut logged, mut held) = (HashSet::new(), HashSet::new());
        loop {
            time::sleep(history::STEP).await;
            let mut history = self.history.lock();
            history.sample(&self.metrics);
            let held_before = std::mem::take(&mut held);
            for (name, rule) in self.metrics.rules() {
                let (counts, steps) = history.recent(&name, &rule);
                let is_settled = steps.len() > QUIET_STEPS && self.metrics.clients.get() > 0;
                for Advice { text, example_key } in Verdict::of(&rule, &counts).1 {
                    let subject = (name.clone(), text);
                    held.insert(subject.clone());
                    if (is_settled || example_key.is_some())
                        && held_before.contains(&subject)
                        && logged.insert(subject)
                    {
                        let key = example_key.filter(|_| logs_keys());
                        tracing::warn!(rule = name, key, "a rule could help more. {text}");
                    }
                }
            }
        }
    }

    /// Serves until it is dropped, which also closes its connections.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let (mut tasks, mut open) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
        loop {
            tokio::select! {
                Some(_) = tasks.join_next() => {}
                accepted = listener.accept() => match accepted {
                    Ok((stream, peer)) => {
                        open.retain(|task| !task.is_finished());
                        // The oldest makes way, so that idle connections cannot lock a probe out.
                        if open.len() == MAX_CONNECTIONS && let Some(oldest) = open.pop_front() {
                            oldest.abort();
                        }
                        open.push_back(tasks.spawn(self.clone().converse(stream, peer.ip())));
                    }
                    Err(error) => {
                        tracing::warn!(%error, "cannot accept a connection on the admin port");
                        time::sleep(ACCEPT_PAUSE).await;
                    }
                }
            }
        }
    }

    async fn converse(self: Arc<Self>, stream: TcpStream, peer: IpAddr) {
        let Ok(own) = stream.local_addr() else { return };
        let service = service_fn(|request: Request<_>| {
            let shows_keys = logs_keys() && is_from_this_host(peer, own.ip(), request.headers());
            std::future::ready(Ok::<_, Infallible>(self.respond(
                request.method(),
                request.uri().path(),
                shows_keys,
            )))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(MAX_REQUEST_HEAD)
            .serve_connection(TokioIo::new(stream), service);
        if let Ok(Err(error)) = time::timeout(DEADLINE, connection).await {
            tracing::debug!(%error, "an admin request failed");
        }
    }

    fn respond(&self, method: &Method, path: &str, shows_keys: bool) -> Response<String> {
        let (status, content_type, body) = match path {
            _ if ![Method::GET, Method::HEAD].contains(method) => {
                (StatusCode::METHOD_NOT_ALLOWED, PLAIN, "the admin port is read-only\n".to_owned())
            }
            "/" => (StatusCode::OK, "text/html; charset=utf-8", self.page(shows_keys)),
            "/metrics" => (StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", self.metrics.encode()),
            "/healthz" => (StatusCode::OK, PLAIN, "ok\n".to_owned()),
            "/readyz" => match (self.readiness)() {
                Ok(()) => (StatusCode::OK, PLAIN, "ready\n".to_owned()),
                Err(cause) => (StatusCode::SERVICE_UNAVAILABLE, PLAIN, cause + "\n"),
            },
            _ => (StatusCode::NOT_FOUND, PLAIN, "try /, /metrics, /healthz or /readyz\n".to_owned()),
        };
        Response::builder()
            .status(status)
            .header(CONTENT_TYPE, content_type)
            .header(ALLOW, "GET, HEAD")
            .header(CACHE_CONTROL, "no-store")
            .header(X_CONTENT_TYPE_OPTIONS, "nosniff")
            .header(CONTENT_SECURITY_POLICY, "default-src 'none'; style-src 'unsafe-inline'; img-src data:")
            .body(body)
            .expect("the headers are constants")
    }

    fn page(&self, shows_keys: bool) -> String {
        let readiness = (self.readiness)();
        Page { metrics: &self.metrics, readiness, history: &self.history.lock(), shows_keys }.to_string()
    }
}

/// A web server or a service mesh on this host passes on the requests of others, and says so in a header.
fn is_from_this_host(peer: IpAddr, own: IpAddr, headers: &HeaderMap) -> bool {
    let tells_of_forwarding = |name: &str| name.contains("forwarded") || ["via", "x-real-ip"].contains(&name);
    (peer == own || peer.to_canonical().is_loopback())
        && !headers.keys().any(|name| tells_of_forwarding(name.as_str()))
}
