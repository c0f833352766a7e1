//! A real Redis or Valkey on a free port.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::databases::{free_port, program};
use super::{Client, Process, Reply, Words, eventually};

pub struct Redis {
    pub port: u16,
    host: &'static str,
    process: Option<Process>,
    options: Vec<String>,
    folder: TempDir,
}

/// The program that `REDIS_SERVER` names, else `redis-server`.
pub fn redis_program() -> PathBuf {
    program(&std::env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".into()))
}

impl Redis {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// Each option is a line of redis.conf, such as `requirepass hunter2`.
    pub fn with(options: &[&str]) -> Self {
        let mut redis = Self::stopped(options);
        redis.resume();
        redis
    }

    /// Starts another server on the same port of another loopback address, such as `127.0.0.2`.
    pub fn twin(&self, host: &'static str) -> Self {
        let mut twin = Self { host, port: self.port, options: self.options.clone(), ..Self::stopped(&[]) };
        twin.resume();
        twin
    }

    /// Has its port, and waits for [`Self::resume`].
    pub fn stopped(options: &[&str]) -> Self {
        let options = options.iter().map(|line| line.to_string()).collect();
        Self {
            port: free_port(),
            host: "127.0.0.1",
            process: None,
            options,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// Starts it on the same port and in the same folder as before.
    pub fn resume(&mut self) {
        let file = self.folder().join("redis.conf");
        let (host, port, socket) = (self.host, self.port, self.socket());
        let (socket, options) = (socket.display(), self.options.join("\n"));
        let text = format!("port {port}\nbind {host}\nunixsocket {socket}\nsave \"\"\n{options}\n");
        std::fs::write(&file, text).unwrap();
        let mut command = Command::new(redis_program());
        command.arg(file).current_dir(self.folder());
        command.args(options.contains("sentinel monitor").then_some("--sentinel"));
        let mut process = Process::spawn(&mut command, &self.folder().join("log"));
        eventually("Redis listens", || {
            assert!(process.status().is_none(), "Redis did not start:\n{}", process.log());
            // Any answer will do, as long as it is from this server: the socket's path is its own.
            let answer =
                Client::try_connect(&format!("unix:{socket}")).and_then(|mut it| it.try_call("PING"));
            answer.is_ok_and(|answer| !answer.0.starts_with(b"-LOADING"))
        });
        self.process = Some(process);
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn restart(&mut self) {
        self.kill();
        self.resume();
    }

    pub fn freeze(&self) {
        self.process().signal("STOP");
    }

    pub fn thaw(&self) {
        self.process().signal("CONT");
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().expect("a running Redis")
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn socket(&self) -> PathBuf {
        self.folder().join("redis.sock")
    }

    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }

    /// Without credentials.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// Logged in, if the options have `requirepass`.
    pub fn client(&self) -> Client {
        let mut client = Client::connect(&self.address());
        if let Some(password) = self.options.iter().find_map(|line| line.strip_prefix("requirepass ")) {
            client.ok(["AUTH", password]);
        }
        client
    }

    /// On a connection of its own.
    #[track_caller]
    pub fn call(&self, command: impl Words) -> Reply {
        self.client().call(command)
    }

    /// One field of `INFO`.
    pub fn info(&self, field: &str) -> Option<String> {
        let text = self.call("INFO everything").text();
        text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).map(str::to_owned)
    }

    /// How often it has run a command, named in lower case. Calls from scripts count too.
    pub fn calls(&self, command: &str) -> u64 {
        let line = self.info(&format!("cmdstat_{command}"));
        line.map_or(0, |line| line.split(['=', ',']).nth(1).unwrap().parse().unwrap())
    }

    /// How many bytes of replies it holds for all its clients.
    pub fn unsent_bytes(&self) -> usize {
        let list = self.call("CLIENT LIST").text();
        list.split(' ').filter_map(|field| field.strip_prefix("omem=")?.parse::<usize>().ok()).sum()
    }

    /// Major and minor. Valkey says 7.2.
    pub fn version(&self) -> (u32, u32) {
        let version = self.info("redis_version").unwrap();
        let mut numbers = version.split('.').map(|number| number.parse().unwrap());
        (numbers.next().unwrap(), numbers.next().unwrap())
    }
}
