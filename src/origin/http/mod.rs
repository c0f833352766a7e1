//! HTTP and HTTPS origins.

mod client;
mod fill;
mod pointer;

use std::io::ErrorKind;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Response, Url};

use super::error::{causes, root_cause};
use super::{LoadError, SetupError};
use crate::config::{self, HttpRequest, Template};

const JSON: &str = "application/json";

pub struct Service {
    client: Client,
    base: Url,
    headers: HeaderMap,
    max_size: usize,
    /// Whether an earlier answer may have left a connection in the pool.
    pooled: AtomicBool,
}

impl Service {
    pub fn new(config: &config::Origin) -> Result<Self, SetupError> {
        let base = Url::parse(config.url.expose()).map_err(|cause| SetupError::Url(cause.to_string()))?;
        let headers = client::headers(config)?;
        let client = client::build(config, &base, headers.clone())?;
        Ok(Self { client, base, headers, max_size: config.max_response_size, pooled: AtomicBool::new(false) })
    }

    /// Any status will do: a service need not serve anything at its root.
    pub async fn verify(&self) -> Result<(), LoadError> {
        self.client.head(self.base.clone()).send().await.map(drop).map_err(failure)
    }

    pub fn url(&self, request: &HttpRequest, captures: &[String]) -> Result<Url, LoadError> {
        fill::url(&self.base, &request.path, captures)
    }

    pub async fn fetch(
        &self,
        request: &HttpRequest,
        url: Url,
        captures: &[String],
    ) -> Result<Option<Bytes>, LoadError> {
        let response = self.send(request, url, captures).await.map_err(failure)?;
        self.pooled.store(true, Relaxed);
        match response.status().as_u16() {
            200..300 => {}
            404 | 410 => return Ok(None),
            status @ 300..400 => return Err(LoadError::Redirect(status)),
            status => return Err(LoadError::Status(status)),
        }
        let body = self.read(response).await?;
        match &request.json_pointer {
            // A copy, so that a small part does not keep a large body alive.
            Some(path) => Ok(Some(Bytes::copy_from_slice(pointer::part(&body, path)?.as_bytes()))),
            None => Ok(Some(body.into())),
        }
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

    async fn send(&self, request: &HttpRequest, url: Url, captures: &[String]) -> reqwest::Result<Response> {
        let send = || {
            let builder =
                if request.post { self.client.post(url.clone()) } else { self.client.get(url.clone()) };
            match self.body(request, captures) {
                Some(body) if self.headers.contains_key(CONTENT_TYPE) => builder.body(body),
                Some(body) => builder.header(CONTENT_TYPE, HeaderValue::from_static(JSON)).body(body),
                // Some servers refuse a POST that states no length.
                None if request.post => builder.header(reqwest::header::CONTENT_LENGTH, 0),
                None => builder,
            }
            .send()
        };
        match send().await {
            // The server closed an idle connection just as it was reused. A POST is not known to be repeatable.
            Err(error) if !request.post && hung_up(&error) && self.pooled.swap(false, Relaxed) => {
                send().await
            }
            result => result,
        }
    }

    async fn read(&self, mut response: Response) -> Result<Vec<u8>, LoadError> {
        if response.content_length().is_some_and(|length| length > self.max_size as u64) {
            return Err(LoadError::TooLarge(self.max_size));
        }
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(failure)? {
            if body.len() + chunk.len() > self.max_size {
                return Err(LoadError::TooLarge(self.max_size));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}

fn hung_up(error: &reqwest::Error) -> bool {
    let reset = |io: &std::io::Error| matches!(io.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe);
    !error.is_connect()
        && causes(error).any(|cause| {
            cause.downcast_ref().is_some_and(hyper::Error::is_incomplete_message)
                || cause.downcast_ref().is_some_and(reset)
        })
}

fn failure(error: reqwest::Error) -> LoadError {
    let error = error.without_url();
    if error.is_builder() {
        LoadError::BadUrl
    } else if error.is_connect() {
        LoadError::Connect(root_cause(&error))
    } else {
        LoadError::Lost(root_cause(&error))
    }
}
