//! Turns a TOML file into the validated model.

mod excerpt;
mod fault;
mod flags;
mod http;
mod invalidate;
mod keys;
mod origin;
mod query;
mod redis;
mod rule;
mod schema;
mod server;
mod shadow;
mod table;
#[cfg(test)]
mod tests;
mod url;
mod value;
mod variables;

use std::path::{Path, PathBuf};
use std::{fs, io};

use toml::de::DeTable;

use self::fault::Fault;
pub use self::schema::json_schema;
use self::table::{Context, Table};
use self::variables::{Host, Machine};
use super::Config;

#[derive(Debug, Default)]
pub struct Loaded {
    pub config: Config,
    /// One line each, beginning with the file and line.
    pub warnings: Vec<String>,
    /// Every secret, token and certificate file that the configuration names.
    pub files: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{}:{line}: the file is not UTF-8 (it may be UTF-16 or a legacy encoding); save it as UTF-8", path.display())]
    NotUtf8 { path: PathBuf, line: usize },
    /// The cause, then the offending line with its secrets masked.
    #[error("{0}")]
    Invalid(String),
    #[error("{flag}: {cause}")]
    Flag { flag: &'static str, cause: String },
}

impl Config {
    pub fn load(path: &Path) -> Result<Loaded, ConfigError> {
        let bytes = fs::read(path).map_err(|cause| ConfigError::Unreadable { path: path.into(), cause })?;
        let text = str::from_utf8(&bytes).map_err(|error| ConfigError::NotUtf8 {
            path: path.into(),
            line: excerpt::line_number(&bytes, error.valid_up_to()),
        })?;
        Self::parse(text, path)
    }

    /// `path` names the file in messages, and relative paths start from its folder.
    pub fn parse(text: &str, path: &Path) -> Result<Loaded, ConfigError> {
        parse_on(&Machine, text, path)
    }
}

impl Default for Config {
    /// What an empty file means: pure pass-through.
    fn default() -> Self {
        Self::parse("", Path::new("")).expect("every default is valid").config
    }
}

fn parse_on(host: &dyn Host, text: &str, path: &Path) -> Result<Loaded, ConfigError> {
    // TOML would keep the CRs inside a multi-line query or body.
    let text = &text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let context = Context::new(host, text, path.parent().unwrap_or(Path::new("")));
    let config = DeTable::parse(text)
        .map_err(|error| Fault::syntax(&error, text))
        .and_then(|root| read(&Table::root(&context, root.get_ref())?))
        .map_err(|fault| ConfigError::Invalid(fault.render(text, path)))?;
    let files = context.files();
    let warnings = context.into_warnings().iter().map(|fault| fault.one_line(text, path)).collect();
    Ok(Loaded { config, warnings, files })
}

fn read(root: &Table) -> Result<Config, Fault> {
    if root.is_empty() {
        root.warn(root.fault_at("rules", "the file sets nothing, so every command is passed through"));
    }
    let (server, log) = (server::read(root)?, server::read_log(&root.table("log")?)?);
    let redis = redis::read(&root.table("redis")?)?;
    if let Err(cause) = server::check_no_loop(&server, &redis) {
        return Err(root.fault_at(if root.has("listen") { "listen" } else { "redis" }, cause));
    }
    let origins = origin::read_all(root)?;
    let rules = rule::read_all(root, &origins, &redis.key_prefix)?;
    Ok(Config { server, redis, log, origins, rules })
}
