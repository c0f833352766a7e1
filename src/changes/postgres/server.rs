//! What PostgreSQL's settings must be for its log to be read, and read without harm.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::slot::{self, APPLICATION_NAME};
use crate::changes::error::Error;
use crate::changes::finding::{Effect, Finding};
use crate::changes::log::last_row;
use crate::config;
use crate::origin::Rows;
use crate::origin::postgres::Connection;

/// The first with `pg_current_snapshot` and `max_slot_wal_keep_size`.
const OLDEST_VERSION: u32 = 130_000;
/// The first that decodes its log on a standby.
const STANDBY_VERSION: u32 = 160_000;

#[derive(Deserialize)]
struct Settings {
    version: u32,
    is_standby: bool,
    wal_level: String,
    max_wal_senders: u32,
    max_slots: u32,
    other_slots: u32,
    slot_is_foreign: bool,
    keeps_unlimited_wal: bool,
    synchronous_standby_names: String,
}

pub async fn inspect(
    origin: &config::Origin,
    loads: &mut Connection,
    source: &mut Connection,
) -> Result<Vec<Finding>, Error> {
    let [slot, second_name] = &slot::names(origin);
    let settings: Settings = json(source.query(include_str!("server.sql"), &[slot, second_name]).await?)?;
    let mut findings = settings.findings(slot);
    let place = |database: &Option<config::Database>| database.clone().map(|it| (it.hosts, it.name));
    let is_another_server = place(&origin.database) != place(&origin.changes.database);
    if is_another_server && identity(loads).await? != identity(source).await? {
        let problem =
            "`url` and `changes.url` must name the same database, on one server or its physical standbys";
        findings.push(Finding::new(Effect::NoReading, problem));
    }
    Ok(findings)
}

/// Quoted where it must be.
pub async fn current_user(connection: &mut Connection) -> Result<String, Error> {
    let [user] = last_row(connection.simple_query("SELECT quote_ident(current_user)").await?)?;
    Ok(user)
}

/// Reads an answer that is one JSON document.
pub fn json<T: DeserializeOwned>(rows: Rows) -> Result<T, Error> {
    let [text] = last_row(rows)?;
    serde_json::from_str(&text).map_err(|_| Error::UnexpectedAnswer)
}

async fn identity(connection: &mut Connection) -> Result<Rows, Error> {
    Ok(connection
        .simple_query("SELECT system_identifier, current_database() FROM pg_control_system()")
        .await?)
}

impl Settings {
    fn findings(&self, slot: &str) -> Vec<Finding> {
        let fatal = |problem: &str| Finding::new(Effect::NoReading, problem);
        let restart = |setting: &str| format!("ALTER SYSTEM SET {setting};  -- then restart PostgreSQL");
        let reload = |setting: &str| format!("ALTER SYSTEM SET {setting}; SELECT pg_reload_conf();");
        let mut findings = Vec::new();
        if self.version < OLDEST_VERSION {
            findings.push(fatal("reading the log needs PostgreSQL 13 or later"));
        }
        if self.is_standby && self.version < STANDBY_VERSION {
            findings.push(fatal("this standby cannot stream changes; set `changes.url` to the primary"));
        }
        if self.wal_level != "logical" {
            findings.push(
                fatal(&format!("wal_level is {}", self.wal_level)).remedy(restart("wal_level = logical")),
            );
        }
        if self.max_wal_senders == 0 {
            findings.push(fatal("max_wal_senders is 0").remedy(restart("max_wal_senders = 10")));
        }
        if self.other_slots >= self.max_slots {
            let setting = format!("max_replication_slots = {}", self.other_slots + 1);
            findings.push(fatal("no replication slot is free").remedy(restart(&setting)));
        }
        if self.slot_is_foreign {
            findings.push(fatal(&format!(
                "the slot {slot} belongs to another database or program; set `changes.slot` to a new name"
            )));
        }
        if could_be_synchronous(&self.synchronous_standby_names) {
            // A commit would wait for the proxy's confirmation, which waits for that commit to become visible.
            findings.push(fatal(
                "synchronous_standby_names matches the proxy, so commits would wait for it for ever; \
                 list your standbys there by name",
            ));
        }
        if self.keeps_unlimited_wal {
            let problem = "max_slot_wal_keep_size is unlimited, so the slot is temporary, and the rules are cleared \
                when another proxy takes over, as in a rolling deploy; a limit, which holds for all slots, avoids that";
            findings.push(
                Finding::new(Effect::Warning, problem).remedy(reload("max_slot_wal_keep_size = '10GB'")),
            );
        }
        findings
    }
}

fn could_be_synchronous(standby_names: &str) -> bool {
    let mut names = standby_names.split(|it: char| it.is_whitespace() || ",()\"".contains(it));
    names.any(|name| name == "*" || name.eq_ignore_ascii_case(APPLICATION_NAME))
}
