//! The command line.

mod check;
mod demo;
mod explain;
mod health;
mod output;
mod probe;
mod run;
mod warm;

use std::error::Error;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use tokio::signal::unix::{SignalKind, signal};

use self::output::{note, print};
use crate::config::{self, Config, ConfigError, Loaded};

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
    /// Validate a configuration file and, if asked, try Redis and every origin
    Check(check::Args),
    /// Show which rule a key matches, and the request that would load it
    Explain(explain::Args),
    /// Load keys ahead of traffic
    Warm(warm::Args),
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
        Command::Warm(args) => warm::run(args),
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
        let Loaded { config, warnings, .. } = Config::load(&self.path)?;
        warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
        Ok(config)
    }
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
