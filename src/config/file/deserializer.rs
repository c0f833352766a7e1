//! Hands the parsed file to serde, in place of toml's own deserializer, whose errors quote values that may be secrets.
//!
//! Every single value is read as text with its variables expanded, so that any of them can come from a variable.

use std::collections::VecDeque;
use std::fmt::Display;

use serde::de::{self, DeserializeOwned, DeserializeSeed, IntoDeserializer, MapAccess, SeqAccess, Visitor};
use toml::de::DeValue;

use super::place::{At, Place};
use super::spelling::{boolean, one_of, squash, suggestion};
use super::{ConfigError, Result, schema, url};

pub fn read<T: DeserializeOwned>(place: Place) -> Result<T> {
    T::deserialize(place).map_err(|error| error.at(place))
}

/// serde raises errors without knowing where it is, so the table or list around the value adds the place.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("must be {0}")]
    MustBe(String),
    #[error("needs `{0}`")]
    Needs(&'static str),
    #[error("is an unknown key{0}")]
    UnknownKey(String),
    #[error(transparent)]
    Placed(#[from] ConfigError),
}

impl Error {
    fn at(self, place: Place) -> ConfigError {
        match self {
            Self::Placed(error) => error,
            Self::MustBe(what) => place.must_be(what),
            Self::Needs(_) | Self::UnknownKey(_) => place.refuse(self),
        }
    }
}

impl de::Error for Error {
    fn custom<T: Display>(what: T) -> Self {
        Self::MustBe(what.to_string())
    }

    fn missing_field(name: &'static str) -> Self {
        Self::Needs(name)
    }

    fn unknown_variant(_: &str, words: &'static [&'static str]) -> Self {
        Self::MustBe(one_of(words))
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        Self::UnknownKey(match schema::sections_with(name).as_slice() {
            [] => suggestion(name, known.iter().copied()),
            sections => format!(" here; it belongs {}", sections.join(" or ")),
        })
    }
}

fn expanded(place: Place, insert: fn(&str, String, &str) -> String) -> Result<String> {
    let text = place.text().ok_or_else(|| place.must_be("a single value, not a list or a table"))?;
    place.environment().expand(text, insert).at(place)
}

fn trimmed(place: Place) -> Result<String> {
    let is_url = matches!(place.name, "url" | "proxy");
    match expanded(place, if is_url { url::insert_variable } else { |_, value, _| value })?.trim() {
        "" => Err(place.refuse("is empty")),
        text => Ok(text.to_owned()),
    }
}

impl<'de> de::Deserializer<'de> for Place<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_string(trimmed(self)?)
    }

    /// The only such struct is `Verbatim`, which keeps the space around its text.
    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(expanded(self, |_, value, _| value)?.into_deserializer())
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(boolean(&trimmed(self)?).ok_or_else(|| self.must_be("`true` or `false`"))?)
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_f64(trimmed(self)?.replace('_', "").parse().map_err(|_| self.must_be("a number"))?)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        words: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let written = squash(&trimmed(self)?);
        let word = words.iter().copied().find(|word| squash(word) == written);
        visitor.visit_enum(word.unwrap_or(&written).into_deserializer())
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.is_set() { visitor.visit_some(self) } else { visitor.visit_none() }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let is_table = self.value().is_some_and(DeValue::is_table);
        self.expect(
            !is_table,
            "a list; a list of sections is headed with double brackets, as in `[[rules]]`",
        )?;
        let length = self.value().and_then(DeValue::as_array).map_or(1, |items| items.len());
        visitor.visit_seq(Unread((0..length).map(|index| self.item(index)).collect()))
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        if !self.value().is_some_and(DeValue::is_table) {
            let forms = "`{ key = value }`, or a section in single brackets such as `[origins.NAME]`";
            return Err(self.refuse(format_args!("must be a table: {forms}")).into());
        }
        visitor.visit_map(Unread(self.children().into()))
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.deserialize_map(visitor)
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 char str string bytes byte_buf
        unit unit_struct tuple tuple_struct identifier ignored_any
    }
}

/// The rest of a list's items, or of a table's keys.
struct Unread<'a>(VecDeque<Place<'a>>);

impl<'de> SeqAccess<'de> for Unread<'_> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        let Some(place) = self.0.pop_front() else { return Ok(None) };
        Ok(Some(seed.deserialize(place).map_err(|error| error.at(place))?))
    }
}

impl<'de> MapAccess<'de> for Unread<'_> {
    type Error = Error;

    fn next_key_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Error> {
        let Some(&place) = self.0.front() else { return Ok(None) };
        Ok(Some(seed.deserialize(place.name.into_deserializer()).map_err(|error: Error| error.at(place))?))
    }

    fn next_value_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Error> {
        Ok(self.next_element_seed(seed)?.expect("serde asks for a value only after its key"))
    }
}
