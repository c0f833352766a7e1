//! The keys of a rule whose origin is HTTP.

use super::Result;
use super::keys::{Method, Rule};
use super::place::{At, Place};
use super::spelling::find_capture;
use crate::config::{CaptureKind, HttpRequest, Origin, Part, Pattern, Template};

pub fn read(rule: &Rule, place: Place, pattern: &Pattern, origin: &Origin) -> Result<HttpRequest> {
    let post = rule.method == Method::Post;
    if !post {
        place.forbid(&["body"], "needs method = \"POST\"")?;
    }
    let body =
        rule.body.as_ref().map(|body| read_body(&body.0, place.key("body"), pattern, origin)).transpose()?;
    if body.is_none() && !pattern.captures().is_empty() {
        place
            .key("path")
            .require(&rule.path, "without a path or a body, every key would get the same value")?;
    }
    let path = rule.path.as_ref().map(|path| read_path(path, place.key("path"), pattern)).transpose()?;
    let pointer = "a JSON Pointer such as \"/data/0/name\", with `~` as `~0` and `/` in a name as `~1`";
    place.key("json_pointer").expect(rule.json_pointer.as_deref().is_none_or(is_json_pointer), pointer)?;
    Ok(HttpRequest { post, path: path.unwrap_or_default(), body, json_pointer: rule.json_pointer.clone() })
}

fn read_path(text: &str, place: Place, pattern: &Pattern) -> Result<Template> {
    let has_scheme = text.split('?').next().is_some_and(|path| path.contains("://"));
    place.expect(!has_scheme, "only the part of the URL that follows the origin's `url`")?;
    let is_clean = !text.contains(|c: char| c == '#' || c.is_control());
    place.expect(is_clean, "free of `#` and control characters; write a `#` as %23")?;
    // Other tools' ways to write a hole would be sent as they stand, and every key would get the same value.
    for name in pattern.captures().iter().map(|capture| &capture.name) {
        let foreign =
            text.contains(&format!("{{{name}}}")) || text.split('/').any(|part| part == format!(":{name}"));
        if foreign && !text.contains(&format!("<{name}>")) {
            return Err(place.error(format_args!("write the capture as `<{name}>` in the path")));
        }
    }
    let slash = if text.starts_with(['/', '?']) { "" } else { "/" };
    template(&format!("{slash}{text}"), place, pattern)
}

fn read_body(text: &str, place: Place, pattern: &Pattern, origin: &Origin) -> Result<Template> {
    let body = template(text, place, pattern)?;
    let content_type =
        origin.headers.get("content-type").map(|value| String::from_utf8_lossy(value.as_bytes()));
    let other_type = content_type.is_some_and(|name| !name.to_lowercase().contains("json"));
    if other_type || !text.trim_start().starts_with(['{', '[']) {
        return Ok(body);
    }
    let sample = body.parts().iter().map(|part| match part {
        Part::Text(text) => text,
        Part::Capture(index) if pattern.captures()[*index].kind == CaptureKind::Int => "1",
        Part::Capture(_) => "x",
    });
    let remedy = "a capture that is not an `int` must stand inside quotes";
    let parsed = serde_json::from_str::<serde::de::IgnoredAny>(&sample.collect::<String>());
    parsed.map(|_| body).map_err(|error| place.refuse(format_args!("is not valid JSON: {error}; {remedy}")))
}

fn template(text: &str, place: Place, pattern: &Pattern) -> Result<Template> {
    let parse = |text: &str| Template::parse(text, |name| find_capture(name, pattern)).at(place);
    Ok(parse(text)?.shown_as(parse(place.concealed().as_deref().unwrap_or(text))?))
}

fn is_json_pointer(text: &str) -> bool {
    text.starts_with('/') && text.split('~').skip(1).all(|after| after.starts_with(['0', '1']))
}
