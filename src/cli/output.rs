//! What the commands print, and how.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use clap::builder::styling::{AnsiColor, Style};
use indicatif::HumanCount;

use super::Failure;

pub const STRONG: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
/// The longest label of a field, and a gap.
const LABEL_WIDTH: usize = 10;

/// A line on standard output. If no one reads it any more, the command still ends with its own status.
pub fn print(line: impl AsRef<[u8]>) -> Result<(), Failure> {
    let mut out = io::stdout().lock();
    match out.write_all(line.as_ref()).and_then(|()| out.write_all(b"\n")) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write to standard output: {error}").into())
        }
        _ => Ok(()),
    }
}

/// A line on standard error, whose own failure there is nowhere to report.
pub fn note(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// A labelled line on standard output. Further lines of `text` are indented to match.
pub fn field(label: &str, text: impl Display) -> Result<(), Failure> {
    let text = text.to_string().replace('\n', &format!("\n{:LABEL_WIDTH$}", ""));
    print(paint(STRONG, format_args!("{label:LABEL_WIDTH$}")) + &text)
}

/// For standard output.
pub fn paint(style: Style, text: impl Display) -> String {
    if crate::telemetry::takes_colour(&io::stdout()) {
        format!("{style}{text}{style:#}")
    } else {
        text.to_string()
    }
}

/// Text as it is, with escapes for whatever is not text or would steer a terminal.
pub fn printable(bytes: &[u8]) -> String {
    let mut shown = String::new();
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if steers(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

/// Control characters, and those that reverse the direction of the text around them.
fn steers(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The start of something that may be long, as `printable` text.
pub fn excerpt(bytes: &[u8]) -> String {
    /// Enough to find a key or a line by.
    const SHOWN_BYTES: usize = 200;
    match bytes.split_at_checked(SHOWN_BYTES) {
        Some((start, [_, ..])) => printable(start) + "…",
        _ => printable(bytes),
    }
}

/// A value from an origin: byte for byte into a file or a pipe, and `printable` on a terminal.
pub fn print_value(value: &[u8]) -> Result<(), Failure> {
    if !io::stdout().is_terminal() {
        return print(value);
    }
    value.split(|&byte| byte == b'\n').try_for_each(|line| print(printable(line)))
}

/// As in "1 key" and "2,000 keys".
pub fn count(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number as u64), if number == 1 { "" } else { "s" })
}

/// A measured time, to the precision that matters.
pub fn elapsed(time: Duration) -> String {
    match time.as_secs_f64() * 1000.0 {
        millis @ ..10.0 => format!("{millis:.1} ms"),
        millis @ ..1000.0 => format!("{millis:.0} ms"),
        millis => format!("{:.1} s", millis / 1000.0),
    }
}
