//! `herdgate discover`: finds the keys that several clients build at once, and prints rules for them.
//!
//! A `line` of MONITOR's output gives an `access` to a key. The `tracker` adds that to the key's `history`, which
//! recognises herds. The `findings` sum those up by the `shape` of their keys, and the `report` shows them.

mod access;
mod findings;
mod history;
mod line;
mod report;
mod shape;
mod source;
#[cfg(test)]
mod tests;
mod tracker;

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use humantime::format_duration;
use tokio::time::timeout;

use self::line::Line;
use self::report::Report;
use self::source::Source;
use self::tracker::Tracker;
use super::output::{count, note, print};
use super::progress::StatusLine;
use super::{Failure, Interrupted, block_on, connect, load_config, warn_of};
use crate::config::Config;
use crate::telemetry::Metrics;

#[derive(clap::Args)]
pub struct Args {
    /// The configuration file, which tells how to reach Redis and which keys have rules already
    #[arg(short, long, value_name = "FILE", env = "HERDGATE_CONFIG")]
    config: Option<PathBuf>,
    /// In place of `redis.url` [default: redis://127.0.0.1:6379]
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// How long to watch
    #[arg(long = "for", value_name = "TIME", default_value = "60s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Read the saved output of `redis-cli monitor`, or - for standard input, and leave Redis alone
    #[arg(long, value_name = "FILE", conflicts_with_all = ["redis", "duration"])]
    from: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let mut config = args.config.as_deref().map(load_config).transpose()?.unwrap_or_default();
    if let Some(url) = &args.redis {
        warn_of(&config.set_redis(url)?);
    }
    block_on(1, async {
        let (source, time_limit) = match &args.from {
            Some(path) => (Source::file(path)?, Duration::MAX),
            None => {
                note(format_args!(
                    "MONITOR makes Redis send a copy of every command, which can halve the throughput of a busy \
                     server, and Redis holds in memory what is not read yet. It stops after {}, or at Ctrl-C.",
                    format_duration(args.duration)
                ));
                (Source::monitor(&*connect(&config.redis, &Metrics::new()).await?).await?, args.duration)
            }
        };
        let analysis = RefCell::new(Analysis::new(&config));
        let work = async { timeout(time_limit, read_all(source, &analysis)).await.unwrap_or(Ok(())) };
        let status = || count(analysis.borrow().commands, "command");
        let result = match StatusLine::new().show_during(work, status).await {
            // A signal is the usual way to stop watching, but it leaves a file half read.
            Err(cause) if cause.is::<Interrupted>() && args.from.is_none() => Ok(()),
            result => result,
        };
        // What was seen before a signal or a lost connection is still worth having.
        let analysis = analysis.into_inner();
        if result.is_ok() || analysis.commands > 0 {
            analysis.report(&config)?;
        }
        result
    })
}

async fn read_all(mut source: Source, analysis: &RefCell<Analysis>) -> Result<(), Failure> {
    while let Some(line) = source.next().await? {
        analysis.borrow_mut().read(&line);
    }
    Ok(())
}

struct Analysis {
    tracker: Tracker,
    lines: usize,
    commands: usize,
    /// How many lines were not MONITOR's, and the number of the first. Their text may hold values, so it is not kept.
    foreign: Option<(usize, usize)>,
}

impl Analysis {
    fn new(config: &Config) -> Self {
        Self { tracker: Tracker::new(&config.redis.key_prefix), lines: 0, commands: 0, foreign: None }
    }

    fn read(&mut self, text: &[u8]) {
        self.lines += 1;
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii();
        if let Some(line) = Line::parse(text) {
            self.commands += 1;
            self.tracker.record(&line);
        } else if !matches!(text, b"" | b"OK" | b"+OK") {
            self.foreign.get_or_insert((0, self.lines)).0 += 1;
        }
    }

    fn report(self, config: &Config) -> Result<(), Failure> {
        match self.foreign {
            Some((_, first)) if self.commands == 0 => {
                return Err(format!(
                    "line {first} is not MONITOR's output, nor is any other; save it with `redis-cli monitor > FILE`"
                )
                .into());
            }
            // The last line is cut wherever the capture was stopped.
            Some((lines, first)) if first < self.lines => note(format_args!(
                "warning: skipped {} that MONITOR did not write, from line {first} on",
                count(lines, "line")
            )),
            _ => {}
        }
        let report = Report::new(&self.tracker.finish().rank(), config);
        note(format_args!("Read {}.\n{}", count(self.commands, "command"), report.table));
        if report.rules.is_empty() { Ok(()) } else { print(report.rules) }
    }
}
