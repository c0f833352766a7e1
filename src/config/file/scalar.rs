//! The types of single values. All are read from text, so that any of them can come from a variable.

use std::ops::Range;
use std::time::Duration;

use jiff::tz::TimeZone;
use schemars::{JsonSchema, Schema, json_schema, schema_for};
use serde::de::DeserializeOwned;
use serde::{Serialize, Serializer};
use serde_json::Value;

use super::spelling::{boolean, one_of, squash, suggestion};
use crate::config::{Secret, StaleFor};

/// A century: far beyond any use, and small enough that sums of durations fit clocks and Lua's numbers.
const MAX_DURATION: Duration = Duration::from_secs(36_525 * 86_400);
/// Redis counts expiry in milliseconds.
const MIN_DURATION: Duration = Duration::from_millis(1);
/// Leaves room to add sizes without overflow.
const MAX_SIZE: u64 = usize::MAX as u64 / 4;
/// From one request in a quarter of an hour, which keeps the gap between two a sane duration, to no real limit.
const RATES: Range<f64> = 0.001..1e9;
/// In the schema, text may stand for a number, a boolean or a choice only if it holds a variable.
const VARIABLE: &str = r"\$\{";

pub trait Scalar: Sized {
    const MAY_BE_EMPTY: bool = false;

    /// The error completes the sentence "`key` must be …", and may give advice on a second line. It never quotes
    /// `text`, which could be a secret in the wrong place.
    fn parse(text: &str) -> Result<Self, String>;

    fn schema() -> Schema {
        json_schema!({ "type": "string" })
    }
}

/// Text without the space around it.
impl Scalar for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.trim().to_owned())
    }
}

/// Text in which the space at either end matters.
pub struct Exact(pub String);

impl Scalar for Exact {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self(text.to_owned()))
    }
}

/// Text that goes into error replies and logs, each of which is one line.
pub struct Name(pub String);

impl Scalar for Name {
    fn parse(text: &str) -> Result<Self, String> {
        match text.trim() {
            name if name.is_empty() || name.contains(char::is_control) => {
                Err("a name that is not empty and holds no control character".to_owned())
            }
            name => Ok(Self(name.to_owned())),
        }
    }
}

impl Scalar for Secret {
    const MAY_BE_EMPTY: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        Ok(Self::new(text))
    }

    /// Messages hide the value of whatever the schema marks as `writeOnly`.
    fn schema() -> Schema {
        json_schema!({ "type": "string", "writeOnly": true })
    }
}

impl Scalar for bool {
    fn parse(text: &str) -> Result<Self, String> {
        boolean(text).ok_or_else(|| "`true` or `false`".to_owned())
    }

    fn schema() -> Schema {
        json_schema!({ "type": ["boolean", "string"], "pattern": VARIABLE })
    }
}

/// An enum of plain words, which may be written in any case.
pub trait Choice: DeserializeOwned + JsonSchema {
    fn words() -> Vec<String> {
        let words = schema_for!(Self).remove("enum").unwrap_or_default();
        serde_json::from_value(words).expect("a choice's variants have no fields and no comments")
    }
}

impl<T: Choice> Scalar for T {
    fn parse(text: &str) -> Result<Self, String> {
        let (words, written) = (T::words(), squash(text.trim()));
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let word = words.iter().copied().find(|word| squash(word) == written).unwrap_or(&written);
        T::deserialize(Value::from(word))
            .map_err(|_| format!("{}\n{}", one_of(&words), suggestion(text, &words).unwrap_or_default()))
    }

    fn schema() -> Schema {
        json_schema!({ "anyOf": [{ "enum": T::words() }, { "type": "string", "pattern": VARIABLE }] })
    }
}

#[derive(Serialize)]
pub struct Integer<const MIN: u32, const MAX: u32>(pub u32);

impl<const MIN: u32, const MAX: u32> Scalar for Integer<MIN, MAX> {
    fn parse(text: &str) -> Result<Self, String> {
        let number = text.trim().parse().ok().filter(|number| (MIN..=MAX).contains(number));
        number.map(Self).ok_or_else(|| format!("a whole number from {MIN} to {MAX}"))
    }

    fn schema() -> Schema {
        json_schema!({ "type": ["integer", "string"], "minimum": MIN, "maximum": MAX, "pattern": VARIABLE })
    }
}

#[derive(Serialize)]
pub struct Fraction(pub f64);

impl Scalar for Fraction {
    fn parse(text: &str) -> Result<Self, String> {
        number(text, 0.0..1.0, "a fraction from 0 to below 1, such as 0.1 for 10%").map(Self)
    }

    fn schema() -> Schema {
        json_schema!({ "type": ["number", "string"], "minimum": 0, "exclusiveMaximum": 1, "pattern": VARIABLE })
    }
}

/// Requests a second.
pub struct Rate(pub f64);

impl Scalar for Rate {
    fn parse(text: &str) -> Result<Self, String> {
        number(text, RATES, "a number of requests a second, 0.001 or more").map(Self)
    }

    fn schema() -> Schema {
        json_schema!({ "type": ["number", "string"], "minimum": RATES.start, "pattern": VARIABLE })
    }
}

/// A number of times a second, where zero means never.
#[derive(Serialize)]
pub struct RateOrZero(pub f64);

impl Scalar for RateOrZero {
    fn parse(text: &str) -> Result<Self, String> {
        if text.trim().parse::<f64>() == Ok(0.0) {
            return Ok(Self(0.0));
        }
        number(text, RATES, "0, or a number of times a second from 0.001 up").map(Self)
    }

    fn schema() -> Schema {
        json_schema!({ "type": ["number", "string"], "minimum": 0, "pattern": VARIABLE })
    }
}

fn number(text: &str, range: Range<f64>, expected: &str) -> Result<f64, String> {
    text.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| expected.to_owned())
}

/// A number of bytes, more than zero.
pub struct Size(pub usize);

impl Scalar for Size {
    fn parse(text: &str) -> Result<Self, String> {
        match text.trim().parse().map(|size: bytesize::ByteSize| size.0) {
            Err(_) => Err("a size such as \"512KiB\" or \"64MiB\", or a number of bytes".to_owned()),
            Ok(0) => Err("more than zero".to_owned()),
            Ok(size @ ..=MAX_SIZE) => Ok(Self(size as usize)),
            Ok(_) => Err("a size that this machine can address".to_owned()),
        }
    }

    fn schema() -> Schema {
        quantity()
    }
}

/// For the schema's defaults, which are all whole mebibytes.
impl Serialize for Size {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}MiB", self.0 >> 20))
    }
}

/// A duration. Only `Time<0>` may be zero.
pub struct Time<const MIN_MILLIS: u8 = 1>(pub Duration);

impl<const MIN_MILLIS: u8> Scalar for Time<MIN_MILLIS> {
    fn parse(text: &str) -> Result<Self, String> {
        match duration(text.trim())? {
            Duration::ZERO if MIN_MILLIS > 0 => Err("longer than zero".to_owned()),
            time if time > MAX_DURATION => Err("at most 100 years".to_owned()),
            time if !time.is_zero() && time < MIN_DURATION => Err("at least 1ms".to_owned()),
            time => Ok(Self(time)),
        }
    }

    fn schema() -> Schema {
        quantity()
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
            "written without `M`, which could mean minutes or months\nwrite `min` or `months`".to_owned()
        );
    }
    let malformed = || "a duration such as \"500ms\", \"30s\", \"10m\" or \"1h 30m\", or seconds".to_owned();
    let words: Vec<_> = text.split_whitespace().collect();
    let digit = |c: char| c.is_ascii_digit();
    match text.parse::<f64>() {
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

/// A number, or text with a unit.
fn quantity() -> Schema {
    json_schema!({ "type": ["string", "number"], "minimum": 0 })
}

/// A duration, or `None` for zero, `off` and `false`.
pub struct TimeOrOff(pub Option<Duration>);

impl Scalar for TimeOrOff {
    fn parse(text: &str) -> Result<Self, String> {
        if boolean(text) == Some(false) {
            return Ok(Self(None));
        }
        Time::<0>::parse(text).map(|Time(time)| Self(Some(time).filter(|time| !time.is_zero())))
    }

    fn schema() -> Schema {
        quantity()
    }
}

impl Scalar for StaleFor {
    fn parse(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("forever") {
            return Ok(Self::Forever);
        }
        let time =
            Time::<0>::parse(text).map_err(|expected| expected + "\n`stale_for` may also be \"forever\"")?;
        Ok(Self::Limited(time.0))
    }

    fn schema() -> Schema {
        quantity()
    }
}

impl Scalar for TimeZone {
    fn parse(text: &str) -> Result<Self, String> {
        jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(text.trim()).map_err(|_| {
            "a zone such as \"Asia/Shanghai\" or \"UTC\", or an offset such as \"+08:00\"".to_owned()
        })
    }
}
