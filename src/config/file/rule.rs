//! `[[rules]]`.

use std::time::Duration;

use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;

use super::keys::{self, Absent, Format, OnError};
use super::place::{At, Place};
use super::scalar::{self, Time};
use super::spelling::boolean;
use super::{Result, http, invalidate, origin, query, shadow};
use crate::config::{
    FilledBy, Origin, OriginKind, Pattern, Policy, Redis, Request, Rule, StaleFor, Strategy,
};

const HTTP_KEYS: &[&str] = &["path", "method", "body", "json_pointer"];
const SQL_KEYS: &[&str] = &["query", "params", "shape", "batch_query", "batch_key", "warm_query"];
/// The keys that a client-filled rule cannot have, with the reason.
const LOADER_KEYS: &[(&[&str], &str)] = &[
    (
        &["origin"],
        "the application builds the value; to follow a database, name it in each entry of `invalidate`",
    ),
    (HTTP_KEYS, LOADS_NOTHING),
    (SQL_KEYS, LOADS_NOTHING),
    (&["on_error"], LOADS_NOTHING),
    (&["ttl", "jitter"], "the application sets the expiry when it writes the key"),
    (
        &["strategy", "stale_for"],
        "no value outlives its own TTL, and `refresh_ahead` rebuilds a busy one early",
    ),
    (&["absent", "absent_ttl"], "only the application knows that a value does not exist"),
    (&["format", "json"], "the value is kept exactly as the application writes it"),
];
const LOADS_NOTHING: &str = "the application builds the value, and the proxy loads nothing";

pub fn read_all(
    sections: &[keys::Rule],
    list: Place,
    origins: &[Origin],
    redis: &Redis,
) -> Result<Vec<Rule>> {
    let mut rules = Vec::<Rule>::new();
    for (index, section) in sections.iter().enumerate() {
        let place = list.item(index);
        let rule = read(section, place, origins, redis)?;
        let name = &rule.name;
        if rules.iter().any(|other| other.name == *name) {
            return Err(place.key("name").error(format_args!("two rules are named `{name}`")));
        }
        if let Some(Rule { name: earlier, .. }) = shadow::find(&rules, &rule) {
            let message =
                format!("rule `{name}` is shadowed: the earlier rule `{earlier}` matches all its keys");
            place.key("pattern").warn(message);
        }
        rules.push(rule);
    }
    Ok(rules)
}

fn read(section: &keys::Rule, place: Place, origins: &[Origin], redis: &Redis) -> Result<Rule> {
    let name = place.key("name").require(&section.name, "it names the rule in metrics, logs and errors")?;
    let name = scalar::name(name, place.key("name"))?;
    let pattern = read_pattern(section, &redis.key_prefix, place.key("pattern"))?;
    let (filled_by, policy) = match section.filled_by {
        keys::FilledBy::Loader => read_loader(section, place, &pattern, origins)?,
        keys::FilledBy::Client => read_client(section, place)?,
    };
    let db = section.db.as_ref().map_or(redis.db, |db| db.0);
    let mut rule = Rule { name, pattern, db, filled_by, policy, invalidate: Vec::new() };
    for (index, entry) in section.invalidate.iter().enumerate() {
        rule.invalidate.push(invalidate::read(entry, place.key("invalidate").item(index), &rule, origins)?);
    }
    Ok(rule)
}

fn read_pattern(rule: &keys::Rule, key_prefix: &str, place: Place) -> Result<Pattern> {
    let text = &place.require(&rule.pattern, "it says which keys the rule is for, as in `shop:<id:int>`")?.0;
    let pattern = Pattern::parse(text).at(place)?;
    if pattern.prefix().starts_with(key_prefix.as_bytes()) {
        let remedy = "change the pattern, or `key_prefix` in `[redis]`";
        return Err(place.error(format_args!("keys that begin `{key_prefix}` are the proxy's own; {remedy}")));
    }
    place.warn_if(
        text.trim() != text,
        "the pattern begins or ends with a space, which keys must then have too",
    );
    let has_star = pattern.literals().iter().any(|literal| literal.contains(&b'*'));
    place.warn_if(has_star, "a `*` in a pattern is no wildcard; a capture such as `<id>` matches any text");
    Ok(pattern)
}

fn read_client(rule: &keys::Rule, place: Place) -> Result<(FilledBy, Policy)> {
    for (keys, reason) in LOADER_KEYS {
        place.forbid(keys, format_args!("does not apply to a rule that the client fills: {reason}"))?;
    }
    let policy =
        Policy { jitter: 0.0, absent_ttl: Duration::ZERO, ..read_policy(rule, place, Duration::ZERO)? };
    Ok((FilledBy::Client { fill_timeout: rule.fill_timeout.0 }, policy))
}

fn read_loader(
    rule: &keys::Rule,
    place: Place,
    pattern: &Pattern,
    origins: &[Origin],
) -> Result<(FilledBy, Policy)> {
    place.forbid(&["fill_timeout"], "applies only to a rule with filled_by = \"client\"")?;
    let remedy =
        "name the origin to load values from, or let the application build them with filled_by = \"client\"";
    let index =
        origin::find(place.key("origin").require(&rule.origin, remedy)?, origins, place.key("origin"))?;
    let origin = &origins[index];
    let ttl = place.key("ttl").require(&rule.ttl, "it says how long a loaded value is fresh")?;
    let policy = read_policy(rule, place, ttl.0)?;
    let only_for = |kind: &str| format!("applies only to {kind} origins, and `{}` is not one", origin.name);
    let request = if origin.kind == OriginKind::Http {
        place.forbid(SQL_KEYS, only_for("SQL"))?;
        place.key("json").forbid(&["names", "nulls", "times"], only_for("SQL"))?;
        Request::Http(http::read(rule, place, pattern, origin)?)
    } else {
        place.forbid(HTTP_KEYS, only_for("HTTP"))?;
        Request::Sql(query::read(rule, place, pattern, origin.kind, &policy.time_zone)?)
    };
    Ok((FilledBy::Loader { origin: index, request }, policy))
}

fn read_policy(rule: &keys::Rule, place: Place, ttl: Duration) -> Result<Policy> {
    let stale_for = match rule.stale_for.as_deref() {
        Some(text) if text.eq_ignore_ascii_case("forever") => Some(StaleFor::Forever),
        text => time_unless_zero(text, "forever", place.key("stale_for"))?.map(StaleFor::Limited),
    };
    if rule.strategy == Strategy::Logical && stale_for.is_none() {
        let message = "the `logical` strategy needs `stale_for` longer than zero, as in stale_for = \"1h\"";
        return Err(place.key("stale_for").or(place.key("strategy")).error(message));
    }
    let is_fraction = (0.0..1.0).contains(&rule.jitter);
    place.key("jitter").expect(is_fraction, "a fraction from 0 to below 1, such as 0.1 for 10%")?;
    let near_ttl = rule.near_ttl.as_deref().filter(|text| boolean(text) != Some(false));
    let zone = rule.json.time_zone.as_ref().map(|zone| DateTimeParser::new().parse_time_zone(zone));
    let zones = "a zone such as \"Asia/Shanghai\" or \"UTC\", or an offset such as \"+08:00\"";
    Ok(Policy {
        strategy: rule.strategy,
        ttl,
        stale_for,
        jitter: rule.jitter,
        refresh_ahead: rule.refresh_ahead.unwrap_or(rule.filled_by == keys::FilledBy::Client),
        absent_ttl: rule.absent_ttl.0,
        absent_as_empty: rule.absent == Absent::Empty,
        envelope: rule.format == Format::Envelope,
        nil_on_error: rule.on_error == OnError::Nil,
        settle: rule.settle.0,
        settle_follows_commits: place.key("settle").is_set(),
        near_ttl: time_unless_zero(near_ttl, "off", place.key("near_ttl"))?,
        time_zone: zone
            .unwrap_or(Ok(TimeZone::UTC))
            .map_err(|_| place.key("json").key("time_zone").must_be(zones))?,
    })
}

/// Reads the duration of a key that could also have been `word`.
fn time_unless_zero(text: Option<&str>, word: &str, place: Place) -> Result<Option<Duration>> {
    let time = text.map(|text| Time::<0>::try_from(text.to_owned())).transpose();
    let time = time.map_err(|what| place.must_be(format_args!("{what}; it may also be \"{word}\"")))?;
    Ok(time.map(|time| time.0).filter(|time| !time.is_zero()))
}
