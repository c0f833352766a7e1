//! Tests everything that following an origin's log requires, for `herdgate check --connect`.

use super::error::{Error, in_time};
use super::finding::{Effect, Finding};
use super::inspect::Inspector;
use super::log::Log;
use super::lookup::capture_columns;
use super::mysql::Mysql;
use super::plan::{Keys, Plan};
use super::postgres::Postgres;
use crate::config::{Config, OriginKind};
use crate::origin::Origin;
use crate::telemetry::Metrics;

/// Empty if all is well, or if no rule follows the origin. Nothing in the database is changed.
pub async fn check(config: &Config, origin: usize) -> Vec<Finding> {
    let Some(plan) = Plan::new(config, origin) else { return Vec::new() };
    let mut findings = Vec::new();
    let checked = match plan.origin.kind {
        OriginKind::Postgres => check_log::<Postgres>(&plan, &mut findings).await,
        _ => check_log::<Mysql>(&plan, &mut findings).await,
    };
    if let Err(error) = checked {
        findings.push(Finding::new(Effect::NoReading, format!("cannot read the change log: {error}")));
    }
    findings
}

async fn check_log<L: Log>(plan: &Plan, findings: &mut Vec<Finding>) -> Result<(), Error> {
    findings.extend(Inspector::<L>::connect(plan).await?.inspect().await?.findings);
    findings.extend(check_queries(plan).await?);
    let login = in_time(L::test_login(&plan.origin)).await?;
    findings.extend(login.filter(|finding| !findings.contains(finding)));
    Ok(())
}

async fn check_queries(plan: &Plan) -> Result<Vec<Finding>, Error> {
    let (origin, mut findings) = (Origin::new(&plan.origin, &Metrics::new())?, Vec::new());
    for table in &plan.tables {
        for entry in &table.entries {
            let (Keys::Query { query, .. }, rule) = (&entry.keys, &plan.rules[entry.rule]) else { continue };
            if let Err(error) =
                origin.columns(query).await.and_then(|names| capture_columns(&rule.pattern, &names))
            {
                let problem = format!("rule {}, the query for the table {}: {error}", rule.name, table.name);
                findings.push(Finding::new(Effect::NeedlessClearing, problem));
            }
        }
    }
    Ok(findings)
}
