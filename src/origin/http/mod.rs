//! HTTP and HTTPS origins.

mod client;
mod fill;
mod pointer;
mod redirect;
mod response;

use bytes::Bytes;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Response, Url};

use self::client::Client;
use self::redirect::{Hop, MAX_REDIRECTS};
use super::error::{LoadError, SetupError};
use super::limits::RuleLimits;
use super::trace::TraceId;
use crate::config::{self, HttpRequest, Template};

const JSON: &str = "application/json";

pub struct Service {
    client: Client,
    base: Url,
    headers: HeaderMap,
    max_redirects: usize,
    max_size: usize,
}

impl Service {
    pub fn new(config: &config::Origin) -> Result<Self, SetupError> {
        let base = Url::parse(config.url.expose()).map_err(|cause| SetupError::Url(cause.to_string()))?;
        Ok(Self {
            client: Client::new(config, &base)?,
            base,
            headers: config.headers.clone(),
            max_redirects: if config.follow_redirects { MAX_REDIRECTS } else { 0 },
            max_size: config.max_response_size,
        })
    }

    /// Any status will do, since a service need not serve anything at its root.
    pub async fn verify(&self) -> Result<(), LoadError> {
        self.client.send(|client| client.head(self.base.clone()).build()).await.map(drop)
    }

    pub fn url(&self, request: &HttpRequest, captures: &[String]) -> Result<Url, LoadError> {
        fill::url(&self.base, &request.path, captures)
    }

    pub async fn fetch(
        &self,
        request: &HttpRequest,
        url: Url,
        captures: &[String],
        (trace, limits): (TraceId, &RuleLimits),
    ) -> Result<Option<Bytes>, LoadError> {
        let body = self.body(request, captures).map(Bytes::from);
        let mut hop = Hop { url, post: request.post };
        let mut response = self.send(&hop, body.as_ref(), trace).await?;
        for _ in 0..self.max_redirects {
            let Some(next) = hop.next(&response, !self.headers.is_empty()) else { break };
            hop = next;
            response = self.send(&hop, body.as_ref().filter(|_| hop.post == request.post), trace).await?;
        }
        let _room =
            limits.room_for(response.content_length().filter(|size| *size <= self.max_size as u64)).await;
        let Some(value) = response::value(response, self.max_size).await? else { return Ok(None) };
        Ok(Some(match &request.json_pointer {
            // This is a copy, so that a small part does not keep a large body alive.
            Some(path) => Bytes::copy_from_slice(pointer::part(&value, path)?.as_bytes()),
            None => value.into(),
        }))
    }

    pub fn describe(&self, request: &HttpRequest, captures: &[String]) -> Result<String, LoadError> {
        let mut base = self.base.clone();
        if base.password().is_some() {
            let _ = base.set_password(Some("***"));
        } else if !base.username().is_empty() {
            // A name without a password is a token.
            let _ = base.set_username("***");
        }
        if base.query().is_some() {
            base.query_pairs_mut()
                .clear()
                .extend_pairs(self.base.query_pairs().map(|(name, _)| (name, "***")));
        }
        let (path, body) = (request.path.concealed(), request.body.as_ref().map(Template::concealed));
        let request = &HttpRequest { path, body, ..request.clone() };
        let method = if request.post { "POST" } else { "GET" };
        let mut lines = vec![format!("{method} {}", fill::url(&base, &request.path, captures)?)];
        lines.extend(self.headers.keys().map(|name| format!("{name}: ***")));
        lines.extend(self.body(request, captures));
        Ok(lines.join("\n"))
    }

    fn body(&self, request: &HttpRequest, captures: &[String]) -> Option<String> {
        let content_type = self.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
        request.body.as_ref().map(|body| fill::body(body, content_type.unwrap_or(JSON), captures))
    }

    async fn send(&self, hop: &Hop, body: Option<&Bytes>, trace: TraceId) -> Result<Response, LoadError> {
        let build = |client: &reqwest::Client| {
            let builder = if hop.post { client.post(hop.url.clone()) } else { client.get(hop.url.clone()) };
            let builder = builder.header("traceparent", trace.traceparent());
            match body.cloned() {
                Some(body) if self.headers.contains_key(CONTENT_TYPE) => builder.body(body),
                Some(body) => builder.header(CONTENT_TYPE, HeaderValue::from_static(JSON)).body(body),
                // Some servers refuse a POST that states no length.
                None if hop.post => builder.header(CONTENT_LENGTH, 0),
                None => builder,
            }
            .build()
        };
        self.client.send(build).await
    }
}
