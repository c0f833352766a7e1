//! Queries on MySQL and MariaDB.

use mysql_async::DriverError::{MixedParams, Params, StmtParamsMismatch};
use mysql_async::consts::ColumnType;
use mysql_async::prelude::Queryable;
use mysql_async::{Column, Error, Row, Value};

use super::mysql_connect::{Mysql, Session};
use super::pool::Driver;
use super::table::Cell;
use super::{Job, Param, Table, mysql_types};
use crate::origin::LoadError;
use crate::origin::error::{Blame, one_line, root_cause, unquoted};

/// ER_TRUNCATED_WRONG_VALUE: the server used only the beginning of a text as a number or a date.
const TRUNCATED: u16 = 1292;
/// Well within the columns that a result may have.
const TIMES_PER_QUERY: usize = 1000;
/// A warning quotes at most 128 bytes of a value, which is at least this many characters.
const QUOTED_CHARS: usize = 30;

impl Driver for Mysql {
    type Connection = Session;

    async fn connect(&self) -> Result<Session, LoadError> {
        self.open().await.map_err(|error| match error {
            Error::Server(server) => {
                LoadError::Connect(format!("{} (error {})", unquoted(&server.message), server.code))
            }
            other => LoadError::Connect(root_cause(&other)),
        })
    }

    async fn run(&self, session: &mut Session, job: &Job) -> Result<Table, LoadError> {
        let mut table = Table::new(job.max_size);
        let names =
            |columns: &[Column]| columns.iter().map(|column| column.name_str().into_owned()).collect();
        let statement = session.conn.prep(&*job.statement.text).await.map_err(failure)?;
        let Some(params) = &job.params else {
            // The cached statement may be older than the table's last change.
            session.conn.close(statement).await.map_err(failure)?;
            table.columns = names(&session.conn.prep(&*job.statement.text).await.map_err(failure)?.columns());
            return Ok(table);
        };
        let values: Vec<_> = params.iter().zip(&job.statement.compared).map(bind).collect();
        let mut result = session.conn.exec_iter(&statement, values).await.map_err(failure)?;
        let columns = result.columns().unwrap_or_default();
        table.columns = names(&columns);
        let json: Vec<_> = columns
            .iter()
            .map(|column| session.mariadb && mysql_types::is_mariadb_json(column, &job.statement))
            .collect();
        while let Some(row) = result.next().await.map_err(failure)? {
            let values = row.unwrap().into_iter().zip(columns.iter().zip(&json));
            table.push(
                values.map(|(value, (column, json))| mysql_types::cell(value, column, *json)).collect(),
            )?;
        }
        result.drop_result().await.map_err(failure)?;
        if !table.rows.is_empty() && truncated_a_param(session, params).await.map_err(failure)? {
            return Err(LoadError::Unfit);
        }
        if job.instants {
            fix_timestamps(session, &columns, &mut table).await.map_err(failure)?;
        }
        Ok(table)
    }

    async fn cancel(&self, session: Session) {
        // Behind a load balancer the new connection may reach a server where that id is someone else's.
        if let Ok(mut killer) = self.open().await
            && killer.server == session.server
        {
            let _ = killer.conn.query_drop(format!("KILL {}", session.conn.id())).await;
        }
    }
}

/// A number that is compared with a column goes as text. An integer column converts that exactly, whereas a text
/// column compared with the number 1 would skip its index and match `01` and `1abc` as well.
fn bind((param, compared): (&Param, &bool)) -> Value {
    let number = || param.text.parse().map(Value::Int).or_else(|_| param.text.parse().map(Value::UInt)).ok();
    (param.integer && !compared).then(number).flatten().unwrap_or_else(|| param.text.as_str().into())
}

/// The server matches the text `1abc` to the id 1, and admits it only in a warning.
async fn truncated_a_param(session: &mut Session, params: &[Param]) -> Result<bool, Error> {
    if session.conn.get_warnings() == 0 || params.iter().all(|param| param.integer) {
        return Ok(false);
    }
    let quoted = |param: &Param| format!("'{}'", param.text).chars().take(QUOTED_CHARS).collect::<String>();
    let quoted: Vec<_> = params.iter().map(quoted).collect();
    let warnings: Vec<(Value, u16, Vec<u8>)> = session.conn.query("SHOW WARNINGS").await?;
    Ok(warnings.iter().any(|(_, code, message)| {
        let message = String::from_utf8_lossy(message);
        *code == TRUNCATED && quoted.iter().any(|param| message.contains(param))
    }))
}

/// A TIMESTAMP is an instant shown in the session's zone, which often only the server knows. Setting the zone
/// instead would change what `NOW()` means to the query.
async fn fix_timestamps(session: &mut Session, columns: &[Column], table: &mut Table) -> Result<(), Error> {
    let cells = table.rows.iter_mut().flat_map(|row| row.iter_mut().zip(columns));
    let mut times: Vec<_> = cells
        .filter_map(|(cell, column)| match (cell, column.column_type()) {
            (Cell::Time(text), ColumnType::MYSQL_TYPE_TIMESTAMP) if !text.starts_with("0000") => Some(text),
            _ => None,
        })
        .collect();
    if session.utc {
        times.into_iter().for_each(|text| text.push('Z'));
        return Ok(());
    }
    for times in times.chunks_mut(TIMES_PER_QUERY) {
        // The text was formatted here from numbers, so it is safe between quotes.
        let convert = |text: &&mut String| format!("CONVERT_TZ('{text}', @@time_zone, '+00:00')");
        let query = format!("SELECT {}", times.iter().map(convert).collect::<Vec<_>>().join(","));
        let converted = session.conn.query_first::<Row, _>(query).await?.map(Row::unwrap).unwrap_or_default();
        for (text, utc) in times.iter_mut().zip(converted) {
            if let Value::Bytes(utc) = utc {
                **text = format!("{}Z", String::from_utf8_lossy(&utc));
            }
        }
    }
    Ok(())
}

fn failure(error: Error) -> LoadError {
    let server = match error {
        Error::Server(server) => server,
        Error::Driver(cause @ (StmtParamsMismatch { .. } | MixedParams | Params(_))) => {
            return LoadError::Query { cause: one_line(cause.to_string()), blame: Blame::Rule };
        }
        other => return LoadError::Lost(root_cause(&other)),
    };
    let (message, blame) = match (server.code, server.state.get(..2).unwrap_or_default()) {
        // Killed, or closed for being idle.
        (1927 | 4031, _) | (_, "08") => return LoadError::Lost(unquoted(&server.message)),
        // Denied access; the message names the user.
        (1044 | 1142 | 1143 | 1370, _) => (unquoted(&server.message), Blame::Rule),
        // The user's quota is spent.
        (1203 | 1226, _) => (unquoted(&server.message), Blame::Origin),
        // These quote the query and the schema, never data. 1052 is an ambiguous column.
        (1052, _) | (_, "42" | "25" | "3D" | "0A") => (one_line(&server.message), Blame::Rule),
        // What a routine signals can hold anything.
        (1644, _) => ("the database raised an error".to_owned(), Blame::Key),
        // Among these is a capture that the column's character set or type cannot hold.
        (1210 | 1267 | 1270 | 1271 | 1366 | 1525 | 3854 | 3988, _) | (_, "21" | "22") => {
            (unquoted(&server.message), Blame::Key)
        }
        _ => (unquoted(&server.message), Blame::Origin),
    };
    LoadError::Query { cause: format!("{message} (error {})", server.code), blame }
}
