//! What the rules want from one database's change log.

use crate::config::{self, Config, InvalidatedKeys};

pub struct Plan {
    pub origin: config::Origin,
    /// Its place in [`Config::origins`].
    pub origin_index: usize,
    /// The rules that follow this origin. Elsewhere in this module a rule is an index into this list.
    pub rules: Vec<config::Rule>,
    /// Likewise for tables.
    pub tables: Vec<Table>,
    /// For each rule, a digest of its name, its keys and its entries. Proxies with the same digest follow it alike.
    pub digests: Vec<String>,
}

pub struct Table {
    /// As the user wrote it.
    pub name: String,
    /// The columns that its entries need. A changed row is reduced to these, in this order.
    pub columns: Vec<String>,
    pub entries: Vec<Entry>,
}

/// One entry of a rule's `invalidate`.
pub struct Entry {
    pub rule: usize,
    pub keys: Keys,
}

/// How an entry finds keys. Columns are indexes into [`Table::columns`].
pub enum Keys {
    /// For each capture of the pattern, the column that holds it, if one does.
    Columns(Vec<Option<usize>>),
    Query {
        query: String,
        params: Vec<usize>,
    },
    All,
}

impl Plan {
    /// `None` if no rule follows the origin, which is an index into [`Config::origins`].
    pub fn new(config: &Config, origin: usize) -> Option<Self> {
        let follows = |rule: &&config::Rule| rule.invalidate.iter().any(|entry| entry.origin == origin);
        let rules: Vec<_> = config.rules.iter().filter(follows).cloned().collect();
        let mut tables = Vec::<Table>::new();
        for (index, rule) in rules.iter().enumerate() {
            for entry in rule.invalidate.iter().filter(|entry| entry.origin == origin) {
                let at = tables.iter().position(|table| table.name == entry.table).unwrap_or_else(|| {
                    tables.push(Table {
                        name: entry.table.clone(),
                        columns: Vec::new(),
                        entries: Vec::new(),
                    });
                    tables.len() - 1
                });
                tables[at].add(index, rule.pattern.captures().len(), &entry.keys);
            }
        }
        let (origin_index, origin) = (origin, config.origins[origin].clone());
        let mut plan = Self { origin, origin_index, rules, tables, digests: Vec::new() };
        let digest = |(rule, fingerprint)| {
            sha1_smol::Sha1::from(format!("{}\n{rule}\n{fingerprint}", plan.origin.name)).hexdigest()
        };
        plan.digests = plan.fingerprints(&vec![String::new(); plan.tables.len()]).map(digest).collect();
        (!plan.rules.is_empty()).then_some(plan)
    }

    pub fn tables_of(&self, rule: usize) -> impl Iterator<Item = usize> {
        (0..self.tables.len())
            .filter(move |&at| self.tables[at].entries.iter().any(|entry| entry.rule == rule))
    }

    /// For each rule by name, a digest of all that decides which keys a change invalidates. `table_versions` has a
    /// text for each table, which changes when the table changes in a way that its log does not show.
    pub fn fingerprints(&self, table_versions: &[String]) -> impl Iterator<Item = (String, String)> {
        self.rules.iter().enumerate().map(move |(index, rule)| {
            let mut parts = vec![rule.db.to_string(), rule.pattern.to_string()];
            for (table, version) in self.tables.iter().zip(table_versions) {
                let entries = table.entries.iter().filter(|entry| entry.rule == index);
                parts.extend(
                    entries.map(|entry| format!("{} {version} {}", table.name, table.describe(entry))),
                );
            }
            parts.sort();
            (rule.name.clone(), sha1_smol::Sha1::from(parts.join("\n")).hexdigest())
        })
    }
}

impl Table {
    fn add(&mut self, rule: usize, captures: usize, keys: &InvalidatedKeys) {
        let keys = match keys {
            InvalidatedKeys::All => Keys::All,
            InvalidatedKeys::Query { query, params } => Keys::Query {
                query: query.clone(),
                params: params.iter().map(|name| self.column(name)).collect(),
            },
            InvalidatedKeys::Columns(pairs) => {
                let name_for = |capture| pairs.iter().find(|pair| pair.0 == capture).map(|pair| &pair.1);
                Keys::Columns(
                    (0..captures).map(|capture| name_for(capture).map(|name| self.column(name))).collect(),
                )
            }
        };
        self.entries.push(Entry { rule, keys });
    }

    fn column(&mut self, name: &str) -> usize {
        self.columns.iter().position(|column| column == name).unwrap_or_else(|| {
            self.columns.push(name.to_owned());
            self.columns.len() - 1
        })
    }

    /// Names the columns, because their indexes depend on the other rules.
    fn describe(&self, entry: &Entry) -> String {
        let name = |column: &usize| self.columns[*column].as_str();
        match &entry.keys {
            Keys::All => String::new(),
            Keys::Query { query, params } => {
                params.iter().map(name).chain([&**query]).collect::<Vec<_>>().join(",")
            }
            Keys::Columns(columns) => {
                columns.iter().map(|it| it.as_ref().map_or("", name)).collect::<Vec<_>>().join(",")
            }
        }
    }
}

/// Finds a column by its name. Unquoted names ignore case in SQL, so an exact match is preferred but not required.
pub fn find_column<'a>(mut names: impl Iterator<Item = &'a str> + Clone, wanted: &str) -> Option<usize> {
    let exact = names.clone().position(|name| name == wanted);
    exact.or_else(|| names.position(|name| name.to_lowercase() == wanted.to_lowercase()))
}
