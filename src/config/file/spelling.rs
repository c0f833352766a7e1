//! Compares words as people vary and misspell them.

use crate::config::Pattern;

/// How alike two names must be, from 0 to 1, for one to be offered for the other. One slip in three letters.
const ALIKE: f64 = 0.6;

/// A name without the case and separators that people vary: `camel_case` and `CamelCase` are alike.
pub fn squash(name: &str) -> String {
    name.to_lowercase().replace(['_', '-', ' '], "")
}

/// The end of a message that offers the choice that is most like `written`, or else all of them.
pub fn suggestion<'a>(written: &str, choices: impl Iterator<Item = &'a str>) -> String {
    let choices: Vec<_> = choices.collect();
    let likeness = |choice: &str| strsim::normalized_damerau_levenshtein(&squash(written), &squash(choice));
    match choices.iter().rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(best) if likeness(best) >= ALIKE => format!("; did you mean `{best}`?"),
        Some(_) => format!("; expected {}", one_of(&choices)),
        None => String::new(),
    }
}

/// The index of the capture with this name, which may stand in its angle brackets.
pub fn find_capture(name: &str, pattern: &Pattern) -> Result<usize, String> {
    let name = name.trim_matches(['<', '>']);
    let names = || pattern.captures().iter().map(|capture| capture.name.as_str());
    let unknown = || format!("the pattern has no capture `<{name}>`{}", suggestion(name, names()));
    names().position(|known| known == name).ok_or_else(unknown)
}

pub fn one_of(choices: &[&str]) -> String {
    let quoted: Vec<_> = choices.iter().map(|choice| format!("`{choice}`")).collect();
    match quoted.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} or {last}", others.join(", ")),
        _ => quoted.concat(),
    }
}

pub fn boolean(word: &str) -> Option<bool> {
    match word.trim().to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}

/// The end of a message about a line that is not TOML. It names what editors and web pages put in a file unasked.
pub fn syntax_hint(line: &str) -> &'static str {
    let has = |signs: &str| line.contains(|c| signs.contains(c));
    let hints = [
        (has("\0"), "; the file seems to be UTF-16, so save it as UTF-8"),
        (has("\r"), "; a line ends in a lone carriage return, so save the file with LF or CRLF line ends"),
        (line.starts_with("```"), "; this line is a Markdown code fence, so remove it"),
        (has("“”‘’„"), "; this line has curly quotes, and TOML needs straight ones"),
        (line.contains(is_invisible), "; this line has an invisible character that is no plain space"),
        (has("＝，＂［］"), "; this line has full-width punctuation, and TOML needs the ASCII forms"),
        (has("\\"), "; a backslash begins an escape in \"…\", and stands for itself in '…'"),
    ];
    hints.into_iter().find(|(applies, _)| *applies).map_or("", |(_, hint)| hint)
}

fn is_invisible(c: char) -> bool {
    !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'))
}
