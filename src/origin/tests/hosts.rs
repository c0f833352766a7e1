//! URLs that name several servers.

use super::databases::{PASSWORD, Server, free_port};
use super::*;

/// A server that has the database `shared`, and lets its owner in.
fn server(is_standby: bool) -> Arc<Server> {
    let server = Server::start(Engine::Postgres, false);
    server
        .admin(&format!("CREATE USER shared PASSWORD '{PASSWORD}'; CREATE DATABASE shared OWNER shared;"))
        .unwrap();
    if is_standby {
        server.stop_fast();
        std::fs::write(server.folder.join("data/standby.signal"), "").unwrap();
        server.resume();
    }
    server
}

/// The port of the server that a new origin chooses.
async fn chosen(ports: &[u16], target: &str) -> Result<u16, LoadError> {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    let url =
        format!("postgres://shared:{PASSWORD}@{}/shared?target_session_attrs={target}", hosts.join(","));
    let rig = Rig::new(&url, "k", &value_of("SELECT inet_server_port()"));
    Ok(rig.load("k").await?.unwrap().parse().unwrap())
}

#[tokio::test]
async fn the_first_server_that_answers_and_suits_is_chosen() {
    let (primary_server, standby_server) = (server(false), server(true));
    let (primary, standby, closed) = (primary_server.port, standby_server.port, free_port());
    let cases = [
        ([closed, standby], "any", standby),
        ([standby, primary], "read-write", primary),
        ([standby, primary], "primary", primary),
        ([primary, standby], "read-only", standby),
        ([primary, standby], "standby", standby),
        ([primary, closed], "prefer-standby", primary),
    ];
    for (ports, target, expected) in cases {
        assert_eq!(chosen(&ports, target).await, Ok(expected), "{target}");
    }
    // On a busy machine the standby can be so slow to answer that it is taken for frozen.
    let preferred = async { while chosen(&[primary, standby], "prefer-standby").await != Ok(standby) {} };
    tokio::time::timeout(PATIENCE, preferred).await.unwrap();
    assert_has(&chosen(&[primary], "standby").await.unwrap_err().to_string(), "target_session_attrs");

    standby_server.signal("STOP");
    for (ports, target) in [
        ([standby, primary], "any"),
        ([standby, primary], "prefer-standby"),
        ([primary, standby], "prefer-standby"),
    ] {
        assert_eq!(chosen(&ports, target).await, Ok(primary), "{target}");
    }
}

#[tokio::test]
async fn a_server_that_never_answers_is_this_proxys_trouble() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for scheme in ["postgres", "mysql"] {
        let url = format!("{scheme}://app@{}/shop", silent.local_addr().unwrap());
        let rig = Rig::new(&url, "k", "query = 'SELECT 1'").tuned("timeout = '200ms'");
        assert_eq!(rig.load("k").await, Err(LoadError::Connect("timed out".into())));
    }
}

#[tokio::test]
async fn a_unix_socket_needs_no_tls() {
    for engine in Engine::servers() {
        let mut database = Database::new(engine);
        let (folder, port, name) =
            (database.server().folder.display(), database.server().port, &database.name);
        database.url = match engine {
            Engine::Postgres => {
                format!("postgres://{name}@/{name}?host={folder}&port={port}&sslmode=require")
            }
            _ => format!("mysql://{name}:{PASSWORD}@localhost/{name}?socket={folder}/socket"),
        };
        assert_eq!(database.rig("k", "SELECT 1", VALUE).value("k").await, "1");
    }
}

#[tokio::test]
async fn a_pool_of_frozen_connections_costs_one_load() {
    let database = Database::new(Engine::Postgres);
    let rig = database.rig("k", "SELECT pg_backend_pid()", VALUE);
    let processes = futures_util::future::join_all(["k"; 3].map(|key| rig.value(key))).await;
    let signal = |name: &str| {
        let script = format!("kill -{name} {}", processes.join(" "));
        assert!(std::process::Command::new("sh").args(["-c", &script]).status().unwrap().success());
    };
    signal("STOP");
    tokio::time::pause();
    let first = rig.load("k").await;
    tokio::time::resume();
    let second = rig.load("k").await;
    signal("CONT");
    assert_eq!(first, Err(LoadError::Timeout(PATIENCE)));
    assert!(!processes.contains(&second.unwrap().unwrap()));
}
