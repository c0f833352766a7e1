//! Rewords the errors of the TOML parser and of serde, which quote values and speak of Rust's types.

use toml::de::Error;

use super::document::{Document, Entry};
use super::excerpt;
use super::fault::{Fault, Message};
use super::schema::Key;
use super::spelling::one_of;

pub fn syntax(error: &Error, text: &str) -> Fault {
    let span = error.span().unwrap_or_default();
    let line = &text[excerpt::line_around(text, span.start)];
    let unseen = |c: &char| !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'));
    let fault = Fault::new(span, Message::Whole(format!("invalid TOML: {}", error.message())));
    if text.contains('\0') {
        fault.help("the file seems to be UTF-16; save it as UTF-8")
    } else if text.contains('\r') {
        fault.help("a line ends in a lone carriage return; save the file with LF or CRLF line ends")
    } else if line.starts_with("```") {
        fault.help("this line is a Markdown code fence; remove it")
    } else if line.contains(['“', '”', '‘', '’', '„']) {
        fault.help("this line has curly quotes; TOML needs straight ones (\")")
    } else if let Some(c) = line.chars().find(unseen) {
        fault.help(format!("this line has the invisible character U+{:04X}; use a plain space", u32::from(c)))
    } else if line.contains(['＝', '，', '＂', '［', '］']) {
        fault.help("this line has full-width punctuation; TOML needs the ASCII forms")
    } else if line.contains('\\') {
        fault.help("a backslash begins an escape in \"…\"; in '…' it stands for itself")
    } else if line.contains('=') && !line.contains(['"', '\'']) && !error.message().contains("duplicate") {
        fault.help("text and durations need quotes, as in `ttl = \"30m\"`; `true` and `false` are lower-case")
    } else {
        fault
    }
}

/// toml's error keeps only serde's text, so the kinds of error are told apart by how that begins.
pub fn structure(error: &Error, document: &Document) -> Fault {
    let (span, message) = (error.span().unwrap_or_default(), error.message());
    if message.starts_with("unknown field")
        && let Some(entry @ Entry { section: Some(section), .. }) = document.name_at(&span)
    {
        return unknown_key(entry, section);
    }
    if let Some(name) = message.strip_prefix("missing field ") {
        return Fault::new(span, Message::Missing(name.trim_matches('`').to_owned()));
    }
    if message.starts_with("must be") || message == "is empty" {
        let mut lines = message.lines().map(str::to_owned);
        let fault = Fault::new(span, Message::AboutValue(lines.next().unwrap_or_default()));
        return Fault { help: lines.next(), ..fault };
    }
    match document.value_at(&span) {
        Some(entry @ Entry { key: Some(key), .. }) => wrong_type(entry, key),
        _ => Fault::new(span, Message::Whole("this is not of the type that its key takes".to_owned())),
    }
}

fn unknown_key(entry: &Entry, section: &Key) -> Fault {
    let message = format!("unknown key `{}` {}", entry.name, place(section));
    let fault = Fault::new(entry.name_span.clone(), Message::Whole(message));
    let homes: Vec<_> =
        Key::all().into_iter().filter(|(_, key)| key.name() == entry.name).map(|(home, _)| home).collect();
    match homes.first() {
        None => fault.suggest(&entry.name, section.names()),
        Some(home) if home.path().is_empty() => {
            fault.help("it belongs at the top of the file, above the first section")
        }
        Some(_) => {
            fault.help(format!("it belongs in {}", one_of(&homes.iter().map(header).collect::<Vec<_>>())))
        }
    }
}

fn wrong_type(entry: &Entry, key: &Key) -> Fault {
    let message = match (key.name(), key.any_name()) {
        ("headers", _) => "expected a table, as in `headers = { Accept = \"application/json\" }`".to_owned(),
        ("columns", _) => {
            "expected a table of captures and their columns, as in `columns = { id = \"id\" }`".to_owned()
        }
        ("invalidate", _) => {
            "expected a list of tables, as in `invalidate = [{ table = \"shop\" }]`".to_owned()
        }
        ("rules", _) => "expected sections headed `[[rules]]`, with double brackets".to_owned(),
        (_, Some(named)) => format!("expected sections headed `{}`", header(&named)),
        _ if key.takes("object") => format!("expected a section headed `{}`", header(key)),
        _ => {
            let why = "takes a single value here, not a list or a table".to_owned();
            return Fault::new(entry.value_span.clone(), Message::AboutKey(why));
        }
    };
    Fault::new(entry.name_span.clone(), Message::Whole(message))
}

fn header(section: &Key) -> String {
    match section.name() {
        "rules" | "invalidate" => format!("[[{}]]", section.path()),
        _ => format!("[{}]", section.path()),
    }
}

pub fn place(section: &Key) -> String {
    if section.path().is_empty() {
        "at the top level".to_owned()
    } else {
        format!("in `{}`", header(section))
    }
}
