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
    let query = match engine {
        Engine::Postgres => "SELECT count(*) FROM pg_stat_ssl WHERE pid = pg_backend_pid() AND ssl",
        _ => {
            "SELECT variable_value <> '' FROM information_schema.session_status WHERE variable_name = 'ssl_cipher'"
        }
    };
    let rig = Rig::new(url, "k", &format!("query = \"{query}\"\nshape = 'value'"));
    rig.load("k").await.map(|count| count.unwrap() == "1").map_err(|error| error.to_string())
}

#[tokio::test]
async fn database_modes_mean_what_they_do_to_the_native_clients() {
    let stranger = certificates();
    let wrong = stranger.path().join("ca.pem").display().to_string();
    for engine in SERVERS {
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
            (
                &misnamed,
                format!("sslmode=verify-ca&sslrootcert={right}"),
                (engine == Engine::Postgres).then_some(true),
            ),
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
    for engine in SERVERS {
        let database = Server::start(engine, false).create_database();
        assert_eq!(encrypted(engine, &database.url).await, Ok(false));
        let error = encrypted(engine, &format!("{}?sslmode=require", database.url)).await.unwrap_err();
        assert!(error.contains("TLS") || error.contains("SSL"), "{error}");
    }
}

#[tokio::test]
async fn a_database_gets_the_client_certificate() {
    let queries = ["SELECT count(client_dn) FROM pg_stat_ssl WHERE pid = pg_backend_pid()", "SELECT 1"];
    for (engine, query) in SERVERS.into_iter().zip(queries) {
        let database = Database::new(engine);
        if engine == Engine::Mariadb {
            database.sql(&format!("ALTER USER {}@'%' REQUIRE X509", database.name));
        }
        for identify in [true, false] {
            let tls = trusting(&database.server().folder, identify);
            let rig = Rig::tuned(&database.url, "k", &database.rule(query, "shape = 'value'"), |origin| {
                origin.tls = tls
            });
            assert_eq!(rig.load("k").await == Ok(Some("1".into())), identify, "{engine:?}");
        }
    }
}

#[tokio::test]
async fn a_bad_url_is_refused_without_its_password() {
    let cases = [
        ("postgres://app:hunter2@db/x?sslmode=verify", "unknown sslmode `verify`"),
        ("postgres://app:hunter2@db/x?colour=red", "colour"),
        ("mysql://app:hunter2@db/x?colour=red", "unknown parameter `colour`"),
        ("mysql://app:hunter2@db/x?ssl-cert=a.pem", "together"),
        ("mysql://app:hunter2@db/x?ssl-ca=/no/ca.pem", "/no/ca.pem"),
    ];
    for (url, named) in cases {
        let config = parse(&format!("[origins.o]\nurl = '{url}'"));
        let error = Origin::new(&config.origins[0], &Metrics::new()).err().unwrap().to_string();
        assert!(error.contains(named) && !error.contains("hunter2"), "{error}");
    }
}
