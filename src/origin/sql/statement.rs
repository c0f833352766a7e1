//! A query as the user wrote it, made ready to send.

use std::ops::Range;

use super::place::{Place, Role, places};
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

pub struct Statement {
    pub text: String,
    /// One for each placeholder in the text.
    pub places: Vec<Place>,
    /// The names given with AS to the results of [`JSON_BUILDERS`], in lower case.
    json_aliases: Vec<String>,
    /// How many placeholders stand for each list of a batch. It is 1 in any other query.
    pub list_length: usize,
}

/// A token that is not blank, in lower case. An operator such as `<=>` is one word.
pub struct Word {
    pub text: String,
    pub is_placeholder: bool,
    pub at: Range<usize>,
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
        Self { places: places(&text, &words), json_aliases: json_aliases(&words), list_length: 1, text }
    }

    /// The text, with what `replacement` gives for each place and its index.
    pub fn rewritten(&self, replacement: impl Fn(usize, &Place) -> String) -> String {
        let mut text = self.text.clone();
        for (at, place) in self.places.iter().enumerate().rev() {
            text.replace_range(place.at.clone(), &replacement(at, place));
        }
        text
    }

    /// `batch_query`, with each placeholder turned into a list of `length` values.
    pub fn with_list(query: &str, kind: OriginKind, length: usize) -> Self {
        let (words, mut text) = (words(query, kind), query.to_owned());
        for at in (0..words.len()).rev().filter(|at| words[*at].is_placeholder) {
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
        let mut statement = Self { list_length: length, ..Self::new(&text, kind) };
        // Halving a batch finds a key that the database refuses sooner than trying each of its keys would.
        for place in statement.places.iter_mut().filter(|place| place.role == Role::Filter) {
            place.role = Role::Equality;
        }
        statement
    }

    /// The parameters that put `keys` in the lists of [`Self::with_list`]. Keys are repeated to fill a list.
    pub fn list_params(&self, keys: &[Param], kind: OriginKind) -> Vec<Param> {
        if kind != OriginKind::Postgres {
            let list = keys.iter().cycle().take(self.list_length);
            return list.cycle().take(self.places.len()).cloned().collect();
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
    let is_operator = |text: &str| text.bytes().all(|byte| b"<=>!:".contains(&byte));
    let mut words: Vec<Word> = Vec::new();
    for (token, at) in sql::tokens(query, kind).filter(|(token, _)| *token != Token::Blank) {
        let text = query[at.clone()].to_ascii_lowercase();
        match words.last_mut() {
            Some(last) if last.at.end == at.start && is_operator(&last.text) && is_operator(&text) => {
                last.text += &text;
                last.at.end = at.end;
            }
            _ => words.push(Word { text, is_placeholder: token == Token::Placeholder, at }),
        }
    }
    words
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
