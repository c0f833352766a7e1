//! The followed tables as MySQL's or MariaDB's catalog has them.

use std::collections::BTreeSet;

use super::cascades::{self, Cascade, TableName};
use crate::changes::decode::binlog_value::Encoding;
use crate::changes::error::Error;
use crate::changes::finding::{Effect, Finding};
use crate::changes::log::{Inspection, cells, last_row};
use crate::changes::plan::{self, Plan, find_column};
use crate::origin::mysql::Connection;

const TABLE: &str = "SELECT table_schema, table_name, table_type FROM information_schema.tables \
    WHERE table_schema = ? AND table_name = ?";
const COLUMNS: &str = "SELECT column_name, column_type, character_set_name, collation_name \
    FROM information_schema.columns WHERE table_schema = ? AND table_name = ? ORDER BY ordinal_position";
/// The character sets in which a byte below 128 is not always that ASCII character.
const UNLIKE_ASCII: [&str; 5] = ["ucs2", "utf16", "utf16le", "utf32", "swe7"];

/// Has an entry for each of the plan's tables.
#[derive(PartialEq)]
pub struct Catalog(Vec<Table>);

#[derive(Debug, PartialEq)]
pub struct Table {
    pub name: TableName,
    /// Each of the plan's columns that exists.
    pub columns: Vec<Option<Column>>,
    /// The changes of other tables that change this one without being logged for it.
    pub cascades: BTreeSet<Cascade>,
}

#[derive(Debug, PartialEq)]
pub struct Column {
    pub name: String,
    /// `None` for a BINARY(16), whose meaning depends on the capture.
    pub encoding: Option<Encoding>,
    pub ignores_case: bool,
}

impl Catalog {
    pub fn tables(&self) -> impl Iterator<Item = (usize, &Table)> {
        self.0.iter().enumerate()
    }

    /// The databases in which a change can reach a followed table.
    pub fn schemas(&self) -> impl Iterator<Item = &str> {
        let parents = self.0.iter().flat_map(|table| &table.cascades).map(|cascade| &cascade.parent);
        let names = self.0.iter().map(|table| &table.name).chain(parents);
        names.map(|name| name.schema.as_str()).collect::<BTreeSet<_>>().into_iter()
    }
}

/// Asks the server that loads use, where a name without a database means what it means in a rule's query.
pub async fn inspect(plan: &Plan, loads: &mut Connection) -> Result<Inspection<Catalog>, Error> {
    let [database] = last_row(loads.simple_query("SELECT DATABASE()").await?)?;
    let (mut tables, mut findings) = (Vec::new(), Vec::new());
    for (index, wanted) in plan.tables.iter().enumerate() {
        let written = wanted.name.replace('`', "");
        let (schema, table) = written.split_once('.').unwrap_or((&database, &written));
        let mut name = TableName { schema: schema.into(), table: table.into() };
        let found = loads.query(TABLE, &[schema, table]).await?.pop().map(cells).transpose()?;
        let (mut columns, mut cascades) =
            (Vec::from_iter(wanted.columns.iter().map(|_| None)), BTreeSet::new());
        let mut own = Vec::new();
        match found {
            None => own.push(Finding::missing_table(&wanted.name)),
            Some([_, _, kind]) if kind == "VIEW" => {
                let problem = format!("{name} is a view, which has no log; name the tables behind it");
                own.push(Finding::new(Effect::MissedChanges, problem));
            }
            Some([schema, table, _]) => {
                name = TableName { schema, table };
                columns = read_columns(loads, &name, wanted).await?;
                for (column, _) in wanted.columns.iter().zip(&columns).filter(|(_, found)| found.is_none()) {
                    own.push(Finding::missing_column(&name.to_string(), column));
                }
                cascades = cascades::find(loads, &name, &mut own).await?;
            }
        }
        findings.extend(own.into_iter().map(|finding| finding.about(index)));
        tables.push(Table { name, columns, cascades });
    }
    // The log shows DDL, but rows that followed it were decoded as the catalog was before.
    let table_versions = tables.iter().map(Table::version).collect();
    Ok(Inspection { findings, catalog: Catalog(tables), table_versions })
}

impl Table {
    fn version(&self) -> String {
        let encodings =
            self.columns.iter().flatten().map(|column| format!("{} {:?}", column.name, column.encoding));
        let parts: BTreeSet<_> = encodings.chain(self.cascades.iter().map(Cascade::to_string)).collect();
        format!("{} {parts:?}", self.name)
    }
}

async fn read_columns(
    loads: &mut Connection,
    name: &TableName,
    wanted: &plan::Table,
) -> Result<Vec<Option<Column>>, Error> {
    let rows = loads.query(COLUMNS, &[&name.schema, &name.table]).await?;
    let all: Vec<[String; 4]> = rows.into_iter().map(cells).collect::<Result<_, _>>()?;
    let column = |wanted: &String| {
        let [name, kind, charset, collation] =
            &all[find_column(all.iter().map(|row| row[0].as_str()), wanted)?];
        let encoding = (kind != "binary(16)").then(|| encoding(kind, charset));
        Some(Column { name: name.clone(), encoding, ignores_case: collation.ends_with("_ci") })
    };
    Ok(wanted.columns.iter().map(column).collect())
}

/// `kind` is the whole type, such as `int(10) unsigned` or `enum('a','b')`.
fn encoding(kind: &str, charset: &str) -> Encoding {
    let (base, details) = kind.split_once(['(', ' ']).unwrap_or((kind, ""));
    match (base, charset) {
        ("enum", _) => labels(details).map_or(Encoding::Other, Encoding::Labels),
        ("uuid", _) => Encoding::Uuid,
        ("tinyint" | "smallint" | "mediumint" | "int" | "bigint", _) => {
            if details.contains("unsigned") {
                Encoding::Unsigned
            } else {
                Encoding::Signed
            }
        }
        ("varbinary", _) | (_, "utf8" | "utf8mb3" | "utf8mb4") => Encoding::Utf8,
        (_, "latin1") => Encoding::Latin1,
        _ if charset.is_empty() || UNLIKE_ASCII.contains(&charset) => Encoding::Other,
        _ => Encoding::Ascii,
    }
}

/// Reads `'a','b')`. The catalog escapes some characters and shows others as `?`, so it gives up on those.
fn labels(list: &str) -> Option<Vec<String>> {
    let list = list.strip_prefix('\'')?.strip_suffix("')")?;
    let label = |label: &str| (!label.contains(['\'', '\\', '?'])).then(|| label.to_owned());
    list.split("','").map(label).collect()
}
