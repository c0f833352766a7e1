//! The command line.

mod check;
mod demo;
mod discover;
mod explain;
mod health;
mod inspect;
mod output;
mod probe;
mod progress;
mod purge;
mod run;
mod throttle;
mod verify;
mod warm;

use std::error::Error;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use tokio::signal::unix::{SignalKind, signal};

use self::output::{note, print, printable};
use crate::cache::{self, Cache};
use crate::config::{self, Config, ConfigError, Loaded};
use crate::telemetry::Metrics;
use crate::topology::Topology;

/// Every error ends the program the same way: its text on standard error, and status 1 unless it is `Interrupted`.
type Failure = Box<dyn Error + Send + Sync>;

/// A transparent Redis proxy that turns a cache stampede into one origin fetch.
#[derive(Parser)]
#[command(name = "herdgate", version, after_help = "New here? Try `herdgate demo`.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve clients. SIGHUP reloads the rules and origins; SIGTERM and SIGINT drain
    Run(run::Args),
    /// Run stampedes against a private Redis, with and without the proxy, and show what they cost
    Demo(demo::Args),
    /// Find the keys that stampede, from Redis's MONITOR, and print rules for them
    Discover(discover::Args),
    /// Validate a configuration file and, if asked, try Redis and every origin
    Check(check::Args),
    /// Show which rule a key matches, and the request that would load it
    Explain(explain::Args),
    /// Compare stored values with what a rule's loader gives; the exit status is 1 if any differ
    Verify(verify::Args),
    /// Load keys ahead of traffic
    Warm(warm::Args),
    /// Show the state of one key in Redis: its age, time left, lease and last failure
    Inspect(inspect::Args),
    /// End a rule's values, remembered absence and loads in flight
    Purge(purge::Args),
    /// Ask a running proxy whether it is ready; the exit status is 0 if so
    Health(health::Args),
    /// Print the JSON Schema of the configuration file, for editors
    Schema,
    /// Print a completion script for a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(args) => run::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Check(args) => check::run(args),
        Command::Explain(args) => explain::run(args),
        Command::Discover(args) => discover::run(args),
        Command::Verify(args) => verify::run(args),
        Command::Warm(args) => warm::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Purge(args) => purge::run(args),
        Command::Health(args) => health::run(args),
        Command::Schema => print(config::json_schema().trim_end()),
        Command::Completions { shell } => {
            // Not straight to standard output, where the library would panic on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "herdgate", &mut script);
            print(script.trim_ascii_end())
        }
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    note(format_args!("error: {error}"));
    error.downcast_ref().map_or(ExitCode::FAILURE, Interrupted::status)
}

/// The option of the commands that cannot do without a file.
#[derive(clap::Args)]
struct ConfigFile {
    /// The configuration file
    #[arg(short = 'c', long = "config", value_name = "FILE", env = "HERDGATE_CONFIG")]
    path: PathBuf,
}

impl ConfigFile {
    fn load(&self) -> Result<Config, ConfigError> {
        load_config(&self.path)
    }
}

/// The option of the commands that scan Redis.
#[derive(clap::Args)]
struct ScanRate {
    /// How many keys each of Redis's primaries looks at in a second
    #[arg(long = "rate", value_name = "KEYS", default_value_t = crate::purge::DEFAULT_RATE)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    keys_per_second: u32,
}

fn load_config(path: &Path) -> Result<Config, ConfigError> {
    let Loaded { config, warnings, .. } = Config::load(path)?;
    warn_of(&warnings);
    Ok(config)
}

fn warn_of(warnings: &[String]) {
    warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
}

/// Opens a file, or standard input for `-`, and gives its name for messages.
fn open_input(path: &Path) -> Result<(String, Box<dyn Read + Send>), Failure> {
    if path == Path::new("-") {
        return Ok(("standard input".into(), Box::new(io::stdin())));
    }
    let file = File::open(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
    Ok((path.display().to_string(), Box::new(file)))
}

fn find_rule<'a>(config: &'a Config, name: &str) -> Result<&'a config::Rule, String> {
    config.rules.iter().find(|rule| rule.name == name).ok_or_else(|| {
        let names: Vec<_> = config.rules.iter().map(|rule| rule.name.as_str()).collect();
        let known = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        format!("there is no rule `{}`; the rules are: {known}", printable(name.as_bytes()))
    })
}

/// Finds Redis as a proxy would, and fails at once if it is away.
async fn connect(redis: &config::Redis, metrics: &Arc<Metrics>) -> Result<Arc<Topology>, Failure> {
    let topology = Topology::start(redis, false, metrics.clone()).await?;
    topology.health()?;
    Ok(topology)
}

/// The proxy's own cache, for a command that loads or clears keys and serves no clients.
async fn start_cache(
    config: &Config,
    topology: &Arc<Topology>,
    metrics: &Arc<Metrics>,
) -> Result<Arc<Cache>, Failure> {
    let mut config = config.clone();
    config.rules.iter_mut().for_each(|rule| rule.policy.near_ttl = None);
    Ok(Cache::start(&config, topology.clone(), metrics.clone()).await?)
}

/// The cache's counterpart of a rule in the configuration that it was started with.
fn running_rule(cache: &Cache, name: &str) -> Arc<cache::Rule> {
    let found = cache.rules().iter().find(|rule| rule.config.name == name).cloned();
    found.expect("the cache has every rule of its configuration")
}

/// A signal ended a command before its work was done.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
struct Interrupted(SignalKind);

impl Interrupted {
    /// Takes over Ctrl-C and SIGTERM at once, and gives a future for the first. SIGHUP is left to `nohup`.
    fn listen() -> io::Result<impl Future<Output = Self>> {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()];
        let mut signals = kinds.into_iter().map(signal).collect::<Result<Vec<_>, _>>()?;
        Ok(async move {
            let waits = signals.iter_mut().map(|signal| Box::pin(signal.recv()));
            Self(kinds[futures_util::future::select_all(waits).await.1])
        })
    }

    /// As a shell reports a process that the signal killed.
    fn status(&self) -> ExitCode {
        ExitCode::from(128 + self.0.as_raw_value() as u8)
    }
}

/// Runs `work` on a runtime for dialling and loading. Tasks that are left, such as a name lookup, are not waited for.
fn block_on<T>(threads: usize, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
