//! `${NAME}`, `${NAME:-default}` and `${file:PATH}`.

use std::env::{self, VarError};
use std::path::Path;
use std::{fs, io};

/// What a file can refer to outside itself.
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

#[derive(Debug, thiserror::Error)]
pub enum VariableError {
    #[error("the environment variable `{0}` is not set; set it, or give a default as `${{{0}:-default}}`")]
    Unset(String),
    #[error("the environment variable `{0}` is not UTF-8")]
    NotText(String),
    #[error(
        "expected `${{NAME}}`, `${{NAME:-default}}` or `${{file:PATH}}`; write `$${{` for a literal `${{`"
    )]
    Malformed,
    #[error("cannot read {0}: {1}")]
    File(String, io::Error),
}

/// Replaces each variable with `insert(text so far, its value, text to come)`. Values are not expanded again.
pub fn expand(
    text: &str,
    host: &dyn Host,
    folder: &Path,
    insert: impl Fn(&str, String, &str) -> String,
) -> Result<String, VariableError> {
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("${") {
        done.push_str(before);
        if before.ends_with('$') {
            done.push('{');
            rest = after;
            continue;
        }
        let (inside, after) = after.split_once('}').ok_or(VariableError::Malformed)?;
        done += &insert(&done, look_up(inside, host, folder)?, after);
        rest = after;
    }
    Ok(done + rest)
}

fn look_up(inside: &str, host: &dyn Host, folder: &Path) -> Result<String, VariableError> {
    if inside.contains("${") {
        return Err(VariableError::Malformed);
    }
    if let Some(path) = inside.strip_prefix("file:") {
        return read_secret(host, &folder.join(path));
    }
    let (name, default) = inside.split_once(":-").map_or((inside, None), |(name, text)| (name, Some(text)));
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return Err(VariableError::Malformed);
    }
    match (host.variable(name), default) {
        // As in a shell, the default also stands in for an empty value.
        (Ok(value), Some(default)) if value.is_empty() => Ok(default.to_owned()),
        (Ok(value), _) => Ok(value),
        (Err(VarError::NotPresent), Some(default)) => Ok(default.to_owned()),
        (Err(VarError::NotPresent), None) => Err(VariableError::Unset(name.to_owned())),
        (Err(VarError::NotUnicode(_)), _) => Err(VariableError::NotText(name.to_owned())),
    }
}

/// A file's text without the byte-order mark and line end that editors add.
pub fn read_secret(host: &dyn Host, path: &Path) -> Result<String, VariableError> {
    let text = host.read(path).map_err(|cause| VariableError::File(path.display().to_string(), cause))?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}
