//! The ways in which a stored value can differ from the loader's.

#[derive(Debug, PartialEq)]
pub struct Difference {
    pub place: Place,
    /// What stands there in Redis, if anything.
    pub stored: Option<Vec<u8>>,
    /// The same of what the loader gives.
    pub loaded: Option<Vec<u8>>,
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
        let [stored, loaded] = [stored, loaded].map(|value| value.map(<[u8]>::to_vec));
        Self { place: Place { field: field.to_owned(), kind }, stored, loaded }
    }
}
