//! The keys of a rule whose origin is HTTP.

use super::context::Context;
use super::fault::{Fault, Located, forbid};
use super::keys::{Method, Rule};
use super::scalar::Exact;
use super::setting::{Section, Setting};
use crate::config::template::TemplateError;
use crate::config::{CaptureKind, HttpRequest, Origin, Part, Pattern, Template};

pub fn read(
    rule: &Section<Rule>,
    pattern: &Pattern,
    origin: &Origin,
    context: &Context,
) -> Result<HttpRequest, Fault> {
    let post = *rule.method == Method::Post;
    if !post {
        forbid(&[&rule.body], "needs method = \"POST\"")?;
    }
    let body = rule.body.as_ref().map(|body| read_body(body, pattern, origin, context)).transpose()?;
    // Without a path or a body, every key would get the same value.
    if body.is_none() && !pattern.captures().is_empty() {
        rule.require("path", &rule.path)?;
    }
    let path =
        rule.path.as_ref().map(|path| read_path(path, pattern, context)).transpose()?.unwrap_or_default();
    let json_pointer = rule.json_pointer.as_ref().map(read_pointer).transpose()?;
    Ok(HttpRequest { post, path, body, json_pointer })
}

fn read_path(value: &Setting<String>, pattern: &Pattern, context: &Context) -> Result<Template, Fault> {
    let text = value.as_str();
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
    template(value, &format!("{slash}{text}"), pattern, context)
}

fn read_body(
    value: &Setting<Exact>,
    pattern: &Pattern,
    origin: &Origin,
    context: &Context,
) -> Result<Template, Fault> {
    let body = template(value, &value.0, pattern, context)?;
    let other_type = origin.headers.iter().any(|(name, value)| {
        name.eq_ignore_ascii_case("content-type") && !value.expose().to_lowercase().contains("json")
    });
    if other_type || !value.0.trim_start().starts_with(['{', '[']) {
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

fn template(
    value: &impl Located,
    text: &str,
    pattern: &Pattern,
    context: &Context,
) -> Result<Template, Fault> {
    let concealed = context.concealed(value).unwrap_or(text);
    let parse = || Ok(Template::parse(text, pattern)?.shown_as(Template::parse(concealed, pattern)?));
    parse().map_err(|error| match &error {
        TemplateError::UnknownCapture(name) => unknown_capture(value, name, pattern),
        TemplateError::Typed(_) => value.fault(error.to_string()),
    })
}

pub fn unknown_capture(value: &impl Located, name: &str, pattern: &Pattern) -> Fault {
    value
        .fault(TemplateError::UnknownCapture(name.to_owned()).to_string())
        .suggest(name, pattern.captures().iter().map(|capture| capture.name.as_str()))
}

fn read_pointer(value: &Setting<String>) -> Result<String, Fault> {
    let text = value.as_str();
    if !text.starts_with('/') || text.split('~').skip(1).any(|after| !after.starts_with(['0', '1'])) {
        return Err(value.expected(
            "a JSON Pointer such as \"/data/0/name\", with `~` as `~0` and `/` in a name as `~1`",
        ));
    }
    Ok(text.to_owned())
}
