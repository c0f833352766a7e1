//! The JSON Schema that lets editors complete and check a file.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};

use super::keys::Root;

/// Text may stand for a number, a boolean or a choice only if it holds a variable.
const VARIABLE: &str = r"\$\{";

pub fn json_schema() -> String {
    format!("{:#}\n", schema())
}

fn schema() -> Value {
    let settings = SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(RecursiveTransform(as_in_toml));
    settings.into_generator().into_root_schema_for::<Root>().into()
}

/// Fits a derived schema to the file, which has no null, and takes a variable for any value and one text for a list.
fn as_in_toml(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut().filter(|schema| schema.contains_key("type")) else { return };
    schema.retain(|name, value| !value.is_null() && name != "format");
    if let Value::Array(types) = &mut schema["type"] {
        types.retain(|name| name != "null");
        if let [only] = types.as_mut_slice() {
            schema["type"] = only.take();
        }
    }
    if let Some(words) = schema.shift_remove("enum") {
        schema.shift_remove("type");
        schema.insert("anyOf".into(), json!([{ "enum": words }, { "type": "string", "pattern": VARIABLE }]));
    } else if matches!(schema["type"].as_str(), Some("integer" | "number" | "boolean")) {
        schema["type"] = json!([schema["type"], "string"]);
        schema.insert("pattern".into(), VARIABLE.into());
    } else if schema.get("items").is_some_and(|items| items["type"] == "string") {
        schema["type"] = json!(["string", "array"]);
    }
}

/// Each section that has a key of this name, in words such as "in `[redis]`".
pub fn sections_with(name: &str) -> Vec<String> {
    let schema = schema();
    if schema["properties"].get(name).is_some() {
        return vec!["at the top of the file, above the first section".to_owned()];
    }
    let sections = schema["properties"].as_object().into_iter().flatten().flat_map(|(section, schema)| {
        [
            (format!("in `[{section}]`"), schema),
            (format!("in `[[{section}]]`"), &schema["items"]),
            (format!("in `[{section}.NAME]`"), &schema["additionalProperties"]),
        ]
    });
    sections.filter(|(_, schema)| schema["properties"].get(name).is_some()).map(|(words, _)| words).collect()
}
