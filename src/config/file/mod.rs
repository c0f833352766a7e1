//! Turns a TOML file into the validated model.
//!
//! serde reads the file into the types of `keys`, and then a file for each section checks its keys against each other.
//! Both steps report a mistake through the `Place` of the key, which knows its line.

mod database_parameters;
mod database_url;
mod deserializer;
mod flags;
mod http;
mod invalidate;
mod keys;
mod origin;
mod parameters;
mod place;
mod query;
mod redis;
mod redis_url;
mod rule;
mod scalar;
mod schema;
mod server;
mod shadow;
mod spelling;
#[cfg(test)]
mod tests;
mod tls;
mod url;
mod variables;

use std::path::{Path, PathBuf};
use std::{fs, io};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use self::keys::Root;
use self::place::{At, Place, Source, line_number};
pub use self::schema::json_schema;
use self::variables::{Host, Machine};
use super::Config;

type Result<T, E = ConfigError> = std::result::Result<T, E>;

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
    /// The message never holds a secret.
    #[error("{}:{line}: {message}", path.display())]
    Invalid { path: PathBuf, line: usize, message: String },
    #[error("{flag}: {cause}")]
    Flag { flag: &'static str, cause: String },
}

impl Config {
    pub fn load(path: &Path) -> Result<Loaded> {
        let bytes = fs::read(path).map_err(|cause| ConfigError::Unreadable { path: path.into(), cause })?;
        let text = str::from_utf8(&bytes).map_err(|error| ConfigError::Invalid {
            path: path.into(),
            line: line_number(&bytes, error.valid_up_to()),
            message: "the file is not UTF-8 (it may be UTF-16 or a legacy encoding); save it as UTF-8".into(),
        })?;
        Self::parse(text, path)
    }

    /// `path` names the file in messages, and relative paths start from its folder.
    pub fn parse(text: &str, path: &Path) -> Result<Loaded> {
        parse_on(&Machine, text, path)
    }
}

impl Default for Config {
    /// What an empty file means: pure pass-through.
    fn default() -> Self {
        Self::parse("", Path::new("")).expect("every default is valid").config
    }
}

fn parse_on(host: &dyn Host, text: &str, path: &Path) -> Result<Loaded> {
    // TOML would keep the CRs inside a multi-line query or body.
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let source = Source::new(host, &text, path);
    let table = DeTable::parse(&text).map_err(|error| source.syntax_error(&error))?;
    let document = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
    let config = read(Place::root(&source, &document))?;
    Ok(Loaded { config, files: source.environment.watched(), warnings: source.into_warnings() })
}

fn read(place: Place) -> Result<Config> {
    let root: Root = deserializer::read(place)?;
    place.warn_if(place.children().is_empty(), "the file sets nothing, so every command is passed through");
    let server = server::read(&root, place)?;
    let redis = redis::read(&root.redis, place.key("redis"))?;
    server::check_no_loop(&server, &redis).at(place.key("listen").or(place.key("redis").key("url")))?;
    let origins = origin::read_all(&root.origins, place.key("origins"))?;
    let rules = rule::read_all(&root.rules, place.key("rules"), &origins, &redis)?;
    invalidate::check_slots(&origins, place.key("origins"), &rules)?;
    let rules_without_db = (0..rules.len()).filter(|&index| root.rules[index].db.is_none()).collect();
    Ok(Config { server, redis, log: server::read_log(&root.log), origins, rules, rules_without_db })
}
