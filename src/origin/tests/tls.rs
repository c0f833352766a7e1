use super::certificates::{Authority, named};
use super::databases::{Server, write_certificates};
use super::web::{Web, reply};
use super::*;
use crate::config::{ClientTls, ListenerTls};

fn certificates() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    write_certificates(folder.path());
    folder
}

fn trusting(folder: &Path, identify: bool) -> ClientTls {
    let identity = identify.then(|| (folder.join("client.pem"), folder.join("client.key")));
    ClientTls { ca_file: Some(folder.join("ca.pem")), identity, ..ClientTls::default() }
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
    let with = |url: &str, tls| Rig::tuned(url, "k", "path = '/'", |origin| origin.tls = tls);
    assert_eq!(with(&web.url, trusting(ours.path(), true)).value("k").await, "v");
    assert!(with(&web.url, trusting(ours.path(), false)).load("k").await.is_err());
    assert_has(&with(&web.url, trusting(theirs.path(), true)).error("k").await, "invalid peer certificate");
    let misnamed = with(&web.url.replace("127.0.0.1", "localhost"), trusting(ours.path(), true));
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
    if engine != Engine::Postgres {
        let rig = Rig::new(url, "k", "query = \"SHOW SESSION STATUS LIKE 'Ssl_cipher'\"");
        return rig
            .load("k")
            .await
            .map(|row| !row.unwrap().contains(r#""Value":"""#))
            .map_err(|error| error.to_string());
    }
    let query = "SELECT count(*) FROM pg_stat_ssl WHERE pid = pg_backend_pid() AND ssl";
    let rig = Rig::new(url, "k", &format!("query = \"{query}\"\nshape = 'value'"));
    rig.load("k").await.map(|count| count.unwrap() == "1").map_err(|error| error.to_string())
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
        for identify in [true, false] {
            let tls = trusting(&database.server().folder, identify);
            let rig = Rig::tuned(&database.url, "k", &database.rule(query, "shape = 'value'"), |origin| {
                origin.database.as_mut().unwrap().tls = tls
            });
            assert_eq!(rig.load("k").await == Ok(Some("1".into())), identify, "{engine:?}");
        }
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
