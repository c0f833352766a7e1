//! Where the keys to warm come from.

use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use tokio::sync::mpsc;

use crate::cache::{Rule, Rules};
use crate::cli::output::excerpt;
use crate::cli::{Failure, open_input};
use crate::config;
use crate::origin::MAX_BATCH;

/// No real key comes near it, and a file that is no list is refused before it fills the memory.
const MAX_LINE: u64 = 1 << 20;

pub enum Source {
    Lines(mpsc::Receiver<Result<Entry, String>>),
    Rows(std::vec::IntoIter<Entry>),
}

pub enum Entry {
    Line {
        number: u64,
        key: Vec<u8>,
    },
    Row {
        db: u32,
        key: Vec<u8>,
    },
    /// A row that makes no key, and why.
    Unfit(String),
}

impl Source {
    /// Reads on a thread of its own, a batch ahead, so that a slow writer holds up nothing else.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        let (name, input) = open_input(path)?;
        let (sender, receiver) = mpsc::channel(MAX_BATCH);
        std::thread::spawn(move || {
            let send = |entry| sender.blocking_send(Ok(entry)).map_err(io::Error::other);
            if let Err(cause) = read_lines(BufReader::new(input), send) {
                let _ = sender.blocking_send(Err(format!("cannot read {name}: {cause}")));
            }
        });
        Ok(Self::Lines(receiver))
    }

    /// Runs the `warm_query` of each chosen rule.
    pub async fn query(rules: &Rules, chosen: &[config::Rule]) -> Result<Self, Failure> {
        let mut entries = Vec::new();
        for rule in rules.iter().filter(|rule| chosen.iter().any(|it| it.name == rule.config.name)) {
            let config::Rule { name, db, .. } = &rule.config;
            let Some(loader) = &rule.loader else { continue };
            let rows = loader.warm_keys().await.map_err(|cause| format!("rule {name}: {cause}"))?;
            entries.extend(rows.into_iter().flatten().map(|row| match row {
                Ok(key) => Entry::Row { db: *db, key },
                Err(cause) => Entry::Unfit(format!("rule {name}: {cause}")),
            }));
        }
        Ok(Self::Rows(entries.into_iter()))
    }

    /// How many keys are to come, if that is known.
    pub fn len(&self) -> Option<usize> {
        if let Self::Rows(rows) = self { Some(rows.len()) } else { None }
    }

    pub async fn next(&mut self) -> Result<Option<Entry>, Failure> {
        match self {
            Self::Lines(lines) => Ok(lines.recv().await.transpose()?),
            Self::Rows(rows) => Ok(rows.next()),
        }
    }
}

impl Entry {
    pub fn key(&self) -> &[u8] {
        match self {
            Self::Line { key, .. } | Self::Row { key, .. } => key,
            Self::Unfit(_) => &[],
        }
    }

    /// The rules by which clients would load it: a line names no database, so it has one in each. Never empty.
    pub fn rules(&self, rules: &Rules, only: Option<&str>) -> Result<Vec<Arc<Rule>>, String> {
        let (number, key) = match self {
            Self::Line { number, key } => (number, key),
            Self::Row { db, key } => {
                let rule = rules.find(*db, key).filter(|rule| rule.loader.is_some());
                let unfit = || format!("`{}` belongs to a rule that the client fills", excerpt(key));
                return Ok(vec![rule.ok_or_else(unfit)?.clone()]);
            }
            Self::Unfit(cause) => return Err(cause.clone()),
        };
        let wanted =
            |rule: &&Arc<Rule>| rule.loader.is_some() && only.is_none_or(|name| rule.config.name == name);
        let found: Vec<_> = rules.find_anywhere(key).filter(wanted).cloned().collect();
        if !found.is_empty() {
            return Ok(found);
        }
        let cause = match (rules.find_anywhere(key).next(), only) {
            (Some(other), Some(name)) => format!("belongs to rule {}, not {name}", other.config.name),
            (Some(other), None) => format!("belongs to rule {}, which the client fills", other.config.name),
            (None, _) => "matches no rule".to_owned(),
        };
        Err(format!("line {number}: `{}` {cause}", excerpt(key)))
    }
}

/// Skips blank lines, and drops the space around a key and the byte-order mark of each file that was joined in.
fn read_lines(mut input: impl BufRead, mut send: impl FnMut(Entry) -> io::Result<()>) -> io::Result<()> {
    let (mut line, mut number) = (Vec::new(), 0);
    while input.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? > 0 {
        number += 1;
        if line.contains(&0) {
            return Err(io::Error::other(format!(
                "line {number} is UTF-16 or binary; save the list as UTF-8"
            )));
        }
        if line.len() as u64 == MAX_LINE {
            return Err(io::Error::other(format!(
                "line {number} is 1 MiB or longer; expected one key a line"
            )));
        }
        let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line);
        for key in text.split(|&byte| byte == b'\r').map(<[u8]>::trim_ascii).filter(|key| !key.is_empty()) {
            send(Entry::Line { number, key: key.to_vec() })?;
        }
        line.clear();
    }
    Ok(())
}
