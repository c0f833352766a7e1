//! The line that an error quotes, with whatever may be a secret masked.
//!
//! The file may not parse and a secret's key may be misspelt, so text is shown only where it is known to be
//! harmless.

use std::ops::Range;

use super::schema::Key;

/// How much of some text may be shown.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Show {
    All,
    /// All but a URL's credentials and parameters.
    Address,
    Nothing,
}

impl Show {
    pub fn of(key: &Key) -> Self {
        if key.holds_secret() {
            Self::Nothing
        } else if key.is_url() {
            Self::Address
        } else {
            Self::All
        }
    }
}

pub struct Excerpt {
    pub line_number: usize,
    pub line: String,
    pub span: Range<usize>,
}

impl Excerpt {
    /// `show` is what the caller knows of the text in `span`; the rest of the line is judged by its key.
    pub fn new(text: &str, span: Range<usize>, show: Show) -> Self {
        let around = line_around(text, span.start);
        let source = &text[around.clone()];
        let start = span.start.clamp(around.start, around.end) - around.start;
        let end = span.end.clamp(span.start, around.end.max(span.start)).min(around.end) - around.start;
        let section = text[..around.start].lines().rev().find(|line| line.trim_start().starts_with('['));
        let (value_start, value_show) = judge(source, section.is_some_and(names_headers));

        let mut shown = vec![false; source.len()];
        shown[..value_start].fill(true);
        reveal(&mut shown[value_start..], &source[value_start..], value_show);
        if let Some(inside) = source.get(start..end) {
            reveal(&mut shown[start..end], inside, show);
        }
        let comment = source.match_indices(" #").map(|(at, _)| at).find(|&at| at >= end);

        let (mut line, mut span, mut masking) = (String::new(), 0..0, false);
        for (at, c) in source[..comment.unwrap_or(source.len())].char_indices() {
            if shown[at] {
                line.push(c);
            } else if !masking {
                line.push_str("***");
            }
            masking = !shown[at];
            if at <= start {
                span.start = line.len() - if masking { "***".len() } else { c.len_utf8() };
            }
            if at < end.max(start + 1) {
                span.end = line.len();
            }
        }
        Self { line_number: line_number(text.as_bytes(), around.start), line, span }
    }
}

pub fn line_number(text: &[u8], offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &text[..offset.min(text.len())]).count()
}

/// The line that holds `offset`, or the last line for the very end of the file.
pub fn line_around(text: &str, offset: usize) -> Range<usize> {
    let offset = text.floor_char_boundary(offset.min(text.trim_end_matches('\n').len()));
    let start = text[..offset].rfind(['\n', '\r']).map_or(0, |at| at + 1);
    start..text[offset..].find(['\n', '\r']).map_or(text.len(), |at| offset + at)
}

/// Where the line's value begins, and how much of it may be shown.
fn judge(line: &str, in_headers: bool) -> (usize, Show) {
    if line.trim_start().starts_with('[') {
        return (0, Show::Address);
    }
    let in_key = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.');
    let key_start = line.len() - line.trim_start().len();
    let key_end = line[key_start..].find(|c| !in_key(c)).map_or(line.len(), |at| key_start + at);
    let (key, rest) = (&line[key_start..key_end], &line[key_end..]);
    let value = rest.trim_start().strip_prefix(['=', ':']).map(str::trim_start);
    let value_start = line.len() - value.unwrap_or(rest.trim_start()).len();
    let name = key.rsplit('.').next().unwrap_or(key);
    match Key::all().into_iter().find(|(_, known)| known.name() == name) {
        // Another key may follow on the same line.
        Some((_, known)) if Show::of(&known) == Show::All && rest.to_lowercase().contains("passw") => {
            (value_start, Show::Nothing)
        }
        Some((_, known)) if !in_headers && !names_headers(line) => (value_start, Show::of(&known)),
        // A bare word, or one that ends in base64's padding, could be a secret that slipped onto its own line.
        _ if value.is_none_or(|value| value.trim_matches(['=', '"', '\'']).is_empty()) => {
            (key_start, Show::Nothing)
        }
        _ => (value_start, Show::Nothing),
    }
}

fn names_headers(text: &str) -> bool {
    text.to_lowercase().contains("header")
}

/// Marks the bytes of `text` that may be shown.
fn reveal(shown: &mut [bool], text: &str, show: Show) {
    if show == Show::Nothing {
        return;
    }
    shown.fill(true);
    let after_scheme = text.find("://").map(|at| at + "://".len());
    if show == Show::All && after_scheme.is_none() {
        return;
    }
    let start = after_scheme.unwrap_or(0);
    if let Some(at) = text.rfind('@').filter(|&at| at > start) {
        shown[start..at].fill(false);
    }
    if let Some(at) = text[start..].find(['?', '=']) {
        shown[start + at + 1..].fill(false);
    }
}
