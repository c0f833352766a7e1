//! A query as the user wrote it, made ready to send.

use std::ops::Range;

use crate::config::OriginKind;
use crate::config::sql::{self, Token};

/// Below the 1,000 values at which MariaDB turns an IN list into a temporary table.
pub const MAX_BATCH: usize = 512;

/// The functions of MariaDB and SQLite that make a document. Neither tells clients that the result is JSON.
const JSON_BUILDERS: [&str; 21] = [
    "json",
    "json_array",
    "json_array_append",
    "json_array_insert",
    "json_arrayagg",
    "json_compact",
    "json_group_array",
    "json_group_object",
    "json_insert",
    "json_keys",
    "json_merge",
    "json_merge_patch",
    "json_merge_preserve",
    "json_object",
    "json_objectagg",
    "json_patch",
    "json_query",
    "json_quote",
    "json_remove",
    "json_replace",
    "json_set",
];

#[derive(Clone)]
pub struct Param {
    pub text: String,
    /// Whether it comes from an `int` capture.
    pub integer: bool,
}

/// What a placeholder is to the expression around it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Operand {
    /// It stands alone beside `=` or in an `IN` list.
    Compared,
    Other,
}

pub struct Statement {
    pub text: String,
    /// One for each placeholder in the text.
    pub operands: Vec<Operand>,
    /// How many values PostgreSQL expects: the highest `$n`.
    pub highest: usize,
    /// The names given with AS to the results of [`JSON_BUILDERS`], in lower case.
    json_aliases: Vec<String>,
    /// How many placeholders stand for each list of a batch.
    list_length: usize,
}

/// A token that is not blank, in lower case.
struct Word {
    text: String,
    placeholder: bool,
    at: Range<usize>,
}

impl Statement {
    pub fn new(query: &str, kind: OriginKind) -> Self {
        let mut text = sql::statement(query, kind).to_owned();
        if kind == OriginKind::Sqlite {
            // To SQLite `$2` is a name, numbered by where it first appears; `?2` is the second parameter.
            for at in sql::placeholders(&text, kind) {
                text.replace_range(at.start..=at.start, "?");
            }
        }
        let words = words(&text, kind);
        let placeholders = || (0..words.len()).filter(|&at| words[at].placeholder);
        Self {
            operands: placeholders().map(|at| operand(&words, at)).collect(),
            highest: placeholders().filter_map(|at| words[at].text[1..].parse().ok()).max().unwrap_or(0),
            json_aliases: json_aliases(&words),
            list_length: 0,
            text,
        }
    }

    /// `batch_query`, with each placeholder turned into a list of `length` values.
    pub fn with_list(query: &str, kind: OriginKind, length: usize) -> Self {
        let (words, mut text) = (words(query, kind), query.to_owned());
        for at in (0..words.len()).rev().filter(|at| words[*at].placeholder) {
            match &words[..at] {
                _ if kind != OriginKind::Postgres => {
                    text.replace_range(words[at].at.clone(), &vec!["?"; length].join(","))
                }
                [.., keyword, open] if keyword.text == "in" && open.text == "(" => {
                    text.replace_range(keyword.at.clone(), " = ANY")
                }
                _ => {}
            }
        }
        Self { list_length: length, ..Self::new(&text, kind) }
    }

    /// The parameters that put `keys` in the lists of [`Self::with_list`]. Keys are repeated to fill a list.
    pub fn list_params(&self, keys: &[Param], kind: OriginKind) -> Vec<Param> {
        if kind != OriginKind::Postgres {
            return keys
                .iter()
                .cycle()
                .take(self.list_length)
                .cycle()
                .take(self.operands.len())
                .cloned()
                .collect();
        }
        let element = |key: &Param| format!("\"{}\"", key.text.replace('\\', r"\\").replace('"', "\\\""));
        let array = format!("{{{}}}", keys.iter().map(element).collect::<Vec<_>>().join(","));
        vec![Param { text: array, integer: false }]
    }

    pub fn builds_json(&self, column: &str) -> bool {
        self.json_aliases.iter().any(|alias| alias.eq_ignore_ascii_case(column))
    }
}

fn words(query: &str, kind: OriginKind) -> Vec<Word> {
    let word = |(token, at): (Token, Range<usize>)| Word {
        text: query[at.clone()].to_ascii_lowercase(),
        placeholder: token == Token::Placeholder,
        at,
    };
    sql::tokens(query, kind).filter(|(token, _)| *token != Token::Blank).map(word).collect()
}

fn operand(words: &[Word], at: usize) -> Operand {
    let is_arithmetic = |word: &Word| ["+", "-", "*", "/", "%"].contains(&&*word.text);
    let (previous, next) = (words[..at].last(), words.get(at + 1));
    let mut before_list = words[..at].iter().rev().skip_while(|word| word.placeholder || word.text == ",");
    let is_listed = [before_list.next(), before_list.next()].map(|word| word.map(|word| &*word.text))
        == [Some("("), Some("in")];
    let neighbours = || previous.into_iter().chain(next);
    let is_compared = is_listed || neighbours().any(|word| word.text == "=");
    if is_compared && !neighbours().any(is_arithmetic) { Operand::Compared } else { Operand::Other }
}

fn json_aliases(words: &[Word]) -> Vec<String> {
    let opens = |word: &Word| ["(", "select", "coalesce", "ifnull"].contains(&&*word.text);
    let alias = |start: usize| {
        // An item of a select list that begins with a builder, perhaps inside a subquery or a default.
        let item = &words[start..];
        item.iter().find(|word| !opens(word)).filter(|word| JSON_BUILDERS.contains(&&*word.text))?;
        let mut depth = 0;
        let length = item.iter().take_while(|word| {
            depth += i32::from(word.text == "(") - i32::from(word.text == ")");
            depth > 0 || (depth == 0 && ![",", "from", "where", "union"].contains(&&*word.text))
        });
        let name = &item[..length.count()].last()?.text;
        Some(name.trim_matches(['"', '`', '\'', '[', ']']).to_owned())
    };
    let begins_item = |at: &usize| [",", "select", "distinct"].contains(&&*words[at - 1].text);
    (1..words.len()).filter(begins_item).filter_map(alias).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::OriginKind::{Mysql, Postgres};

    #[test]
    fn only_a_bare_operand_counts_as_compared() {
        let query =
            "SELECT a = 1, ?, f(?) FROM t WHERE a = ? AND b = ? + 1 AND c IN (?, ?) AND ? = d LIMIT ?, ?";
        assert_eq!(
            Statement::new(query, Mysql)
                .operands
                .iter()
                .map(|it| *it == Operand::Compared)
                .collect::<Vec<_>>(),
            [false, false, true, false, true, true, true, false, false]
        );
    }

    #[test]
    fn documents_are_recognised_by_the_function_that_makes_them() {
        let statement = Statement::new(
            "SELECT name, JSON_OBJECT('a', b) AS `One`, (SELECT COALESCE(JSON_ARRAYAGG(x), '[]') FROM u) two, \
             CONCAT(JSON_ARRAY(1), '') AS three, JSON_UNQUOTE(doc) AS four FROM t",
            Mysql,
        );
        let found = ["name", "One", "two", "three", "four"].map(|column| statement.builds_json(column));
        assert_eq!(found, [false, true, true, false, false]);
    }

    #[test]
    fn one_placeholder_stands_for_the_list() {
        let keys = ["a", r#"b"\"#, "c,d"].map(|text| Param { text: text.into(), integer: false });
        let batch = |query, kind| {
            let statement = Statement::with_list(query, kind, 4);
            let params = statement.list_params(&keys, kind);
            (statement.text, params.into_iter().map(|param| param.text).collect::<Vec<_>>().join(" "))
        };
        let (text, params) = batch("SELECT '?' FROM t WHERE k IN (?); -- ?", Mysql);
        assert_eq!((&*text, &*params), ("SELECT '?' FROM t WHERE k IN (?,?,?,?)", r#"a b"\ c,d a"#));
        let (text, params) = batch("SELECT 1 WHERE j IN (?) OR k IN (?)", Mysql);
        assert_eq!((text.matches('?').count(), &*params), (8, r#"a b"\ c,d a a b"\ c,d a"#));
        let (text, params) = batch("SELECT k FROM t WHERE k in ( $1 )", Postgres);
        assert_eq!((&*text, &*params), ("SELECT k FROM t WHERE k  = ANY ( $1 )", r#"{"a","b\"\\","c,d"}"#));
    }
}
