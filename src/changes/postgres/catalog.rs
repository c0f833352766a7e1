//! The followed tables as PostgreSQL's catalog has them, and whether the publication shows all their changes.

use std::collections::BTreeSet;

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
    /// Whether the stream has its text in that encoding, and not in UTF-8.
    pub is_windows_1252: bool,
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
    has_primary_key: bool,
    /// Whether any publication names its columns.
    has_column_list: bool,
    /// The columns that make UPDATE and DELETE fail, if they are in the replica identity of a published table.
    unfit_for_identity: Vec<String>,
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

    pub fn relations_of(&self, tables: &[usize]) -> impl Iterator<Item = u32> {
        let is_wanted = |own: &[usize]| own.iter().any(|table| tables.contains(table));
        self.tables_of.iter().filter(move |(_, own)| is_wanted(own)).map(|(oid, _)| *oid)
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
        findings
            .extend(table_findings(table, tree, &columns).into_iter().map(|finding| finding.about(index)));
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

fn table_findings(table: &plan::Table, tree: &[Relation], columns: &[Option<Column>]) -> Vec<Finding> {
    let Some(Relation { name, .. }) = tree.first() else { return vec![Finding::missing_table(&table.name)] };
    let mut findings = Vec::new();
    for (at, column) in columns.iter().enumerate() {
        match column {
            None => findings.push(Finding::missing_column(name, &table.columns[at])),
            Some(column) if column.is_generated => {
                let problem = format!("{name}.{} is generated, so the log does not hold it", column.name);
                findings.push(Finding::new(Effect::NeedlessClearing, problem));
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
    let Some(is_complete) = is_complete else {
        let all = Vec::from_iter(BTreeSet::from_iter(trees.iter().flat_map(|tree| safe_to_publish(tree))));
        let tables = if all.is_empty() { String::new() } else { format!(" FOR TABLE {}", all.join(", ")) };
        let finding = Finding::new(Effect::NoReading, format!("the publication {name} does not exist"));
        return vec![finding.remedy(format!("CREATE PUBLICATION {quoted}{tables};"))];
    };
    let missed =
        |what: &str| Finding::new(Effect::MissedChanges, format!("the publication {name} leaves out {what}"));
    if !is_complete {
        // Widening it would make the UPDATEs fail on those of its other tables that have no replica identity.
        return vec![missed("some kinds of change; set `changes.publication` to a new name")];
    }
    let (mut findings, mut advised) = (Vec::new(), BTreeSet::new());
    for (index, tree) in trees.iter().enumerate() {
        let absent: Vec<_> = tree.iter().filter(|it| it.is_absent()).map(|it| it.name.as_str()).collect();
        if absent.is_empty() {
            continue;
        }
        let (finding, mut tables) = (missed(&absent.join(", ")).about(index), safe_to_publish(tree));
        tables.retain(|table| advised.insert(table.clone()));
        findings.push(match tables.is_empty() {
            true => finding,
            false => finding.remedy(format!("ALTER PUBLICATION {quoted} ADD TABLE {};", tables.join(", "))),
        });
    }
    findings
}

/// What the publication lacks of a tree, as far as adding it makes no write fail.
///
/// Adding a partitioned table adds its later partitions too. Those inherit a primary key, but no REPLICA IDENTITY FULL.
fn safe_to_publish(tree: &[Relation]) -> Vec<String> {
    let absent: Vec<_> = tree.iter().filter(|relation| relation.is_absent()).collect();
    let is_whole_safe = tree.iter().all(|relation| !relation.is_published && relation.can_be_published());
    match tree.first() {
        Some(root) if !absent.is_empty() && is_whole_safe && (root.kind == TABLE || root.has_primary_key) => {
            vec![root.name.clone()]
        }
        _ => absent.iter().filter(|it| it.can_be_published()).map(|it| format!("ONLY {}", it.name)).collect(),
    }
}

impl Relation {
    fn is_absent(&self) -> bool {
        self.kind == TABLE && !self.is_published
    }

    /// Why REPLICA IDENTITY FULL would make its UPDATEs and DELETEs fail.
    fn obstacle_to_full(&self) -> Option<String> {
        let generated =
            self.unfit_for_identity.first().map(|column| format!("its column {column} is generated"));
        generated.or_else(|| self.has_column_list.then(|| "a publication lists its columns".into()))
    }

    /// Whether its UPDATEs and DELETEs work in a publication, once it has the replica identity that is advised.
    fn can_be_published(&self) -> bool {
        match &self.identity {
            Some(identity) if identity.is_empty() => self.obstacle_to_full().is_none(),
            Some(identity) => !identity.iter().any(|column| self.unfit_for_identity.contains(column)),
            None => self.unfit_for_identity.is_empty(),
        }
    }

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
        if self.kind == TABLE && !self.can_be_published() {
            let problem = "needs a primary key without generated columns as its replica identity, \
                or in a publication its UPDATEs and DELETEs fail";
            return vec![missed(problem)];
        }
        let problem = match needed.iter().find(|column| !self.logs_old(column)) {
            _ if self.kind == TABLE && self.identity.as_ref().is_some_and(Vec::is_empty) => {
                Some("has no primary key, so in a publication its UPDATEs and DELETEs fail".to_owned())
            }
            column => column.map(|column| format!("does not log the old value of {}", column.name)),
        };
        findings.extend(problem.map(|problem| match self.obstacle_to_full() {
            None => needless(&problem).remedy(format!("ALTER TABLE {name} REPLICA IDENTITY FULL;")),
            Some(obstacle) => needless(&format!(
                "{problem}; a full replica identity would make its UPDATEs fail, as {obstacle}, \
                 but a unique index on that column and the primary key can serve, if every publication has its columns"
            )),
        }));
        // This comes after the replica identity, because a publication of all tables takes the table in at once.
        if !self.is_logged {
            findings.push(missed("is unlogged").remedy(format!("ALTER TABLE {name} SET LOGGED;")));
        }
        findings
    }
}
