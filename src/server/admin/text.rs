//! Names and numbers as the status page writes them.

use std::fmt::{self, Formatter};

/// Shows anyone's text as text: markup is escaped, and characters that hide or reorder others are spelt out.
pub struct Text<'a>(pub &'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' | '\\' => write!(f, "&#{};", u32::from(c)),
            _ => write!(f, "{}", c.escape_debug()),
        })
    }
}

pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

pub fn count(number: f64) -> String {
    indicatif::HumanCount(number as u64).to_string()
}

pub fn seconds(time: f64) -> String {
    match time {
        1.0.. => format!("{time:.2} s"),
        0.01.. => format!("{:.0} ms", time * 1000.0),
        _ => format!("{:.1} ms", time * 1000.0),
    }
}
