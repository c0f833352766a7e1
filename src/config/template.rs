//! Paths and bodies with `<capture>` holes.

use super::Capture;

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

impl Template {
    /// `<<` is a literal `<`, and so is a `<` that does not open something shaped like a capture.
    /// `find` gives the index of the capture with a name.
    pub fn parse(source: &str, find: impl Fn(&str) -> Result<usize, String>) -> Result<Self, String> {
        let (mut parts, mut text, mut rest) = (Vec::new(), String::new(), source);
        while let Some((before, after)) = rest.split_once('<') {
            text.push_str(before);
            let inside =
                after.find(['<', '>']).filter(|&end| after[end..].starts_with('>')).map(|end| &after[..end]);
            if let Some(name) = inside.filter(|inside| Capture::is_name(inside)) {
                parts.extend([Part::Text(std::mem::take(&mut text)), Part::Capture(find(name)?)]);
                rest = &after[name.len() + 1..];
            } else if let Some((name, _)) = inside.and_then(|inside| inside.split_once(':'))
                && find(name).is_ok()
            {
                return Err(format!("write `<{name}>` here; a capture's type belongs in the pattern alone"));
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

    #[test]
    fn holes_refer_to_captures_in_any_order() {
        let parse = |source| Template::parse(source, |name| Ok(usize::from(name != "id"))).unwrap().parts;
        let text = |text: &str| Part::Text(text.into());
        assert_eq!(
            parse("/u/<name><id>.json"),
            [text("/u/"), Part::Capture(1), Part::Capture(0), text(".json")]
        );
        assert_eq!(parse("a < 1 <<b> <id> <"), [text("a < 1 <b> "), Part::Capture(0), text(" <")]);
    }
}
