//! What a statement in the binary log may have changed, judged by its first words and the names in it.

pub struct Statement {
    /// In lower case.
    text: String,
    /// Whether it has characters that could not be decoded.
    is_garbled: bool,
}

#[derive(Debug, PartialEq)]
pub enum Kind<'a> {
    Begin,
    /// COMMIT, or a ROLLBACK, which is logged only if some of its changes could not be undone.
    End,
    /// These three carry the id of an XA transaction. It is `XA END` that names the rows being prepared.
    XaEnd(&'a str),
    XaCommit(&'a str),
    XaRollback(&'a str),
    DropDatabase,
    Truncate,
    /// Any other DDL. It changes only the tables that it names.
    Definition,
    /// Changes no table of the user's.
    Harmless,
    /// Anything else may change rows, through triggers and views also those of tables that it does not name.
    Write,
}

impl Statement {
    pub fn new(text: &[u8], is_utf8: bool) -> Self {
        Self { text: String::from_utf8_lossy(text).to_lowercase(), is_garbled: !is_utf8 && !text.is_ascii() }
    }

    pub fn kind(&self) -> Kind<'_> {
        let (first, rest) = next_word(&self.text);
        let (second, rest) = next_word(rest);
        match (first, second) {
            ("begin", _) | ("xa", "start") => Kind::Begin,
            ("commit" | "rollback", "") => Kind::End,
            ("xa", "end") => Kind::XaEnd(rest.trim()),
            ("xa", "commit") => Kind::XaCommit(rest.trim()),
            ("xa", "rollback") => Kind::XaRollback(rest.trim()),
            ("drop", "database" | "schema") => Kind::DropDatabase,
            ("truncate", _) => Kind::Truncate,
            ("create" | "alter" | "drop" | "rename" | "repair", _) => Kind::Definition,
            (
                "savepoint" | "rollback" | "release" | "grant" | "revoke" | "flush" | "optimize",
                _,
            )
            // MariaDB's `ANALYZE UPDATE` runs the update.
            | ("analyze", "table" | "tables")
            | ("set", "password" | "default")
            | ("", _) => Kind::Harmless,
            _ => Kind::Write,
        }
    }

    /// Whether `name` occurs as a whole word, in any case. A column or a string of that name counts too.
    /// In a garbled statement, so does every name that is not ASCII.
    pub fn mentions(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        let is_word = |(at, _): (usize, &str)| {
            !self.text[..at].ends_with(is_in_word) && !self.text[at + name.len()..].starts_with(is_in_word)
        };
        (self.is_garbled && !name.is_ascii()) || self.text.match_indices(&name).any(is_word)
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$'
}

/// The next word after any comments and punctuation, and what follows it. The word is empty at the end.
fn next_word(mut text: &str) -> (&str, &str) {
    while !text.is_empty() && !text.starts_with(is_in_word) {
        let after = |end: &str| text.split_once(end).map_or("", |(_, rest)| rest);
        text = if text.starts_with("/*!") || text.starts_with("/*m!") {
            // The server runs what such a comment holds, after the version number.
            after("!").trim_start_matches(|character: char| character.is_ascii_digit())
        } else if text.starts_with("/*") {
            after("*/")
        } else if text.starts_with('#') || text.starts_with("--") {
            after("\n")
        } else {
            &text[text.ceil_char_boundary(1)..]
        };
    }
    text.split_at(text.find(|character| !is_in_word(character)).unwrap_or(text.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_words_outside_comments_decide() {
        for (text, kind) in [
            ("/* app */ -- drop\n # x\n ALTER TABLE t ADD c int", Kind::Definition),
            ("/*!40000 DROP DATABASE IF EXISTS d*/", Kind::DropDatabase),
            ("/*M!100100 delete from t */", Kind::Write),
            ("SET STATEMENT max_statement_time = 1 FOR UPDATE t SET a = 1", Kind::Write),
            ("ROLLBACK TO `a`", Kind::Harmless),
            ("ROLLBACK", Kind::End),
            ("XA COMMIT X'6A',X'',1", Kind::XaCommit("x'6a',x'',1")),
            ("# Dummy event", Kind::Harmless),
        ] {
            assert_eq!(Statement::new(text.as_bytes(), true).kind(), kind, "{text}");
        }
    }

    #[test]
    fn a_name_is_mentioned_only_as_a_whole_word() {
        let statement =
            Statement::new("RENAME TABLE d.`Shop items` TO shop_old, 商店 TO _brand".as_bytes(), true);
        let names = ["shop items", "D", "商店", "brand", "old", "商"];
        assert_eq!(names.map(|name| statement.mentions(name)), [true, true, true, false, false, false]);
    }
}
