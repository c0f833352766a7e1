//! Prepares parsed TOML for serde, and remembers what stands where.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::fault::{Fault, Message, Span};
use super::schema::Key;
use super::url;
use super::variables::Environment;

/// Every key and list item of a file.
#[derive(Default)]
pub struct Document {
    entries: Vec<Entry>,
}

#[derive(Clone)]
pub struct Entry {
    /// As the user wrote it. An item has the name of its list.
    pub name: String,
    pub name_span: Span,
    pub value_span: Span,
    /// `None` if the file may not have such a key.
    pub key: Option<Key>,
    pub section: Option<Key>,
    pub section_span: Span,
    pub is_table: bool,
    /// The value with `***` for each variable, if variables made it differ from what the file shows.
    pub concealed: Option<String>,
}

impl Document {
    /// Turns every single value into text with its variables expanded, and removes the keys that are thereby left out.
    pub fn prepare(
        &mut self,
        root: &mut DeTable,
        text: &str,
        environment: &Environment,
    ) -> Result<(), Fault> {
        Walk { entries: &mut self.entries, text, environment }.table(root, Some(Key::root()), 0..0)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The first section of `[[rules]]` has the same span as the whole list, so the later entry is preferred.
    pub fn value_at(&self, span: &Span) -> Option<&Entry> {
        self.entries.iter().rfind(|entry| entry.value_span == *span)
    }

    pub fn name_at(&self, span: &Span) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.name_span == *span)
    }

    pub fn key_in(&self, section: &Span, name: &str) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.section_span == *section && entry.name == name)
    }
}

struct Walk<'a> {
    entries: &'a mut Vec<Entry>,
    text: &'a str,
    environment: &'a Environment<'a>,
}

impl Walk<'_> {
    fn table(&mut self, table: &mut DeTable, section: Option<Key>, section_span: Span) -> Result<(), Fault> {
        let mut left_out = Vec::new();
        for (name, value) in table.iter_mut() {
            let key = section.as_ref().and_then(|section| section.child(name.get_ref()));
            let is_optional =
                |key: &Key| key.takes("string") && !key.is_required() && key.default().is_none();
            let optional = key.as_ref().is_some_and(is_optional);
            let entry = Entry {
                name: name.get_ref().to_string(),
                name_span: name.span(),
                value_span: value.span(),
                key,
                section: section.clone(),
                section_span: section_span.clone(),
                is_table: value.get_ref().is_table(),
                concealed: None,
            };
            self.value(value, entry)?;
            // This lets `${NAME:-}` leave a key out.
            if optional && value.get_ref().as_str() == Some("") {
                left_out.push(name.clone());
            }
        }
        for name in left_out {
            table.remove(&name);
        }
        Ok(())
    }

    fn value(&mut self, value: &mut Spanned<DeValue>, entry: Entry) -> Result<(), Fault> {
        self.entries.push(entry.clone());
        let numeric = entry.key.as_ref().is_some_and(|key| key.takes("integer") || key.takes("number"));
        let text = match value.get_mut() {
            DeValue::Table(table) => return self.table(table, entry.key, entry.value_span),
            DeValue::Array(items) => {
                return items.iter_mut().try_for_each(|item| {
                    let (value_span, is_table) = (item.span(), item.get_ref().is_table());
                    // A table in a list has no name of its own, so messages point at its first bracket.
                    let name_span = if is_table {
                        value_span.start..value_span.start + 1
                    } else {
                        entry.name_span.clone()
                    };
                    let key = entry.key.as_ref().map(Key::item);
                    self.value(item, Entry { name_span, value_span, key, is_table, ..entry.clone() })
                });
            }
            DeValue::String(text) => self.expand(text, &entry)?,
            DeValue::Integer(number) if numeric => number.to_string(),
            DeValue::Float(number) if numeric => number.to_string(),
            // A password of digits, say, means just what was typed.
            _ => self.text[entry.value_span].to_owned(),
        };
        *value.get_mut() = DeValue::String(text.into());
        Ok(())
    }

    /// Expands the value of the latest entry.
    fn expand(&mut self, text: &str, entry: &Entry) -> Result<String, Fault> {
        let expand = |insert: fn(&str, String, &str) -> String| {
            let expanded = self.environment.expand(text, insert);
            expanded.map_err(|error| Fault::new(entry.value_span.clone(), Message::Whole(error.to_string())))
        };
        let is_url = entry.key.as_ref().is_some_and(Key::is_url);
        let expanded = expand(if is_url { url::insert_variable } else { |_, value, _| value })?;
        if expanded != text {
            let concealed = expand(|_, _, _| "***".to_owned())?;
            self.entries.last_mut().expect("the entry was just added").concealed = Some(concealed);
        }
        Ok(expanded)
    }
}
