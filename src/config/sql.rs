//! Just enough of a SQL lexer to tell code from strings, quoted names and comments.

use std::ops::Range;

use super::OriginKind;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Token {
    /// Space or a comment.
    Blank,
    /// A string or a quoted name.
    Quoted,
    /// A string, quoted name or comment that runs off the end.
    Unclosed,
    Placeholder,
    Semicolon,
    /// A word, or one character of punctuation.
    Code,
}

/// Where the placeholders are: `$1` for PostgreSQL, `?` for MySQL, and `?`, `?1` or `$1` for SQLite.
pub fn placeholders(query: &str, kind: OriginKind) -> Vec<Range<usize>> {
    tokens(query, kind).filter(|(token, _)| *token == Token::Placeholder).map(|(_, range)| range).collect()
}

/// The query without the semicolons, comments and space that end it. Ranges into the query stay valid.
pub fn statement(query: &str, kind: OriginKind) -> &str {
    let last =
        tokens(query, kind).filter(|(token, _)| !matches!(token, Token::Blank | Token::Semicolon)).last();
    &query[..last.map_or(0, |(_, range)| range.end)]
}

pub fn tokens(query: &str, kind: OriginKind) -> impl Iterator<Item = (Token, Range<usize>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let rest = query.as_bytes().get(at..).filter(|rest| !rest.is_empty())?;
        let (token, len) = next_token(rest, kind);
        let (token, len) = len.map_or((Token::Unclosed, rest.len()), |len| (token, len));
        at += len;
        Some((token, at - len..at))
    })
}

/// The first token of `rest` and its length, which is `None` if it is never closed.
fn next_token(rest: &[u8], kind: OriginKind) -> (Token, Option<usize>) {
    use OriginKind::{Mysql, Postgres, Sqlite};
    let run =
        |from: usize, fits: fn(&u8) -> bool| Some(from + rest[from..].iter().take_while(|b| fits(b)).count());
    match (rest, kind) {
        // MySQL reads `1--1` as arithmetic: its comments need a space.
        ([b'-', b'-', next, ..], Mysql) if *next > b' ' => (Token::Code, Some(1)),
        ([b'-', b'-', ..], _) | ([b'#', ..], Mysql) => (Token::Blank, run(1, |byte| *byte != b'\n')),
        ([b'/', b'*', ..], _) => (Token::Blank, block_comment(rest, kind == Postgres)),
        ([b'\'' | b'"', ..], _) => (Token::Quoted, quoted(rest, kind == Mysql)),
        ([b'E' | b'e', b'\'', ..], Postgres) => (Token::Quoted, quoted(&rest[1..], true).map(|len| len + 1)),
        ([b'`', ..], Mysql | Sqlite) => (Token::Quoted, quoted(rest, false)),
        ([b'[', ..], Sqlite) => (Token::Quoted, memchr::memchr(b']', rest).map(|end| end + 1)),
        ([b'?', ..], Mysql) => (Token::Placeholder, Some(1)),
        ([b'?', ..], Sqlite) | ([b'$', b'0'..=b'9', ..], Postgres | Sqlite) => {
            (Token::Placeholder, run(1, u8::is_ascii_digit))
        }
        ([b'$', ..], Postgres) => dollar_quoted(rest),
        ([b';', ..], _) => (Token::Semicolon, Some(1)),
        _ if rest[0].is_ascii_whitespace() => (Token::Blank, run(1, u8::is_ascii_whitespace)),
        _ if in_word(&rest[0]) => (Token::Code, run(1, |byte| in_word(byte) || *byte == b'$')),
        _ => (Token::Code, Some(1)),
    }
}

fn in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || *byte == b'_' || !byte.is_ascii()
}

fn quoted(rest: &[u8], backslashes: bool) -> Option<usize> {
    let (quote, mut at) = (rest[0], 1);
    loop {
        match *rest.get(at)? {
            b'\\' if backslashes => at += 2,
            byte if byte != quote => at += 1,
            _ if rest.get(at + 1) == Some(&quote) => at += 2,
            _ => return Some(at + 1),
        }
    }
}

fn block_comment(rest: &[u8], nests: bool) -> Option<usize> {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 {
        (depth, at) = match rest.get(at..at + 2)? {
            b"*/" => (depth - 1, at + 2),
            b"/*" if nests => (depth + 1, at + 2),
            _ => (depth, at + 1),
        };
    }
    Some(at)
}

/// PostgreSQL's `$tag$…$tag$`.
fn dollar_quoted(rest: &[u8]) -> (Token, Option<usize>) {
    let end = 1 + rest[1..].iter().take_while(|byte| in_word(byte)).count();
    if rest.get(end) != Some(&b'$') {
        return (Token::Code, Some(1));
    }
    let (tag, body) = rest.split_at(end + 1);
    (Token::Quoted, memchr::memmem::find(body, tag).map(|len| len + 2 * tag.len()))
}

#[cfg(test)]
mod tests {
    use super::OriginKind::{Mysql, Postgres, Sqlite};
    use super::*;

    #[test]
    fn placeholders_are_found_only_in_code() {
        let cases: [(_, _, &[&str]); 8] = [
            (Mysql, r#"SELECT '?', 'it''s?', 'a\'?', "?", `?` FROM t WHERE a = ? # ?"#, &["?"]),
            (Mysql, "SELECT 1--?, ? -- ?\n, /* ? /* */ ?", &["?", "?", "?"]),
            (Postgres, r"SELECT doc ? 'k', '\', $1, E'\' $9', a$8 FROM t", &["$1"]),
            (
                Postgres,
                "SELECT $$ $7 $$, $x$ $$ $8 $x$, /* /* $9 */ $9 */ a[$2], $10::int --$3",
                &["$2", "$10"],
            ),
            (Postgres, r"SELECT date'\', $1", &["$1"]),
            (Sqlite, r"SELECT [a?], '\', ?, ?12, $1 -- ?", &["?", "?12", "$1"]),
            (Sqlite, "SELECT '商店?', 名 FROM t WHERE 名=?", &["?"]),
            (Sqlite, "SELECT 'open ?", &[]),
        ];
        for (kind, query, expected) in cases {
            let found: Vec<_> = placeholders(query, kind).into_iter().map(|range| &query[range]).collect();
            assert_eq!(found, expected, "{query}");
        }
    }

    #[test]
    fn a_statement_ends_at_its_last_code() {
        assert_eq!(statement("-- a\nSELECT ';' ; -- b;\r\n; /* c */ ", Postgres), "-- a\nSELECT ';'");
        assert_eq!(statement("SELECT 名 # b", Mysql), "SELECT 名");
        assert_eq!(statement(" ; -- nothing", Sqlite), "");
    }
}
