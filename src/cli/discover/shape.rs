//! What keys have in common once their numbers, UUIDs and hashes are taken out.

use crate::config::{CaptureKind, Pattern, session_or_lock_words};

/// An abbreviated digest has at least so many hexadecimal digits.
const SHORTEST_HEX: usize = 7;
/// A run of letters and digits that is this long is a random token, unless it reads as words.
const SHORTEST_TOKEN: usize = 16;

/// The parts of a key between its colons.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Shape(Vec<Vec<Piece>>);

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Piece {
    Literal(String),
    Number,
    Uuid,
    Hash,
    /// Any text, such as a slug or a user's name.
    Name,
}

impl Shape {
    pub fn of(key: &[u8]) -> Self {
        Self(String::from_utf8_lossy(key).split(':').map(pieces).collect())
    }

    pub fn is_named_as_no_cache(&self) -> bool {
        self.words().any(|word| session_or_lock_words(word.as_bytes()).next().is_some())
    }

    /// The runs of letters in its fixed text.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.0.iter().flat_map(|part| words(part))
    }

    /// This shape with one part after another replaced by any text. The parts up to the first word always stay,
    /// since a pattern without them would match the keys of everything else in Redis.
    pub fn generalisations(&self) -> impl Iterator<Item = Self> {
        let first_word = self.0.iter().position(|part| words(part).next().is_some()).unwrap_or(self.0.len());
        (first_word + 1..self.0.len()).filter(|&index| !self.0[index].is_empty()).map(|index| {
            let mut general = self.clone();
            general.0[index] = vec![Piece::Name];
            general
        })
    }

    /// Whether this is `other`, or one of its generalisations.
    pub fn covers(&self, other: &Self) -> bool {
        let covers_part = |(own, other): (&Vec<Piece>, &Vec<Piece>)| {
            own == other || (*own == [Piece::Name] && !other.is_empty())
        };
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(covers_part)
    }

    /// The pattern of a rule for keys such as `example`, if one can match it and has a word to tell its keys by.
    pub fn pattern(&self, example: &[u8]) -> Option<Pattern> {
        let exact = self.to_string();
        // For a key with more captures than a pattern may have, or with two that run into each other.
        let loose = format!("{}<rest:rest>", escape(&self.fixed_start()));
        let is_text = str::from_utf8(example).is_ok_and(|key| !key.contains(char::is_control));
        let has_word = |literal: &Vec<u8>| String::from_utf8_lossy(literal).contains(char::is_alphabetic);
        let mut patterns = [exact, loose].into_iter().filter_map(|source| Pattern::parse(&source).ok());
        patterns
            .find(|pattern| is_text && pattern.matches(example) && pattern.literals().iter().any(has_word))
    }

    /// The text before the first piece that varies.
    fn fixed_start(&self) -> String {
        let mut start = String::new();
        for part in &self.0 {
            for piece in part {
                let Piece::Literal(text) = piece else { return start };
                start += text;
            }
            start.push(':');
        }
        start
    }
}

/// In the syntax of a rule's pattern.
impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut names = Vec::new();
        let mut write_piece = |piece: &Piece| {
            let (name, kind) = match piece {
                Piece::Literal(text) => return escape(text),
                Piece::Number => ("id", ":int"),
                Piece::Uuid => ("id", ":uuid"),
                Piece::Hash => ("hash", ""),
                Piece::Name => ("name", ""),
            };
            names.push(name);
            match names.iter().filter(|&&other| other == name).count() {
                1 => format!("<{name}{kind}>"),
                nth => format!("<{name}{nth}{kind}>"),
            }
        };
        let parts: Vec<String> =
            self.0.iter().map(|part| part.iter().map(&mut write_piece).collect()).collect();
        f.write_str(&parts.join(":"))
    }
}

fn escape(literal: &str) -> String {
    literal.replace('<', "<<")
}

fn words(part: &[Piece]) -> impl Iterator<Item = &str> {
    let literals =
        part.iter().filter_map(|piece| if let Piece::Literal(text) = piece { Some(text) } else { None });
    literals.flat_map(|text| text.split(|c: char| !c.is_alphabetic())).filter(|word| !word.is_empty())
}

fn pieces(mut text: &str) -> Vec<Piece> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let (piece, length) = first_piece(text);
        match (pieces.last_mut(), piece) {
            (Some(Piece::Literal(before)), Piece::Literal(more)) => *before += &more,
            (_, piece) => pieces.push(piece),
        }
        text = &text[length..];
    }
    pieces
}

/// The piece at the start of `text`, and its length.
fn first_piece(text: &str) -> (Piece, usize) {
    let literal = |length: usize| (Piece::Literal(text[..length].to_owned()), length);
    let run = &text[..text.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(text.len())];
    if run.is_empty() {
        return literal(text.ceil_char_boundary(1));
    }
    let start = &text.as_bytes()[..text.len().min(64)];
    if let length @ 1.. = CaptureKind::Uuid.longest(&start.to_ascii_lowercase()) {
        // A `uuid` capture takes only lower case.
        return (if CaptureKind::Uuid.longest(start) > 0 { Piece::Uuid } else { Piece::Hash }, length);
    }
    if CaptureKind::Int.longest(run.as_bytes()) == run.len() {
        return (Piece::Number, run.len());
    }
    if is_hash(run) {
        return (Piece::Hash, run.len());
    }
    // A word with a number at its end, as in `page2`.
    let word = run.trim_end_matches(|c: char| c.is_ascii_digit());
    literal(if word.bytes().all(|byte| byte.is_ascii_alphabetic()) { word.len() } else { run.len() })
}

/// Also true of digits that are no number, because they have a leading zero or are too many.
fn is_hash(run: &str) -> bool {
    let count = |test: fn(&u8) -> bool| run.bytes().filter(test).count();
    let (digits, capitals) = (count(u8::is_ascii_digit), count(u8::is_ascii_uppercase));
    let has_inner_digit =
        run.trim_end_matches(|c: char| c.is_ascii_digit()).contains(|c: char| c.is_ascii_digit());
    // Words in camel case have far fewer capitals than random letters do.
    let has_random_case = capitals * 3 > run.len() && count(u8::is_ascii_lowercase) > 0;
    digits == run.len()
        || (run.len() >= SHORTEST_HEX && digits > 0 && count(u8::is_ascii_hexdigit) == run.len())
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
            ("zip:01234", "zip:<hash>"),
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
