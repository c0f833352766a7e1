//! `format = "envelope"`, as an application that checks `expireTime` itself sees it.

use jiff::{SignedDuration, Timestamp};

use crate::support::*;

const ENVELOPE: &str = "format = 'envelope'\nstrategy = 'logical'\nstale_for = 'forever'";

fn expires_in(reply: &Reply) -> i64 {
    reply.json()["expireTime"].as_i64().unwrap() - Timestamp::now().as_millisecond()
}

#[test]
fn a_value_is_stored_in_an_envelope_with_no_ttl() {
    let stack = Stack::start(&format!("{ENVELOPE}\njitter = 0"));
    stack.origin.set("/1", r#"{"price":1.10}"#);
    let reply = stack.proxy.call("GET item:1");
    assert!(reply.text().starts_with(r#"{"data":{"price":1.10},"expireTime":"#), "{reply:?}");
    assert!((3_580_000..=3_600_000).contains(&expires_in(&reply)));
    assert_eq!((stack.redis.call("GET item:1"), stack.redis.call("TTL item:1").int()), (reply, -1));
}

#[test]
fn a_stale_envelope_is_served_with_its_time_moved_ahead_while_it_is_refreshed() {
    let stack = Stack::start(ENVELOPE);
    stack.origin.set("/1", "2");
    let stale = r#"{"data":1,"expireTime":"2020-01-01T00:00:00.123456789"}"#;
    stack.redis.client().ok(["SET", "item:1", stale]);
    let gate = stack.origin.hold();
    let mut client = stack.proxy.client();
    for reply in [client.call("GET item:1"), client.call("MGET none item:1").items().remove(1)] {
        assert_eq!(reply.json()["data"], 1);
        assert!((1..=3000).contains(&expires_in(&reply)), "{reply:?}");
    }
    gate.reached();
    assert_eq!(stack.redis.call("GET item:1"), bulk(stale));
    gate.open();
    eventually("it is refreshed", || client.call("GET item:1").json()["data"] == 2);
    assert_eq!(stack.origin.fetches(), 1);
}

#[test]
fn a_time_without_a_zone_is_read_in_that_of_the_rule() {
    let stack = Stack::start("format = 'envelope'\njson.time_zone = 'Asia/Shanghai'");
    stack.origin.set("/1", "2");
    // Shanghai is eight hours ahead of UTC.
    for (hours, data) in [(9, 1), (7, 2)] {
        let time = (Timestamp::now() + SignedDuration::from_hours(hours)).strftime("%FT%T");
        stack.redis.client().ok(["SET", "item:1", &format!(r#"{{"data":1,"expireTime":"{time}"}}"#)]);
        assert_eq!(stack.proxy.call("GET item:1").json()["data"], data);
    }
}

#[test]
fn other_values_are_passed_on_untouched() {
    let stack = Stack::start("format = 'envelope'");
    for value in ["", "text", r#"{"data":1}"#, r#"{"coupon":1,"expireTime":1}"#] {
        stack.redis.client().ok(["SET", "item:1", value, "EX", "50"]);
        assert_eq!(stack.proxy.call("GET item:1"), bulk(value));
    }
    assert_eq!(stack.origin.fetches(), 0);
}

#[test]
fn a_value_that_is_not_text_is_an_error() {
    let stack = Stack::start(ENVELOPE);
    stack.origin.set("/1", b"\xff");
    assert!(stack.proxy.allow("a load failed").call("GET item:1").error().contains("not text"));
}
