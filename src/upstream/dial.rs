//! Opens connections to Redis. Names are resolved each time, so a failover by DNS is followed.

use std::io;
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

    pub async fn dial(&self, address: &Address) -> Result<Stream, DialError> {
        match tokio::time::timeout(self.timeout, self.connect(address)).await {
            Ok(stream) => stream.map_err(|error| DialError::new(address, error)),
            Err(_) => Err(DialError::new(address, "no connection within redis.connect_timeout")),
        }
    }

    async fn connect(&self, address: &Address) -> io::Result<Stream> {
        let (host, port) = match address {
            Address::Unix(path) => return Ok(Stream::Unix(UnixStream::connect(path).await?)),
            Address::Tcp { host, port } => (host, *port),
        };
        let stream = TcpStream::connect((host.as_str(), port)).await?;
        tune(&stream)?;
        let Some(tls) = &self.tls else { return Ok(Stream::Tcp(stream)) };
        let name = ServerName::try_from(self.server_name.as_ref().unwrap_or(host).clone());
        // Boxed, or every plain connection's task would carry room for a TLS session.
        let stream = Box::pin(tls.connect(name.map_err(io::Error::other)?, stream)).await?;
        Ok(Stream::Tls(Box::new(stream.into())))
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
