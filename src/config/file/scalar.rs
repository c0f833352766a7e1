//! The types of single values. An error here completes the sentence "`key` must be …".

use std::ops::Range;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, Serializer};

use super::Result;
use super::place::Place;

/// A century: far beyond any use, and small enough that sums of durations fit clocks and Lua's numbers.
const MAX_DURATION: Duration = Duration::from_secs(36_525 * 86_400);
/// Redis counts expiry in milliseconds.
const MIN_DURATION: Duration = Duration::from_millis(1);
/// Leaves room to add sizes without overflow.
const MAX_SIZE: u64 = usize::MAX as u64 / 4;
/// From one request in a quarter of an hour, which keeps the gap between two a sane duration, to no real limit.
pub const RATES: Range<f64> = 0.001..1e9;

/// Up to more than any real count of clients or loads, and within what a semaphore holds on every platform.
pub type Count<const MIN: u32> = Integer<MIN, 100_000_000>;
/// Redis keeps a database number in a C `int`.
pub type DbNumber = Integer<0, { i32::MAX as u32 }>;

// Text in which the space at either end matters. A doc comment here would show in the schema.
#[derive(Deserialize, JsonSchema)]
pub struct Verbatim(pub String);

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("type" = "integer", "minimum" = MIN, "maximum" = MAX))]
pub struct Integer<const MIN: u32, const MAX: u32>(pub u32);

impl<const MIN: u32, const MAX: u32> TryFrom<String> for Integer<MIN, MAX> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let number = text.trim().replace('_', "").parse().ok().filter(|number| (MIN..=MAX).contains(number));
        number.map(Self).ok_or_else(|| format!("a whole number from {MIN} to {MAX}"))
    }
}

/// A number of bytes, more than zero.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("type" = ["string", "number"], "minimum" = 0))]
pub struct Size(pub usize);

impl TryFrom<String> for Size {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        match text.replace('_', "").parse().map(|size: bytesize::ByteSize| size.0) {
            Err(_) => Err("a size such as \"512KiB\" or \"64MiB\", or a number of bytes"),
            Ok(0) => Err("more than zero"),
            Ok(size @ ..=MAX_SIZE) => Ok(Self(size as usize)),
            Ok(_) => Err("a size that this machine can address"),
        }
    }
}

/// For the schema's defaults, which are all whole mebibytes.
impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}MiB", self.0 >> 20))
    }
}

/// A duration. Only `Time<0>` may be zero.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(extend("type" = ["string", "number"], "minimum" = 0))]
pub struct Time<const MIN_MILLIS: u8 = 1>(pub Duration);

impl<const MIN_MILLIS: u8> TryFrom<String> for Time<MIN_MILLIS> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match duration(&text)? {
            Duration::ZERO if MIN_MILLIS > 0 => Err("longer than zero".to_owned()),
            time if time > MAX_DURATION => Err("at most 100 years".to_owned()),
            time if !time.is_zero() && time < MIN_DURATION => Err("at least 1ms".to_owned()),
            time => Ok(Self(time)),
        }
    }
}

impl<const MIN_MILLIS: u8> Serialize for Time<MIN_MILLIS> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(self.0))
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err(
            "written without `M`, which could mean minutes or months; write `min` or `months`".to_owned()
        );
    }
    let malformed = || "a duration such as \"500ms\", \"30s\", \"10m\" or \"1h 30m\", or seconds".to_owned();
    let words: Vec<_> = text.split_whitespace().collect();
    let digit = |c: char| c.is_ascii_digit();
    match text.replace('_', "").parse::<f64>() {
        Ok(seconds) if seconds >= 0.0 => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        // humantime would read the groups of "1 000 ms" or the words of "1 5m" as one number.
        _ if words.windows(2).any(|pair| pair[0].ends_with(digit) && pair[1].starts_with(digit)) => {
            Err(malformed())
        }
        _ => match humantime::parse_duration(&text.to_lowercase()) {
            Err(humantime::DurationError::NumberOverflow) => Ok(Duration::MAX),
            other => other.map_err(|_| malformed()),
        },
    }
}

/// Checks a name that goes into error replies and logs, each of which is one line.
pub fn name(text: &str, place: Place) -> Result<String> {
    let is_valid = !text.trim().is_empty() && !text.trim().contains(char::is_control);
    place.expect(is_valid, "a name that is not empty and holds no control character")?;
    Ok(text.trim().to_owned())
}
