//! `{"data":VALUE,"expireTime":TIME}`, as applications that do their own logical expiry store it.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::value::RawValue;

pub struct Envelope {
    /// Epoch milliseconds.
    pub expires: i64,
    /// Where the time stands in the text.
    place: Range<usize>,
}

impl Envelope {
    pub fn parse(value: &[u8], zone: &TimeZone) -> Option<Self> {
        let (_, time) = split(value)?;
        let start = time.as_ptr().addr() - value.as_ptr().addr();
        Some(Self { expires: parse_time(time.trim_matches('"'), zone)?, place: start..start + time.len() })
    }

    /// The text that this was parsed from, with another time and every other byte as it was.
    pub fn retimed(&self, value: &[u8], expires: i64) -> Vec<u8> {
        [&value[..self.place.start], expires.to_string().as_bytes(), &value[self.place.end..]].concat()
    }
}

/// The JSON of an envelope's `data`. `None` if the value is no envelope.
pub fn envelope_data(value: &[u8]) -> Option<&[u8]> {
    split(value).map(|(data, _)| data.as_bytes())
}

/// The JSON of `data` and of `expireTime`.
fn split(value: &[u8]) -> Option<(&str, &str)> {
    let fields: BTreeMap<&str, &RawValue> = serde_json::from_slice(value).ok()?;
    // A serializer that leaves out nulls leaves out `data` too. Any other object merely has such a field.
    let data = fields.get("data").map(|data| data.get()).or((fields.len() == 1).then_some("null"))?;
    Some((data, fields.get("expireTime")?.get()))
}

fn parse_time(text: &str, zone: &TimeZone) -> Option<i64> {
    if let Ok(milliseconds) = text.parse() {
        return Some(milliseconds);
    }
    let civil = || zone.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    Some(text.parse::<Timestamp>().ok().or_else(civil)?.as_millisecond())
}

/// Text that is not JSON becomes a JSON string. `None` if `data` is not text at all.
pub fn wrap(data: &[u8], expires: i64) -> Option<Vec<u8>> {
    let text = str::from_utf8(data).ok()?;
    let data = match serde_json::from_str::<&RawValue>(text) {
        Ok(json) => json.get(),
        Err(_) => &serde_json::Value::from(text).to_string(),
    };
    Some(format!(r#"{{"data":{data},"expireTime":{expires}}}"#).into_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expires(time: &str) -> Option<i64> {
        let value = format!(r#"{{"data":{{"expireTime":1}}, "expireTime": {time}}}"#);
        Envelope::parse(value.as_bytes(), &TimeZone::get("Asia/Shanghai").unwrap()).map(|found| found.expires)
    }

    #[test]
    fn every_spelling_of_a_time_is_read() {
        for time in [
            "1686155292161",
            r#""1686155292161""#,
            r#""2023-06-08T00:28:12.161""#,
            r#""2023-06-08 00:28:12.161000999""#,
            r#""2023-06-07T16:28:12.161Z""#,
            r#""2023-06-07T18:28:12.161+02:00""#,
            r#""2023-06-07T18:28:12.161+0200""#,
            r#""2023-06-07T18:28:12.161+02:00[Europe/Paris]""#,
        ] {
            assert_eq!(expires(time), Some(1686155292161), "{time}");
        }
        assert_eq!(expires(r#""2023-06-08T00:28:12""#), Some(1686155292000));
        assert_eq!(expires(r#""2023-06-08T00:28""#), Some(1686155280000));
    }

    #[test]
    fn other_values_are_not_envelopes() {
        assert_eq!([expires("null"), expires(r#""soon""#), expires("[2023,6,8]")], [None; 3]);
        for value in
            ["", "[1]", r#"{"data":1}"#, r#"{"coupon":1,"expireTime":1}"#, r#"{"data":1,"expireTime":1"#]
        {
            assert!(Envelope::parse(value.as_bytes(), &TimeZone::UTC).is_none(), "{value}");
        }
    }

    #[test]
    fn retiming_keeps_every_other_byte() {
        let value = br#"{ "expireTime" : "2023-06-08T00:28", "data": {"n": 1.10, "expireTime": 1} }"#;
        let retimed = Envelope::parse(value, &TimeZone::UTC).unwrap().retimed(value, 7);
        assert_eq!(retimed, br#"{ "expireTime" : 7, "data": {"n": 1.10, "expireTime": 1} }"#);
    }

    #[test]
    fn wrapping_keeps_json_and_quotes_text() {
        assert_eq!(wrap(b"[1.10]\n", 7).unwrap(), br#"{"data":[1.10],"expireTime":7}"#);
        assert_eq!(wrap(br#"1,"x":"y"#, 7).unwrap(), br#"{"data":"1,\"x\":\"y","expireTime":7}"#);
        assert_eq!(wrap(b"\xff", 7), None);
    }
}
