//! The ways in which a stored value can differ from the loader's.

use std::fmt;

use crate::cli::output::excerpt;

#[derive(Debug, PartialEq)]
pub struct Difference {
    pub place: Place,
    /// The start of what stands there in Redis, as safe text.
    pub stored: String,
    /// The same of what the loader gives.
    pub loaded: String,
}

/// What differences have in common when they are summed up. It holds no value.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// Such as `items[].price`. Empty for the value as a whole.
    pub field: String,
    pub kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Redis holds a value in this encoding, and the loader's is not in it.
    Encoded(&'static str),
    NotAnEnvelope,
    UnexpectedEnvelope,
    MissingFromLoaded,
    MissingFromStored,
    Type {
        stored: &'static str,
        loaded: &'static str,
    },
    Length,
    Value,
}

impl Difference {
    pub fn new(field: &str, kind: Kind, stored: Option<&[u8]>, loaded: Option<&[u8]>) -> Self {
        let [stored, loaded] = [stored, loaded].map(|value| value.map_or("nothing".to_owned(), excerpt));
        Self { place: Place { field: field.to_owned(), kind }, stored, loaded }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.field.as_str() {
            "" => f.write_str("the whole value: ")?,
            field => write!(f, "{}: ", excerpt(field.as_bytes()))?,
        }
        match self.kind {
            Kind::Encoded(encoding) => write!(f, "the stored one is {encoding}"),
            Kind::NotAnEnvelope => {
                f.write_str("the rule has format = \"envelope\", but the stored value is none")
            }
            Kind::UnexpectedEnvelope => {
                f.write_str("stored in an envelope, but the rule lacks format = \"envelope\"")
            }
            Kind::MissingFromLoaded => f.write_str("missing from what the loader gives"),
            Kind::MissingFromStored => f.write_str("missing from what is stored"),
            Kind::Type { stored, loaded } => {
                write!(f, "another type: {stored} is stored, the loader gives {loaded}")
            }
            Kind::Length => f.write_str("another number of items"),
            Kind::Value => f.write_str("another value"),
        }
    }
}
