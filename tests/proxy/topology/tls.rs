//! TLS towards Redis and towards clients.

use std::io::{self, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use super::*;
use crate::support::databases::{free_port, write_certificates};

struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        write_certificates(folder.path());
        Self(folder)
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Lines of redis.conf for a TLS port beside the plain one. It asks for client certificates.
    fn redis_options(&self) -> Vec<String> {
        let files = [("cert", "server.pem"), ("key", "server.key"), ("ca-cert", "ca.pem")];
        let files = files.map(|(option, name)| format!("tls-{option}-file {}", self.path(name)));
        [&files[..], &[format!("tls-port {}", free_port())]].concat()
    }

    fn redis(&self) -> Redis {
        Redis::with(&self.redis_options().iter().map(String::as_str).collect::<Vec<_>>())
    }

    fn identity(&self, name: &str) -> String {
        format!("cert_file = '{0}.pem'\nkey_file = '{0}.key'\n", self.path(name))
    }

    fn trust(&self) -> String {
        format!("[redis.tls]\nca_file = '{}'\n", self.path("ca.pem"))
    }
}

fn tls_address(redis: &Redis) -> String {
    format!("127.0.0.1:{}", redis.call("CONFIG GET tls-port").items()[1].int())
}

fn tls_url(redis: &Redis) -> String {
    format!("rediss://{}", tls_address(redis))
}

/// Larger than the buffers of TLS and of the sockets, and unlike itself at any offset.
fn large_value() -> Vec<u8> {
    (0..1u32 << 20).flat_map(u32::to_le_bytes).collect()
}

#[test]
fn everything_works_over_tls_with_a_client_certificate() {
    let (certificates, origin, value) = (Certificates::new(), echo_origin(), large_value());
    let redis = certificates.redis();
    let rule = format!("near_ttl = '1h'\n{}{}", certificates.trust(), certificates.identity("client"));
    let proxy = Proxy::start(&tls_url(&redis), &item_config(&origin, &rule));
    let mut client = proxy.client();
    await_near(&proxy, &mut client, "item:1", "1");
    client.ok([&b"SET"[..], b"large", &value]);
    assert!(client.pipeline(["GET large"; 4]).iter().all(|reply| *reply == bulk(&value)));
}

#[test]
fn a_failed_handshake_names_its_cause() {
    let (certificates, strangers) = (Certificates::new(), Certificates::new());
    let (redis, identity) = (certificates.redis(), certificates.identity("client"));
    for (config, cause) in [
        (strangers.trust() + &identity, "invalid peer certificate"),
        (certificates.trust() + &identity + "server_name = 'redis.test'", "not valid for name"),
        (certificates.trust(), "CertificateRequired"),
    ] {
        let proxy = Proxy::start(&tls_url(&redis), &config);
        proxy.allow("");
        let error = proxy.call("PING").error();
        assert!(error.contains(cause), "{error}");
        proxy.wait_for_log(cause);
    }
}

#[test]
fn the_server_name_is_sent_and_checked_against_the_systems_cas() {
    let certificates = Certificates::new();
    let own = rcgen::generate_simple_self_signed(["redis.test".to_owned()]).unwrap();
    std::fs::write(certificates.path("server.pem"), own.cert.pem()).unwrap();
    std::fs::write(certificates.path("server.key"), own.signing_key.serialize_pem()).unwrap();
    let redis = certificates.redis();
    redis.client().ok("CONFIG SET tls-auth-clients no");
    let relay = Relay::start(&tls_address(&redis));
    let (url, greeting) = (format!("rediss://{}", relay.address()), relay.hold_request("redis.test"));
    let proxy = std::thread::scope(|scope| {
        scope.spawn(move || greeting.reached());
        Proxy::start_with(&url, "redis.tls.server_name = 'redis.test'", |command, _| {
            command.env("SSL_CERT_FILE", certificates.path("server.pem"));
        })
    });
    assert_eq!(proxy.call("PING"), "+PONG\r\n");
}

#[test]
fn a_cluster_is_reached_over_tls() {
    let (certificates, origin) = (Certificates::new(), echo_origin());
    let cluster = Cluster::with(|| [certificates.redis_options(), vec!["tls-cluster yes".into()]].concat());
    let config = item_config(&origin, &(certificates.trust() + &certificates.identity("client")));
    let proxy = Proxy::start(&tls_url(&cluster.nodes[0]), &config);
    let moving = cluster.begin_move("k");
    let mut client = proxy.client();
    client.ok("SET k v");
    assert_eq!(cluster.nodes[moving.to].calls("set"), 1);
    for key in (0..3).map(|node| cluster.key_on(node, "item:")) {
        assert_eq!(client.call(["GET", &key]), cluster.nodes[cluster.owner(&key)].call(["GET", &key]));
    }
    assert_eq!(origin.fetches(), 3);
}

/// Writes all the requests over TLS, and only then reads their replies.
fn exchange(proxy: &Proxy, ca: &str, identity: Option<&str>, requests: &[Vec<u8>]) -> io::Result<Vec<Reply>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca).unwrap()).unwrap();
    #[expect(deprecated, reason = "it takes the one provider that the proxy is built with")]
    let config = ClientConfig::builder().with_root_certificates(roots);
    let config = match identity.map(Path::new) {
        None => config.with_no_client_auth(),
        Some(path) => {
            let chain = vec![CertificateDer::from_pem_file(path.with_extension("pem")).unwrap()];
            let key = PrivateKeyDer::from_pem_file(path.with_extension("key")).unwrap();
            config.with_client_auth_cert(chain, key).unwrap()
        }
    };
    let session = ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
    let socket = TcpStream::connect(&proxy.address)?;
    socket.set_read_timeout(Some(PATIENCE))?;
    let mut stream = BufReader::new(StreamOwned::new(session, socket));
    stream.get_mut().write_all(&requests.concat())?;
    requests.iter().map(|_| Reply::read(&mut stream)).collect()
}

#[test]
fn the_listener_speaks_tls_and_can_ask_for_certificates() {
    let (certificates, strangers, redis, value) =
        (Certificates::new(), Certificates::new(), Redis::start(), large_value());
    let (config, ca) = (format!("[tls]\n{}", certificates.identity("server")), certificates.path("ca.pem"));
    let proxy = Proxy::start(&redis.url(), &config);
    let (set, get) = ([&b"SET"[..], b"large", &value].encode(), "GET large".encode());
    let replies = exchange(&proxy, &ca, None, &[set.clone(), get.clone(), set, get]).unwrap();
    assert_eq!([&replies[1], &replies[3]], [&bulk(&value); 2]);
    let mut plain = proxy.client();
    plain.send("PING");
    assert!(!contains(&plain.read_to_end().0, "PONG"));
    proxy.wait_for_log("TLS handshake failed");

    let strict = Proxy::start(&redis.url(), &format!("{config}client_ca_file = '{ca}'"));
    let ping = |identity: Option<&str>| exchange(&strict, &ca, identity, &["PING".encode()]);
    assert_eq!(ping(Some(&certificates.path("client"))).unwrap(), ["+PONG\r\n"]);
    assert!(ping(None).is_err() && ping(Some(&strangers.path("client"))).is_err());
    strict.wait_for_log("TLS handshake failed");
}
