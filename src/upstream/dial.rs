//! Opens sockets to Redis, with or without TLS, and holds the credentials that the proxy logs in with.

use std::io;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use super::error::DialError;
use super::socket::Stream;
use crate::config::{Address, ClientTls, Credentials, TlsError};

/// With the system's nine probes, a peer that vanished is noticed within two minutes.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
/// A herd of new clients can fill Redis's queue of connections. The kernel then drops a TCP attempt silently and
/// repeats it only after a second, and refuses a Unix one, so the proxy tries again this often.
const REDIAL: Duration = Duration::from_millis(100);

/// The passwords and certificates for new connections. A reload replaces them.
#[derive(Default)]
pub struct Access {
    tls: Option<(TlsConnector, ClientTls)>,
    credentials: Option<Credentials>,
}

impl Access {
    pub fn new(tls: Option<&ClientTls>, credentials: Option<&Credentials>) -> Result<Self, TlsError> {
        let connector = |tls: &ClientTls| tls.build().map(|built| (Arc::new(built).into(), tls.clone()));
        Ok(Self { tls: tls.map(connector).transpose()?, credentials: credentials.cloned() })
    }

    /// Whether the proxy shows a certificate, from which Redis may take the connection's user.
    pub(super) fn has_certificate(&self) -> bool {
        self.tls.as_ref().is_some_and(|(_, tls)| tls.identity.is_some())
    }

    /// The AUTH command that logs the proxy in, if it has a password.
    pub(super) fn auth_command(&self) -> Option<[&str; 3]> {
        let Credentials { username, password } = self.credentials.as_ref()?;
        Some(["AUTH", username.as_deref().unwrap_or("default"), password.expose()])
    }
}

pub struct Dialer {
    access: RwLock<Arc<Access>>,
    timeout: Duration,
}

impl Dialer {
    pub fn new(access: Access, timeout: Duration) -> Arc<Self> {
        Arc::new(Self { access: RwLock::new(Arc::new(access)), timeout })
    }

    /// Connections that are open stay logged in as they are.
    pub fn set_access(&self, access: Access) {
        *self.access.write() = Arc::new(access);
    }

    pub(super) fn access(&self) -> Arc<Access> {
        self.access.read().clone()
    }

    pub(super) fn timeout(&self) -> Duration {
        self.timeout
    }

    /// Connects to `resolved` if that is given, and otherwise resolves the name in `address`.
    pub(super) async fn dial(
        &self,
        access: &Access,
        address: &Address,
        resolved: Option<SocketAddr>,
    ) -> Result<Stream, DialError> {
        match tokio::time::timeout(self.timeout, connect(access, address, resolved)).await {
            Ok(stream) => stream.map_err(|error| DialError::new(address, error)),
            Err(_) => Err(DialError::new(address, "no connection within redis.connect_timeout")),
        }
    }
}

pub(super) async fn connect(
    access: &Access,
    address: &Address,
    resolved: Option<SocketAddr>,
) -> io::Result<Stream> {
    let (host, port) = match address {
        Address::Unix(path) => return Ok(Stream::Unix(connect_unix(path).await?)),
        Address::Tcp { host, port } => (host, *port),
    };
    let stream = match resolved {
        Some(resolved) => connect_tcp(&[resolved]).await?,
        None => connect_tcp(&resolve(host, port).await?).await?,
    };
    tune(&stream)?;
    let Some((connector, tls)) = &access.tls else { return Ok(Stream::Tcp(stream)) };
    let name = ServerName::try_from(tls.server_name.as_ref().unwrap_or(host).clone());
    // The handshake is boxed, or every plain connection's task would carry room for a TLS session.
    let stream = Box::pin(connector.connect(name.map_err(io::Error::other)?, stream)).await;
    let stream = stream.map_err(TlsError::reword)?;
    Ok(Stream::Tls(Box::new(stream.into())))
}

pub(super) async fn resolve(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    Ok(tokio::net::lookup_host((host, port)).await?.collect())
}

async fn connect_unix(path: &Path) -> io::Result<UnixStream> {
    loop {
        match UnixStream::connect(path).await {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => tokio::time::sleep(REDIAL).await,
            result => return result,
        }
    }
}

/// The first attempt goes on beside the later ones, since a distant Redis takes longer than `REDIAL` to answer.
async fn connect_tcp(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let attempt = || TcpStream::connect(addresses);
    let later = async {
        tokio::time::sleep(REDIAL).await;
        loop {
            if let Ok(result) = tokio::time::timeout(REDIAL, attempt()).await {
                return result;
            }
        }
    };
    tokio::select! {
        biased;
        result = attempt() => result,
        result = later => result,
    }
}

pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    SockRef::from(stream).set_tcp_keepalive(&KEEPALIVE)
}

pub(super) trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

impl Stream {
    /// The IP address and port at the other end. A Unix socket has none.
    pub(super) fn peer(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(stream) => stream.peer_addr().ok(),
            Self::Unix(_) => None,
            Self::Tls(stream) => stream.get_ref().0.peer_addr().ok(),
        }
    }

    pub(super) fn io(&mut self) -> &mut dyn Io {
        match self {
            Self::Tcp(stream) => stream,
            Self::Unix(stream) => stream,
            Self::Tls(stream) => stream,
        }
    }

    pub(super) fn into_io(self) -> Box<dyn Io> {
        match self {
            Self::Tcp(stream) => Box::new(stream),
            Self::Unix(stream) => Box::new(stream),
            Self::Tls(stream) => stream,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;
    use socket2::{SockAddr, Socket, Type};

    use super::*;

    /// A listener whose queue is full, and the client that fills it.
    fn crowded(address: &SockAddr) -> (Socket, Socket) {
        let [listener, client] = [(); 2].map(|()| Socket::new(address.domain(), Type::STREAM, None).unwrap());
        listener.bind(address).unwrap();
        listener.listen(0).unwrap();
        client.connect(&listener.local_addr().unwrap()).unwrap();
        (listener, client)
    }

    #[tokio::test]
    async fn a_connection_that_found_the_queue_full_is_made_once_there_is_room() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("redis.sock");
        let tcp = crowded(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into());
        let port = tcp.0.local_addr().unwrap().as_socket().unwrap().port();
        let unix = crowded(&SockAddr::unix(&path).unwrap());
        // This is less than the kernel waits before it repeats an attempt.
        let (dialer, access) =
            (Dialer::new(Access::default(), Duration::from_millis(900)), Access::default());
        for ((listener, _client), address) in
            [(tcp, Address::Tcp { host: "127.0.0.1".into(), port }), (unix, Address::Unix(path))]
        {
            let mut dialling = pin!(dialer.dial(&access, &address, None));
            assert!(dialling.as_mut().now_or_never().is_none(), "{address} was not kept waiting");
            listener.accept().unwrap();
            assert_eq!(dialling.await.err().map(|error| error.to_string()), None);
        }
    }
}
