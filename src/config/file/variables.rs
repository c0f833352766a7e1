//! What a configuration refers to outside itself: `${NAME}`, `${NAME:-default}`, `${file:PATH}` and other files.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::env::{self, VarError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::{fs, io};

const MALFORMED: &str =
    "expected `${NAME}`, `${NAME:-default}` or `${file:PATH}`; write `$${` for a literal `${`";

/// The variables and files of the machine, or those of a test.
pub trait Host {
    fn variable(&self, name: &str) -> Result<String, VarError>;
    fn read(&self, path: &Path) -> io::Result<String>;
    fn check_file(&self, path: &Path) -> io::Result<()>;
}

pub struct Machine;

impl Host for Machine {
    fn variable(&self, name: &str) -> Result<String, VarError> {
        env::var(name)
    }

    fn read(&self, path: &Path) -> io::Result<String> {
        fs::read_to_string(path)
    }

    // Opens nothing: closing a SQLite file would drop the locks that this process holds on it.
    fn check_file(&self, path: &Path) -> io::Result<()> {
        if fs::metadata(path)?.is_dir() { Err(io::ErrorKind::IsADirectory.into()) } else { Ok(()) }
    }
}

pub struct Environment<'a> {
    host: &'a dyn Host,
    folder: &'a Path,
    watched: RefCell<BTreeSet<PathBuf>>,
    /// A value is expanded more than once, but its file may be a pipe, which can be read only once.
    secrets: RefCell<BTreeMap<PathBuf, String>>,
}

impl<'a> Environment<'a> {
    pub fn new(host: &'a dyn Host, folder: &'a Path) -> Self {
        Self { host, folder, watched: RefCell::default(), secrets: RefCell::default() }
    }

    /// Where relative paths start.
    pub fn folder(&self) -> &Path {
        self.folder
    }

    /// Notes that the configuration depends on what this file holds, and checks that it exists.
    pub fn watch(&self, path: PathBuf) -> Result<PathBuf, String> {
        self.watched.borrow_mut().insert(path.clone());
        self.check_file(&path).map(|()| path)
    }

    pub fn watched(&self) -> Vec<PathBuf> {
        self.watched.borrow().iter().cloned().collect()
    }

    pub fn check_file(&self, path: &Path) -> Result<(), String> {
        self.host.check_file(path).map_err(|cause| unreadable(path, cause))
    }

    /// Watches the files, and gives a number that changes when the text of any of them does.
    pub fn digest(&self, paths: Vec<PathBuf>) -> u64 {
        let mut hasher = DefaultHasher::new();
        paths.iter().for_each(|path| self.host.read(path).ok().hash(&mut hasher));
        self.watched.borrow_mut().extend(paths);
        hasher.finish()
    }

    /// A file's text without the byte-order mark and line end that editors add.
    pub fn read_secret(&self, path: &str) -> Result<String, String> {
        let path = self.watch(self.folder.join(path))?;
        let known = self.secrets.borrow().get(&path).cloned();
        let text =
            known.map_or_else(|| self.host.read(&path), Ok).map_err(|cause| unreadable(&path, cause))?;
        self.secrets.borrow_mut().insert(path, text.clone());
        Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
    }

    /// Replaces each variable with `insert(text so far, its value, text to come)`. Values are not expanded again.
    pub fn expand(
        &self,
        text: &str,
        insert: impl Fn(&str, String, &str) -> String,
    ) -> Result<String, String> {
        let (mut done, mut rest) = (String::new(), text);
        while let Some((before, after)) = rest.split_once("${") {
            done.push_str(before);
            if before.ends_with('$') {
                done.push('{');
                rest = after;
                continue;
            }
            let (inside, after) = after.split_once('}').ok_or(MALFORMED)?;
            done += &insert(&done, self.look_up(inside)?, after);
            rest = after;
        }
        Ok(done + rest)
    }

    fn look_up(&self, inside: &str) -> Result<String, String> {
        if inside.contains("${") {
            return Err(MALFORMED.into());
        }
        if let Some(path) = inside.strip_prefix("file:") {
            return self.read_secret(path);
        }
        let (name, default) =
            inside.split_once(":-").map_or((inside, None), |(name, text)| (name, Some(text)));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
            return Err(MALFORMED.into());
        }
        match (self.host.variable(name), default) {
            // As in a shell, the default also stands in for an empty value.
            (Ok(value), Some(default)) if value.is_empty() => Ok(default.to_owned()),
            (Ok(value), _) => Ok(value),
            (Err(VarError::NotPresent), Some(default)) => Ok(default.to_owned()),
            (Err(VarError::NotPresent), None) => {
                Err(format!("the environment variable `{name}` is not set, and has no default"))
            }
            (Err(VarError::NotUnicode(_)), _) => {
                Err(format!("the environment variable `{name}` is not UTF-8"))
            }
        }
    }
}

fn unreadable(path: &Path, cause: io::Error) -> String {
    format!("cannot read {}: {cause}", path.display())
}
