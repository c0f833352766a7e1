//! Turns a TOML file into the validated model.
//!
//! `document` expands the variables, serde reads the result into the types of `keys`, and a file for each section checks
//! its keys against each other. Every step fails with a `Fault`, which `report` shows beside the offending line.

mod context;
mod database_hosts;
mod database_tls;
mod database_url;
mod document;
mod excerpt;
mod fault;
mod flags;
mod http;
mod invalidate;
mod keys;
mod origin;
mod parameters;
mod query;
mod redis;
mod redis_url;
mod report;
mod rule;
mod scalar;
mod schema;
mod server;
mod setting;
mod shadow;
mod spelling;
#[cfg(test)]
mod tests;
mod toml_error;
mod url;
mod variables;

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::Deserialize;
use toml::de::{DeTable, Deserializer};

use self::context::Context;
use self::document::Document;
use self::fault::{Fault, Located, Message};
use self::keys::Root;
use self::report::Report;
pub use self::schema::json_schema;
use self::variables::{Environment, Host, Machine};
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
    let environment = Environment::new(host, path.parent().unwrap_or(Path::new("")));
    let mut document = Document::default();
    let root = deserialize(text, &mut document, &environment);
    let context = Context::new(&environment, &document);
    if document.is_empty() {
        let message = "the file sets nothing, so every command is passed through".to_owned();
        context.warn(Fault::new(0..0, Message::Whole(message)));
    }
    let report = |fault| Report::new(fault, &document);
    let config = root
        .and_then(|root| read(&root, &context))
        .map_err(|fault| ConfigError::Invalid(report(fault).with_excerpt(text, path)))?;
    let warnings =
        context.into_warnings().into_iter().map(|fault| report(fault).one_line(text, path)).collect();
    Ok(Loaded { config, warnings, files: environment.watched() })
}

fn deserialize(text: &str, document: &mut Document, environment: &Environment) -> Result<Root, Fault> {
    let mut table = DeTable::parse(text).map_err(|error| toml_error::syntax(&error, text))?;
    document.prepare(table.get_mut(), text, environment)?;
    Root::deserialize(Deserializer::from(table)).map_err(|error| toml_error::structure(&error, document))
}

fn read(root: &Root, context: &Context) -> Result<Config, Fault> {
    let server = server::read(root, context)?;
    let redis = redis::read(&root.redis, context)?;
    if let Err(cause) = server::check_no_loop(&server, &redis) {
        return Err(if root.listen.is_written() { &root.listen } else { &root.redis.url }.fault(cause));
    }
    let origins =
        root.origins.entries().into_iter().map(|(name, section)| origin::read(name, section, context));
    let origins = origins.collect::<Result<Vec<_>, _>>()?;
    let around =
        rule::Surroundings { origins: &origins, key_prefix: &redis.key_prefix, default_db: redis.db };
    let rules = rule::read_all(&root.rules, &around, context)?;
    invalidate::check_slots(root, &origins, &rules)?;
    let rules_without_db = (0..rules.len()).filter(|&index| root.rules[index].db.is_none()).collect();
    Ok(Config { server, redis, log: server::read_log(&root.log), origins, rules, rules_without_db })
}
