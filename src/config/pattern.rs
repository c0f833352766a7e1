//! Key patterns such as `cache:shop:<id:int>`.
//!
//! Imports nothing from the crate, so that a fuzz target can compile it alone.

use std::fmt;

/// Lets a match keep its state on the stack; real keys have a handful of parts.
const MAX_CAPTURES: usize = 16;
/// The length of a hyphenated UUID.
const UUID_LEN: usize = 36;
/// The magnitudes of `u64::MAX` and `i64::MIN`, the ends of what `int` accepts.
const MAX_POSITIVE: &[u8] = b"18446744073709551615";
const MAX_NEGATIVE: &[u8] = b"9223372036854775808";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pattern {
    source: String,
    /// One before each capture and one after the last. Only the outer two can be empty.
    literals: Vec<Vec<u8>>,
    captures: Vec<Capture>,
    has_text: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Capture {
    pub name: String,
    pub kind: CaptureKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CaptureKind {
    Text,
    Int,
    Uuid,
    Rest,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PatternError {
    #[error("a pattern cannot be empty")]
    Empty,
    #[error("a `<` is never closed; write a capture as `<name>` and a literal `<` as `<<`")]
    Unclosed,
    #[error("`<{0}>` is not a capture; a name has letters, digits and `_`, and does not begin with a digit")]
    BadName(String),
    #[error("unknown capture type `{0}`; expected `int`, `uuid`, `rest`, or no type for text")]
    UnknownKind(String),
    #[error("two captures are named `{0}`")]
    Duplicate(String),
    #[error("nothing tells where `<{0}>` ends; put a separator such as `:` after it")]
    NoSeparator(String),
    #[error("a pattern has at most {MAX_CAPTURES} captures")]
    TooMany,
}

impl Pattern {
    pub fn parse(source: &str) -> Result<Self, PatternError> {
        if source.is_empty() {
            return Err(PatternError::Empty);
        }
        let (mut literals, mut captures) = (Vec::new(), Vec::<Capture>::new());
        let (mut literal, mut rest) = (Vec::new(), source);
        while let Some((before, after)) = rest.split_once('<') {
            literal.extend_from_slice(before.as_bytes());
            if let Some(after) = after.strip_prefix('<') {
                literal.push(b'<');
                rest = after;
                continue;
            }
            let (inside, after) = after.split_once('>').ok_or(PatternError::Unclosed)?;
            let capture = Capture::parse(inside)?;
            if captures.iter().any(|other| other.name == capture.name) {
                return Err(PatternError::Duplicate(capture.name));
            }
            let runs_on = (after.starts_with('<') && !after.starts_with("<<"))
                || (capture.kind == CaptureKind::Int && after.starts_with(|c: char| c.is_ascii_digit()));
            if runs_on {
                return Err(PatternError::NoSeparator(capture.name));
            }
            if captures.len() == MAX_CAPTURES {
                return Err(PatternError::TooMany);
            }
            literals.push(std::mem::take(&mut literal));
            captures.push(capture);
            rest = after;
        }
        literal.extend_from_slice(rest.as_bytes());
        literals.push(literal);
        let has_text = captures.iter().any(|capture| capture.kind.is_text());
        Ok(Self { source: source.to_owned(), literals, captures, has_text })
    }

    /// What every matching key begins with.
    pub fn prefix(&self) -> &[u8] {
        &self.literals[0]
    }

    /// The text before each capture, then the text after the last.
    pub fn literals(&self) -> &[Vec<u8>] {
        &self.literals
    }

    pub fn captures(&self) -> &[Capture] {
        &self.captures
    }

    #[inline]
    pub fn matches(&self, key: &[u8]) -> bool {
        key.starts_with(self.prefix()) && self.locate(key, &mut [usize::MAX; MAX_CAPTURES])
    }

    /// The captured values, in order. Where a key can be split in several ways, earlier captures take the most.
    pub fn extract(&self, key: &[u8]) -> Option<Vec<String>> {
        let mut starts = [usize::MAX; MAX_CAPTURES];
        if !key.starts_with(self.prefix()) || !self.locate(key, &mut starts) {
            return None;
        }
        let count = self.captures.len();
        (0..count)
            .map(|i| {
                let next = if i + 1 < count { starts[i + 1] } else { key.len() };
                String::from_utf8(key[starts[i]..next - self.literals[i + 1].len()].to_vec()).ok()
            })
            .collect()
    }

    /// The key for these values, unless it would be read back as other values or not match at all.
    pub fn render(&self, values: &[String]) -> Option<Vec<u8>> {
        let key = self.fill(values.iter().map(String::as_str));
        (self.extract(&key)? == values).then_some(key)
    }

    /// Joins the literals with `values`, unchecked.
    pub fn fill<'a>(&self, values: impl Iterator<Item = &'a str>) -> Vec<u8> {
        let mut key = self.prefix().to_vec();
        for (value, literal) in values.zip(&self.literals[1..]) {
            key.extend_from_slice(value.as_bytes());
            key.extend_from_slice(literal);
        }
        key
    }

    /// Finds where each capture starts in a key that is known to have the prefix.
    fn locate(&self, key: &[u8], starts: &mut [usize; MAX_CAPTURES]) -> bool {
        let start = self.prefix().len();
        if self.captures.is_empty() {
            return key.len() == start;
        }
        let suffix = &self.literals[self.captures.len()];
        let body = if suffix.is_empty() { Some(key) } else { key.strip_suffix(suffix.as_slice()) };
        // Literals are whole characters, so the captures are UTF-8 exactly when the key is.
        body.is_some_and(|body| start < body.len() && self.search(body, 0, start, starts))
            && (!self.has_text || key.is_ascii() || str::from_utf8(key).is_ok())
    }

    /// Matches capture `index` and all that follows it against `body[start..]`.
    ///
    /// Longer values are tried first, so a capture is retried only from ever earlier starts, and every end
    /// past its previous start has already failed. Stopping there keeps the search linear in the key.
    fn search(&self, body: &[u8], index: usize, start: usize, starts: &mut [usize; MAX_CAPTURES]) -> bool {
        let kind = self.captures[index].kind;
        let previous = std::mem::replace(&mut starts[index], start);
        let last = index + 1 == self.captures.len();
        let mut follows = |end: usize| {
            let literal = &self.literals[index + 1];
            body[end..].starts_with(literal) && self.search(body, index + 1, end + literal.len(), starts)
        };
        if !kind.is_text() {
            let len = kind.longest(&body[start..]);
            return len > 0 && if last { start + len == body.len() } else { follows(start + len) };
        }
        let end = start + kind.longest(&body[start..previous.min(body.len())]);
        if last {
            return start < end && end == body.len();
        }
        (start + 1..=end).rev().any(follows)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source)
    }
}

impl Capture {
    fn parse(inside: &str) -> Result<Self, PatternError> {
        let (name, kind) = inside.split_once(':').map_or((inside, None), |(name, kind)| (name, Some(kind)));
        if !Self::is_name(name) {
            return Err(PatternError::BadName(inside.to_owned()));
        }
        let kind = match kind.map(|kind| kind.trim().to_ascii_lowercase()).as_deref() {
            None => CaptureKind::Text,
            Some("int") => CaptureKind::Int,
            Some("uuid") => CaptureKind::Uuid,
            Some("rest") => CaptureKind::Rest,
            Some(other) => return Err(PatternError::UnknownKind(other.to_owned())),
        };
        Ok(Self { name: name.to_owned(), kind })
    }

    pub fn is_name(text: &str) -> bool {
        text.starts_with(|c: char| !c.is_ascii_digit())
            && text.chars().all(|c| c.is_alphanumeric() || c == '_')
    }
}

impl CaptureKind {
    /// Whether a value can end anywhere. A number or a UUID has one possible end.
    pub fn is_text(self) -> bool {
        matches!(self, Self::Text | Self::Rest)
    }

    /// The length of the longest value at the start of `bytes`, or 0.
    #[inline]
    pub fn longest(self, bytes: &[u8]) -> usize {
        match self {
            Self::Int => int_len(bytes),
            Self::Uuid => uuid_len(bytes),
            Self::Text => text_len(bytes, false),
            Self::Rest => text_len(bytes, true),
        }
    }
}

fn int_len(bytes: &[u8]) -> usize {
    let sign = usize::from(bytes.first() == Some(&b'-'));
    let limit = if sign == 1 { MAX_NEGATIVE } else { MAX_POSITIVE };
    let len = bytes[sign..].iter().take(limit.len() + 1).take_while(|byte| byte.is_ascii_digit()).count();
    let digits = &bytes[sign..sign + len];
    let canonical = match digits {
        [] => false,
        [b'0', ..] => sign + len == 1,
        _ => len < limit.len() || (len == limit.len() && digits <= limit),
    };
    if canonical { sign + len } else { 0 }
}

fn uuid_len(bytes: &[u8]) -> usize {
    let fits = |(at, byte): (usize, &u8)| match at {
        8 | 13 | 18 | 23 => *byte == b'-',
        _ => matches!(byte, b'0'..=b'9' | b'a'..=b'f'),
    };
    if bytes.get(..UUID_LEN).is_some_and(|uuid| uuid.iter().enumerate().all(fits)) { UUID_LEN } else { 0 }
}

fn text_len(bytes: &[u8], colons: bool) -> usize {
    let ends = |(at, byte): (usize, &u8)| match byte {
        b':' => !colons,
        // U+0080 to U+009F are control characters too.
        0xc2 => matches!(bytes.get(at + 1), Some(0x80..=0x9f)),
        _ => byte.is_ascii_control(),
    };
    bytes.iter().enumerate().position(ends).unwrap_or(bytes.len())
}
