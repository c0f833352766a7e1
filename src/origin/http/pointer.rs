//! JSON Pointer (RFC 6901) over raw text, so that the part keeps its spacing and its numbers their digits.

use std::collections::HashMap;

use serde_json::value::RawValue;

use crate::origin::error::LoadError;

pub fn part<'a>(body: &'a [u8], pointer: &str) -> Result<&'a str, LoadError> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
    let document: &RawValue = serde_json::from_slice(body).map_err(|_| LoadError::NotJson)?;
    let found = pointer.split('/').skip(1).try_fold(document, child);
    found.map(RawValue::get).ok_or_else(|| LoadError::NoSuchPart(pointer.to_owned()))
}

fn child<'a>(parent: &'a RawValue, token: &str) -> Option<&'a RawValue> {
    if parent.get().starts_with('[') {
        let index = token.parse::<usize>().ok().filter(|index| index.to_string() == token)?;
        serde_json::from_str::<Vec<&RawValue>>(parent.get()).ok()?.get(index).copied()
    } else {
        let name = token.replace("~1", "/").replace("~0", "~");
        serde_json::from_str::<HashMap<String, &RawValue>>(parent.get()).ok()?.remove(&name)
    }
}
