//! Certificates, a Redis that speaks TLS, and a client that does.

use std::io::{self, BufReader, Write};
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tempfile::TempDir;

use super::databases::{free_port, write_certificates};
use super::{PATIENCE, Proxy, Redis, Reply};

/// A CA of its own in `ca.pem`, and the certificates and keys `server` and `client` that it has signed.
pub struct Certificates(TempDir);

impl Certificates {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        write_certificates(folder.path());
        Self(folder)
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// Lines of redis.conf for a TLS port beside the plain one. It asks for client certificates.
    pub fn redis_options(&self) -> Vec<String> {
        let files = [("cert", "server.pem"), ("key", "server.key"), ("ca-cert", "ca.pem")];
        let files = files.map(|(option, name)| format!("tls-{option}-file {}", self.path(name)));
        [&files[..], &[format!("tls-port {}", free_port())]].concat()
    }

    pub fn redis(&self) -> Redis {
        Redis::with(&self.redis_options().iter().map(String::as_str).collect::<Vec<_>>())
    }

    pub fn identity(&self, name: &str) -> String {
        format!("cert_file = '{0}.pem'\nkey_file = '{0}.key'\n", self.path(name))
    }

    /// Copies files from `other` over this one's own.
    pub fn take_from(&self, other: &Self, names: &[&str]) {
        for name in names {
            std::fs::copy(other.path(name), self.path(name)).unwrap();
        }
    }

    pub fn trust(&self) -> String {
        format!("[redis.tls]\nca_file = '{}'\n", self.path("ca.pem"))
    }
}

pub fn tls_address(redis: &Redis) -> String {
    format!("127.0.0.1:{}", redis.call("CONFIG GET tls-port").items()[1].int())
}

pub fn tls_url(redis: &Redis) -> String {
    format!("rediss://{}", tls_address(redis))
}

/// Writes all the requests over TLS, and only then reads their replies.
pub fn tls_exchange(
    proxy: &Proxy,
    ca: &str,
    identity: Option<&str>,
    requests: &[Vec<u8>],
) -> io::Result<Vec<Reply>> {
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
