//! What an HTTP response means: a value, absence or a failure.

use std::time::{Duration, SystemTime};

use reqwest::Response;
use reqwest::header::{DATE, HeaderMap, RETRY_AFTER};

use super::client::failure;
use super::coding;
use crate::origin::error::LoadError;

/// The longest pause that a service can ask for. One mistaken header must not stop all loads for a day.
const MAX_PAUSE: Duration = Duration::from_secs(60);

/// The decoded body, or `None` for absence.
pub async fn value(response: Response, max_size: usize) -> Result<Option<Vec<u8>>, LoadError> {
    match response.status().as_u16() {
        // The first promises an answer for later, and the second is only a part of one.
        status @ (202 | 206) => Err(LoadError::Status(status)),
        200..300 => body(response, max_size).await.map(Some),
        404 | 410 => Ok(None),
        status @ 300..400 => Err(LoadError::Redirect(status)),
        status @ (429 | 503) => Err(match pause(response.headers()) {
            Some(pause) => LoadError::RetryAfter { status, pause },
            None => LoadError::Status(status),
        }),
        status => Err(LoadError::Status(status)),
    }
}

async fn body(mut response: Response, max_size: usize) -> Result<Vec<u8>, LoadError> {
    let codings = coding::applied(response.headers())?;
    let limit = if codings.is_empty() { max_size } else { coding::coded_size(max_size) };
    let declared = response.content_length().unwrap_or(0);
    if declared > limit as u64 {
        return Err(LoadError::TooLarge(max_size));
    }
    let mut body = Vec::with_capacity(declared as usize);
    while let Some(chunk) = response.chunk().await.map_err(failure)? {
        if body.len() + chunk.len() > limit {
            return Err(LoadError::TooLarge(max_size));
        }
        body.extend_from_slice(&chunk);
    }
    if codings.is_empty() || body.is_empty() {
        return Ok(body);
    }
    // Megabytes take long enough to hold up the other loads of this thread.
    let decoding = tokio::task::spawn_blocking(move || coding::decode(body, &codings, max_size));
    decoding.await.unwrap_or_else(|_| Err(LoadError::Coding("the decoder stopped".into())))
}

/// What `Retry-After` asks for, in seconds or as a date.
fn pause(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let seconds = match text(RETRY_AFTER)?.parse() {
        Ok(seconds) => seconds,
        // The service's own clock is the better one to count from, since ours may differ.
        Err(_) => {
            date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(SystemTime::now)).ok()?.as_secs()
        }
    };
    (seconds > 0).then(|| Duration::from_secs(seconds).min(MAX_PAUSE))
}
