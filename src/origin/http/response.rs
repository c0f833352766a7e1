//! What an HTTP response means: a value, absence or a failure.

use std::io::Read;
use std::time::{Duration, SystemTime};

use flate2::read::MultiGzDecoder;
use reqwest::Response;
use reqwest::header::{CONTENT_ENCODING, DATE, HeaderMap, RETRY_AFTER};

use super::client::failure;
use crate::origin::error::{LoadError, one_line, root_cause};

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

async fn body(response: Response, max_size: usize) -> Result<Vec<u8>, LoadError> {
    // The client removes the header of a coding that it undoes.
    let codings = response.headers().get_all(CONTENT_ENCODING).into_iter();
    let names: Vec<_> = codings.map(|name| String::from_utf8_lossy(name.as_bytes()).to_lowercase()).collect();
    let body = match &*names.join(", ") {
        "" | "identity" => read(response, max_size).await?,
        // Data that does not compress grows a little.
        "gzip" | "x-gzip" => match read(response, max_size + max_size / 100 + 1024).await? {
            Some(coded) if !coded.is_empty() => gunzip(&coded, max_size)?,
            other => other,
        },
        name => return Err(LoadError::Coding(one_line(format!("unknown Content-Encoding `{name}`")))),
    };
    body.ok_or(LoadError::TooLarge(max_size))
}

/// `None` as soon as the body is known to be over `limit`.
async fn read(mut response: Response, limit: usize) -> Result<Option<Vec<u8>>, LoadError> {
    let declared = response.content_length().unwrap_or(0);
    if declared > limit as u64 {
        return Ok(None);
    }
    let mut body = Vec::with_capacity(declared as usize);
    while let Some(chunk) = response.chunk().await.map_err(failure)? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}

/// A gzip body may be several streams in a row. reqwest would stop after the first, and a part would be cached.
fn gunzip(coded: &[u8], limit: usize) -> Result<Option<Vec<u8>>, LoadError> {
    let mut body = Vec::new();
    let size = MultiGzDecoder::new(coded).take(limit as u64 + 1).read_to_end(&mut body);
    Ok((size.map_err(|cause| LoadError::Coding(root_cause(&cause)))? <= limit).then_some(body))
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
