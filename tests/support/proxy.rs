//! The real binary. When it is dropped, a panic or an unexpected WARN or ERROR in its log fails the test.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use tempfile::TempDir;
use toml::{Table, Value};

use super::{Client, PATIENCE, Process, Reply, Words, eventually, wait_for};

pub const HERDGATE: &str = env!("CARGO_BIN_EXE_herdgate");

pub struct Proxy {
    pub process: Process,
    /// The first that it listens on, as [`Client::connect`] takes it.
    pub address: String,
    redis_url: String,
    allowed: Mutex<Vec<String>>,
    folder: TempDir,
}

/// Adds `redis.url`, `listen` and `admin.listen` (both on free ports) to a configuration that lacks them.
pub fn complete_config(redis_url: &str, config: &str) -> String {
    let config = with_defaults(config, &[("admin", "listen", "127.0.0.1:0"), ("redis", "url", redis_url)]);
    let listens = config.parse::<Table>().unwrap().contains_key("listen");
    if listens { config } else { format!("listen = '127.0.0.1:0'\n{config}") }
}

/// Sets each key, in its section, unless the configuration does.
pub fn with_defaults(config: &str, defaults: &[(&str, &str, &str)]) -> String {
    let mut file: Table = config.parse().unwrap_or_else(|error| panic!("{error}\n{config}"));
    for &(section, key, value) in defaults {
        let section = file.entry(section).or_insert(Value::Table(Table::new()));
        section.as_table_mut().unwrap().entry(key).or_insert(value.into());
    }
    file.to_string()
}

impl Proxy {
    /// Returns once it listens. The configuration goes through [`complete_config`].
    #[track_caller]
    pub fn start(redis_url: &str, config: &str) -> Self {
        Self::start_with(redis_url, config, |_, _| {})
    }

    /// Starts it without an admin port, so that it does not poll a single Redis.
    #[track_caller]
    pub fn start_without_admin(redis_url: &str, config: &str) -> Self {
        Self::start_with(redis_url, config, |_, file| {
            let mut config: Table = std::fs::read_to_string(file).unwrap().parse().unwrap();
            config.remove("admin");
            std::fs::write(file, config.to_string()).unwrap();
        })
    }

    pub fn fleet(count: usize, redis_url: &str, config: &str) -> Vec<Self> {
        (0..count).map(|_| Self::start(redis_url, config)).collect()
    }

    #[track_caller]
    pub fn start_with(redis_url: &str, config: &str, prepare: impl FnOnce(&mut Command, &Path)) -> Self {
        let mut proxy = Self::spawn(redis_url, config, prepare);
        proxy.address = wait_for("the proxy listens", || {
            assert!(proxy.process.status().is_none(), "the proxy did not start");
            proxy.logged_after("listening on ")
        });
        proxy
    }

    /// Does not wait, so it suits a start that must fail. `prepare` gets the command and the file's path.
    pub fn spawn(redis_url: &str, config: &str, prepare: impl FnOnce(&mut Command, &Path)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("herdgate.toml");
        std::fs::write(&file, complete_config(redis_url, config)).unwrap();
        let mut command = Command::new(std::env::var("PROXY_PROGRAM").as_deref().unwrap_or(HERDGATE));
        command.args(["run", "--config"]).arg(&file);
        prepare(&mut command, &file);
        let process = Process::spawn(&mut command, &folder.path().join("log"));
        // A low limit on open files, a busy machine and a load that a gate holds are not the proxy's fault.
        let allowed = ["open files", "Redis did not answer in time", "a load was slow", "could help more"];
        let allowed = Mutex::new(allowed.map(String::from).into());
        Self { process, address: String::new(), redis_url: redis_url.into(), allowed, folder }
    }

    pub fn client(&self) -> Client {
        Client::connect(&self.address)
    }

    /// On a connection of its own.
    #[track_caller]
    pub fn call(&self, command: impl Words) -> Reply {
        self.client().call(command)
    }

    /// A new client that has sent a command and not yet read the reply.
    #[track_caller]
    pub fn ask(&self, command: impl Words) -> Client {
        let mut client = self.client();
        client.send(command);
        client
    }

    pub fn signal(&self, name: &str) {
        self.process.signal(name);
    }

    pub fn config_file(&self) -> PathBuf {
        self.folder.path().join("herdgate.toml")
    }

    /// Replaces the file in one step, and sends no signal.
    pub fn rewrite(&self, config: &str) {
        let draft = self.folder.path().join("draft.toml");
        std::fs::write(&draft, complete_config(&self.redis_url, config)).unwrap();
        std::fs::rename(draft, self.config_file()).unwrap();
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Lets warnings and errors that contain `text` pass. The empty text allows all.
    pub fn allow(&self, text: &str) -> &Self {
        self.allowed.lock().unwrap().push(text.into());
        self
    }

    /// Returns the first line that contains `text`, and allows such lines.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) -> String {
        self.allow(text);
        let find = || self.log().lines().find(|line| line.contains(text)).map(str::to_owned);
        wait_for(&format!("the log says {text:?}"), find)
    }

    /// `HOST:PORT` of the admin port.
    pub fn admin(&self) -> String {
        self.logged_after("metrics on http://").expect("an admin port").trim_end_matches('/').into()
    }

    /// The status and body of a page on the admin port.
    pub fn http(&self, path: &str) -> (u16, String) {
        let (mut stream, mut response) = (TcpStream::connect(self.admin()).unwrap(), String::new());
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.into())
    }

    /// The sum of the series that match a name without `herdgate_` and any labels: `reads_total outcome=hit`.
    #[track_caller]
    pub fn metric(&self, query: &str) -> u64 {
        let mut words = query.split(' ');
        let name = format!("herdgate_{}", words.next().unwrap());
        let labels: Vec<_> = words.map(|label| format!("{}\"", label.replacen('=', "=\"", 1))).collect();
        let page = self.http("/metrics").1;
        let values: Vec<f64> = (page.lines())
            .filter(|line| line.split(['{', ' ']).next() == Some(&name))
            .filter(|line| labels.iter().all(|label| line.contains(label)))
            .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
            .collect();
        assert!(!values.is_empty(), "no series matches {query}");
        values.iter().sum::<f64>() as u64
    }

    #[track_caller]
    pub fn wait_for_metric(&self, query: &str, value: u64) {
        eventually(&format!("{query} is {value}"), || self.metric(query) == value);
    }

    /// The word that follows `text` in a finished line of the log, plain or JSON.
    fn logged_after(&self, text: &str) -> Option<String> {
        let log = self.log();
        let rest = log.split_once(text)?.1;
        Some(rest[..rest.find([' ', '"', '\n'])?].into())
    }
}

impl AsRef<str> for Proxy {
    fn as_ref(&self) -> &str {
        &self.address
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.process.kill();
        let log = self.log();
        if std::thread::panicking() {
            return eprintln!("--- the log of the proxy on {}\n{log}", self.address);
        }
        assert!(!log.contains("panicked at"), "the proxy panicked:\n{log}");
        let allowed = self.allowed.lock().unwrap();
        for line in log.lines().filter(|line| !line.starts_with(' ')) {
            let alarming = [" WARN ", " ERROR ", "\"WARN\"", "\"ERROR\""].iter().any(|it| line.contains(it));
            let expected = allowed.iter().any(|text| line.contains(text));
            assert!(!alarming || expected, "unexpected in the proxy's log: {line}\n\n{log}");
        }
    }
}
