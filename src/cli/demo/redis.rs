//! The demo's private Redis, which never outlives it.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::time::sleep;

use crate::cli::Failure;

/// Redis starts in milliseconds; this is for a machine that is swamped.
const START_TIME: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(20);
/// Another process can take a free port before Redis binds it, but hardly this many times.
const ATTEMPTS: usize = 3;

const MISSING: &str = "the demo needs redis-server or valkey-server, and neither is on PATH. To install one:
  Debian, Ubuntu   sudo apt-get install redis-server
  Fedora           sudo dnf install valkey
  Alpine           sudo apk add redis
  macOS            brew install redis";

/// A script that stops Redis and removes its folder when its input ends. That happens however the demo dies, even
/// by SIGKILL, where no destructor runs.
const WATCHDOG: &str = r#"read -r _; kill -9 "$1"; rm -rf "$2""#;

#[derive(Clone, Copy)]
pub struct Flavour(&'static str);

impl Flavour {
    pub fn server(self) -> String {
        format!("{}-server", self.0)
    }

    pub fn client(self) -> String {
        format!("{}-cli", self.0)
    }
}

/// Its fields are dropped in the order that leaves nothing behind.
pub struct Redis {
    pub address: SocketAddr,
    pub flavour: Flavour,
    _watchdog: Option<Process>,
    server: Process,
    folder: TempDir,
}

impl Redis {
    pub async fn start() -> Result<Self, Failure> {
        let mut attempts = 1;
        loop {
            let mut redis = Self::spawn()?;
            match redis.ready().await {
                Err(_) if attempts < ATTEMPTS && redis.log().contains("already in use") => attempts += 1,
                result => return result.map(|()| redis),
            }
        }
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Waits for the server to end, which it should not.
    pub async fn ended(&mut self) -> Failure {
        while matches!(self.server.0.try_wait(), Ok(None)) {
            sleep(POLL).await;
        }
        self.failure("ended")
    }

    fn spawn() -> Result<Self, Failure> {
        let folder = tempfile::Builder::new().prefix("herdgate-demo-").tempdir();
        let folder = folder.map_err(|cause| format!("cannot make a temporary folder: {cause}"))?;
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        for flavour in [Flavour("redis"), Flavour("valkey")] {
            let log = File::create(folder.path().join("redis.log"))?;
            let mut command = Command::new(flavour.server());
            command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""]);
            command.arg("--dir").arg(folder.path()).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
            let server = match Process::spawn(&mut command) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                server => server.map_err(|cause| format!("cannot run {}: {cause}", flavour.server()))?,
            };
            let mut command = Command::new("/bin/sh");
            command.args(["-c", WATCHDOG, "sh", &server.0.id().to_string()]).arg(folder.path());
            let watchdog =
                Process::spawn(command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()));
            return Ok(Self { address, flavour, _watchdog: watchdog.ok(), server, folder });
        }
        Err(MISSING.into())
    }

    /// Goes by the log, since whatever answers on the port could be another server.
    async fn ready(&mut self) -> Result<(), Failure> {
        let began = Instant::now();
        while !self.log().contains("Ready to accept connections") {
            if self.server.0.try_wait()?.is_some() || began.elapsed() > START_TIME {
                return Err(self.failure("did not start"));
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    fn log(&self) -> String {
        fs::read_to_string(self.folder().join("redis.log")).unwrap_or_default()
    }

    fn failure(&self, what: &str) -> Failure {
        format!("{} {what}. Its log:\n{}", self.flavour.server(), self.log().trim_end()).into()
    }
}

/// Killed when dropped.
struct Process(Child);

impl Process {
    /// In a group of its own, so that Ctrl-C reaches the demo alone.
    fn spawn(command: &mut Command) -> io::Result<Self> {
        command.process_group(0).spawn().map(Self)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
