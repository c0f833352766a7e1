use super::certificates::{Authority, named};
use super::databases::{Server, write_certificates};
use super::web::{Web, reply};
use super::*;
use crate::config::ListenerTls;

fn certificates() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    write_certificates(folder.path());
    folder
}

/// An origin's keys for the client certificate in `folder`.
fn identity(folder: &Path) -> String {
    format!("tls.cert_file = {:?}\ntls.key_file = {:?}", folder.join("client.pem"), folder.join("client.key"))
}

#[tokio::test]
async fn https_checks_the_server_and_identifies_the_client() {
    let (ours, theirs) = (certificates(), certificates());
    let file = |name| ours.path().join(name);
    let listener = ListenerTls {
        cert_file: file("server.pem"),
        key_file: file("server.key"),
        client_ca_file: Some(file("ca.pem")),
    };
    let web = Web::start_with(Some(listener.build().unwrap()), |_| reply(200, "v")).await;
    let trusting = |url: &str, folder: &Path| {
        Rig::new(url, "k", "path = '/'").tuned(&format!("tls.ca_file = {:?}", folder.join("ca.pem")))
    };
    let (anonymous, keys) = (trusting(&web.url, ours.path()), identity(ours.path()));
    assert_eq!(anonymous.tuned(&keys).value("k").await, "v");
    assert!(anonymous.load("k").await.is_err());
    assert_has(&trusting(&web.url, theirs.path()).tuned(&keys).error("k").await, "invalid peer certificate");
    let misnamed = trusting(&web.url.replace("127.0.0.1", "localhost"), ours.path()).tuned(&keys);
    assert!(misnamed.error("k").await.ends_with("certificate not valid for this host"));
    assert_eq!(web.requests().len(), 1);
}

#[test]
fn a_bad_file_is_named() {
    let folder = certificates();
    let file = |name| folder.path().join(name);
    let listener =
        |cert, key| ListenerTls { cert_file: file(cert), key_file: file(key), client_ca_file: None }.build();
    let error = |cert, key| listener(cert, key).unwrap_err().to_string();
    assert_has(&error("gone.pem", "server.key"), "gone.pem: No such file");
    assert_has(&error("server.key", "server.key"), "server.key holds no certificate");
    assert_has(&error("server.pem", "ca.pem"), "ca.pem holds no unencrypted private key");
    assert_has(&error("server.pem", "client.key"), "server.pem with the key");
    let windows =
        format!("\u{feff}{}", std::fs::read_to_string(file("server.pem")).unwrap().replace('\n', "\r\n"));
    std::fs::write(file("windows.pem"), windows).unwrap();
    listener("windows.pem", "server.key").unwrap();
}

/// Whether the session at `url` is encrypted.
async fn encrypted(engine: Engine, url: &str) -> Result<bool, String> {
    let (query, sign) = match engine {
        Engine::Postgres => ("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()", r#""ssl":true"#),
        _ => ("SHOW SESSION STATUS LIKE 'Ssl_version'", r#""Value":"TLS"#),
    };
    let row = Rig::new(url, "k", &format!("query = {query:?}")).load("k").await;
    row.map(|row| row.unwrap().contains(sign)).map_err(|error| error.to_string())
}

#[tokio::test]
async fn database_modes_mean_what_they_do_to_the_native_clients() {
    let stranger = certificates();
    let wrong = stranger.path().join("ca.pem").display().to_string();
    for engine in Engine::servers() {
        let database = Database::new(engine);
        let right = database.server().folder.join("ca.pem").display().to_string();
        let misnamed = database.url.replace("127.0.0.1", "localhost");
        let cases = [
            (&database.url, String::new(), Some(true)),
            (&database.url, "sslmode=disable".into(), Some(false)),
            (&misnamed, "ssl-mode=REQUIRED".into(), Some(true)),
            (&database.url, format!("sslmode=require&sslrootcert={wrong}"), None),
            (&database.url, format!("sslmode=verify-ca&sslrootcert={wrong}"), None),
            (&database.url, format!("sslmode=verify-ca&sslrootcert={right}"), Some(true)),
            (&misnamed, format!("sslmode=verify-ca&sslrootcert={right}"), Some(true)),
            (&database.url, format!("sslMode=VERIFY_IDENTITY&ssl-ca={right}"), Some(true)),
            (&misnamed, format!("sslmode=verify-full&sslrootcert={right}"), None),
            (&misnamed, format!("sslrootcert={right}"), None),
        ];
        for (url, settings, expected) in cases {
            match encrypted(engine, &format!("{url}?{settings}")).await {
                Err(error) if expected.is_none() => assert_has(&error, "invalid peer certificate"),
                result => {
                    assert_eq!(result.clone().ok(), expected, "{engine:?} {url} {settings}: {result:?}")
                }
            }
        }
    }
}

#[tokio::test]
async fn only_prefer_falls_back_to_plain_text() {
    for engine in Engine::servers() {
        let database = Server::start(engine, false).create_database();
        assert_eq!(encrypted(engine, &database.url).await, Ok(false));
        let error = encrypted(engine, &format!("{}?sslmode=require", database.url)).await.unwrap_err();
        assert!(error.contains("TLS") || error.contains("SSL"), "{error}");
    }
}

#[tokio::test]
async fn a_database_gets_the_client_certificate() {
    let queries = ["SELECT count(client_dn) FROM pg_stat_ssl WHERE pid = pg_backend_pid()", "SELECT 1"];
    for (engine, query) in Engine::servers().into_iter().zip(queries) {
        let database = Database::new(engine);
        if engine != Engine::Postgres {
            database.sql(&format!("ALTER USER {}@'%' REQUIRE X509", database.name));
        }
        let (rig, one) = (database.rig("k", query, VALUE), Ok(Some("1".into())));
        assert_eq!(rig.tuned(&identity(&database.server().folder)).load("k").await, one, "{engine:?}");
        assert_ne!(rig.load("k").await, one, "{engine:?}");
    }
}

#[tokio::test]
async fn a_database_may_have_the_version_1_certificates_of_its_manual() {
    for engine in Engine::servers() {
        let database = Server::start(engine, true).create_database();
        let (server, authority) = (database.server(), Authority::new());
        let file = |name: &str| server.folder.join(name).display().to_string();
        server.stop();
        authority.write(&server.folder);
        for name in ["server", "client"] {
            authority.issue_version_1(named("localhost")).write(&server.folder, name);
        }
        server.resume();
        let by_name = database.url.replace("127.0.0.1", "localhost");
        let (ca, identity) =
            (file("ca.pem"), format!("sslcert={}&sslkey={}", file("client.pem"), file("client.key")));
        for url in [
            database.url.clone(),
            format!("{}?sslmode=require", database.url),
            format!("{}?sslmode=verify-ca&sslrootcert={ca}", database.url),
            format!("{by_name}?sslmode=verify-full&sslrootcert={ca}&{identity}"),
        ] {
            assert_eq!(encrypted(engine, &url).await, Ok(true), "{url}");
        }
        let misnamed = encrypted(engine, &format!("{}?sslrootcert={ca}", database.url)).await;
        assert_has(&misnamed.unwrap_err(), "not valid for this host");
    }
}

#[tokio::test]
async fn prefer_falls_back_when_postgres_lets_in_only_plain_connections() {
    let database = Server::start(Engine::Postgres, true).create_database();
    database.server().stop();
    let rules = "local all all trust\nhostnossl all all 127.0.0.1/32 scram-sha-256\n";
    std::fs::write(database.server().folder.join("data/pg_hba.conf"), rules).unwrap();
    database.server().resume();
    assert_eq!(encrypted(Engine::Postgres, &database.url).await, Ok(false));
    let required = encrypted(Engine::Postgres, &format!("{}?sslmode=require", database.url)).await;
    assert_has(&required.unwrap_err(), "no pg_hba.conf entry");
}
