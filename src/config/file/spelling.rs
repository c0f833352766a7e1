//! Compares words as people vary and misspell them.

/// How alike two names must be, from 0 to 1, for one to be offered for the other. One slip in three letters.
const ALIKE: f64 = 0.6;

/// A name without the case and separators that people vary: `camel_case` and `CamelCase` are alike.
pub fn squash(name: &str) -> String {
    name.to_lowercase().replace(['_', '-', ' '], "")
}

/// Offers the choice that is most like `written`, or else all of them.
pub fn suggestion(written: &str, choices: &[&str]) -> Option<String> {
    let written = squash(written);
    let likeness = |choice: &str| strsim::normalized_damerau_levenshtein(&written, &squash(choice));
    let best = choices.iter().rev().max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    Some(if likeness(best) >= ALIKE {
        format!("did you mean `{best}`?")
    } else {
        format!("expected {}", one_of(choices))
    })
}

pub fn one_of(choices: &[impl AsRef<str>]) -> String {
    let quoted: Vec<_> = choices.iter().map(|choice| format!("`{}`", choice.as_ref())).collect();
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
