//! The followed tables as PostgreSQL's catalog has them, and whether the publication shows all their changes.

use foldhash::HashMap;
use postgres_protocol::escape::escape_identifier;
use serde::Deserialize;

use super::server::json;
use crate::changes::error::Error;
use crate::changes::finding::{Effect, Finding};
use crate::changes::log::{Inspection, cells, last_row};
use crate::changes::plan::{self, Plan, find_column};
use crate::origin::postgres::Connection;

/// The row's `xmin` changes with every change of its options.
const PUBLICATION: &str = "SELECT oid::text || ' ' || xmin::text, \
    (pubinsert AND pubupdate AND pubdelete AND pubtruncate)::text FROM pg_publication WHERE pubname = $1";

/// Since PostgreSQL 15 a publication can name whole schemas.
const HAS_SCHEMAS: &str = "SELECT 1 WHERE to_regclass('pg_catalog.pg_publication_namespace') IS NOT NULL";
const SCHEMAS: &str = "SELECT coalesce(json_object_agg(pnnspid, n.oid), '{}')::text \
    FROM pg_publication_namespace n JOIN pg_publication p ON p.oid = pnpubid WHERE pubname = $1";

#[derive(Default, PartialEq)]
pub struct Catalog {
    /// The plan's tables that a relation's rows belong to, by its oid.
    tables_of: HashMap<u32, Vec<usize>>,
    /// For each of the plan's tables, each of its columns that exists.
    columns: Vec<Vec<Option<Column>>>,
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct Column {
    pub name: String,
    pub spelling: Spelling,
    /// Whether the table and all its partitions log its old value. The stream says so only for the table itself.
    #[serde(skip)]
    pub has_old_value: bool,
    is_generated: bool,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Spelling {
    Plain,
    /// `char(n)`, which is filled up with spaces.
    Padded,
    AnyCase,
    Ambiguous,
}

/// A table, or one of its partitions or child tables.
#[derive(Deserialize)]
struct Relation {
    oid: u32,
    /// With its schema, and quoted for SQL.
    name: String,
    kind: char,
    is_logged: bool,
    is_published: bool,
    is_sent_as_parent: bool,
    is_filtered: bool,
    published_columns: Option<Vec<String>>,
    /// The columns whose old values are logged. `None` for all, under `REPLICA IDENTITY FULL`.
    identity: Option<Vec<String>>,
    /// Only for the table itself.
    columns: Vec<Column>,
    version: String,
}

const TABLE: char = 'r';
const PARTITIONED_TABLE: char = 'p';

impl Catalog {
    pub fn tables_of(&self, oid: u32) -> &[usize] {
        self.tables_of.get(&oid).map_or(&[], Vec::as_slice)
    }

    pub fn columns(&self, table: usize) -> &[Option<Column>] {
        &self.columns[table]
    }
}

/// Asks the server that loads use, where a name without a schema means what it means in a rule's query.
pub async fn inspect(plan: &Plan, loads: &mut Connection) -> Result<Inspection<Catalog>, Error> {
    let name = &plan.origin.changes.publication;
    // A transaction keeps the search path from reaching the other users of a pooler.
    loads.simple_query("BEGIN READ ONLY; SET LOCAL jit = off").await?;
    if let Some(path) = plan.origin.database.as_ref().and_then(|database| database.schema.as_deref()) {
        loads.query("SELECT set_config('search_path', $1, true)", &[path]).await?;
    }
    let publication = loads.query(PUBLICATION, &[name]).await?.pop().map(cells::<2>).transpose()?;
    let [schemas] = match loads.simple_query(HAS_SCHEMAS).await?.is_empty() {
        true => ["{}".to_owned()],
        false => last_row(loads.query(SCHEMAS, &[name]).await?)?,
    };
    let mut trees: Vec<Vec<Relation>> = Vec::new();
    for table in &plan.tables {
        trees.push(json(loads.query(include_str!("table.sql"), &[&table.name, name, &schemas]).await?)?);
    }
    loads.simple_query("COMMIT").await?;

    let (mut catalog, mut findings, mut table_versions) = (Catalog::default(), Vec::new(), Vec::new());
    for (index, (table, tree)) in plan.tables.iter().zip(&trees).enumerate() {
        let columns: Vec<_> = table.columns.iter().map(|wanted| column(tree, wanted)).collect();
        findings.extend(table_findings(plan, table, tree, &columns));
        catalog.columns.push(columns);
        tree.iter().for_each(|relation| catalog.tables_of.entry(relation.oid).or_default().push(index));
        let versions = tree.iter().map(|relation| format!("{};", relation.version));
        table_versions.push(versions.chain(publication.iter().map(|[version, _]| version.clone())).collect());
    }
    // These come last, because publishing a table before it has a replica identity would make its UPDATEs fail.
    findings.extend(publication_findings(name, publication.map(|[_, complete]| complete == "true"), &trees));
    Ok(Inspection { findings, catalog, table_versions })
}

fn column(tree: &[Relation], wanted: &str) -> Option<Column> {
    let columns = &tree.first()?.columns;
    let column = &columns[find_column(columns.iter().map(|column| column.name.as_str()), wanted)?];
    Some(Column { has_old_value: tree.iter().all(|relation| relation.logs_old(column)), ..column.clone() })
}

fn table_findings(
    plan: &Plan,
    table: &plan::Table,
    tree: &[Relation],
    columns: &[Option<Column>],
) -> Vec<Finding> {
    let Some(Relation { name, .. }) = tree.first() else { return vec![Finding::missing_table(&table.name)] };
    let mut findings = Vec::new();
    for (at, column) in columns.iter().enumerate() {
        match column {
            None => findings.push(Finding::missing_column(name, &table.columns[at])),
            Some(column) if column.is_generated => {
                let problem = format!("{name}.{} is generated, so the log does not hold it", column.name);
                findings.push(Finding::new(Effect::NeedlessClearing, problem));
            }
            Some(column) if column.spelling == Spelling::AnyCase && table.spells_text(at, plan) => {
                findings.push(Finding::ignores_case(name, &column.name));
            }
            Some(_) => {}
        }
    }
    if tree[0].is_sent_as_parent {
        let problem = format!("{name} is published under the name of its parent table; name that instead");
        findings.push(Finding::new(Effect::MissedChanges, problem));
    }
    let needed: Vec<_> = columns.iter().flatten().filter(|column| !column.is_generated).collect();
    findings.extend(tree.iter().flat_map(|relation| relation.findings(&needed)));
    findings
}

/// `is_complete` is `None` if there is no such publication.
fn publication_findings(name: &str, is_complete: Option<bool>, trees: &[Vec<Relation>]) -> Vec<Finding> {
    let quoted = if name.bytes().all(|byte| byte.is_ascii_lowercase()) {
        name.into()
    } else {
        escape_identifier(name)
    };
    let mut absent: Vec<_> = trees.iter().flat_map(|tree| unpublished(tree)).collect();
    absent.sort_unstable();
    absent.dedup();
    let absent = absent.join(", ");
    let Some(is_complete) = is_complete else {
        let tables = if absent.is_empty() { String::new() } else { format!(" FOR TABLE {absent}") };
        let finding = Finding::new(Effect::NoReading, format!("the publication {name} does not exist"));
        return vec![finding.remedy(format!("CREATE PUBLICATION {quoted}{tables};"))];
    };
    let missed = |problem: &str, remedy: &str| {
        let finding =
            Finding::new(Effect::MissedChanges, format!("the publication {name} leaves out {problem}"));
        finding.remedy(format!("ALTER PUBLICATION {quoted} {remedy};"))
    };
    let kinds = (!is_complete)
        .then(|| missed("some kinds of change", "SET (publish = 'insert, update, delete, truncate')"));
    let tables = (!absent.is_empty()).then(|| missed(&absent, &format!("ADD TABLE {absent}")));
    kinds.into_iter().chain(tables).collect()
}

/// The tables to add to the publication. Adding the first of a tree adds the others with it.
fn unpublished(tree: &[Relation]) -> Vec<&str> {
    let absent = tree.iter().filter(|relation| relation.kind == TABLE && !relation.is_published);
    let absent: Vec<_> = absent.map(|relation| relation.name.as_str()).collect();
    match tree.first() {
        Some(root) if !absent.is_empty() && !tree.iter().any(|relation| relation.is_published) => {
            vec![&root.name]
        }
        _ => absent,
    }
}

impl Relation {
    fn logs_old(&self, column: &Column) -> bool {
        self.identity.as_ref().is_none_or(|identity| identity.contains(&column.name))
    }

    fn findings(&self, needed: &[&Column]) -> Vec<Finding> {
        let name = &self.name;
        let missed = |problem: &str| Finding::new(Effect::MissedChanges, format!("{name} {problem}"));
        let needless = |problem: &str| Finding::new(Effect::NeedlessClearing, format!("{name} {problem}"));
        if ![TABLE, PARTITIONED_TABLE].contains(&self.kind) {
            return vec![missed("is a view or a foreign table, which has no log; name the tables behind it")];
        }
        let mut findings = Vec::new();
        if !self.is_logged {
            findings.push(missed("is unlogged").remedy(format!("ALTER TABLE {name} SET LOGGED;")));
        }
        if self.is_filtered {
            findings.push(missed(
                "is published with a WHERE clause, which hides changes; publish it without one",
            ));
        }
        let is_left_out =
            |column: &&&Column| self.published_columns.as_ref().is_some_and(|it| !it.contains(&column.name));
        if let Some(column) = needed.iter().find(is_left_out) {
            findings.push(needless(&format!("is published without its column {}", column.name)));
        }
        let full_identity = format!("ALTER TABLE {name} REPLICA IDENTITY FULL;");
        if self.kind == TABLE && self.identity.as_ref().is_some_and(Vec::is_empty) {
            let problem = "has no primary key, so in a publication its UPDATEs and DELETEs fail";
            findings.push(needless(problem).remedy(full_identity));
        } else if let Some(column) = needed.iter().find(|column| !self.logs_old(column)) {
            findings.push(
                needless(&format!("does not log the old value of {}", column.name)).remedy(full_identity),
            );
        }
        findings
    }
}
