//! The command line.

mod run;

use std::error::Error;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Every error ends the program the same way: its text on standard error, and status 1.
type Failure = Box<dyn Error + Send + Sync>;

/// A transparent Redis proxy that turns a cache stampede into one origin fetch.
#[derive(Parser)]
#[command(name = "herdgate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve clients. SIGHUP reloads the rules and origins; SIGTERM and SIGINT drain
    Run(run::Args),
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Run(args) => run::run(args),
    };
    result.map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Runs `work` on a runtime for dialling and loading. Tasks that are left, such as a name lookup, are not waited for.
fn block_on<T>(threads: usize, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}
