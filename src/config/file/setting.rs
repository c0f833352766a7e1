//! Values, lists and sections that remember where the file has them.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use toml::Spanned;

use super::fault::{Fault, Located, Message, Span};
use super::scalar::Scalar;

/// A single value, or its default.
#[derive(Default, Serialize)]
#[serde(transparent)]
pub struct Setting<T> {
    value: T,
    #[serde(skip)]
    span: Option<Span>,
}

impl<T: Scalar> Setting<T> {
    fn parse<E: de::Error>(text: &str, span: Span) -> Result<Self, E> {
        if text.trim().is_empty() && !T::MAY_BE_EMPTY {
            return Err(E::custom("is empty"));
        }
        let value = T::parse(text).map_err(|expected| E::custom(format!("must be {expected}")))?;
        Ok(Self { value, span: Some(span) })
    }
}

impl<T> From<T> for Setting<T> {
    fn from(value: T) -> Self {
        Self { value, span: None }
    }
}

impl<T> Deref for Setting<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Located for Setting<T> {
    fn span(&self) -> Option<Span> {
        self.span.clone()
    }
}

impl<'de, T: Scalar> Deserialize<'de> for Setting<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Spanned::<String>::deserialize(deserializer)?;
        Self::parse(text.get_ref(), text.span())
    }
}

impl<T: Scalar> JsonSchema for Setting<T> {
    fn schema_name() -> Cow<'static, str> {
        std::any::type_name::<T>().into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        T::schema()
    }
}

/// One text, or a list of them.
pub type List = Setting<Texts>;

pub struct Texts(Vec<Setting<String>>);

impl List {
    pub fn of(default: &str) -> Self {
        Texts(vec![default.to_owned().into()]).into()
    }

    pub fn items(&self) -> &[Setting<String>] {
        &self.value.0
    }
}

impl<'de> Deserialize<'de> for List {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = Spanned::<OneOrMany>::deserialize(deserializer)?;
        let span = written.span();
        let items = match written.into_inner() {
            OneOrMany::One(text) => vec![Setting::parse::<D::Error>(&text, span.clone())?],
            OneOrMany::Many(items) => items,
        };
        Ok(Self { value: Texts(items), span: Some(span) })
    }
}

/// For the schema's defaults, which all have one item.
impl Serialize for Texts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.first().serialize(serializer)
    }
}

impl JsonSchema for List {
    fn schema_name() -> Cow<'static, str> {
        "List".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": ["string", "array"], "items": { "type": "string" } })
    }
}

/// serde's untagged enums would lose the items' spans.
enum OneOrMany {
    One(String),
    Many(Vec<Setting<String>>),
}

impl<'de> Deserialize<'de> for OneOrMany {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either;

        impl<'de> Visitor<'de> for Either {
            type Value = OneOrMany;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("text or a list")
            }

            fn visit_str<E>(self, text: &str) -> Result<OneOrMany, E> {
                Ok(OneOrMany::One(text.to_owned()))
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<OneOrMany, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items)).map(OneOrMany::Many)
            }
        }

        deserializer.deserialize_any(Either)
    }
}

/// A table. One that the file leaves out has the defaults of all its keys.
#[derive(JsonSchema)]
#[schemars(transparent)]
pub struct Section<T> {
    keys: T,
    #[schemars(skip)]
    span: Option<Span>,
}

impl<T> Section<T> {
    /// The value of a key that only some uses of the section need.
    pub fn require<'a, V>(&self, name: &str, value: &'a Option<V>) -> Result<&'a V, Fault> {
        let missing = || Fault::new(self.span().unwrap_or_default(), Message::Missing(name.to_owned()));
        value.as_ref().ok_or_else(missing)
    }
}

impl<T: DeserializeOwned> Default for Section<T> {
    fn default() -> Self {
        let keys = toml::Table::new().try_into().expect("a section that may be left out requires no key");
        Self { keys, span: None }
    }
}

impl<T> Deref for Section<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.keys
    }
}

impl<T> Located for Section<T> {
    fn span(&self) -> Option<Span> {
        self.span.clone()
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Section<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let table = Spanned::<TableOnly<T>>::deserialize(deserializer)?;
        Ok(Self { span: Some(table.span()), keys: table.into_inner().0 })
    }
}

/// A derived struct would also accept a list, and fill its fields by position.
struct TableOnly<T>(T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for TableOnly<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Table<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Table<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a table")
            }

            fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<T, A::Error> {
                T::deserialize(MapAccessDeserializer::new(keys))
            }
        }

        deserializer.deserialize_map(Table(PhantomData)).map(Self)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(bound = "T: JsonSchema")]
pub struct Named<T>(#[schemars(with = "BTreeMap<String, T>")] BTreeMap<Spanned<String>, T>);

impl<T> Named<T> {
    /// The names that the user chose with their values, in the file's order.
    pub fn entries(&self) -> Vec<(&Spanned<String>, &T)> {
        let mut entries: Vec<_> = self.0.iter().collect();
        entries.sort_by_key(|(name, _)| Spanned::span(name).start);
        entries
    }
}
