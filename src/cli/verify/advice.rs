//! Names the settings that would make a rule's loader store what the application does.

use std::collections::BTreeSet;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::Value;

use crate::config::{JsonStyle, Request, Rule};
use crate::origin::{camel_case, epoch_millis};
use crate::verify::{Difference, Kind};

/// Time zones differ by multiples of a quarter of an hour.
const ZONE_STEP_MS: i64 = 900_000;
/// No time zone is further from UTC, in hours.
const FURTHEST_ZONE: u64 = 14;

/// Lines for the rule's section of the file, each of which explains some of one key's differences.
pub fn settings(rule: &Rule, differences: &[Difference]) -> BTreeSet<String> {
    let mut settings = BTreeSet::new();
    for difference in differences {
        if difference.stored.as_deref() == Some(b"") && difference.loaded.is_none() {
            settings.insert(r#"absent = "empty""#.to_owned());
        } else if let (Some(Request::Sql(request)), Some(column)) = (rule.request(), column(difference)) {
            settings
                .extend(names_or_nulls(&request.json, column, difference, differences).map(str::to_owned));
            settings.extend(times(&request.json, difference).unwrap_or_default());
        }
    }
    settings
}

/// `None` within a column that holds JSON, which the settings leave as it is.
fn column(difference: &Difference) -> Option<&str> {
    Some(difference.place.field.trim_start_matches("[].")).filter(|name| !name.contains('.'))
}

fn names_or_nulls(
    style: &JsonStyle,
    name: &str,
    own: &Difference,
    all: &[Difference],
) -> Option<&'static str> {
    let is_missing = |kind, is_wanted: &dyn Fn(&str) -> bool| {
        all.iter().filter(|other| other.place.kind == kind).filter_map(column).any(is_wanted)
    };
    let is_twin = |other: &str| camel_case(other) == camel_case(name);
    let is_null = |value: &Option<Vec<u8>>| value.as_deref() == Some(b"null");
    match own.place.kind {
        Kind::MissingFromStored if is_missing(Kind::MissingFromLoaded, &is_twin) => {
            let is_camel_case = is_missing(Kind::MissingFromLoaded, &|other| other == camel_case(name));
            let unchanged = style.camel_case.then_some(r#"json.names = "unchanged""#);
            if is_camel_case { Some(r#"json.names = "camelCase""#) } else { unchanged }
        }
        Kind::MissingFromStored if is_null(&own.loaded) => Some(r#"json.nulls = "omit""#),
        Kind::MissingFromLoaded if is_null(&own.stored) && style.omit_nulls => Some(r#"json.nulls = "keep""#),
        _ => None,
    }
}

/// `None` unless both sides are the same time, or as far apart as two time zones.
fn times(style: &JsonStyle, difference: &Difference) -> Option<Vec<String>> {
    let zone = style.time_zone.clone().unwrap_or(TimeZone::UTC);
    let time = |value: &Option<Vec<u8>>| {
        let value = value.as_deref()?;
        // With `shape = "value"`, text has no quotes.
        match serde_json::from_slice(value).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(value))) {
            Value::String(text) => Some((epoch_millis(&text, &zone)?, false)),
            other => Some((other.as_i64()?, true)),
        }
    };
    let ((stored, wants_millis), (loaded, has_millis)) =
        (time(&difference.stored)?, time(&difference.loaded)?);
    let gap = loaded
        .checked_sub(stored)
        .filter(|gap| gap % ZONE_STEP_MS == 0 && has_millis == style.epoch_millis)?;
    let offset = i64::from(zone.to_offset(Timestamp::from_millisecond(loaded).ok()?).seconds()) * 1000 + gap;
    let (hours, minutes) = (offset.unsigned_abs() / 3_600_000, offset.unsigned_abs() / 60_000 % 60);
    let (form, sign) =
        (if wants_millis { "epoch_millis" } else { "text" }, if offset < 0 { '-' } else { '+' });
    let form = (wants_millis != has_millis).then(|| format!(r#"json.times = "{form}""#));
    let zone = (wants_millis && gap != 0)
        .then(|| format!(r#"json.time_zone = "{sign}{hours:02}:{minutes:02}", or the name of that zone"#));
    (hours <= FURTHEST_ZONE).then(|| form.into_iter().chain(zone).collect())
}
