//! What keys have in common once their numbers, UUIDs and hashes are taken out.

use crate::cli::output::printable;
use crate::config::{CaptureKind, Pattern, session_or_lock_words};

/// An abbreviated digest has at least so many hexadecimal digits.
const SHORTEST_HEX: usize = 7;
/// A run of letters and digits that is this long is a random token, unless it reads as words.
const SHORTEST_TOKEN: usize = 16;

/// A key's printable text, in which a control character stands for each piece that varies.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Shape(String);

const INT: &str = "\u{1}";
/// Digits that an `int` capture would not take, as in `007`, `2024-01-05` or the time `0.0713 1700000000`.
const DIGITS: &str = "\u{2}";
const UUID: &str = "\u{3}";
const HASH: &str = "\u{4}";
/// Any text between two colons, such as a slug or a user's name.
const NAME: &str = "\u{5}";
const REST: &str = "\u{6}";

impl Shape {
    pub fn of(key: &[u8]) -> Self {
        let key = printable(key);
        let (mut shape, mut rest) = (String::new(), &key[..]);
        while !rest.is_empty() {
            let (piece, length) = first_piece(rest);
            let is_number = |text: &str| text.ends_with(INT) || text.ends_with(DIGITS);
            if is_number(piece) && shape.strip_suffix(['.', ' ', '-']).is_some_and(is_number) {
                shape.replace_range(shape.len() - 2.., DIGITS);
            } else {
                shape += piece;
            }
            rest = &rest[length..];
        }
        Self(shape)
    }

    pub fn is_named_as_no_cache(&self) -> bool {
        session_or_lock_words(self.0.as_bytes()).next().is_some()
    }

    /// The runs of letters in its fixed text.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.0.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty())
    }

    /// This shape with one part between colons after another replaced by any text. The parts up to the first word
    /// always stay, since a pattern without them would match the keys of everything else in Redis.
    pub fn generalisations(&self) -> impl Iterator<Item = Self> {
        let parts: Vec<_> = self.0.split(':').collect();
        let first_word = parts.iter().take_while(|part| !part.contains(char::is_alphabetic)).count();
        (first_word + 1..parts.len()).filter_map(move |index| {
            let mut general = parts.clone();
            (!std::mem::replace(&mut general[index], NAME).is_empty()).then(|| Self(general.join(":")))
        })
    }

    /// The shape of all keys that begin as both of these do, if that beginning holds a whole word.
    pub fn shared_start(&self, other: &Self) -> Option<Self> {
        let same: String =
            self.0.chars().zip(other.0.chars()).map_while(|(a, b)| (a == b).then_some(a)).collect();
        let start = same.trim_end_matches(|c: char| !c.is_ascii_punctuation());
        start.contains(char::is_alphabetic).then(|| Self(format!("{start}{REST}")))
    }

    /// Whether this is `other`, or came from it by `generalisations` or `shared_start`.
    pub fn covers(&self, other: &Self) -> bool {
        self == other
            || self.0.strip_suffix(REST).is_some_and(|start| other.0.starts_with(start))
            || (self.0.contains(NAME) && other.generalisations().any(|general| general == *self))
    }

    /// The pattern of a rule for keys such as `example`, if one can match it and has a word to tell its keys by.
    pub fn pattern(&self, example: &[u8]) -> Option<Pattern> {
        // For a key with more captures than a pattern may have, or with two that run into each other.
        let loose = Self(self.0.chars().take_while(|c| !c.is_control()).collect::<String>() + REST);
        let shapes = [self, &loose].into_iter().filter(|shape| shape.words().next().is_some());
        shapes.filter_map(|shape| Pattern::parse(&shape.to_string()).ok()).find(|it| it.matches(example))
    }
}

/// In the syntax of a rule's pattern.
impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut names = Vec::new();
        self.0.matches(|_| true).try_for_each(|piece| {
            let (name, kind) = match piece {
                INT => ("id", ":int"),
                UUID => ("id", ":uuid"),
                DIGITS => ("digits", ""),
                HASH => ("hash", ""),
                NAME => ("name", ""),
                REST => ("rest", ":rest"),
                _ => return f.write_str(&piece.replace('<', "<<")),
            };
            names.push(name);
            match names.iter().filter(|&&other| other == name).count() {
                1 => write!(f, "<{name}{kind}>"),
                nth => write!(f, "<{name}{nth}{kind}>"),
            }
        })
    }
}

/// What stands in a shape for the start of `text`, and the length of that start.
fn first_piece(text: &str) -> (&str, usize) {
    let literal = |length: usize| (&text[..length], length);
    let run = &text[..text.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(text.len())];
    if run.is_empty() {
        return literal(text.ceil_char_boundary(1));
    }
    let start = &text.as_bytes()[..text.len().min(64)];
    if let length @ 1.. = CaptureKind::Uuid.longest(&start.to_ascii_lowercase()) {
        // A `uuid` capture takes only lower case.
        return (if CaptureKind::Uuid.longest(start) > 0 { UUID } else { HASH }, length);
    }
    let word = run.trim_end_matches(|c: char| c.is_ascii_digit());
    if word.is_empty() {
        return (if CaptureKind::Int.longest(run.as_bytes()) == run.len() { INT } else { DIGITS }, run.len());
    }
    if is_hash(run) {
        return (HASH, run.len());
    }
    // A word with a number at its end, as in `page2`.
    literal(if word.bytes().all(|byte| byte.is_ascii_alphabetic()) { word.len() } else { run.len() })
}

fn is_hash(run: &str) -> bool {
    let count = |test: fn(&u8) -> bool| run.bytes().filter(test).count();
    let (digits, capitals) = (count(u8::is_ascii_digit), count(u8::is_ascii_uppercase));
    let has_inner_digit =
        run.trim_end_matches(|c: char| c.is_ascii_digit()).contains(|c: char| c.is_ascii_digit());
    // Words in camel case have far fewer capitals than random letters do.
    let has_random_case = capitals * 3 > run.len() && count(u8::is_ascii_lowercase) > 0;
    (run.len() >= SHORTEST_HEX && digits > 0 && count(u8::is_ascii_hexdigit) == run.len())
        || (run.len() >= SHORTEST_TOKEN && (has_inner_digit || has_random_case))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn pattern(key: &[u8]) -> Option<String> {
        Shape::of(key).pattern(key).map(|pattern| pattern.to_string())
    }

    #[test]
    fn what_varies_becomes_a_capture() {
        for (key, expected) in [
            ("shop:product:17", "shop:product:<id:int>"),
            ("products::1234567890123456789", "products::<id:int>"),
            ("views/list/12-page3", "views/list/<id:int>-page<id2:int>"),
            ("u:0b6d3c0e-7a52-4c2b-9d0f-3f6f1a2b4c5d:feed", "u:<id:uuid>:feed"),
            ("u:0B6D3C0E-7A52-4C2B-9D0F-3F6F1A2B4C5D", "u:<hash>"),
            (":1:page.GET.d41d8cd98f00b204e9800998ecf8427e.en-us", ":<id:int>:page.GET.<hash>.en-us"),
            ("cart:Zk3PqLx9TbW2mYvR8dNc", "cart:<hash>"),
            ("zip:01234", "zip:<digits>"),
            ("query-d41d8cd98f00b204-0.07133600 1798559879", "query-<hash>-<digits>"),
            ("query-d41d8cd98f00b204-0.11575600 1798559881", "query-<hash>-<digits>"),
            ("sales:2024-11-15:7", "sales:<digits>:<id:int>"),
            ("featuredProductsByCategory:i18n:café<b>", "featuredProductsByCategory:i18n:café<<b>"),
            ("ids:1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17", "ids:<rest:rest>"),
        ] {
            assert_eq!(pattern(key.as_bytes()).as_deref(), Some(expected));
        }
    }

    #[test]
    fn binary_keys_and_bare_numbers_get_no_pattern() {
        for key in [&b"\xac\xed\x00\x05t\x00\x06shop:1"[..], b"a\nb", b"17", b":1:d41d8cd98f00b204", b""] {
            assert_eq!(pattern(key), None, "{}", key.escape_ascii());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(13), ..ProptestConfig::default() })]

        #[test]
        fn a_key_that_begins_with_a_word_gets_a_pattern(key in "key:[-0-9a-fxZé:<>{}*. ]{0,60}") {
            prop_assert!(pattern(key.as_bytes()).is_some());
        }
    }
}
