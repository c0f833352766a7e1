//! The JSON Schema that lets editors complete and check a file.

use serde_json::{Map, Value, json};

use super::keys::{Key, Kind, ROOT, Unset};

pub fn json_schema() -> String {
    let mut schema = json!({ "$schema": "http://json-schema.org/draft-07/schema#", "title": "herdgate" });
    merge(&mut schema, section(ROOT));
    format!("{schema:#}\n")
}

fn section(keys: &[Key]) -> Value {
    let properties: Map<_, _> = keys.iter().map(|key| (key.name.to_owned(), property(key))).collect();
    let mut schema = json!({ "type": "object", "additionalProperties": false, "properties": properties });
    let required: Vec<_> =
        keys.iter().filter(|key| key.unset == Unset::Required).map(|key| key.name).collect();
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    schema
}

fn property(key: &Key) -> Value {
    let mut schema = json!({ "description": key.help });
    if let Unset::Default(text) = key.unset {
        schema["default"] = text.parse().unwrap_or_else(|_| text.into());
    }
    let or_variable = |plain| json!({ "anyOf": [plain, { "type": "string", "pattern": r"\$\{" }] });
    let kind = match key.kind {
        Kind::Text | Kind::Password | Kind::Url => json!({ "type": "string" }),
        Kind::Texts | Kind::Urls => json!({ "type": ["string", "array"], "items": { "type": "string" } }),
        Kind::Flag => or_variable(json!({ "type": "boolean" })),
        Kind::Integer(min, max) => or_variable(json!({ "type": "integer", "minimum": min, "maximum": max })),
        Kind::Number => or_variable(json!({ "type": "number", "minimum": 0 })),
        Kind::Duration | Kind::Size => json!({ "type": ["string", "number"], "minimum": 0 }),
        Kind::Choice(choices) => or_variable(json!({ "enum": choices })),
        Kind::Headers => json!({ "type": "object", "additionalProperties": { "type": "string" } }),
        Kind::Section(keys) => section(keys),
        Kind::NamedSections(keys) => json!({ "type": "object", "additionalProperties": section(keys) }),
        Kind::Sections(keys) => json!({ "type": "array", "items": section(keys) }),
    };
    merge(&mut schema, kind);
    schema
}

fn merge(into: &mut Value, more: Value) {
    if let (Value::Object(into), Value::Object(more)) = (into, more) {
        into.extend(more);
    }
}
