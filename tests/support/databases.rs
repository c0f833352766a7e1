//! Real PostgreSQL, MariaDB and MySQL servers on free ports, and SQLite files.
//!
//! `Database::new(Engine::Postgres)` is an empty database on a server that the test process shares.
//! A test that stops its server starts its own with `Server::start`.
#![allow(dead_code, reason = "each test crate uses a part of this")]

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::NamedTempFile;

pub const PASSWORD: &str = "hunter2";
const MYSQL_SERVER: &str = "MYSQL_SERVER";
/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65534;
/// Generous, for a loaded CI machine.
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// Runs a server until a line or the end comes on standard input. The end also comes when the tests are killed,
/// and removes the folder. PostgreSQL's SIGQUIT takes its children with it; MariaDB has none.
const WATCHDOG: &str = r#"signal=$1; shift; trap '' INT; "$@" & echo $! >"$FOLDER/pid"; read -r restart
kill "-$signal" $!; kill -CONT $!; wait; [ -n "$restart" ] || rm -rf "$FOLDER""#;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Engine {
    Postgres,
    Mariadb,
    /// The program that the variable `MYSQL_SERVER` names, as `scripts/test-conda` sets it.
    Mysql,
    Sqlite,
}

impl Engine {
    /// PostgreSQL and one server of MySQL's protocol, which is MariaDB unless `MYSQL_SERVER` is set.
    pub fn servers() -> [Self; 2] {
        [Self::Postgres, Self::mysql_or_mariadb()]
    }

    pub fn mysql_or_mariadb() -> Self {
        if std::env::var_os(MYSQL_SERVER).is_some() { Self::Mysql } else { Self::Mariadb }
    }
}

pub struct Server {
    engine: Engine,
    /// With TLS, holds the files of [`write_certificates`].
    pub folder: PathBuf,
    pub port: u16,
    tls: bool,
    options: Vec<String>,
    watchdog: Mutex<Option<Child>>,
}

/// A database, and a user of the same name who owns it.
pub struct Database {
    pub engine: Engine,
    pub name: String,
    pub url: String,
    home: Home,
}

enum Home {
    Server(Arc<Server>),
    Folder(tempfile::TempDir),
}

impl Database {
    pub fn new(engine: Engine) -> Self {
        static SHARED: [OnceLock<Arc<Server>>; 3] = [const { OnceLock::new() }; 3];
        if engine != Engine::Sqlite {
            return SHARED[engine as usize].get_or_init(|| Server::start(engine, true)).create_database();
        }
        let folder = tempfile::tempdir().expect("a temporary folder");
        let name = folder.path().join("test.db").display().to_string();
        File::create(&name).expect("an empty database");
        Self { engine, url: format!("sqlite://{name}"), name, home: Home::Folder(folder) }
    }

    pub fn server(&self) -> &Server {
        let Home::Server(server) = &self.home else { panic!("SQLite has no server") };
        server
    }

    /// Runs a script. A server's output is returned, a row a line.
    pub fn sql(&self, script: &str) -> String {
        let Home::Server(server) = &self.home else {
            rusqlite::Connection::open(&self.name).and_then(|file| file.execute_batch(script)).expect(script);
            return String::new();
        };
        server.sql(&self.name, script).unwrap_or_else(|error| panic!("{script}: {error}"))
    }

    /// What the server's own client gets for each query: a line for each row, or the error.
    pub fn answers(&self, queries: &[String]) -> Vec<Result<Vec<String>, String>> {
        let (script, output) = (NamedTempFile::new().expect("a file"), NamedTempFile::new().expect("a file"));
        let text: String = queries.iter().map(|query| format!("SELECT '@@';\n{query};\n")).collect();
        fs::write(&script, text).expect("a writable file");
        let mut client = self.server().client(&self.name);
        match self.engine {
            Engine::Postgres => client.args(["-v", "ON_ERROR_STOP=0"]),
            _ => client.args(["--force", "--unbuffered"]),
        };
        let shared = || output.as_file().try_clone().expect("a second handle");
        client.stdin(script.reopen().expect("the script")).stdout(shared()).stderr(shared());
        client.status().expect("the client");
        let answer = |text: &str| match text.lines().find(|line| line.contains("ERROR")) {
            Some(error) => Err(error.to_owned()),
            None => Ok(text.lines().map(str::to_owned).collect()),
        };
        let output = String::from_utf8_lossy(&fs::read(output).expect("the output")).into_owned();
        let answers: Vec<_> = output.split("@@\n").skip(1).map(answer).collect();
        assert_eq!(answers.len(), queries.len(), "{output}");
        answers
    }

    /// How many statements that contain `text` the proxy has executed, by the server's own log.
    pub fn executed(&self, text: &str) -> usize {
        if self.engine == Engine::Postgres {
            let head = format!("{}:LOG:  execute ", self.name);
            let log = self.server().log();
            return log
                .split("\n@@")
                .filter(|entry| entry.starts_with(&head) && entry.contains(text))
                .count();
        }
        self.count(&format!(
            "mysql.general_log WHERE user_host LIKE '{}[%' AND command_type = 'Execute' AND INSTR(argument, '{text}')",
            self.name
        ))
    }

    /// How many of the proxy's statements that contain `text` are running now.
    pub fn running(&self, text: &str) -> usize {
        let name = &self.name;
        self.count(&match self.engine {
            Engine::Postgres => {
                format!(
                    "pg_stat_activity WHERE usename = '{name}' AND state = 'active' AND query LIKE '%{text}%'"
                )
            }
            _ => format!("information_schema.processlist WHERE user = '{name}' AND info LIKE '%{text}%'"),
        })
    }

    fn count(&self, from: &str) -> usize {
        self.sql(&format!("SELECT count(*) FROM {from}")).parse().expect("a count")
    }
}

impl Server {
    pub fn start(engine: Engine, tls: bool) -> Arc<Self> {
        Self::start_with(engine, tls, &[])
    }

    /// `options` follow the usual ones on the server's command line, and so override them.
    pub fn start_with(engine: Engine, tls: bool, options: &[&str]) -> Arc<Self> {
        let folder = tempfile::tempdir().expect("a temporary folder").keep();
        write_certificates(&folder);
        if is_root() {
            for path in [folder.clone(), folder.join("server.key")] {
                chown(path, Some(NOBODY), Some(NOBODY)).expect("a folder for nobody");
            }
        }
        let options = options.iter().map(|option| option.to_string()).collect();
        let server = Self { engine, folder, port: free_port(), tls, options, watchdog: Mutex::new(None) };
        let (installer, options) = match engine {
            Engine::Postgres => (
                "initdb",
                "-D data -U root -E UTF8 --no-locale --no-sync --auth-local=trust --auth-host=scram-sha-256",
            ),
            Engine::Mysql => (
                "mysqld",
                "--no-defaults --initialize-insecure --user=root --datadir=data --auto-generate-certs=OFF --innodb-redo-log-capacity=8M",
            ),
            _ => (
                "mariadb-install-db",
                "--no-defaults --datadir=./data --skip-test-db --auth-root-authentication-method=normal --innodb-log-file-size=4M",
            ),
        };
        let options =
            options.replace("--datadir=data", &format!("--datadir={}/data", server.folder.display()));
        let output = server.command(program(installer)).args(options.split(' ')).output().expect(installer);
        assert!(output.status.success(), "{installer} failed: {output:?}");
        server.resume();
        Arc::new(server)
    }

    pub fn create_database(self: &Arc<Self>) -> Database {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("app{}", COUNT.fetch_add(1, Ordering::Relaxed));
        let (scheme, script) = match self.engine {
            Engine::Postgres => (
                "postgres",
                format!(
                    "CREATE USER {name} PASSWORD '{PASSWORD}' IN ROLE pg_read_all_data, pg_write_all_data;
                 CREATE DATABASE {name} OWNER {name};"
                ),
            ),
            _ => (
                "mysql",
                format!(
                    "CREATE DATABASE {name}; CREATE USER {name}@'%' IDENTIFIED BY '{PASSWORD}';
                     GRANT ALL ON {name}.* TO {name}@'%';"
                ),
            ),
        };
        self.admin(&script).expect("a new database");
        let url = format!("{scheme}://{name}:{PASSWORD}@127.0.0.1:{}/{name}", self.port);
        Database { engine: self.engine, name, url, home: Home::Server(self.clone()) }
    }

    /// Ends the server as a crash would, and keeps its data for [`Self::resume`].
    pub fn stop(&self) {
        self.end(b"restart\n");
    }

    /// Sends the server a signal such as `STOP` or `CONT`. A stopped server takes connections and never answers.
    pub fn signal(&self, name: &str) {
        let script = format!("kill -{name} $(cat pid)");
        assert!(self.command("sh").args(["-c", &script]).status().expect("sh").success(), "{script}");
    }

    /// Has PostgreSQL end its sessions and shut down in good order, and waits for that.
    pub fn stop_fast(&self) {
        let mut stop = self.command(program("pg_ctl"));
        let output = stop.args(["stop", "-D", "data", "-m", "fast"]).output().expect("pg_ctl");
        assert!(output.status.success(), "the server did not shut down: {output:?}");
        self.stop();
    }

    pub fn resume(&self) {
        let (folder, port) = (self.folder.display(), self.port);
        let own = match self.engine {
            // MySQL would otherwise make certificates of its own, and listen on a second, fixed port.
            Engine::Mysql => {
                "--user=root --auto-generate-certs=OFF --mysqlx=OFF --performance-schema=OFF --innodb-redo-log-capacity=8M"
            }
            _ => "--user=root --innodb-log-file-size=4M",
        };
        let (signal, name, mut options, tls) = match self.engine {
            Engine::Postgres => (
                "QUIT",
                "postgres",
                format!(
                    "-D data -p {port} -h 127.0.0.1 -k {folder} -F -N 200 --shared_buffers=16MB --jit=off \
                         --timezone=UTC --log_statement=all --log_line_prefix=@@%u:"
                ),
                format!(
                    " --ssl=on --ssl_cert_file={folder}/server.pem --ssl_key_file={folder}/server.key --ssl_ca_file={folder}/ca.pem"
                ),
            ),
            _ => (
                "KILL",
                if self.engine == Engine::Mysql { "mysqld" } else { "mariadbd" },
                format!(
                    "--no-defaults --datadir={folder}/data --port={port} --bind-address=127.0.0.1 \
                         --socket={folder}/socket --skip-name-resolve --character-set-server=utf8mb4 \
                         --default-time-zone=+00:00 --innodb-buffer-pool-size=16M --general-log --log-output=TABLE {own}"
                ),
                format!(
                    " --ssl-cert={folder}/server.pem --ssl-key={folder}/server.key --ssl-ca={folder}/ca.pem"
                ),
            ),
        };
        options.push_str(if self.tls { &tls } else { "" });
        let log =
            File::options().create(true).append(true).open(self.folder.join("log")).expect("a log file");
        let mut command = self.command("sh");
        command
            .args(["-c", WATCHDOG, "sh", signal])
            .arg(program(name))
            .args(options.split(' '))
            .args(&self.options);
        command.env("FOLDER", &self.folder).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log);
        *self.watchdog.lock().expect("no panic") = Some(command.spawn().expect("sh"));

        let started = Instant::now();
        while let Err(error) = self.admin("SELECT 1") {
            assert!(started.elapsed() < START_TIMEOUT, "{name} did not start: {error}\n{}", self.log());
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn end(&self, last_words: &[u8]) {
        if let Some(mut watchdog) = self.watchdog.lock().expect("no panic").take() {
            watchdog.stdin.take().expect("a pipe").write_all(last_words).expect("a live watchdog");
            watchdog.wait().expect("the watchdog's end");
        }
    }

    /// Runs a script as the superuser.
    pub fn admin(&self, script: &str) -> Result<String, String> {
        self.sql(if self.engine == Engine::Postgres { "postgres" } else { "mysql" }, script)
    }

    fn client(&self, database: &str) -> Command {
        let (folder, port) = (self.folder.display(), self.port);
        let (client, options) = match self.engine {
            Engine::Postgres => ("psql", format!("-XqAt -v ON_ERROR_STOP=1 -U root -h {folder} -p {port}")),
            _ => (
                "mariadb",
                format!("--no-defaults -BN -u root -S {folder}/socket --default-character-set=utf8mb4"),
            ),
        };
        let mut command = self.command(program(client));
        command.args(options.split(' ')).arg(database).env("PGCLIENTENCODING", "UTF8");
        command
    }

    fn sql(&self, database: &str, script: &str) -> Result<String, String> {
        let mut command = self.client(database);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut client = command.spawn().expect("the server's client");
        // A client that cannot connect leaves without reading; its status says so.
        let _ = client.stdin.take().expect("a pipe").write_all(script.as_bytes());
        let output = client.wait_with_output().expect("the client's end");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.join("log")).unwrap_or_default()).into_owned()
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        // Sessions default to UTC; a system zone that differs shows code that confuses the two.
        command.current_dir(&self.folder).env("TMPDIR", &self.folder).env("TZ", "CST-8");
        if is_root() && self.engine == Engine::Postgres {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.end(b"");
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// Writes `ca.pem`, then `server` (for 127.0.0.1 only) and `client`, each as `.pem` and `.key`.
pub fn write_certificates(folder: &Path) {
    let key = || KeyPair::generate().expect("a key");
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "test CA");
    let ca = CertifiedIssuer::self_signed(params, key()).expect("a CA");
    let write = |name: String, pem: String| fs::write(folder.join(name), pem).expect("a writable folder");
    write("ca.pem".into(), ca.pem());
    for name in ["server", "client"] {
        let (key, params) = (key(), CertificateParams::new(["127.0.0.1".to_owned()]).expect("a valid name"));
        write(format!("{name}.pem"), params.signed_by(&key, &ca).expect("a certificate").pem());
        write(format!("{name}.key"), key.serialize_pem());
    }
    fs::set_permissions(folder.join("server.key"), Permissions::from_mode(0o600)).expect("a private key");
}

pub fn is_root() -> bool {
    tempfile::tempfile().and_then(|file| file.metadata()).expect("a temporary file").uid() == 0
}

/// Never the same twice, and below the ephemeral range, so that nothing takes it while its server is down.
/// The port 10,000 higher, which a Cluster node also uses, lies between the two ranges.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut given = GIVEN.lock().expect("no panic");
    let free = |port: &u16| given.insert(*port) && TcpListener::bind(("127.0.0.1", *port)).is_ok();
    std::iter::repeat_with(|| fastrand::u16(10000..20000)).find(free).expect("an endless search")
}

/// Debian keeps database servers off a user's PATH.
pub fn program(name: &str) -> PathBuf {
    // MariaDB installs a `mysqld` too.
    if name == "mysqld" {
        return std::env::var_os(MYSQL_SERVER)
            .expect("MYSQL_SERVER is not set; scripts/test-conda sets it")
            .into();
    }
    let path = std::env::var_os("PATH").unwrap_or_default();
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest =
        versions.map(|version| version.path().join("bin")).filter(|bin| bin.join("initdb").exists()).max();
    // `scripts/test-conda` names another version's `postgres`, beside which its tools lie.
    let named = std::env::var_os("POSTGRES_SERVER").map(|server| Path::new(&server).with_file_name(""));
    let folders =
        named.or(newest).into_iter().chain(std::env::split_paths(&path)).chain(["/usr/sbin".into()]);
    let found = folders.map(|folder| folder.join(name)).find(|program| program.is_file());
    found.unwrap_or_else(|| panic!("{name} is not installed; scripts/test installs it"))
}
