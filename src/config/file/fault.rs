//! Something wrong at a place in the file.

use std::ops::Range;

use super::spelling::suggestion;

/// A range of bytes in the file.
pub type Span = Range<usize>;

/// None of its text ever holds a secret.
#[derive(Debug)]
pub struct Fault {
    pub span: Span,
    pub message: Message,
    pub help: Option<String>,
}

/// Values do not know their keys, so a key's name is looked up by the span when the fault is shown.
#[derive(Debug)]
pub enum Message {
    Whole(String),
    /// Follows the key's name, and points at its value.
    AboutValue(String),
    /// Follows the key's name, and points at the key.
    AboutKey(String),
    /// The section at the span lacks this key.
    Missing(String),
}

impl Fault {
    pub fn new(span: Span, message: Message) -> Self {
        Self { span, message, help: None }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// Offers the choice that is most like `written`, or else all of them.
    pub fn suggest<'a>(self, written: &str, choices: impl IntoIterator<Item = &'a str>) -> Self {
        let choices: Vec<_> = choices.into_iter().collect();
        Self { help: suggestion(written, &choices).or(self.help), ..self }
    }
}

/// Something that the file may hold, and that a fault can point at.
pub trait Located {
    /// `None` for a default, which is written nowhere.
    fn span(&self) -> Option<Span>;

    fn is_written(&self) -> bool {
        self.span().is_some()
    }

    fn fault(&self, message: impl Into<String>) -> Fault
    where
        Self: Sized,
    {
        Fault::new(self.span().unwrap_or_default(), Message::Whole(message.into()))
    }

    /// Says "`key` must be `what`".
    fn expected(&self, what: &str) -> Fault {
        Fault::new(self.span().unwrap_or_default(), Message::AboutValue(format!("must be {what}")))
    }
}

impl<T: Located> Located for Option<T> {
    fn span(&self) -> Option<Span> {
        self.as_ref()?.span()
    }
}

impl<T> Located for toml::Spanned<T> {
    fn span(&self) -> Option<Span> {
        Some(self.span())
    }
}

/// Fails if any of `keys` is written, with the first one's name followed by `why`.
pub fn forbid(keys: &[&dyn Located], why: &str) -> Result<(), Fault> {
    let first = keys.iter().filter_map(|key| key.span()).min_by_key(|span| span.start);
    first.map_or(Ok(()), |span| Err(Fault::new(span, Message::AboutKey(why.to_owned()))))
}
