//! Puts captures into URLs and bodies, where they must stay text.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::Url;

use crate::config::{Part, Template};
use crate::origin::error::LoadError;

/// All but RFC 3986's unreserved characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// The `http` crate's limit.
const MAX_URL_LEN: usize = 65_534;

/// `path` goes after the base's own path, and its query before the base's own query.
pub fn url(base: &Url, path: &Template, captures: &[String]) -> Result<Url, LoadError> {
    if makes_dot_segment(path, captures) {
        return Err(LoadError::DotCapture);
    }
    let filled = fill(path, captures, percent_encoded);
    let (path, query) = filled.split_once('?').map_or((&*filled, None), |(path, query)| (path, Some(query)));
    let mut url = base.clone();
    if !path.is_empty() {
        let relative = path.strip_prefix('/').unwrap_or(path);
        url.set_path(&format!("{}/{relative}", base.path().trim_end_matches('/')));
    }
    let queries: Vec<_> = query.into_iter().chain(base.query()).collect();
    url.set_query((!queries.is_empty()).then(|| queries.join("&")).as_deref());
    if url.as_str().len() > MAX_URL_LEN { Err(LoadError::BadUrl) } else { Ok(url) }
}

/// Whether a capture has a hand in a segment `.` or `..`, which would lead out of the rule's path.
///
/// Encoding does not help: nginx decodes `%2F` before it resolves dots, IIS takes a backslash for a slash, and
/// Tomcat drops what follows a `;` in a segment.
fn makes_dot_segment(path: &Template, captures: &[String]) -> bool {
    // The decoded path, with whether each byte came from a capture.
    let mut bytes: Vec<(u8, bool)> = Vec::new();
    for part in path.parts() {
        match part {
            Part::Capture(at) => bytes.extend(captures[*at].bytes().map(|byte| (byte, true))),
            Part::Text(text) => {
                let before_query = text.split('?').next().unwrap_or_default();
                bytes.extend(percent_decode_str(before_query).map(|byte| (byte, false)));
                if before_query.len() < text.len() {
                    break;
                }
            }
        }
    }
    let is_slash = |(byte, _): &(u8, bool)| matches!(byte, b'/' | b'\\');
    let mut follows_captured_slash = false;
    bytes.split_inclusive(is_slash).any(|segment| {
        let ends_name = |entry: &(u8, bool)| is_slash(entry) || entry.0 == b';';
        let name = segment.split(ends_name).next().unwrap_or_default();
        let is_dots = matches!(name, [(b'.', _)] | [(b'.', _), (b'.', _)]);
        let is_captured = follows_captured_slash || segment.iter().any(|(_, captured)| *captured);
        follows_captured_slash = segment.last().is_some_and(|(_, captured)| *captured);
        is_dots && is_captured
    })
}

pub fn body(body: &Template, content_type: &str, captures: &[String]) -> String {
    let content_type = content_type.to_ascii_lowercase();
    if content_type.contains("x-www-form-urlencoded") {
        return fill(body, captures, percent_encoded);
    }
    if content_type.contains("xml") {
        let entity = |c: char| if "<>&\"'".contains(c) { format!("&#{};", c as u32) } else { c.into() };
        return fill(body, captures, |capture| capture.chars().map(entity).collect());
    }
    fill(body, captures, |capture| {
        let quoted = serde_json::Value::from(capture).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    })
}

fn fill(template: &Template, captures: &[String], escape: impl Fn(&str) -> String) -> String {
    template.parts().iter().fold(String::new(), |text, part| match part {
        Part::Text(literal) => text + literal,
        Part::Capture(at) => text + &escape(&captures[*at]),
    })
}

fn percent_encoded(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}
