//! `herdgate check`.

use std::fmt::Display;
use std::sync::Arc;

use futures_util::future::join_all;
use humantime::format_duration;

use super::output::{BAD, DOUBTFUL, GOOD, count, note, paint, print};
use super::{ConfigFile, Failure, block_on, probe};
use crate::changes;
use crate::config::{Config, OriginKind, Rule, StaleFor};
use crate::origin::{Loader, Origin};
use crate::server::{ServerError, needs_password};
use crate::telemetry::Metrics;
use crate::topology::Topology;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    file: ConfigFile,
    /// Also try Redis as the proxy's own user, reach every origin and prepare every query
    #[arg(long)]
    connect: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let config = args.file.load()?;
    config.rules.iter().filter_map(own_ttl_warning).for_each(note);
    block_on(1, async {
        // What `run` builds before it connects, so that a bad certificate or header shows here too.
        config.server.tls.as_ref().map(|tls| tls.build()).transpose()?;
        config.redis.tls.as_ref().map(|tls| tls.build()).transpose()?;
        let metrics = Metrics::new();
        let origins = config.origins.iter().map(|origin| {
            Origin::new(origin, &metrics).map_err(|cause| format!("origin {}: {cause}", origin.name))
        });
        let origins = origins.collect::<Result<Vec<_>, _>>()?;
        print(format!(
            "{} is valid: {}, {}",
            args.file.path.display(),
            count(config.rules.len(), "rule"),
            count(config.origins.len(), "origin")
        ))?;
        if !args.connect {
            return Ok(());
        }
        let mut report = Report::default();
        try_redis(&config, &*Topology::start(&config.redis, false, metrics.clone()).await?, &mut report)
            .await?;
        try_origins(&config, &origins, &metrics, &mut report).await?;
        match report.failures {
            0 => Ok(()),
            failures => Err(format!("{} failed", count(failures, "check")).into()),
        }
    })
}

/// A raw value's age is read from its TTL, which surprises an application that still writes the key itself.
fn own_ttl_warning(rule: &Rule) -> Option<String> {
    let (limit, remedy) = match rule.policy.stale_for.filter(|_| !rule.policy.envelope)? {
        StaleFor::Limited(time) => (
            format!("a TTL of {} or less", format_duration(time)),
            format!("give it a TTL of {}", format_duration(rule.policy.ttl + time)),
        ),
        StaleFor::Forever => ("any TTL".to_owned(), "have it delete the key instead".to_owned()),
    };
    Some(format!(
        "warning: rule {}: because of stale_for, a value with {limit} counts as expired and is loaded again. \
         If the application writes these keys too, {remedy}",
        rule.name
    ))
}

#[derive(Default)]
struct Report {
    failures: usize,
}

impl Report {
    /// Something that the file asks for and that cannot work without this. True if it is well.
    fn require(
        &mut self,
        subject: &str,
        result: Result<impl Display, impl Display>,
    ) -> Result<bool, Failure> {
        match &result {
            Ok(finding) => print(format!("{}    {subject}: {finding}", paint(GOOD, "ok")))?,
            Err(cause) => print(format!("{}  {subject}: {cause}", paint(BAD, "FAIL")))?,
        }
        self.failures += usize::from(result.is_err());
        Ok(result.is_ok())
    }

    /// Something that the proxy can do without, at the price of `loss`.
    fn prefer(
        &mut self,
        subject: &str,
        result: Result<&str, impl Display>,
        loss: &str,
    ) -> Result<(), Failure> {
        match result {
            Err(cause) => print(format!("{}   {subject}: {loss}: {cause}", paint(DOUBTFUL, "off"))),
            well => self.require(subject, well).map(drop),
        }
    }
}

async fn try_redis(config: &Config, topology: &Topology, report: &mut Report) -> Result<(), Failure> {
    if !report.require("Redis", topology.health().map(|()| describe(topology)))? {
        return Ok(());
    }
    if let Some(open) = config.server.listen.iter().find(|listen| needs_password(listen, &config.server)) {
        let exposed = topology.is_unprotected().await.then(|| ServerError::Unprotected(open.clone()));
        report.require("listen", exposed.map_or(Ok("Redis asks clients for a password"), Err))?;
    }

    let login = probe::login(topology).await.map(|()| "Redis lets the proxy's own user in");
    if config.rules.is_empty() && config.redis.credentials.is_none() {
        return report.prefer("login", login, "without redis.password, a Cluster is not detected");
    }
    let login = login.map_err(|error| format!("{error} Check redis.username and redis.password"));
    if !report.require("login", login)? {
        return Ok(());
    }
    let commands = probe::commands(topology).await.map(|()| "Redis tells which arguments are keys");
    report.prefer("COMMAND", commands, "the keys of module commands are not known")?;
    if config.rules.is_empty() {
        return Ok(());
    }

    let taken = format!("taken, renewed and released under `{}`", config.redis.key_prefix);
    let leases = probe::leases(topology, &config.rules).await.map(|()| taken);
    if report.require("leases", leases.map_err(|cause| format!("no value can be stored: {cause}")))? {
        for rule in &config.rules {
            let keys = probe::keys(topology, rule).await;
            let keys = keys.map(|()| format!("the proxy may store `{}`", rule.pattern));
            report.require(&format!("rule {}", rule.name), keys)?;
        }
    }
    if config.rules.iter().any(|rule| !rule.invalidate.is_empty()) {
        let clearing = probe::clearing(topology).await.map(|()| "the proxy may list a rule's keys");
        report.require("clearing", clearing.map_err(|cause| format!("`invalidate` cannot work: {cause}")))?;
    }
    let waking = probe::waking(topology).await.map(|()| "a message from one proxy reaches the others");
    report.prefer("waking", waking, "waiters poll for other proxies' loads, so they wait longer")?;

    if config.rules.iter().any(|rule| rule.policy.near_ttl.is_some()) {
        let tracking = probe::tracking(topology).await.map(|()| "Redis announces changed keys");
        let tracking =
            tracking.map_err(|cause| format!("near_ttl has no effect without CLIENT TRACKING: {cause}"));
        if report.require("near cache", tracking)? {
            let users = probe::users(topology).await.map(|()| "a user's lost permission is noticed");
            report.prefer(
                "ACL LIST",
                users,
                "the near cache asks Redis again about each key every second",
            )?;
        }
    }
    Ok(())
}

fn describe(topology: &Topology) -> String {
    let map = topology.map();
    let addresses: Vec<_> = map.primaries().iter().map(|node| node.address().to_string()).collect();
    let addresses = addresses.join(", ");
    match &topology.config().sentinel {
        Some(sentinel) => format!("the Sentinels' primary `{}` is at {addresses}", sentinel.master),
        None if map.is_cluster() => format!("a Cluster with primaries at {addresses}"),
        None => format!("a single server at {addresses}"),
    }
}

async fn try_origins(
    config: &Config,
    origins: &[Arc<Origin>],
    metrics: &Metrics,
    report: &mut Report,
) -> Result<(), Failure> {
    let reached = join_all(origins.iter().map(|origin| origin.verify())).await;
    for (index, (origin, reached)) in origins.iter().zip(reached).enumerate() {
        let is_http = origin.config().kind == OriginKind::Http;
        let reached = reached.map(|()| if is_http { "it answers" } else { "connected" });
        if !report.require(&format!("origin {}", origin.config().name), reached)? || is_http {
            continue;
        }
        for rule in config.rules.iter().filter(|rule| rule.origin() == Some(index)) {
            let Some(request) = rule.request() else { continue };
            let prepared = Loader::new(origin.clone(), rule, request, metrics).verify().await;
            let prepared = prepared.map(|()| "the database accepts its queries");
            report.require(&format!("rule {}", rule.name), prepared)?;
        }
        if changes::is_followed(config, index) {
            try_change_log(config, index, report).await?;
        }
    }
    Ok(())
}

async fn try_change_log(config: &Config, origin: usize, report: &mut Report) -> Result<(), Failure> {
    let subject = format!("change log of {}", config.origins[origin].name);
    let findings = changes::check(config, origin).await;
    for finding in &findings {
        if finding.is_error() {
            report.require(&subject, Err::<&str, _>(finding))?;
        } else {
            print(format!("{}  {subject}: {finding}", paint(DOUBTFUL, "warn")))?;
        }
    }
    if !findings.iter().any(|finding| finding.is_error()) {
        report.require(&subject, Ok::<_, &str>("it can be read, and shows every table"))?;
    }
    Ok(())
}
