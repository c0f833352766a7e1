//! The JSON Schema that lets editors complete and check a file. Messages also learn from it which keys exist.

use std::sync::LazyLock;

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::Value;

use super::keys::Root;

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let settings = SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(RecursiveTransform(remove_null));
    settings.into_generator().into_root_schema_for::<Root>().into()
});

pub fn json_schema() -> String {
    format!("{:#}\n", *SCHEMA)
}

/// schemars lets every optional key be null, which TOML cannot write.
fn remove_null(schema: &mut Schema) {
    if let Some(Value::Array(types)) = schema.get_mut("type") {
        types.retain(|name| name != "null");
    }
}

/// What the schema says of one key.
#[derive(Clone)]
pub struct Key {
    /// Such as `origins.NAME.tls`. It is empty for the whole file.
    path: String,
    schema: &'static Value,
    required: bool,
}

impl Key {
    pub fn root() -> Self {
        Self { path: String::new(), schema: &SCHEMA, required: true }
    }

    /// Every key with its section, those nearest to the top level first.
    pub fn all() -> Vec<(Self, Self)> {
        let (mut sections, mut found) = (std::collections::VecDeque::from([Self::root()]), Vec::new());
        while let Some(section) = sections.pop_front() {
            let section = section.item();
            let section = section.any_name().unwrap_or(section);
            for key in section.names().filter_map(|name| section.child(name)) {
                sections.push_back(key.clone());
                found.push((section.clone(), key));
            }
        }
        found
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn name(&self) -> &str {
        self.path.rsplit('.').next().unwrap_or_default()
    }

    /// The keys that this section declares.
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str())
    }

    pub fn child(&self, name: &str) -> Option<Self> {
        let Some(schema) = self.schema["properties"].get(name) else { return self.any_name() };
        let required = self.schema["required"].as_array().is_some_and(|names| names.contains(&name.into()));
        let path = if self.path.is_empty() { name.to_owned() } else { format!("{}.{name}", self.path) };
        Some(Self { path, schema, required })
    }

    /// What each key holds in a table whose keys the user names.
    pub fn any_name(&self) -> Option<Self> {
        let schema = self.schema.get("additionalProperties").filter(|schema| schema.is_object())?;
        Some(Self { path: format!("{}.NAME", self.path), schema, required: true })
    }

    /// An item of this list, or the key itself if it is no list.
    pub fn item(&self) -> Self {
        Self { schema: self.schema.get("items").unwrap_or(self.schema), ..self.clone() }
    }

    /// Whether the key takes this JSON type.
    pub fn takes(&self, kind: &str) -> bool {
        let types = &self.schema["type"];
        types == kind || types.as_array().is_some_and(|types| types.contains(&kind.into()))
    }

    pub fn is_required(&self) -> bool {
        self.required
    }

    pub fn default(&self) -> Option<&'static Value> {
        self.schema.get("default")
    }

    pub fn description(&self) -> &'static str {
        self.schema["description"].as_str().unwrap_or_default()
    }

    pub fn is_url(&self) -> bool {
        matches!(self.name(), "url" | "proxy")
    }

    /// Whether the key is a secret, or a section that can hold one.
    pub fn holds_secret(&self) -> bool {
        let mut children = self.names().filter_map(|name| self.child(name)).chain(self.any_name());
        self.schema["writeOnly"] == true || children.any(|child| child.holds_secret())
    }
}
