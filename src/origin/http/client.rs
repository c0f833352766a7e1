//! An HTTP client that does only what the configuration asks for.

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Client, Proxy, Url};
use rustls::RootCertStore;

use crate::config::{self, TlsError};
use crate::origin::SetupError;
use crate::origin::error::root_cause;

/// More than any sane service chains, and soon reached by a loop.
const MAX_REDIRECTS: usize = 5;

pub fn headers(config: &config::Origin) -> Result<HeaderMap, SetupError> {
    let header = |(name, value): &(String, config::Secret)| {
        let invalid = || SetupError::Header(name.clone());
        let mut value = HeaderValue::from_bytes(value.expose().trim().as_bytes()).map_err(|_| invalid())?;
        value.set_sensitive(true);
        Ok((HeaderName::try_from(name).map_err(|_| invalid())?, value))
    };
    config.headers.iter().map(header).collect()
}

pub fn build(config: &config::Origin, base: &Url, headers: HeaderMap) -> Result<Client, SetupError> {
    let proxy = config.proxy.as_ref().map(|proxy| proxy.expose());
    let needs_tls = base.scheme() == "https" || proxy.is_some_and(|proxy| proxy.starts_with("https:"));
    // Plain HTTP must work without a CA bundle, and need not hold one in memory.
    let mut tls = match (needs_tls || config.follow_redirects).then(|| config.tls.build()) {
        Some(Err(TlsError::NoSystemCas)) if !needs_tls => config.tls.build_trusting(RootCertStore::empty())?,
        Some(built) => built?,
        None => config.tls.build_trusting(RootCertStore::empty())?,
    };
    tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];

    let builder = Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("herdgate/", env!("CARGO_PKG_VERSION")))
        .redirect(if config.follow_redirects { redirects(base, !headers.is_empty()) } else { Policy::none() })
        .referer(false)
        .default_headers(headers)
        .connect_timeout(config.timeout * 2)
        .pool_max_idle_per_host(config.max_concurrency)
        .no_proxy();
    let builder = match proxy {
        Some(proxy) => builder.proxy(Proxy::all(proxy).map_err(|_| SetupError::Proxy)?),
        None => builder,
    };
    builder.build().map_err(|error| SetupError::Client(root_cause(&error)))
}

/// Configured headers would follow a redirect anywhere, so an origin that has them is never left.
fn redirects(base: &Url, has_headers: bool) -> Policy {
    let base = base.clone();
    Policy::custom(move |attempt| {
        let leaks = has_headers && attempt.url().origin() != base.origin();
        let was_secure = attempt.previous().last().is_some_and(|url| url.scheme() == "https");
        let downgrades = was_secure && attempt.url().scheme() != "https";
        if leaks || downgrades || attempt.previous().len() > MAX_REDIRECTS {
            attempt.stop()
        } else {
            attempt.follow()
        }
    })
}
