//! What the settings of MySQL and MariaDB must be for their binary logs to show every change.

use std::collections::BTreeMap;

use crate::changes::error::Error;
use crate::changes::finding::{Effect, Finding};
use crate::changes::log::{Server, cells, last_row, number};
use crate::config;
use crate::origin::mysql::{Connection, Connector};

/// Without autocommit a connection would read from its first snapshot for ever. The next two decide how
/// `SHOW CREATE TABLE` quotes names, and the last ends a query that the proxy has given up on.
const SESSION_SETTINGS: &str =
    "SET NAMES utf8mb4, autocommit = 1, sql_mode = '', sql_quote_show_create = 1, lock_wait_timeout = 10";

const SYNTAX_ERROR: u16 = 1064;
/// Access denied to the user, and for want of a privilege.
const DENIALS: [u16; 2] = [1045, 1227];

/// The values under which the log names the columns of every changed row. Each server has only some of the variables.
const REQUIRED: [(&str, &str); 5] = [
    ("binlog_format", "ROW"),
    ("binlog_row_metadata", "FULL"),
    ("binlog_row_image", "FULL"),
    ("binlog_row_value_options", ""),
    ("log_bin_compress", "OFF"),
];
const OTHER_VARIABLES: [&str; 8] = [
    "log_bin",
    "gtid_mode",
    "read_only",
    "log_slave_updates",
    "log_replica_updates",
    "wsrep_on",
    "gtid_slave_pos",
    "gtid_current_pos",
];

/// MySQL changes this mode only one step at a time.
const TURN_GTIDS_ON: &str = "SET PERSIST enforce_gtid_consistency = ON;
SET PERSIST gtid_mode = OFF_PERMISSIVE;
SET PERSIST gtid_mode = ON_PERMISSIVE;
SET PERSIST gtid_mode = ON;  -- with replicas, take each step on every server before the next";

pub struct LogStatus {
    pub file: String,
    pub offset: u64,
    /// The options `binlog_do_db` and `binlog_ignore_db`, as lists with commas.
    only: String,
    ignored: String,
}

pub async fn connect(origin: &config::Origin, server: Server) -> Result<Connection, Error> {
    let connector = match server {
        Server::Loads => Connector::new(origin, &origin.database)?,
        Server::Source => {
            // The log belongs to the whole server, and a user who may only read it can enter no database.
            let mut database = origin.changes.database.clone();
            database.iter_mut().for_each(|database| database.name = None);
            Connector::new(origin, &database)?
        }
    };
    let mut connection = connector.connect().await?;
    connection.simple_query(SESSION_SETTINGS).await?;
    Ok(connection)
}

/// `schemas` are the databases in which a change can reach a followed table.
pub async fn inspect(source: &mut Connection, schemas: Vec<&str>) -> Result<Vec<Finding>, Error> {
    let variables = variables(source).await?;
    let differs = |name: &str, wanted: &str| variables.get(name).filter(|value| *value != wanted);
    let mut findings = Vec::new();
    if differs("log_bin", "ON").is_some() {
        let options =
            "[mysqld]  # in the server's option file; then restart it\nlog_bin = binlog\nserver_id = 1";
        findings.push(Finding::new(Effect::NoReading, "log_bin is OFF").remedy(options));
    } else {
        match log_status(source).await {
            Ok(status) => findings.extend(status.leaves_out(&schemas)),
            Err(error) if is_denial(&error) => findings.push(missing_grant(source).await?),
            Err(error) => return Err(error),
        }
    }
    if let Some(mode) = differs("gtid_mode", "ON") {
        let problem =
            format!("gtid_mode is {mode}, and without GTIDs MySQL cannot tell when a commit is visible");
        findings.push(Finding::new(Effect::NoReading, problem).remedy(TURN_GTIDS_ON));
    }
    if !variables.contains_key("binlog_row_metadata") {
        let problem = "the log does not name columns before MySQL 8 and MariaDB 10.5";
        findings.push(Finding::new(Effect::NeedlessClearing, problem));
    }
    for (name, wanted) in REQUIRED {
        let Some(value) = differs(name, wanted) else { continue };
        let remedy = match source.is_mariadb() {
            true => format!("SET GLOBAL {name} = '{wanted}';  -- and the same in the server's option file"),
            false => format!("SET PERSIST {name} = '{wanted}';"),
        };
        findings.push(Finding::new(Effect::NeedlessClearing, format!("{name} is {value}")).remedy(remedy));
    }
    let forgets_replicated =
        differs("log_slave_updates", "ON").or(differs("log_replica_updates", "ON")).is_some();
    if forgets_replicated && is_replica(source, &variables).await? {
        let problem = "this replica does not log what it replicates; turn log_slave_updates on, or set `changes.url` to the primary";
        findings.push(Finding::new(Effect::MissedChanges, problem));
    }
    Ok(findings)
}

/// Whether changes arrive from another server. A replica need not be read-only, and may be stopped for a while.
async fn is_replica(source: &mut Connection, variables: &BTreeMap<String, String>) -> Result<bool, Error> {
    let value = |name: &str| variables.get(name).map_or("", String::as_str);
    let is_latest =
        |gtid: &str| !gtid.is_empty() && value("gtid_current_pos").split(',').any(|it| it == gtid);
    if value("read_only") != "OFF"
        || value("wsrep_on") == "ON"
        || value("gtid_slave_pos").split(',').any(is_latest)
    {
        return Ok(true);
    }
    // MariaDB shows the replica's status only to a user with a further right.
    let query = match source.is_mariadb() {
        true => "SHOW GLOBAL STATUS WHERE Variable_name = 'Slaves_running' AND Value > 0",
        false => "SHOW REPLICA STATUS",
    };
    match source.simple_query(query).await.map_err(Error::from) {
        // MySQL has had that name since 8.0.22, and a missing grant has a finding of its own.
        Err(Error::Database(error)) if error.number().is_some() => Ok(false),
        rows => Ok(!rows?.is_empty()),
    }
}

pub async fn is_logging(source: &mut Connection) -> Result<bool, Error> {
    Ok(last_row(source.simple_query("SELECT @@log_bin").await?)? == ["1"])
}

pub async fn log_status(source: &mut Connection) -> Result<LogStatus, Error> {
    // MySQL 8.4 knows the statement only by its new name.
    let rows = match source.simple_query("SHOW MASTER STATUS").await {
        Err(error) if error.number() == Some(SYNTAX_ERROR) => {
            source.simple_query("SHOW BINARY LOG STATUS").await?
        }
        rows => rows?,
    };
    let [file, offset, only, ignored] = last_row(rows)?;
    Ok(LogStatus { file, offset: number(&offset)?, only, ignored })
}

pub fn is_denial(error: &Error) -> bool {
    matches!(error, Error::Database(error) if error.number().is_some_and(|number| DENIALS.contains(&number)))
}

pub async fn missing_grant(source: &mut Connection) -> Result<Finding, Error> {
    let account = account(source).await?;
    let finding = Finding::new(Effect::NoReading, format!("the user {account} may not read the log"));
    Ok(finding.remedy(format!("GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {account};")))
}

/// The connection's account, quoted for a GRANT.
pub async fn account(connection: &mut Connection) -> Result<String, Error> {
    let [account] = last_row(connection.simple_query("SELECT CURRENT_USER()").await?)?;
    let account = account.replace('\'', "''");
    let (user, host) = account.rsplit_once('@').ok_or(Error::UnexpectedAnswer)?;
    Ok(format!("'{user}'@'{host}'"))
}

async fn variables(source: &mut Connection) -> Result<BTreeMap<String, String>, Error> {
    let names: Vec<_> = REQUIRED.iter().map(|required| required.0).chain(OTHER_VARIABLES).collect();
    let query = format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ('{}')", names.join("', '"));
    source.simple_query(&query).await?.into_iter().map(|row| cells::<2>(row).map(Into::into)).collect()
}

impl LogStatus {
    fn leaves_out(&self, schemas: &[&str]) -> Option<Finding> {
        let problem = match self.ignored.split(',').find(|name| schemas.contains(name)) {
            // The filter judges such a statement by its session's database, and not by the table that it names.
            _ if !self.only.is_empty() => {
                "binlog_do_db keeps a TRUNCATE or ALTER TABLE out of the log unless its session uses a listed database; \
                 remove the option".to_owned()
            }
            schema => format!("binlog_ignore_db keeps the database {} out of the log", schema?),
        };
        Some(Finding::new(Effect::MissedChanges, problem))
    }
}
