//! Certificates that private servers have and the public web does not.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SigningKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ServerConfig, SupportedProtocolVersion};
use x509_cert::der::asn1::BitString;
use x509_cert::der::{Decode, Encode};

use super::web::{Web, reply};
use super::*;
use crate::config::ListenerTls;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key.
pub struct Identity {
    der: Vec<u8>,
    key: KeyPair,
}

/// For a certificate with this common name and no alternative names.
pub fn named(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}

fn expired(mut params: CertificateParams) -> CertificateParams {
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    params
}

fn for_host(host: &str) -> CertificateParams {
    CertificateParams::new([host.to_owned()]).unwrap()
}

fn as_authority(mut params: CertificateParams) -> CertificateParams {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

impl Authority {
    /// All have the same name, so only their signatures tell them apart.
    pub fn new() -> Self {
        Self(
            CertifiedIssuer::self_signed(as_authority(named("test CA")), KeyPair::generate().unwrap())
                .unwrap(),
        )
    }

    pub fn write(&self, folder: &Path) {
        fs::write(folder.join("ca.pem"), self.0.pem()).unwrap();
    }

    fn issue(&self, params: CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        Identity { der: params.signed_by(&key, &self.0).unwrap().der().to_vec(), key }
    }

    /// As `openssl x509 -req` did before version 3.2.
    pub fn issue_version_1(&self, params: CertificateParams) -> Identity {
        let Identity { der, key } = self.issue(params);
        let mut old = x509_cert::Certificate::from_der(&der).unwrap();
        (old.tbs_certificate.version, old.tbs_certificate.extensions) = (x509_cert::Version::V1, None);
        let signature = self.0.key().sign(&old.tbs_certificate.to_der().unwrap()).unwrap();
        old.signature = BitString::from_bytes(&signature).unwrap();
        Identity { der: old.to_der().unwrap(), key }
    }
}

impl Identity {
    /// As `openssl req -x509` makes one, which marks it as a CA.
    fn self_signed(params: CertificateParams) -> Self {
        let key = KeyPair::generate().unwrap();
        Self { der: as_authority(params).self_signed(&key).unwrap().der().to_vec(), key }
    }

    fn pem(&self) -> String {
        let lines: Vec<_> = self.der.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
    }

    pub fn write(&self, folder: &Path, name: &str) {
        fs::write(folder.join(format!("{name}.pem")), self.pem()).unwrap();
        fs::write(folder.join(format!("{name}.key")), self.key.serialize_pem()).unwrap();
    }

    fn server(&self, version: &'static SupportedProtocolVersion) -> ServerConfig {
        let folder = tempfile::tempdir().unwrap();
        self.write(folder.path(), "server");
        let (cert_file, key_file) = (folder.path().join("server.pem"), folder.path().join("server.key"));
        let usual = ListenerTls { cert_file, key_file, client_ca_file: None }.build().unwrap();
        let builder = ServerConfig::builder_with_provider(usual.crypto_provider().clone());
        builder
            .with_protocol_versions(&[version])
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(usual.cert_resolver)
    }
}

/// Why a load from `server` at 127.0.0.1 fails if `ca` is named, or else under `verify = false`.
async fn refusal(server: ServerConfig, ca: Option<&str>) -> Option<String> {
    let web = Web::start_with(Some(server), |_| reply(200, "v")).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, ca.unwrap_or_default()).unwrap();
    let tls = ca.map_or("tls.verify = false".into(), |_| format!("tls.ca_file = {:?}", file.path()));
    web.rig().tuned(&tls).load("k:a").await.err().map(|error| error.to_string())
}

#[tokio::test]
async fn a_private_certificate_is_accepted_only_on_the_users_word() {
    const HERE: &str = "127.0.0.1";
    let (ours, theirs) = (Authority::new(), Authority::new());
    let by_ca = |identity| (identity, Some(ours.0.pem()));
    let by_itself = |identity: Identity| {
        let pem = identity.pem();
        (identity, Some(pem))
    };
    let twin = Some(Identity::self_signed(for_host(HERE)).pem());
    let mut misnamed = for_host("elsewhere");
    misnamed.distinguished_name.push(DnType::CommonName, HERE);
    let cases = [
        (by_itself(Identity::self_signed(for_host(HERE))), None),
        (by_itself(Identity::self_signed(named("redis"))), None),
        (by_itself(Identity::self_signed(for_host("elsewhere"))), Some("not valid for this host")),
        (by_itself(Identity::self_signed(expired(for_host(HERE)))), Some("it has expired")),
        ((Identity::self_signed(for_host(HERE)), twin), Some("name that same certificate")),
        (by_ca(ours.issue(named(HERE))), None),
        (by_ca(ours.issue(misnamed)), Some("not valid for this host")),
        (by_ca(ours.issue_version_1(named(HERE))), None),
        (by_ca(ours.issue_version_1(named("elsewhere"))), Some("not valid for this host")),
        (by_ca(ours.issue_version_1(expired(named(HERE)))), Some("it has expired")),
        (by_ca(theirs.issue_version_1(named(HERE))), Some("no trusted CA issued it")),
        ((theirs.issue_version_1(expired(named("elsewhere"))), None), None),
    ];
    for (at, ((identity, ca), expected)) in cases.into_iter().enumerate() {
        for version in [&TLS12, &TLS13] {
            match (refusal(identity.server(version), ca.as_deref()).await, expected) {
                (Some(error), Some(cause)) => assert_has(&error, cause),
                (error, _) => assert_eq!(error.as_deref(), expected, "case {at}"),
            }
        }
    }
}

#[tokio::test]
async fn a_copied_certificate_is_of_no_use_without_its_key() {
    let authority = Authority::new();
    let [real, other] = [(); 2].map(|()| authority.issue_version_1(named("127.0.0.1")));
    for version in [&TLS12, &TLS13] {
        let mut server = other.server(version);
        let key = rustls::pki_types::PrivatePkcs8KeyDer::from(other.key.serialize_der()).into();
        let key = server.crypto_provider().key_provider.load_private_key(key).unwrap();
        let stolen = rustls::sign::CertifiedKey::new(vec![real.der.clone().into()], key);
        server.cert_resolver = Arc::new(rustls::sign::SingleCertAndKey::from(stolen));
        assert_has(&refusal(server, Some(&authority.0.pem())).await.unwrap(), "signature");
    }
}

#[tokio::test]
async fn a_port_without_tls_is_named_as_the_cause() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let rig = Rig::new(&format!("https://{}", listener.local_addr().unwrap()), "k", "path = '/'");
    let answer = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        tokio::io::AsyncWriteExt::write_all(&mut socket, reply(400, "").as_bytes()).await.unwrap();
        socket
    };
    assert_has(&tokio::join!(rig.error("k"), answer).0, "the server's answer is not TLS");
}
