//! Where log lines go and what they look like.

use std::fmt;
use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing::Subscriber;
use tracing::field::Field;
use tracing_subscriber::field::MakeExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::fmt::format::{Writer, debug_fn};
use tracing_subscriber::layer::{Layer, SubscriberExt};

use super::repeats::{Repeats, WINDOW};
use crate::config::Log;

static LOGS_KEYS: AtomicBool = AtomicBool::new(true);

/// Sends logs to standard error. Only the first call in a process has an effect.
pub fn init_logs(log: &Log) {
    let repeats = Repeats::default();
    let colour = takes_colour(&io::stderr());
    if tracing::subscriber::set_global_default(subscriber(log, colour, io::stderr, repeats.clone())).is_ok() {
        LOGS_KEYS.store(log.keys, Relaxed);
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(WINDOW);
                repeats.end_window();
            }
        });
    }
}

/// Whether a log line may name a key, as `log.keys` says. Keys can hold personal data.
pub fn logs_keys() -> bool {
    LOGS_KEYS.load(Relaxed)
}

pub fn takes_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty())
}

fn subscriber<W>(
    log: &Log,
    colour: bool,
    writer: W,
    repeats: Repeats,
) -> impl Subscriber + Send + Sync + use<W>
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    // A closed standard error must not be reported on standard error, which would panic.
    let lines =
        tracing_subscriber::fmt::layer().with_writer(writer).with_target(false).log_internal_errors(false);
    let lines = if log.json {
        lines.json().flatten_event(true).with_span_list(false).boxed()
    } else {
        lines.with_ansi(colour).fmt_fields(debug_fn(write_field).delimited(" ")).boxed()
    };
    // Libraries stay silent: their debugging output holds headers, parameters and values.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), log.level);
    tracing_subscriber::registry().with(lines).with(repeats).with(ours)
}

/// Indents further lines and escapes other controls, so that no key or error text can pose as a log line.
fn write_field(writer: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(writer, "{field}=")?;
    }
    format!("{value:?}").chars().try_for_each(|c| match c {
        '\n' => writer.write_str("\n    "),
        _ if c.is_control() => write!(writer, "{}", c.escape_default()),
        _ => writer.write_char(c),
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tracing::{Level, debug, info, warn};

    use super::*;

    fn logged(json: bool, level: Level, run: impl FnOnce(&Repeats)) -> Vec<String> {
        let (file, repeats) = (tempfile::NamedTempFile::new().unwrap(), Repeats::default());
        let subscriber = subscriber(
            &Log { json, level, keys: true },
            false,
            Arc::new(file.reopen().unwrap()),
            repeats.clone(),
        );
        // With a single subscriber, tracing asks whichever thread first meets a statement whether it is
        // wanted, and other tests' threads have none.
        let _second = tracing::Dispatch::new(tracing_subscriber::registry());
        tracing::subscriber::with_default(subscriber, || run(&repeats));
        std::fs::read_to_string(file.path()).unwrap().lines().map(str::to_owned).collect()
    }

    #[test]
    fn repeats_are_left_out_counted_and_let_through_again() {
        let lines = logged(true, Level::INFO, |repeats| {
            let fail = |rule: &str| warn!(rule, duration_ms = fastrand::u32(..), "load failed");
            (0..1000).for_each(|_| fail("shop"));
            fail("card");
            repeats.end_window();
            fail("shop");
            repeats.end_window();
        });
        let lines: Vec<serde_json::Value> =
            lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
        let rules: Vec<_> = lines.iter().map(|line| line["rule"].as_str().unwrap_or("-")).collect();
        assert_eq!(rules, ["shop", "shop", "shop", "shop", "shop", "card", "-", "shop"]);
        assert_eq!((&lines[6]["suppressed"], &lines[6]["like"]), (&995.into(), &"load failed".into()));
    }

    #[test]
    fn the_count_of_repeats_has_their_level() {
        let lines = logged(false, Level::INFO, |repeats| {
            (0..6).for_each(|_| info!("a client left"));
            repeats.end_window();
            (0..6).for_each(|_| warn!("a load failed"));
            repeats.end_window();
        });
        assert!(lines[5].contains("INFO repeated") && lines[11].contains("WARN repeated"), "{lines:?}");
    }

    #[test]
    fn lines_that_all_differ_are_bounded_except_when_debugging() {
        assert_eq!(logged(false, Level::DEBUG, |_| (0..1000).for_each(|key| info!(key, "a"))).len(), 50);
        assert_eq!(logged(false, Level::DEBUG, |_| (0..1000).for_each(|key| debug!(key, "a"))).len(), 1000);
    }

    #[test]
    fn text_cannot_pose_as_a_line_and_libraries_are_silent() {
        let lines = logged(false, Level::INFO, |_| {
            warn!(target: "hyper", "authorization: hunter2");
            debug!("below the level");
            warn!(key = %"a\x1b[2J\r\nERROR forged", "odd");
        });
        assert!(lines[0].ends_with(r"WARN odd key=a\u{1b}[2J\r"), "{lines:?}");
        assert_eq!(lines[1..], ["    ERROR forged"]);
    }
}
