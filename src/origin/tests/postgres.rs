//! What is particular to PostgreSQL, reached directly and through PgBouncer.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::databases::{PASSWORD, free_port, is_root, program};
use super::*;

/// PgBouncer in transaction mode, with one server connection that all its clients share.
struct Pooler {
    url: String,
    _process: Child,
    _folder: TempDir,
}

impl Pooler {
    async fn start(database: &Database) -> Self {
        let (folder, port, name) = (tempfile::tempdir().unwrap(), free_port(), &database.name);
        let settings = format!(
            "[databases]\n{name} = host=127.0.0.1 port={} user={name} password={PASSWORD}\n[pgbouncer]\n\
             listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n\
             pool_mode = transaction\ndefault_pool_size = 1\n",
            database.server().port
        );
        let file = folder.path().join("pgbouncer.ini");
        std::fs::write(&file, settings).unwrap();
        std::fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
        let mut command = Command::new(program("pgbouncer"));
        // It refuses to run as root.
        command.args(is_root().then_some("--user=nobody")).arg(file).stderr(Stdio::null());
        let process = command.kill_on_drop(true).spawn().unwrap();
        until("PgBouncer listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()).await;
        Self { url: format!("postgres://{name}@127.0.0.1:{port}/{name}"), _process: process, _folder: folder }
    }
}

#[tokio::test]
async fn a_statement_is_prepared_once_unless_a_pooler_shares_the_session() {
    let database = Database::new(Engine::Postgres);
    let (pooler, declared) = (Pooler::start(&database).await, format!("{}?pgbouncer=true", database.url));
    let query = "SELECT count(*) AS kept, current_setting('transaction_read_only') AS read_only FROM pg_prepared_statements";
    for (url, kept) in [(&database.url, 1), (&pooler.url, 0), (&declared, 0)] {
        let rig = Rig::new(url, "k", &format!("query = {query:?}"));
        for _ in 0..3 {
            assert_eq!(rig.value("k").await, format!(r#"{{"kept":{kept},"read_only":"on"}}"#), "{url}");
        }
    }
}

#[tokio::test]
async fn the_urls_schema_is_used_and_not_left_to_a_poolers_other_clients() {
    let database = Database::with(
        Engine::Postgres,
        r#"CREATE SCHEMA "It's"; CREATE TABLE "It's".t AS SELECT 'own' AS v; CREATE TABLE t AS SELECT 'public' AS v;"#,
    );
    let pooler = Pooler::start(&database).await;
    for url in [&database.url, &pooler.url] {
        for (settings, expected) in [("?schema=It%27s", "own"), ("", "public")] {
            let rig = Rig::new(&format!("{url}{settings}"), "k", &value_of("SELECT v FROM t"));
            assert_eq!(rig.value("k").await, expected);
        }
    }
}

#[tokio::test]
async fn only_a_capture_that_does_not_fit_is_absent_and_no_error_inside_a_function() {
    let database = Database::with(
        Engine::Postgres,
        "CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE TABLE t (id int, n int); INSERT INTO t VALUES (1, 0), (2, 5);
         CREATE FUNCTION price(k positive) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
         $$ DECLARE v int; BEGIN EXECUTE 'SELECT 10 / n FROM t WHERE id = $1' INTO v USING k; RETURN v; END $$;",
    );
    let pooler = Pooler::start(&database).await;
    for url in [&database.url, &pooler.url] {
        let rig = Rig::new(url, "k:<id>", &value_of("SELECT price(id) FROM t WHERE id = $1"));
        let bare = Rig::new(url, "k:<id>", &value_of("SELECT price($1)"));
        // The later rounds meet a statement that is already prepared.
        for _ in 0..2 {
            assert_has(&rig.error("k:1").await, "division by zero");
            assert_has(&bare.error("k:1").await, "division by zero");
            assert_has(&bare.error("k:tea").await, "invalid input syntax");
            for key in ["k:tea", "k:3000000000", "k:-1"] {
                assert_eq!(rig.value("k:2").await, "2");
                assert_eq!(rig.load(key).await, Ok(None), "{url} {key:?}");
            }
            assert_eq!(rig.value("k:2").await, "2");
        }
    }
}

#[tokio::test]
async fn a_query_is_cancelled_through_a_pooler() {
    let database = Database::new(Engine::Postgres);
    let pooler = Pooler::start(&database).await;
    let rig = Rig::new(&pooler.url, "k", "query = 'SELECT pg_sleep(600) AS nap'");
    database.begin(rig.load("k"), "nap").await;
    until("the query is cancelled", || database.running("nap") == 0).await;
}
