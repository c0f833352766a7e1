//! Something wrong at a place in the file.

use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::excerpt::{self, Excerpt, Show};

/// How alike two names must be, from 0 to 1, for one to be offered for the other. One slip in three letters.
const ALIKE: f64 = 0.6;

#[derive(Debug)]
pub struct Fault {
    span: Range<usize>,
    show: Show,
    /// Never holds a secret.
    message: String,
    help: Option<String>,
}

impl Fault {
    pub fn new(span: Range<usize>, show: Show, message: impl Into<String>) -> Self {
        Self { span, show, message: message.into(), help: None }
    }

    pub fn syntax(error: &toml::de::Error, text: &str) -> Self {
        let span = error.span().unwrap_or(0..0);
        let line = &text[excerpt::line_around(text, span.start)];
        let unseen = |c: &char| !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'));
        let help = if text.contains('\0') {
            Some("the file seems to be UTF-16; save it as UTF-8".to_owned())
        } else if text.contains('\r') {
            Some("a line ends in a lone carriage return; save the file with LF or CRLF line ends".to_owned())
        } else if line.starts_with("```") {
            Some("this line is a Markdown code fence; remove it".to_owned())
        } else if line.contains(['“', '”', '‘', '’', '„']) {
            Some("this line has curly quotes; TOML needs straight ones (\")".to_owned())
        } else if let Some(c) = line.chars().find(unseen) {
            Some(format!("this line has the invisible character U+{:04X}; use a plain space", u32::from(c)))
        } else if line.contains(['＝', '，', '＂', '［', '］']) {
            Some("this line has full-width punctuation; TOML needs the ASCII forms".to_owned())
        } else if line.contains('\\') {
            Some("a backslash begins an escape in \"…\"; in '…' it stands for itself".to_owned())
        } else if line.contains('=') && !line.contains(['"', '\'']) && !error.message().contains("duplicate")
        {
            Some(
                "text and durations need quotes, as in `ttl = \"30m\"`; `true` and `false` are lower-case"
                    .to_owned(),
            )
        } else {
            None
        };
        Self { span, show: Show::Nothing, message: format!("invalid TOML: {}", error.message()), help }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Offers the choice that is most like `written`, or else all of them.
    pub fn suggest<'a>(self, written: &str, choices: impl IntoIterator<Item = &'a str>) -> Self {
        let choices: Vec<_> = choices.into_iter().collect();
        let written = squash(written);
        let likeness = |choice: &str| strsim::normalized_damerau_levenshtein(&written, &squash(choice));
        let best = choices.iter().rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        match best {
            Some(best) if likeness(best) >= ALIKE => self.help(format!("did you mean `{best}`?")),
            Some(_) => self.help(format!("expected {}", one_of(&choices))),
            None => self,
        }
    }

    pub fn render(&self, text: &str, path: &Path) -> String {
        let Excerpt { line_number, line, span } = Excerpt::new(text, self.span.clone(), self.show);
        let snippet = Snippet::source(line)
            .line_start(line_number)
            .path(path.display().to_string())
            .annotation(AnnotationKind::Primary.span(span));
        let report = Level::ERROR.no_name().primary_title(&self.message).element(snippet);
        Renderer::plain().render(&[report.elements(self.help.iter().map(|help| Level::HELP.message(help)))])
    }

    pub fn one_line(&self, text: &str, path: &Path) -> String {
        let line = excerpt::line_number(text.as_bytes(), self.span.start);
        format!("{}:{line}: {}", path.display(), self.message)
    }
}

/// A name without the case and separators that people vary: `camel_case` and `CamelCase` are alike.
pub fn squash(name: &str) -> String {
    name.to_lowercase().replace(['_', '-', ' '], "")
}

pub fn one_of(choices: &[&str]) -> String {
    let quoted: Vec<_> = choices.iter().map(|choice| format!("`{choice}`")).collect();
    match quoted.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => quoted.concat(),
    }
}
