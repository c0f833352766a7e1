//! One value of the file. All are read from text, so that any of them can come from a variable.

use std::ops::Range;
use std::time::Duration;

use super::excerpt::Show;
use super::fault::{Fault, one_of, squash};
use super::keys::{Key, Kind};

/// A century: far beyond any use, and small enough that sums of durations fit clocks and Lua's numbers.
const MAX_DURATION: Duration = Duration::from_secs(36_525 * 86_400);
/// Redis counts expiry in milliseconds.
const MIN_DURATION: Duration = Duration::from_millis(1);
/// Leaves room to add sizes without overflow.
const MAX_SIZE: u64 = usize::MAX as u64 / 4;

pub struct Value {
    key: &'static Key,
    span: Range<usize>,
    text: String,
    /// With `***` for each variable, if variables made the text differ from what the file shows.
    concealed: Option<String>,
}

impl Value {
    pub fn new(key: &'static Key, span: Range<usize>, text: String) -> Self {
        Self { key, span, text, concealed: None }
    }

    pub fn expanded(self, concealed: String) -> Self {
        Self { concealed: Some(concealed), ..self }
    }

    /// The text as it may be shown, since any variable could hold a secret.
    pub fn concealed(&self) -> &str {
        self.concealed.as_deref().unwrap_or(&self.text)
    }

    pub fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    /// Without the space around it.
    pub fn text(&self) -> &str {
        self.text.trim()
    }

    pub fn exact(&self) -> &str {
        &self.text
    }

    pub fn is(&self, word: &str) -> bool {
        self.text().eq_ignore_ascii_case(word)
    }

    pub fn fault(&self, message: impl Into<String>) -> Fault {
        Fault::new(self.span(), Show::of(self.key.kind), message)
    }

    /// Names a variable's fault without its value, which could be a secret in the wrong place.
    pub fn expected(&self, what: &str) -> Fault {
        let source = if self.concealed.is_some() { ", once its variables are expanded" } else { "" };
        self.fault(format!("`{}` must be {what}{source}", self.key.name))
    }

    pub fn flag(&self) -> Result<bool, Fault> {
        match self.text().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(self.expected("`true` or `false`")),
        }
    }

    /// The choice as `keys.rs` spells it.
    pub fn choice(&self) -> Result<&'static str, Fault> {
        let Kind::Choice(choices) = self.key.kind else { unreachable!("`{}` has no choices", self.key.name) };
        let found = choices.iter().copied().find(|choice| squash(choice) == squash(self.text()));
        found.ok_or_else(|| self.expected(&one_of(choices)).suggest(self.text(), choices.iter().copied()))
    }

    pub fn integer<T: TryFrom<u64>>(&self) -> Result<T, Fault> {
        let Kind::Integer(min, max) = self.key.kind else { unreachable!("`{}` has no range", self.key.name) };
        let number = self.text().parse().ok().filter(|number| (min..=max).contains(number));
        number
            .and_then(|number| T::try_from(number).ok())
            .ok_or_else(|| self.expected(&format!("a whole number from {min} to {max}")))
    }

    pub fn number(&self, range: Range<f64>, expected: &str) -> Result<f64, Fault> {
        self.text()
            .parse()
            .ok()
            .filter(|number| range.contains(number))
            .ok_or_else(|| self.expected(expected))
    }

    pub fn size(&self) -> Result<usize, Fault> {
        let size = self.text().parse::<bytesize::ByteSize>();
        match size
            .map_err(|_| self.expected("a size such as \"512KiB\" or \"64MiB\", or a number of bytes"))?
            .0
        {
            0 => Err(self.expected("more than zero")),
            size @ ..=MAX_SIZE => Ok(size as usize),
            _ => Err(self.expected("a size that this machine can address")),
        }
    }

    pub fn duration(&self) -> Result<Duration, Fault> {
        let duration = self.duration_or_zero()?;
        if duration.is_zero() { Err(self.expected("longer than zero")) } else { Ok(duration) }
    }

    pub fn duration_or_zero(&self) -> Result<Duration, Fault> {
        let text = self.text();
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err(self.fault("`M` could mean minutes or months").help("write `min` or `months`"));
        }
        let malformed =
            || self.expected("a duration such as \"500ms\", \"30s\", \"10m\" or \"1h 30m\", or seconds");
        let duration = match text.parse::<f64>() {
            Ok(seconds) if seconds >= 0.0 => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX),
            // humantime would read the groups of "1 000 ms" or the words of "1 5m" as one number.
            _ if self.has_loose_digits() => return Err(malformed()),
            _ => match humantime::parse_duration(&text.to_lowercase()) {
                Err(humantime::DurationError::NumberOverflow) => Duration::MAX,
                other => other.map_err(|_| malformed())?,
            },
        };
        if duration > MAX_DURATION {
            Err(self.expected("at most 100 years"))
        } else if !duration.is_zero() && duration < MIN_DURATION {
            Err(self.expected("at least 1ms"))
        } else {
            Ok(duration)
        }
    }

    fn has_loose_digits(&self) -> bool {
        let words: Vec<_> = self.text.split_whitespace().collect();
        let digit = |c: char| c.is_ascii_digit();
        words.windows(2).any(|pair| pair[0].ends_with(digit) && pair[1].starts_with(digit))
    }
}
