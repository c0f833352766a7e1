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

/// As in "1 build" and "2,000 builds".
pub fn amount(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number as f64), if number == 1 { "" } else { "s" })
}

/// The causes that have occurred, each with its count, as in "first start 1, truncate 2".
pub fn by_cause(counts: impl IntoIterator<Item = (&'static str, u64)>) -> Option<String> {
    let occurred = counts.into_iter().filter(|(_, times)| *times > 0);
    let items = occurred.map(|(cause, times)| format!("{} {}", cause.replace('_', " "), count(times as f64)));
    items.reduce(|all, item| all + ", " + &item)
}

pub fn seconds(time: f64) -> String {
    match time {
        1.0.. => format!("{time:.2} s"),
        0.01.. => format!("{:.0} ms", time * 1000.0),
        _ => format!("{:.1} ms", time * 1000.0),
    }
}
