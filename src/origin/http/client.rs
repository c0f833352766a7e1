//! An HTTP client that does only what the configuration asks for.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use reqwest::header::{ACCEPT_ENCODING, HeaderMap, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Proxy, Request, Response, Url};

use crate::config::{self, TlsError};
use crate::origin::error::{LoadError, SetupError, causes, root_cause};
use crate::origin::timing::connect_timeout;

const CODINGS: HeaderValue = HeaderValue::from_static("gzip, deflate, br, zstd");

pub struct Client {
    pooled: reqwest::Client,
    /// Keeps no connections, so each of its requests gets a new one.
    fresh: reqwest::Client,
    /// Whether an earlier answer may have left a connection in the pool.
    has_answered: AtomicBool,
}

impl Client {
    pub fn new(config: &config::Origin, base: &Url) -> Result<Self, SetupError> {
        let tls = tls(config, base)?;
        let build = |idle_connections| {
            let builder = reqwest::Client::builder()
                .tls_backend_preconfigured(tls.clone())
                .user_agent(concat!("herdgate/", env!("CARGO_PKG_VERSION")))
                .default_headers(HeaderMap::from_iter([(ACCEPT_ENCODING, CODINGS)]))
                .default_headers(config.headers.clone())
                .redirect(Policy::none())
                .connect_timeout(connect_timeout(config))
                .pool_max_idle_per_host(idle_connections)
                .no_proxy();
            let builder = match &config.proxy {
                Some(proxy) => builder.proxy(Proxy::all(proxy.expose()).map_err(|_| SetupError::Proxy)?),
                None => builder,
            };
            builder.build().map_err(|error| SetupError::Client(root_cause(&error)))
        };
        Ok(Self {
            pooled: build(config.max_concurrency)?,
            fresh: build(0)?,
            has_answered: AtomicBool::new(false),
        })
    }

    /// Sends the request that `build` makes, and once more if a kept-alive connection turns out to be dead.
    ///
    /// A POST is repeated too, since a load only reads, and the next miss would send it again anyway.
    pub async fn send(
        &self,
        build: impl Fn(&reqwest::Client) -> reqwest::Result<Request>,
    ) -> Result<Response, LoadError> {
        let may_reuse = self.has_answered.load(Relaxed);
        let result = match self.pooled.execute(build(&self.pooled).map_err(failure)?).await {
            // Whatever ended this connection has probably ended the rest of the pool too.
            Err(error) if may_reuse && hung_up(&error) => {
                self.fresh.execute(build(&self.fresh).map_err(failure)?).await
            }
            result => result,
        };
        result.inspect(|_| self.has_answered.store(true, Relaxed)).map_err(failure)
    }
}

fn tls(config: &config::Origin, base: &Url) -> Result<rustls::ClientConfig, TlsError> {
    let is_secure_proxy = config.proxy.as_ref().is_some_and(|proxy| proxy.expose().starts_with("https:"));
    let needs_tls = base.scheme() == "https" || is_secure_proxy;
    // Plain HTTP must work without a CA bundle, and need not hold one in memory.
    let mut tls = match (needs_tls || config.follow_redirects).then(|| config.tls.build()) {
        Some(Err(TlsError::NoSystemCas)) if !needs_tls => config.tls.build_trusting_nobody()?,
        Some(built) => built?,
        None => config.tls.build_trusting_nobody()?,
    };
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(tls)
}

/// Whether a connection that was open ended before any answer, in HTTP/1.1 or HTTP/2, with or without TLS.
fn hung_up(error: &reqwest::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    let is_closed =
        |error: &hyper::Error| error.is_incomplete_message() || error.is_canceled() || error.is_closed();
    let is_reset = |error: &std::io::Error| {
        matches!(error.kind(), ConnectionReset | ConnectionAborted | BrokenPipe | UnexpectedEof)
    };
    !error.is_connect()
        && causes(error).any(|cause| {
            cause.downcast_ref().is_some_and(is_closed) || cause.downcast_ref().is_some_and(is_reset)
        })
}

pub fn failure(error: reqwest::Error) -> LoadError {
    let error = error.without_url();
    if error.is_builder() {
        LoadError::BadUrl
    } else if error.is_connect() && error.is_timeout() {
        LoadError::Connect("timed out".into())
    } else if error.is_connect() {
        LoadError::Connect(root_cause(&error))
    } else if error.is_decode() && !causes(&error).any(|cause| cause.is::<hyper::Error>()) {
        LoadError::Coding(root_cause(&error))
    } else {
        LoadError::Lost(root_cause(&error))
    }
}
