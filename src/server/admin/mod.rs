//! The admin port: metrics, probes and the status page. Nothing here changes the proxy.

mod chart;
mod history;
mod page;
mod rule_card;
#[cfg(test)]
mod tests;
mod text;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{self, MissedTickBehavior};

use self::history::History;
use self::page::Page;
use crate::telemetry::Metrics;

/// Ample for scrapers, probes and a few browsers, and a small share of the process's file descriptors.
const MAX_CONNECTIONS: usize = 64;
/// For the request and its response together. Prometheus gives up on a scrape after as long.
const DEADLINE: Duration = Duration::from_secs(10);
/// Room for a browser's cookies, which other services on the same host may have set.
const MAX_REQUEST_HEAD: usize = 64 * 1024;
/// Keeps a lasting failure to accept, such as having no file descriptors, from spinning.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

const PLAIN: &str = "text/plain; charset=utf-8";

/// Says why the proxy should get no traffic, if it should not.
type Readiness = Arc<dyn Fn() -> Result<(), String> + Send + Sync>;

struct Admin {
    metrics: Arc<Metrics>,
    readiness: Readiness,
    history: Mutex<History>,
}

/// Serves until it is dropped, which also closes its connections.
pub async fn serve(listener: TcpListener, metrics: Arc<Metrics>, readiness: Readiness) {
    let admin = Arc::new(Admin { metrics, readiness, history: Mutex::default() });
    let mut ticks = time::interval_at(time::Instant::now() + history::STEP, history::STEP);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut tasks, mut open) = (JoinSet::new(), VecDeque::<AbortHandle>::new());
    loop {
        tokio::select! {
            _ = ticks.tick() => admin.history.lock().sample(&admin.metrics),
            Some(_) = tasks.join_next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => {
                    open.retain(|task| !task.is_finished());
                    // The oldest makes way, so that idle connections cannot lock a probe out.
                    if open.len() == MAX_CONNECTIONS && let Some(oldest) = open.pop_front() {
                        oldest.abort();
                    }
                    open.push_back(tasks.spawn(admin.clone().converse(stream)));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection on the admin port");
                    time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}

impl Admin {
    async fn converse(self: Arc<Self>, stream: TcpStream) {
        let service = service_fn(|request| {
            std::future::ready(Ok::<_, Infallible>(self.respond(request.method(), request.uri().path())))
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

    fn respond(&self, method: &Method, path: &str) -> Response<String> {
        let (status, content_type, body) = match path {
            _ if ![Method::GET, Method::HEAD].contains(method) => {
                (StatusCode::METHOD_NOT_ALLOWED, PLAIN, "the admin port is read-only\n".to_owned())
            }
            "/" => (StatusCode::OK, "text/html; charset=utf-8", self.page()),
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

    fn page(&self) -> String {
        let readiness = (self.readiness)();
        Page { metrics: &self.metrics, readiness, history: &self.history.lock() }.to_string()
    }
}
