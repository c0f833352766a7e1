//! The keys of a rule whose origin is HTTP.

use super::fault::Fault;
use super::table::Table;
use super::value::Value;
use crate::config::template::TemplateError;
use crate::config::{CaptureKind, HttpRequest, Origin, Part, Pattern, Template};

pub fn read(table: &Table, pattern: &Pattern, origin: &Origin) -> Result<HttpRequest, Fault> {
    let post = table.value("method")?.choice()? == "POST";
    let body = table.optional("body")?.map(|body| read_body(&body, pattern, origin)).transpose()?;
    if body.is_some() && !post {
        return Err(table.fault_at("body", "`body` needs method = \"POST\""));
    }
    let path = match table.optional("path")? {
        Some(path) => read_path(&path, pattern)?,
        // Without a path or a body, every key would get the same value.
        None if body.is_none() && !pattern.captures().is_empty() => {
            read_path(&table.value("path")?, pattern)?
        }
        None => Template::default(),
    };
    let json_pointer = table.optional("json_pointer")?.as_ref().map(read_pointer).transpose()?;
    Ok(HttpRequest { post, path, body, json_pointer })
}

fn read_path(value: &Value, pattern: &Pattern) -> Result<Template, Fault> {
    let text = value.text();
    if text.split('?').next().is_some_and(|path| path.contains("://")) {
        return Err(value.expected("only the part of the URL that follows the origin's `url`"));
    }
    if text.contains(|c: char| c == '#' || c.is_control()) {
        return Err(value.expected("free of `#` and control characters; write a `#` as %23"));
    }
    // Other tools' ways to write a hole would be sent as they stand, and every key would get the same value.
    for name in pattern.captures().iter().map(|capture| &capture.name) {
        let foreign =
            text.contains(&format!("{{{name}}}")) || text.split('/').any(|part| part == format!(":{name}"));
        if foreign && !text.contains(&format!("<{name}>")) {
            return Err(value.fault(format!("write the capture as `<{name}>` in the path")));
        }
    }
    let slash = if text.starts_with(['/', '?']) { "" } else { "/" };
    template(value, &format!("{slash}{text}"), pattern)
}

fn read_body(value: &Value, pattern: &Pattern, origin: &Origin) -> Result<Template, Fault> {
    let body = template(value, value.exact(), pattern)?;
    let other_type = origin.headers.iter().any(|(name, value)| {
        name.eq_ignore_ascii_case("content-type") && !value.expose().to_lowercase().contains("json")
    });
    if other_type || !value.text().starts_with(['{', '[']) {
        return Ok(body);
    }
    let sample = body.parts().iter().map(|part| match part {
        Part::Text(text) => text,
        Part::Capture(index) if pattern.captures()[*index].kind == CaptureKind::Int => "1",
        Part::Capture(_) => "x",
    });
    match serde_json::from_str::<serde::de::IgnoredAny>(&sample.collect::<String>()) {
        Ok(_) => Ok(body),
        Err(error) => Err(value
            .fault(format!("`body` is not valid JSON: {error}"))
            .help("a capture that is not an `int` must stand inside quotes")),
    }
}

fn template(value: &Value, text: &str, pattern: &Pattern) -> Result<Template, Fault> {
    let parse = || Ok(Template::parse(text, pattern)?.shown_as(Template::parse(value.concealed(), pattern)?));
    parse().map_err(|error| match &error {
        TemplateError::UnknownCapture(name) => unknown_capture(value, name, pattern),
        TemplateError::Typed(_) => value.fault(error.to_string()),
    })
}

pub fn unknown_capture(value: &Value, name: &str, pattern: &Pattern) -> Fault {
    value
        .fault(TemplateError::UnknownCapture(name.to_owned()).to_string())
        .suggest(name, pattern.captures().iter().map(|capture| capture.name.as_str()))
}

fn read_pointer(value: &Value) -> Result<String, Fault> {
    let text = value.text();
    if !text.starts_with('/') || text.split('~').skip(1).any(|after| !after.starts_with(['0', '1'])) {
        return Err(value.expected(
            "a JSON Pointer such as \"/data/0/name\", with `~` as `~0` and `/` in a name as `~1`",
        ));
    }
    Ok(text.to_owned())
}
