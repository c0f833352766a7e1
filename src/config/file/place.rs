//! Where each key stands in the file, and the messages that point there.
//!
//! No message quotes a line of the file, since any line could hold a secret under a misspelt key.

use std::cell::RefCell;
use std::fmt::Display;
use std::path::Path;

use toml::Spanned;
use toml::de::DeValue;

use super::spelling::syntax_hint;
use super::variables::{Environment, Host};
use super::{ConfigError, Result};

/// The file that is being read, and the warnings about it so far.
pub struct Source<'a> {
    pub environment: Environment<'a>,
    text: &'a str,
    path: &'a Path,
    warnings: RefCell<Vec<String>>,
}

impl<'a> Source<'a> {
    pub fn new(host: &'a dyn Host, text: &'a str, path: &'a Path) -> Self {
        let environment = Environment::new(host, path.parent().unwrap_or(Path::new("")));
        Self { environment, text, path, warnings: RefCell::default() }
    }

    pub fn syntax_error(&self, error: &toml::de::Error) -> ConfigError {
        let offset = error.span().unwrap_or_default().start;
        let line = self.text.lines().nth(line_number(self.text.as_bytes(), offset) - 1).unwrap_or_default();
        self.error(offset, format!("invalid TOML: {}{}", error.message(), syntax_hint(line)))
    }

    pub fn into_warnings(self) -> Vec<String> {
        self.warnings.into_inner()
    }

    fn error(&self, offset: usize, message: String) -> ConfigError {
        ConfigError::Invalid {
            path: self.path.into(),
            line: line_number(self.text.as_bytes(), offset),
            message,
        }
    }
}

pub fn line_number(text: &[u8], offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', &text[..offset.min(text.len())]).count()
}

/// A key, a section or an item of a list. One that the file leaves out has the line of its section.
#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// An item has the name of its list.
    pub name: &'a str,
    offset: usize,
    value: Option<&'a Spanned<DeValue<'a>>>,
    source: &'a Source<'a>,
}

impl<'a> Place<'a> {
    pub fn root(source: &'a Source<'a>, document: &'a Spanned<DeValue<'a>>) -> Self {
        Self { name: "", offset: 0, value: Some(document), source }
    }

    pub fn key(self, name: &'a str) -> Self {
        let value = self.value().and_then(|table| table.get(name));
        Self { name, offset: value.map_or(self.offset, |value| value.span().start), value, ..self }
    }

    /// A single value counts as a list of one.
    pub fn item(self, index: usize) -> Self {
        let item = self.value().and_then(|list| list.get(index));
        item.map_or(self, |item| Self { offset: item.span().start, value: Some(item), ..self })
    }

    /// The keys of a table, in the file's order.
    pub fn children(self) -> Vec<Self> {
        let table = self.value().and_then(DeValue::as_table).into_iter().flatten();
        let mut children: Vec<_> = table.map(|(name, _)| self.key(name.get_ref())).collect();
        children.sort_by_key(|child| child.offset);
        children
    }

    pub fn value(self) -> Option<&'a DeValue<'a>> {
        self.value.map(Spanned::get_ref)
    }

    pub fn environment(self) -> &'a Environment<'a> {
        &self.source.environment
    }

    /// A single value before its variables are expanded. A password of digits, say, is just what was typed.
    pub fn text(self) -> Option<&'a str> {
        match self.value()? {
            DeValue::String(text) => Some(text),
            DeValue::Array(_) | DeValue::Table(_) => None,
            _ => self.source.text.get(self.value?.span()),
        }
    }

    /// The value with `***` for each variable, any of which could hold a secret. `None` if it has no variables.
    pub fn concealed(self) -> Option<String> {
        let text = self.text().filter(|text| text.contains("${"))?;
        self.environment().expand(text, |_, _, _| "***".to_owned()).ok()
    }

    /// An empty value counts as none, which lets `${NAME:-}` leave a key out.
    pub fn is_set(self) -> bool {
        let expanded = self.text().and_then(|text| self.environment().expand(text, |_, value, _| value).ok());
        self.value.is_some() && expanded.as_deref() != Some("")
    }

    pub fn or(self, other: Self) -> Self {
        if self.is_set() { self } else { other }
    }

    pub fn error(self, message: impl Display) -> ConfigError {
        self.source.error(self.offset, message.to_string())
    }

    /// An error that begins with the key's name. A whole header is sometimes written as a name, secret and all.
    pub fn refuse(self, why: impl Display) -> ConfigError {
        self.error(format_args!("`{}` {why}", if is_plain(self.name) { self.name } else { "***" }))
    }

    pub fn must_be(self, what: impl Display) -> ConfigError {
        match self.text() {
            Some(text) if is_plain(text) => self.refuse(format_args!("is \"{text}\", but must be {what}")),
            Some(text) if text.contains("${") => self.refuse(format_args!("must expand to {what}")),
            _ => self.refuse(format_args!("must be {what}")),
        }
    }

    /// Fails with "`key` must be `what`", unless the value is `valid`.
    pub fn expect(self, valid: bool, what: impl Display) -> Result<()> {
        if valid { Ok(()) } else { Err(self.must_be(what)) }
    }

    /// The value of a key that is needed, or an error that says what it is for.
    pub fn require<'v, T>(self, value: &'v Option<T>, purpose: &str) -> Result<&'v T> {
        let state = if self.value.is_some() { "empty" } else { "missing" };
        value.as_ref().ok_or_else(|| self.refuse(format_args!("is {state}; {purpose}")))
    }

    /// Fails if this section sets any of `keys`, with the first one's name followed by `why`.
    pub fn forbid(self, keys: &[&str], why: impl Display) -> Result<()> {
        let first = self.children().into_iter().find(|key| keys.contains(&key.name) && key.is_set());
        first.map_or(Ok(()), |key| Err(key.refuse(why)))
    }

    pub fn warn(self, message: impl Display) {
        self.source.warnings.borrow_mut().push(self.error(message).to_string());
    }

    pub fn warn_if(self, condition: bool, message: impl Display) {
        if condition {
            self.warn(message);
        }
    }
}

/// Whether a message may repeat some text, which rules out URLs, connection strings, headers and long tokens.
fn is_plain(text: &str) -> bool {
    text.len() <= 32 && text.chars().all(|c| c.is_alphanumeric() || " _-.".contains(c))
}

/// Gives an error the line of the key that caused it.
pub trait At<T> {
    fn at(self, place: Place) -> Result<T>;
}

impl<T, E: Display> At<T> for Result<T, E> {
    fn at(self, place: Place) -> Result<T> {
        self.map_err(|cause| place.error(cause))
    }
}
