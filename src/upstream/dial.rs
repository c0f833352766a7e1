//! Opens connections to Redis. Names are resolved each time, so a failover by DNS is followed.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;

use super::Stream;
use crate::config::{self, Address};

/// With the system's nine probes, a peer that vanished is noticed within two minutes.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
/// A herd of new clients can fill Redis's queue of connections. The kernel then drops a TCP attempt silently and
/// repeats it only after a second, and refuses a Unix one, so the proxy tries again this often.
const REDIAL: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, thiserror::Error)]
#[error("cannot reach Redis at {address}: {cause}")]
pub struct DialError {
    address: Address,
    cause: String,
}

impl DialError {
    pub fn new(address: &Address, cause: impl ToString) -> Self {
        Self { address: address.clone(), cause: cause.to_string() }
    }
}

pub struct Dialer {
    tls: Option<TlsConnector>,
    server_name: Option<String>,
    pub(super) timeout: Duration,
}

impl Dialer {
    pub fn new(redis: &config::Redis) -> Result<Self, config::TlsError> {
        let tls = redis.tls.as_ref().map(|tls| tls.build()).transpose()?;
        Ok(Self {
            tls: tls.map(|tls| Arc::new(tls).into()),
            server_name: redis.tls.as_ref().and_then(|tls| tls.server_name.clone()),
            timeout: redis.connect_timeout,
        })
    }

    #[cfg(test)]
    pub(super) fn plain(timeout: Duration) -> Self {
        Self { tls: None, server_name: None, timeout }
    }

    pub async fn dial(&self, address: &Address) -> Result<Stream, DialError> {
        match tokio::time::timeout(self.timeout, self.connect(address)).await {
            Ok(stream) => stream.map_err(|error| DialError::new(address, error)),
            Err(_) => Err(DialError::new(address, "no connection within redis.connect_timeout")),
        }
    }

    async fn connect(&self, address: &Address) -> io::Result<Stream> {
        let (host, port) = match address {
            Address::Unix(path) => return Ok(Stream::Unix(connect_unix(path).await?)),
            Address::Tcp { host, port } => (host, *port),
        };
        let stream = connect_tcp(host, port).await?;
        tune(&stream)?;
        let Some(tls) = &self.tls else { return Ok(Stream::Tcp(stream)) };
        let name = ServerName::try_from(self.server_name.as_ref().unwrap_or(host).clone());
        // Boxed, or every plain connection's task would carry room for a TLS session.
        let stream = Box::pin(tls.connect(name.map_err(io::Error::other)?, stream)).await?;
        Ok(Stream::Tls(Box::new(stream.into())))
    }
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
async fn connect_tcp(host: &str, port: u16) -> io::Result<TcpStream> {
    let addresses: Vec<_> = tokio::net::lookup_host((host, port)).await?.collect();
    let attempt = || TcpStream::connect(&addresses[..]);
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
        // Less than the kernel waits before it repeats an attempt.
        let dialer = Dialer::plain(Duration::from_millis(900));
        for ((listener, _client), address) in
            [(tcp, Address::Tcp { host: "127.0.0.1".into(), port }), (unix, Address::Unix(path))]
        {
            let mut dialling = pin!(dialer.dial(&address));
            assert!(dialling.as_mut().now_or_never().is_none(), "{address} was not kept waiting");
            listener.accept().unwrap();
            assert_eq!(dialling.await.err().map(|error| error.to_string()), None);
        }
    }
}
