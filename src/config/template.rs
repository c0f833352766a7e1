//! Paths and bodies with `<capture>` holes.

use super::{Capture, Pattern};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Template {
    parts: Vec<Part>,
    /// The same without what came from variables.
    shown: Vec<Part>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Part {
    Text(String),
    /// An index into the pattern's captures.
    Capture(usize),
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum TemplateError {
    #[error("the pattern has no capture `<{0}>`")]
    UnknownCapture(String),
    #[error("write `<{0}>` here; a capture's type belongs in the pattern alone")]
    Typed(String),
}

impl Template {
    /// `<<` is a literal `<`, and so is a `<` that does not open something shaped like a capture.
    pub fn parse(source: &str, pattern: &Pattern) -> Result<Self, TemplateError> {
        let index_of = |name: &str| pattern.captures().iter().position(|capture| capture.name == name);
        let (mut parts, mut text, mut rest) = (Vec::new(), String::new(), source);
        while let Some((before, after)) = rest.split_once('<') {
            text.push_str(before);
            let inside =
                after.find(['<', '>']).filter(|&end| after[end..].starts_with('>')).map(|end| &after[..end]);
            if let Some(name) = inside.filter(|inside| Capture::is_name(inside)) {
                let index = index_of(name).ok_or_else(|| TemplateError::UnknownCapture(name.to_owned()))?;
                parts.extend([Part::Text(std::mem::take(&mut text)), Part::Capture(index)]);
                rest = &after[name.len() + 1..];
            } else if let Some((name, _)) = inside.and_then(|inside| inside.split_once(':'))
                && index_of(name).is_some()
            {
                return Err(TemplateError::Typed(name.to_owned()));
            } else {
                text.push('<');
                rest = after.strip_prefix('<').unwrap_or(after);
            }
        }
        parts.push(Part::Text(text + rest));
        parts.retain(|part| !matches!(part, Part::Text(text) if text.is_empty()));
        Ok(Self { shown: parts.clone(), parts })
    }

    pub(super) fn shown_as(self, concealed: Self) -> Self {
        Self { shown: concealed.parts, ..self }
    }

    /// What may be shown to a person.
    pub fn concealed(&self) -> Self {
        Self { parts: self.shown.clone(), ..Self::default() }
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(source: &str) -> Result<Vec<Part>, TemplateError> {
        Template::parse(source, &Pattern::parse("k:<id:int>:<name>").unwrap()).map(|template| template.parts)
    }

    #[test]
    fn holes_refer_to_captures_in_any_order() {
        let text = |text: &str| Part::Text(text.into());
        assert_eq!(
            parse("/u/<name><id>.json").unwrap(),
            [text("/u/"), Part::Capture(1), Part::Capture(0), text(".json")]
        );
        assert_eq!(parse("a < 1 <<b> <id> <").unwrap(), [text("a < 1 <b> "), Part::Capture(0), text(" <")]);
    }

    #[test]
    fn a_hole_must_name_a_capture() {
        assert_eq!(parse("/<nmae>"), Err(TemplateError::UnknownCapture("nmae".into())));
        assert_eq!(parse("/<id:int>"), Err(TemplateError::Typed("id".into())));
    }
}
