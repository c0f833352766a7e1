//! A section of the file, checked against its keys.

use std::cell::RefCell;
use std::ops::Range;
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::excerpt::Show;
use super::fault::{Fault, one_of};
use super::keys::{self, Key, Kind, ROOT, Unset};
use super::url;
use super::value::Value;
use super::variables::{self, Host};

pub struct Context<'a> {
    host: &'a dyn Host,
    text: &'a str,
    folder: &'a Path,
    warnings: RefCell<Vec<Fault>>,
    files: RefCell<Vec<PathBuf>>,
}

impl<'a> Context<'a> {
    pub fn new(host: &'a dyn Host, text: &'a str, folder: &'a Path) -> Self {
        Self { host, text, folder, warnings: RefCell::default(), files: RefCell::default() }
    }

    pub fn files(&self) -> Vec<PathBuf> {
        self.files.take()
    }

    pub fn into_warnings(self) -> Vec<Fault> {
        self.warnings.into_inner()
    }
}

type Node<'a> = Spanned<DeValue<'a>>;

pub struct Table<'a> {
    context: &'a Context<'a>,
    keys: &'static [Key],
    path: String,
    /// Of the section's name.
    span: Range<usize>,
    /// `None` if the file has no such section.
    entries: Option<&'a DeTable<'a>>,
}

impl<'a> Table<'a> {
    pub fn root(context: &'a Context<'a>, entries: &'a DeTable<'a>) -> Result<Self, Fault> {
        Self { context, keys: ROOT, path: String::new(), span: 0..0, entries: Some(entries) }.checked()
    }

    pub fn is_written(&self) -> bool {
        self.entries.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_none_or(DeTable::is_empty)
    }

    pub fn has(&self, name: &str) -> bool {
        self.node(name).is_some()
    }

    /// The value of a key that is required or has a default.
    pub fn value(&self, name: &str) -> Result<Value, Fault> {
        let key = self.key(name);
        let value = match (self.node(name), key.unset) {
            (Some(node), _) => self.scalar(key, node)?,
            (None, Unset::Default(text)) => Value::new(key, self.span.clone(), text.to_owned()),
            (None, _) => {
                return Err(self
                    .fault_at(name, format!("`{name}` is missing {}", place(&self.path)))
                    .help(key.help));
            }
        };
        if value.text().is_empty() { Err(value.fault(format!("`{name}` is empty"))) } else { Ok(value) }
    }

    /// An empty value counts as none, so that `${NAME:-}` can leave a key out.
    pub fn optional(&self, name: &str) -> Result<Option<Value>, Fault> {
        let value = self.node(name).map(|node| self.scalar(self.key(name), node)).transpose()?;
        Ok(value.filter(|value| !value.exact().is_empty()))
    }

    pub fn list(&self, name: &str) -> Result<Vec<Value>, Fault> {
        match self.node(name).map(Spanned::get_ref) {
            Some(DeValue::Array(items)) => {
                items.iter().map(|item| self.scalar(self.key(name), item)).collect()
            }
            _ => Ok(vec![self.value(name)?]),
        }
    }

    /// Names with their values, for a key of [`Kind::Headers`].
    pub fn pairs(&self, name: &str) -> Result<Vec<(Value, Value)>, Fault> {
        self.named(name, "a table, as in `headers = { Accept = \"application/json\" }`", |label, node| {
            Ok((label, self.scalar(self.key(name), node)?))
        })
    }

    pub fn table(&self, name: &str) -> Result<Self, Fault> {
        self.child(self.key(name), self.key_span(name), self.node(name))
    }

    pub fn named_tables(&self, name: &str) -> Result<Vec<(Value, Self)>, Fault> {
        self.named(name, &format!("sections headed `[{name}.NAME]`"), |label, node| {
            let table = self.child(self.key(name), label.span(), Some(node))?;
            Ok((label, table))
        })
    }

    pub fn tables(&self, name: &str) -> Result<Vec<Self>, Fault> {
        let Some(node) = self.node(name) else { return Ok(Vec::new()) };
        let items = node.get_ref().as_array().ok_or_else(|| {
            self.fault_at(name, format!("expected sections headed `[[{name}]]`, with double brackets"))
        })?;
        let header = |item: &Node| item.span().start..item.span().start + 1;
        items.iter().map(|item| self.child(self.key(name), header(item), Some(item))).collect()
    }

    /// The path of a file that must exist.
    pub fn file(&self, value: &Value) -> Result<PathBuf, Fault> {
        let path = self.resolve(value.text());
        self.check_file(&path).map_err(|cause| value.fault(cause))?;
        self.context.files.borrow_mut().push(path.clone());
        Ok(path)
    }

    pub fn optional_file(&self, name: &str) -> Result<Option<PathBuf>, Fault> {
        self.optional(name)?.map(|value| self.file(&value)).transpose()
    }

    pub fn check_file(&self, path: &Path) -> Result<(), String> {
        self.context.host.check_file(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))
    }

    /// The value of `name`, or the text of the file in `name_file`.
    pub fn password(&self, name: &str) -> Result<Option<String>, Fault> {
        match (self.optional(name)?, self.optional(&format!("{name}_file"))?) {
            (Some(_), Some(file)) => Err(file.fault(format!("give `{name}` or `{name}_file`, not both"))),
            (None, Some(file)) => match variables::read_secret(self.context.host, &self.file(&file)?) {
                Ok(text) if text.is_empty() => Err(file.fault("the password file is empty")),
                text => text.map(Some).map_err(|error| file.fault(error.to_string())),
            },
            (value, None) => Ok(value.map(|value| value.exact().to_owned())),
        }
    }

    pub fn folder(&self) -> &Path {
        self.context.folder
    }

    pub fn resolve(&self, path: &str) -> PathBuf {
        self.folder().join(path)
    }

    /// Fails if any of `names` is written.
    pub fn forbid(&self, names: &[&str], why: &str) -> Result<(), Fault> {
        let written = names.iter().find(|name| self.has(name));
        written.map_or(Ok(()), |name| Err(self.fault_at(name, format!("`{name}` {why}"))))
    }

    /// Points at the key if it is written, and else at the section.
    pub fn fault_at(&self, name: &str, message: impl Into<String>) -> Fault {
        Fault::new(self.key_span(name), Show::All, message)
    }

    pub fn warn(&self, fault: Fault) {
        self.context.warnings.borrow_mut().push(fault);
    }

    fn key(&self, name: &str) -> &'static Key {
        self.keys.iter().find(|key| key.name == name).expect("the reader asks only for declared keys")
    }

    fn node(&self, name: &str) -> Option<&'a Node<'a>> {
        self.entries?.get(name)
    }

    fn key_span(&self, name: &str) -> Range<usize> {
        let written = self.entries.and_then(|entries| entries.get_key_value(name));
        written.map_or(self.span.clone(), |(key, _)| key.span())
    }

    fn named<T>(
        &self,
        name: &str,
        expected: &str,
        read: impl Fn(Value, &'a Node<'a>) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        let Some(node) = self.node(name) else { return Ok(Vec::new()) };
        let entries =
            node.get_ref().as_table().ok_or_else(|| self.fault_at(name, format!("expected {expected}")))?;
        let mut entries: Vec<_> = entries.iter().collect();
        entries.sort_by_key(|(label, _)| label.span().start);
        let label =
            |label: &Spanned<_>| Value::new(self.key(name), label.span(), format!("{}", label.get_ref()));
        entries.into_iter().map(|(name, node)| read(label(name), node)).collect()
    }

    fn child(&self, key: &Key, span: Range<usize>, node: Option<&'a Node<'a>>) -> Result<Self, Fault> {
        let path = keys::section_path(&self.path, key);
        let misshapen =
            || Fault::new(span.clone(), Show::All, format!("expected a section headed `{}`", header(&path)));
        let entries = node.map(|node| node.get_ref().as_table().ok_or_else(misshapen)).transpose()?;
        Self { context: self.context, keys: key.kind.children(), path, span, entries }.checked()
    }

    fn checked(self) -> Result<Self, Fault> {
        let names = self.entries.into_iter().flat_map(|entries| entries.keys());
        let unknown = names.filter(|name| !self.keys.iter().any(|key| key.name == name.get_ref()));
        let Some(name) = unknown.min_by_key(|name| name.span().start) else { return Ok(self) };
        let name: &str = name.get_ref();
        let fault = self.fault_at(name, format!("unknown key `{name}` {}", place(&self.path)));
        let homes: Vec<_> =
            keys::all().into_iter().filter(|(_, key)| key.name == name).map(|(path, _)| path).collect();
        Err(match homes.first() {
            None => fault.suggest(name, self.keys.iter().map(|key| key.name)),
            Some(home) if home.is_empty() => {
                fault.help("it belongs at the top of the file, above the first section")
            }
            Some(_) => {
                let headers: Vec<_> = homes.iter().map(|home| header(home)).collect();
                fault.help(format!(
                    "it belongs in {}",
                    one_of(&headers.iter().map(String::as_str).collect::<Vec<_>>())
                ))
            }
        })
    }

    fn scalar(&self, key: &'static Key, node: &Node) -> Result<Value, Fault> {
        let Context { host, text: source, folder, .. } = self.context;
        let fault = |message: String| Fault::new(node.span(), Show::of(key.kind), message);
        let numeric = matches!(key.kind, Kind::Integer(..) | Kind::Number | Kind::Duration | Kind::Size);
        let text = match node.get_ref() {
            DeValue::String(text) => {
                let is_url = matches!(key.kind, Kind::Url | Kind::Urls);
                let insert = if is_url { url::insert_variable } else { |_: &str, value, _: &str| value };
                let expand = |insert: fn(&str, String, &str) -> String| {
                    variables::expand(text, *host, folder, insert).map_err(|error| fault(error.to_string()))
                };
                let value = Value::new(key, node.span(), expand(insert)?);
                if value.exact() == text {
                    return Ok(value);
                }
                return Ok(value.expanded(expand(|_, _, _| "***".to_owned())?));
            }
            DeValue::Integer(number) if numeric => number.to_string(),
            DeValue::Float(number) if numeric => number.to_string(),
            DeValue::Array(_) | DeValue::Table(_) => {
                let message = format!("`{}` takes a single value here, not a list or a table", key.name);
                return Err(Fault::new(node.span(), Show::Nothing, message));
            }
            // A password of digits, say, means just what was typed.
            _ => source[node.span()].to_owned(),
        };
        Ok(Value::new(key, node.span(), text))
    }
}

fn header(path: &str) -> String {
    if path == "rules" { format!("[[{path}]]") } else { format!("[{path}]") }
}

fn place(path: &str) -> String {
    if path.is_empty() { "at the top level".to_owned() } else { format!("in `{}`", header(path)) }
}
