//! The commands other than `run`.

mod adopting;
mod check;
mod demo;
mod discover;
mod explain;
mod health;
mod inspect;
mod purge;
mod topologies;
mod verify;
mod warm;

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Stdio};
use std::thread::JoinHandle;

use tempfile::TempDir;

use crate::support::*;

/// A folder outside the checkout with `herdgate.toml` in it, where commands run.
struct Desk(TempDir);

struct Done {
    status: i32,
    out: String,
    err: String,
}

impl Desk {
    fn new(config: &str) -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        desk.write("herdgate.toml", config);
        desk
    }

    fn on(redis: &Redis, config: &str) -> Self {
        Self::new(&complete_config(&redis.url(), config))
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(HERDGATE);
        command.args(line.split(' ')).current_dir(self.0.path()).env("HERDGATE_CONFIG", "herdgate.toml");
        command
    }

    fn run(&self, line: &str) -> Done {
        Done::of(&mut self.command(line), b"")
    }

    /// Runs a command on a thread of its own, while the test holds it at a gate.
    fn begin(&self, line: &str) -> JoinHandle<Done> {
        let mut command = self.command(line);
        std::thread::spawn(move || Done::of(&mut command, b""))
    }

    fn spawn(&self, command: &mut Command) -> Process {
        Process::spawn(command, &self.0.path().join("log"))
    }
}

impl Done {
    fn of(command: &mut Command, input: &[u8]) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Self { status: output.status.code().unwrap(), out, err }
    }

    /// Every secret in these tests is `hunter2`.
    #[track_caller]
    fn expect(&self, status: i32, texts: &[&str]) -> &Self {
        let all = format!("{}{}", self.out, self.err);
        assert_eq!(self.status, status, "{all}");
        for text in texts {
            assert!(all.contains(text), "{text:?} is not in\n{all}");
        }
        assert!(!all.contains("hunter2") && !all.contains('\x1b'), "{all}");
        self
    }
}

/// The rule `page`, which the client fills.
const PAGES: &str =
    "\n[[rules]]\nname = 'page'\npattern = 'page:<id>'\nfilled_by = 'client'\nfill_timeout = '30s'\n";

/// Removes a key, and has five clients miss it and then all store it.
fn stampede(redis: &Redis, key: &str) {
    let mut clients: Vec<_> = (0..5).map(|_| redis.client()).collect();
    clients[0].call(["DEL", key]);
    clients.iter_mut().for_each(|client| assert!(client.call(["GET", key]).is_nil()));
    clients.iter_mut().for_each(|client| client.send(["SET", key, "hunter2", "EX", "300"]));
    clients.iter_mut().for_each(|client| assert_eq!(client.read(), "+OK\r\n"));
}

/// Stores `value` under `prefix` and each number below `count`.
fn fill(redis: &Redis, prefix: &str, count: usize, value: &str) {
    redis.client().pipeline((0..count).map(|id| ["SET".into(), format!("{prefix}{id}"), value.into()]));
}

/// The rule `shop` on a table of `rows` shops, whose ids count from 1.
fn shops(engine: databases::Engine, rows: usize, rule: &str) -> (databases::Database, String) {
    let database = databases::Database::new(engine);
    let values: Vec<_> = (1..=rows).map(|id| format!("({id}, 'shop {id}')")).collect();
    database.sql(&format!(
        "CREATE TABLE shop (id int, name text); INSERT INTO shop VALUES {};",
        values.join(",")
    ));
    let config = format!(
        "origins.db = {{ url = '{}', timeout = '30s' }}
         [[rules]]
         name = 'shop'
         pattern = 'shop:<id:int>'
         origin = 'db'
         ttl = '1h'
         {rule}",
        database.url
    );
    (database, config)
}

#[test]
fn the_schema_and_completions_are_printed() {
    let desk = Desk::new("");
    assert_eq!(desk.run("schema").out, include_str!("../../../config/herdgate.schema.json"));
    for shell in ["bash", "zsh", "fish"] {
        desk.run(&format!("completions {shell}")).expect(0, &["explain", "connect"]);
    }
    desk.run("completions csh").expect(2, &["bash"]);
}

#[test]
fn a_closed_pipe_is_no_failure_and_a_full_disk_is() {
    let desk = Desk::new("workers = 2");
    for line in ["schema", "completions bash", "check", "explain key"] {
        let (_, closed) = std::io::pipe().map(|(reader, writer)| (drop(reader), writer)).unwrap();
        let output = desk.command(line).stdout(closed).output().unwrap();
        assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]), "{line}");
    }
    if cfg!(target_os = "linux") {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let output = desk.command("schema").stdout(full).output().unwrap();
        assert!(output.status.code() == Some(1) && contains(&output.stderr, "cannot write"));
    }
}
