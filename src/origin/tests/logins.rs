//! The ways in which databases ask for a password.

use std::num::NonZeroU32;

use ring::pbkdf2;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::databases::{PASSWORD, Server};
use super::*;

async fn log_in(url: &str) -> Result<(), String> {
    Rig::new(url, "k", "query = 'SELECT 1'").origin.verify().await.map_err(|error| error.to_string())
}

async fn assert_needs_its_password(url: &str) {
    assert_eq!(log_in(url).await, Ok(()), "{url}");
    let error = log_in(&url.replace(PASSWORD, "wrong")).await.unwrap_err();
    assert!(error.contains("Access denied") || error.contains("authentication failed"), "{url}: {error}");
    let user = url.split([':', '/']).nth(3).unwrap();
    assert!(!error.contains("wrong") && !error.contains(user), "{error}");
}

#[tokio::test]
async fn postgres_takes_scram_md5_and_plain_passwords() {
    let server = Server::start(Engine::Postgres, true);
    let users = format!(
        "CREATE USER scram PASSWORD '{PASSWORD}'; SET password_encryption = md5;
         CREATE USER hashed PASSWORD '{PASSWORD}'; CREATE USER plain PASSWORD '{PASSWORD}';"
    );
    server.admin(&users).unwrap();
    server.stop();
    let rules = "local all all trust\nhost all plain 127.0.0.1/32 password\nhost all all 127.0.0.1/32 md5\n";
    std::fs::write(server.folder.join("data/pg_hba.conf"), rules).unwrap();
    server.resume();
    let url = |user: &str, settings: &str| {
        format!("postgres://{user}:{PASSWORD}@127.0.0.1:{}/postgres?{settings}", server.port)
    };
    for (user, settings) in
        [("scram", "channel_binding=require"), ("scram", "sslmode=disable"), ("hashed", ""), ("plain", "")]
    {
        assert_needs_its_password(&url(user, settings)).await;
    }
    for (user, settings) in
        [("plain", "channel_binding=require"), ("scram", "channel_binding=require&sslmode=disable")]
    {
        assert_has(&log_in(&url(user, settings)).await.unwrap_err(), "channel_binding=require needs");
    }
}

#[tokio::test]
async fn a_password_of_too_many_iterations_is_named_as_the_cause() {
    // This is `hunter2` under `scram_iterations = 600000`, a setting that came with PostgreSQL 16.
    let secret = "SCRAM-SHA-256$600000:MDEyMzQ1Njc4OWFiY2RlZg==$\
        QIFSzeeNgaIEIWU1Rbmb0IuvRr/wzGU7PWk3j0ldq2E=:1A8pu86SJ5ex5rTUl1Z2ABsf2Jpp9BR7unBIaE9N9TA=";
    let database = Database::new(Engine::Postgres);
    database.sql(&format!("ALTER USER {} PASSWORD '{secret}'", database.name));
    assert_has(&log_in(&database.url).await.unwrap_err(), "600000 SCRAM iterations");
}

#[tokio::test]
async fn postgres_may_have_any_usual_kind_of_certificate() {
    let database = Server::start(Engine::Postgres, true).create_database();
    let (server, ca) = (database.server(), database.server().folder.join("server.pem"));
    for kind in [
        "ec -pkeyopt ec_paramgen_curve:P-521 -sha512",
        "rsa:2048 -sigopt rsa_padding_mode:pss -sha384",
        "rsa:2048 -sigopt rsa_padding_mode:pss",
    ] {
        server.stop();
        let request =
            format!("req -x509 -nodes -subj /CN=db -keyout server.key -out server.pem -newkey {kind}");
        let made = std::process::Command::new("openssl")
            .args(request.split(' '))
            .current_dir(&server.folder)
            .output();
        assert!(made.unwrap().status.success());
        server.resume();
        for settings in
            ["sslmode=require".into(), format!("channel_binding=require&sslrootcert={}", ca.display())]
        {
            assert_eq!(log_in(&format!("{}?{settings}", database.url)).await, Ok(()), "{kind}");
        }
    }
}

#[tokio::test]
async fn mariadb_takes_ed25519() {
    let database = Database::new(Engine::Mariadb);
    let user = &database.name;
    database.sql(&format!(
        "INSTALL SONAME 'auth_ed25519'; ALTER USER {user}@'%' IDENTIFIED VIA ed25519 USING PASSWORD('{PASSWORD}')"
    ));
    assert_needs_its_password(&database.url).await;
}

#[tokio::test]
#[ignore = "needs MySQL, which scripts/test-conda installs"]
async fn mysql_takes_sha2_passwords_with_and_without_tls() {
    for plugin in ["caching_sha2_password", "sha256_password"] {
        for mode in ["disable", "require"] {
            let database = Database::new(Engine::Mysql);
            database
                .sql(&format!("ALTER USER {}@'%' IDENTIFIED WITH {plugin} BY '{PASSWORD}'", database.name));
            // The second login finds the hash in the server's cache.
            for _ in 0..2 {
                assert_needs_its_password(&format!("{}?sslmode={mode}", database.url)).await;
            }
        }
    }
}

/// One side of a login in MySQL's protocol, for plugins that the installed servers lack.
struct Script {
    socket: TcpStream,
    sequence: u8,
}

impl Script {
    /// Greets a client, and asks it to switch to `plugin`.
    async fn accept(listener: &TcpListener, plugin: &str, nonce: &[u8]) -> Self {
        let mut script = Self { socket: listener.accept().await.unwrap().0, sequence: 0 };
        let greeting = b"\x0a11.8.2-MariaDB\0\x01\0\0\0abcdefgh\0\xff\xf7\x2d\x02\0\xff\x81\x15\0\0\0\0\0\0\0\0\0\0ijklmnopqrst\0mysql_native_password\0";
        script.send(greeting).await;
        script.receive().await;
        script.send(&[b"\xfe", plugin.as_bytes(), b"\0", nonce].concat()).await;
        script
    }

    async fn send(&mut self, packet: &[u8]) {
        self.socket.write_all(&[&[packet.len() as u8, 0, 0, self.sequence], packet].concat()).await.unwrap();
    }

    async fn receive(&mut self) -> Vec<u8> {
        let [length, _, _, sequence] = self.socket.read_u32_le().await.unwrap().to_le_bytes();
        let mut packet = vec![0; length.into()];
        self.socket.read_exact(&mut packet).await.unwrap();
        self.sequence = sequence + 1;
        packet
    }
}

async fn scripted_server() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("mysql://app:{PASSWORD}@{}/shop", listener.local_addr().unwrap());
    (listener, url)
}

/// PARSEC came with MariaDB 11.6, which neither Debian 12 nor conda-forge has.
#[tokio::test]
async fn parsec_signs_both_nonces_with_the_key_from_the_password() {
    let (listener, url) = scripted_server().await;
    // The nonce ends in a zero, which is part of it here.
    let (nonce, salt, mut seed) = ([0; 32], [7; 18], [0; 32]);
    pbkdf2::derive(
        pbkdf2::PBKDF2_HMAC_SHA512,
        NonZeroU32::new(1024).unwrap(),
        &salt,
        PASSWORD.as_bytes(),
        &mut seed,
    );
    let key = Ed25519KeyPair::from_seed_unchecked(&seed).unwrap();
    let serve = async {
        let mut script = Script::accept(&listener, "parsec", &nonce).await;
        assert_eq!(script.receive().await, b"");
        script.send(&[&b"\x01P\0"[..], &salt].concat()).await;
        let answer = script.receive().await;
        let (own_nonce, signature) = answer.split_at(32);
        UnparsedPublicKey::new(&ED25519, key.public_key())
            .verify(&[&nonce, own_nonce].concat(), signature)
            .unwrap();
        script.send(b"\0\0\0\x02\0\0\0").await;
        assert_eq!(script.receive().await, b"\x03SELECT VERSION()");
    };
    let _ = tokio::join!(log_in(&url), serve);
}

#[tokio::test]
async fn a_plugin_that_is_unknown_or_unsafe_is_named() {
    let (listener, url) = scripted_server().await;
    for (plugin, named) in
        [("auth_gssapi_client", "`auth_gssapi_client`"), ("mysql_clear_password", "enable_cleartext_plugin")]
    {
        assert_has(&tokio::join!(log_in(&url), Script::accept(&listener, plugin, b"")).0.unwrap_err(), named);
    }
    let allowed = format!("{url}?enable_cleartext_plugin=true");
    let serve = async { Script::accept(&listener, "mysql_clear_password", b"").await.receive().await };
    assert_eq!(tokio::join!(log_in(&allowed), serve).1, format!("{PASSWORD}\0").as_bytes());
}
