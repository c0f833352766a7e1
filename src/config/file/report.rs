//! Shows a fault to a person.

use std::path::Path;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use super::document::{Document, Entry};
use super::excerpt::{self, Excerpt, Show};
use super::fault::{Fault, Message, Span};
use super::schema::Key;
use super::toml_error::place;

pub struct Report {
    span: Span,
    show: Show,
    message: String,
    help: Option<String>,
}

impl Report {
    pub fn new(Fault { span, message, mut help }: Fault, document: &Document) -> Self {
        let value = document.value_at(&span);
        let Some(entry) = value.or_else(|| document.name_at(&span)) else {
            let (Message::Whole(message)
            | Message::AboutValue(message)
            | Message::AboutKey(message)
            | Message::Missing(message)) = message;
            return Self { span, show: Show::Nothing, message, help };
        };
        let at_span = if value.is_none() || entry.is_table { at_name(entry) } else { at_value(entry) };
        let ((span, show), message) = match message {
            Message::Whole(message) => (at_span, message),
            Message::AboutKey(why) => (at_name(entry), format!("`{}` {why}", name(entry))),
            Message::AboutValue(why) => {
                let source = if entry.concealed.is_some() { ", once its variables are expanded" } else { "" };
                (at_span, format!("`{}` {why}{source}", name(entry)))
            }
            Message::Missing(name) => match document.key_in(&span, &name) {
                Some(empty) => (at_value(empty), format!("`{name}` is empty")),
                None => {
                    let section = entry.key.clone().unwrap_or_else(Key::root);
                    help = help.or(section.child(&name).map(|key| key.description().to_owned()));
                    (at_span, format!("`{name}` is missing {}", place(&section)))
                }
            },
        };
        Self { span, show, message, help }
    }

    /// The message, then the offending line with its secrets masked.
    pub fn with_excerpt(&self, text: &str, path: &Path) -> String {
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

/// A whole header is sometimes written as its name, secret and all.
fn is_header(entry: &Entry) -> bool {
    entry.section.as_ref().is_some_and(|section| section.name() == "headers")
}

fn name(entry: &Entry) -> &str {
    if is_header(entry) { "headers" } else { &entry.name }
}

fn at_name(entry: &Entry) -> (Span, Show) {
    (entry.name_span.clone(), if is_header(entry) { Show::Nothing } else { Show::All })
}

fn at_value(entry: &Entry) -> (Span, Show) {
    (entry.value_span.clone(), entry.key.as_ref().map_or(Show::Nothing, Show::of))
}
