//! `[[rules]]`.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::fault::Fault;
use super::origin::read_name;
use super::table::Table;
use super::value::Value;
use super::{http, invalidate, query, shadow};
use crate::config::{
    FilledBy, JsonStyle, Origin, OriginKind, Pattern, Policy, Request, Rule, StaleFor, Strategy,
};

const HTTP_KEYS: &[&str] = &["path", "method", "body", "json_pointer"];
const SQL_KEYS: &[&str] = &["query", "params", "shape", "batch_query", "batch_key", "warm_query"];

pub fn read_all(root: &Table, origins: &[Origin], key_prefix: &str) -> Result<Vec<Rule>, Fault> {
    let mut rules = Vec::<Rule>::new();
    for table in root.tables("rules")? {
        let rule = read(&table, origins, key_prefix)?;
        if rules.iter().any(|other| other.name == rule.name) {
            return Err(table.value("name")?.fault(format!("two rules are named `{}`", rule.name)));
        }
        if let Some(earlier) = shadow::find(&rules, &rule) {
            let (name, earlier) = (&rule.name, &earlier.name);
            let message =
                format!("rule `{name}` is shadowed: the earlier rule `{earlier}` matches all its keys");
            table.warn(table.fault_at("pattern", message));
        }
        rules.push(rule);
    }
    Ok(rules)
}

fn read(table: &Table, origins: &[Origin], key_prefix: &str) -> Result<Rule, Fault> {
    let name = read_name(&table.value("name")?)?;
    let pattern = read_pattern(table, key_prefix)?;
    let (filled_by, policy) = match table.value("filled_by")?.choice()? {
        "client" => read_client(table)?,
        _ => read_loader(table, &pattern, origins)?,
    };
    let db = table.value("db")?.integer()?;
    let mut rule = Rule { name, pattern, db, filled_by, policy, invalidate: Vec::new() };
    rule.invalidate = invalidate::read_all(table, &rule, origins)?;
    Ok(rule)
}

fn read_client(table: &Table) -> Result<(FilledBy, Policy), Fault> {
    let why = "does not apply when `filled_by` is \"client\": the application builds and stores the value";
    let policy_keys = [
        "origin",
        "ttl",
        "strategy",
        "stale_for",
        "jitter",
        "absent_ttl",
        "absent",
        "format",
        "on_error",
        "settle",
        "json",
    ];
    table.forbid(&[&policy_keys, HTTP_KEYS, SQL_KEYS].concat(), why)?;
    let policy = Policy {
        jitter: 0.0,
        absent_ttl: Duration::ZERO,
        ..read_policy(table, Duration::ZERO, TimeZone::UTC)?
    };
    Ok((FilledBy::Client { fill_timeout: table.value("fill_timeout")?.duration()? }, policy))
}

fn read_loader(table: &Table, pattern: &Pattern, origins: &[Origin]) -> Result<(FilledBy, Policy), Fault> {
    table.forbid(&["fill_timeout"], "applies only when `filled_by` is \"client\"")?;
    let origin = find_origin(&table.value("origin")?, origins)?;
    let json_table = table.table("json")?;
    let json = read_json(&json_table)?;
    let policy =
        read_policy(table, table.value("ttl")?.duration()?, json.time_zone.clone().unwrap_or(TimeZone::UTC))?;
    let mismatch =
        |kind: &str| format!("applies only to {kind} origins, and `{}` is not one", origins[origin].name);
    let request = match origins[origin].kind {
        OriginKind::Http => {
            table.forbid(SQL_KEYS, &mismatch("SQL"))?;
            json_table.forbid(&["names", "nulls", "times"], &mismatch("SQL"))?;
            Request::Http(http::read(table, pattern, &origins[origin])?)
        }
        kind => {
            table.forbid(HTTP_KEYS, &mismatch("HTTP"))?;
            Request::Sql(query::read(table, pattern, kind, json)?)
        }
    };
    Ok((FilledBy::Loader { origin, request }, policy))
}

fn read_pattern(table: &Table, key_prefix: &str) -> Result<Pattern, Fault> {
    let value = table.value("pattern")?;
    let pattern = Pattern::parse(value.exact()).map_err(|error| value.fault(error.to_string()))?;
    if pattern.prefix().starts_with(key_prefix.as_bytes()) {
        let fault = value.fault(format!("keys that begin `{key_prefix}` are the proxy's own"));
        return Err(fault.help("change the pattern, or `key_prefix` in `[redis]`"));
    }
    if value.exact() != value.text() {
        table.warn(value.fault("the pattern begins or ends with a space, which keys must then have too"));
    }
    if pattern.literals().iter().any(|literal| literal.contains(&b'*')) {
        table.warn(
            value.fault("a `*` in a pattern is no wildcard; a capture such as `<id>` matches any text"),
        );
    }
    Ok(pattern)
}

pub fn find_origin(value: &Value, origins: &[Origin]) -> Result<usize, Fault> {
    origins.iter().position(|origin| origin.name == value.text()).ok_or_else(|| {
        value
            .expected("the name of an origin")
            .help("define one in a section headed `[origins.NAME]`")
            .suggest(value.text(), origins.iter().map(|origin| origin.name.as_str()))
    })
}

fn read_json(table: &Table) -> Result<JsonStyle, Fault> {
    let zone = |value: Value| {
        let zone = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(value.text());
        zone.map_err(|_| {
            value.expected("a zone such as \"Asia/Shanghai\" or \"UTC\", or an offset such as \"+08:00\"")
        })
    };
    Ok(JsonStyle {
        camel_case: table.value("names")?.choice()? == "camelCase",
        omit_nulls: table.value("nulls")?.choice()? == "omit",
        epoch_millis: table.value("times")?.choice()? == "epoch_millis",
        time_zone: table.optional("time_zone")?.map(zone).transpose()?,
    })
}

fn read_policy(table: &Table, ttl: Duration, time_zone: TimeZone) -> Result<Policy, Fault> {
    let logical = table.value("strategy")?.choice()? == "logical";
    let stale_for = match table.optional("stale_for")? {
        Some(value) if value.is("forever") => Some(StaleFor::Forever),
        Some(value) => {
            let time = if logical { value.duration() } else { value.duration_or_zero() };
            let time = time.map_err(|fault| fault.help("`stale_for` may also be \"forever\""))?;
            (!time.is_zero()).then_some(StaleFor::Limited(time))
        }
        None if logical => {
            let fault = table.fault_at("strategy", "the `logical` strategy needs `stale_for`");
            return Err(
                fault.help("say how long past `ttl` the old value is served, as in stale_for = \"1h\"")
            );
        }
        None => None,
    };
    let near_ttl = table.optional("near_ttl")?.filter(|value| !value.is("off") && !value.is("false"));
    Ok(Policy {
        strategy: if logical { Strategy::Logical } else { Strategy::Mutex },
        ttl,
        stale_for,
        jitter: table
            .value("jitter")?
            .number(0.0..1.0, "a fraction from 0 to below 1, such as 0.1 for 10%")?,
        refresh_ahead: table.value("refresh_ahead")?.flag()?,
        absent_ttl: table.value("absent_ttl")?.duration_or_zero()?,
        absent_as_empty: table.value("absent")?.choice()? == "empty",
        envelope: table.value("format")?.choice()? == "envelope",
        nil_on_error: table.value("on_error")?.choice()? == "nil",
        settle: table.value("settle")?.duration_or_zero()?,
        near_ttl: near_ttl.map(|value| value.duration_or_zero()).transpose()?.filter(|time| !time.is_zero()),
        time_zone,
    })
}
