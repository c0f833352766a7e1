//! `[[rules]]`.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::context::Context;
use super::fault::{Fault, Located, forbid};
use super::keys::{self, Absent, Format, OnError};
use super::setting::Section;
use super::{http, invalidate, origin, query, shadow};
use crate::config::{FilledBy, Origin, OriginKind, Pattern, Policy, Request, Rule, StaleFor, Strategy};

/// What the rest of the file says that rules depend on.
pub struct Surroundings<'a> {
    pub origins: &'a [Origin],
    pub key_prefix: &'a str,
    pub default_db: u32,
}

pub fn read_all(
    sections: &[Section<keys::Rule>],
    around: &Surroundings,
    context: &Context,
) -> Result<Vec<Rule>, Fault> {
    let mut rules = Vec::<Rule>::new();
    for section in sections {
        let rule = read(section, around, context)?;
        if rules.iter().any(|other| other.name == rule.name) {
            return Err(section.name.fault(format!("two rules are named `{}`", rule.name)));
        }
        if let Some(earlier) = shadow::find(&rules, &rule) {
            let (name, earlier) = (&rule.name, &earlier.name);
            let message =
                format!("rule `{name}` is shadowed: the earlier rule `{earlier}` matches all its keys");
            context.warn(section.pattern.fault(message));
        }
        rules.push(rule);
    }
    Ok(rules)
}

fn read(section: &Section<keys::Rule>, around: &Surroundings, context: &Context) -> Result<Rule, Fault> {
    let pattern = read_pattern(section, around.key_prefix, context)?;
    let (filled_by, policy) = match *section.filled_by {
        keys::FilledBy::Loader => read_loader(section, &pattern, around.origins, context)?,
        keys::FilledBy::Client => read_client(section)?,
    };
    let db = section.db.as_ref().map_or(around.default_db, |db| db.0);
    let mut rule =
        Rule { name: section.name.0.clone(), pattern, db, filled_by, policy, invalidate: Vec::new() };
    for entry in &section.invalidate {
        rule.invalidate.push(invalidate::read(entry, &rule, around.origins, context)?);
    }
    Ok(rule)
}

fn read_pattern(rule: &keys::Rule, key_prefix: &str, context: &Context) -> Result<Pattern, Fault> {
    let (value, text) = (&rule.pattern, &rule.pattern.0);
    let pattern = Pattern::parse(text).map_err(|error| value.fault(error.to_string()))?;
    if pattern.prefix().starts_with(key_prefix.as_bytes()) {
        let fault = value.fault(format!("keys that begin `{key_prefix}` are the proxy's own"));
        return Err(fault.help("change the pattern, or `key_prefix` in `[redis]`"));
    }
    if text.trim() != text {
        context.warn(value.fault("the pattern begins or ends with a space, which keys must then have too"));
    }
    if pattern.literals().iter().any(|literal| literal.contains(&b'*')) {
        context.warn(
            value.fault("a `*` in a pattern is no wildcard; a capture such as `<id>` matches any text"),
        );
    }
    Ok(pattern)
}

fn http_keys(rule: &keys::Rule) -> [&dyn Located; 4] {
    [&rule.path, &rule.method, &rule.body, &rule.json_pointer]
}

fn sql_keys(rule: &keys::Rule) -> [&dyn Located; 6] {
    [&rule.query, &rule.params, &rule.shape, &rule.batch_query, &rule.batch_key, &rule.warm_query]
}

fn read_client(rule: &keys::Rule) -> Result<(FilledBy, Policy), Fault> {
    let refuse = |keys: &[&dyn Located], reason: &str| {
        forbid(keys, &format!("does not apply to a rule that the client fills: {reason}"))
    };
    let builds = "the application builds the value, and the proxy loads nothing";
    refuse(&[&rule.origin], builds).map_err(|fault| {
        fault.help("to follow a database's changes, name the origin in each entry of `invalidate`")
    })?;
    refuse(&[&http_keys(rule)[..], &sql_keys(rule), &[&rule.on_error]].concat(), builds)?;
    refuse(&[&rule.ttl, &rule.jitter], "the application sets the expiry when it writes the key")?;
    refuse(&[&rule.strategy, &rule.stale_for], "no value outlives the application's own TTL").map_err(
        |fault| fault.help("with `refresh_ahead`, one reader rebuilds a busy key before it expires"),
    )?;
    refuse(&[&rule.absent, &rule.absent_ttl], "only the application knows that a value does not exist")?;
    refuse(&[&rule.format, &rule.json], "the value is kept exactly as the application writes it")?;
    let policy = Policy { jitter: 0.0, absent_ttl: Duration::ZERO, ..read_policy(rule, Duration::ZERO)? };
    Ok((FilledBy::Client { fill_timeout: rule.fill_timeout.0 }, policy))
}

fn read_loader(
    rule: &Section<keys::Rule>,
    pattern: &Pattern,
    origins: &[Origin],
    context: &Context,
) -> Result<(FilledBy, Policy), Fault> {
    forbid(&[&rule.fill_timeout], "applies only to a rule with filled_by = \"client\"")?;
    let name = rule.require("origin", &rule.origin).map_err(|fault| {
        fault.help("name the origin to load values from, or let the application build them with filled_by = \"client\"")
    })?;
    let index = origin::find(name, origins)?;
    let origin = &origins[index];
    let policy = read_policy(rule, rule.require("ttl", &rule.ttl)?.0)?;
    let only_for = |kind: &str| format!("applies only to {kind} origins, and `{}` is not one", origin.name);
    let request = if origin.kind == OriginKind::Http {
        forbid(&sql_keys(rule), &only_for("SQL"))?;
        forbid(&[&rule.json.names, &rule.json.nulls, &rule.json.times], &only_for("SQL"))?;
        Request::Http(http::read(rule, pattern, origin, context)?)
    } else {
        forbid(&http_keys(rule), &only_for("HTTP"))?;
        Request::Sql(query::read(rule, pattern, origin.kind, context)?)
    };
    Ok((FilledBy::Loader { origin: index, request }, policy))
}

fn read_policy(rule: &keys::Rule, ttl: Duration) -> Result<Policy, Fault> {
    let stale_for =
        rule.stale_for.as_deref().copied().filter(|time| *time != StaleFor::Limited(Duration::ZERO));
    if *rule.strategy == Strategy::Logical && stale_for.is_none() {
        let fault = match &rule.stale_for {
            Some(zero) => zero.expected("longer than zero with the `logical` strategy"),
            None => rule.strategy.fault("the `logical` strategy needs `stale_for`"),
        };
        return Err(fault.help("say how long past `ttl` the old value is served, as in stale_for = \"1h\""));
    }
    Ok(Policy {
        strategy: *rule.strategy,
        ttl,
        stale_for,
        jitter: rule.jitter.0,
        refresh_ahead: *rule.refresh_ahead.as_deref().unwrap_or(&(*rule.filled_by == keys::FilledBy::Client)),
        absent_ttl: rule.absent_ttl.0,
        absent_as_empty: *rule.absent == Absent::Empty,
        envelope: *rule.format == Format::Envelope,
        nil_on_error: *rule.on_error == OnError::Nil,
        settle: rule.settle.0,
        settle_follows_commits: rule.settle.is_written(),
        near_ttl: rule.near_ttl.as_ref().and_then(|time| time.0),
        time_zone: rule.json.time_zone.as_deref().cloned().unwrap_or(TimeZone::UTC),
    })
}
