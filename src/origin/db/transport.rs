//! A buffered socket to a database, which may turn to TLS halfway through the login.

use std::io::{self, ErrorKind};
use std::time::Duration;

use bytes::BytesMut;
use futures_util::FutureExt;
use rustls::pki_types::CertificateDer;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

use super::MAX_MESSAGE;
use super::error::DbError;
use super::tls::Tls;
use crate::config::Address;

/// Frees a socket whose server vanished in the middle of a reply.
const KEEPALIVE: Duration = Duration::from_secs(60);
const READ_SIZE: usize = 16 << 10;
/// A buffer that grew past this for one message is not kept.
const MAX_KEPT: usize = 256 << 10;

trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

pub struct Transport {
    stream: Box<dyn Stream>,
    input: BytesMut,
    output: BytesMut,
    /// The host as the URL names it.
    host: Address,
    /// The server that answered, since a name may stand for several.
    peer: Address,
    certificate: Option<CertificateDer<'static>>,
    /// A longer message is refused before it is read.
    pub limit: usize,
}

impl Transport {
    pub async fn dial(host: &Address) -> Result<Self, DbError> {
        Self::dial_as(host, host).await
    }

    /// A second, plain connection to the very same server.
    pub async fn dial_again(&self) -> Result<Self, DbError> {
        Self::dial_as(&self.host, &self.peer).await
    }

    async fn dial_as(host: &Address, address: &Address) -> Result<Self, DbError> {
        let (stream, peer): (Box<dyn Stream>, _) = match address {
            Address::Unix(path) => (Box::new(UnixStream::connect(path).await?), address.clone()),
            Address::Tcp { host, port } => {
                let stream = TcpStream::connect((&**host, *port)).await?;
                stream.set_nodelay(true)?;
                SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
                let peer = Address::Tcp { host: stream.peer_addr()?.ip().to_string(), port: *port };
                (Box::new(stream), peer)
            }
        };
        Ok(Self {
            stream,
            input: BytesMut::new(),
            output: BytesMut::new(),
            host: host.clone(),
            peer,
            certificate: None,
            limit: MAX_MESSAGE,
        })
    }

    /// Makes the TLS handshake. From then on all is encrypted.
    pub async fn encrypt(&mut self, tls: &Tls) -> Result<(), DbError> {
        // Bytes that came in plain text would later be taken for the server's own.
        if !self.input.is_empty() {
            return Err(DbError::Unexpected);
        }
        let Address::Tcp { host, .. } = &self.host else { return Err(DbError::Unexpected) };
        let plain = std::mem::replace(&mut self.stream, Box::new(tokio::io::empty()));
        let stream = tls.handshake(host, plain).await.map_err(DbError::Handshake)?;
        self.certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
        self.stream = Box::new(stream);
        Ok(())
    }

    /// The server's certificate, once the connection is encrypted.
    pub fn certificate(&self) -> Option<&CertificateDer<'static>> {
        self.certificate.as_ref()
    }

    /// A Unix socket needs no TLS, and servers offer none on it.
    pub fn is_local(&self) -> bool {
        matches!(self.peer, Address::Unix(_))
    }

    /// The next `N` bytes, which stay unread. Safe to cancel.
    pub async fn peek<const N: usize>(&mut self) -> Result<[u8; N], DbError> {
        self.fill(N).await?;
        Ok(std::array::from_fn(|at| self.input[at]))
    }

    /// The next `length` bytes. Safe to cancel.
    pub async fn take(&mut self, length: usize) -> Result<BytesMut, DbError> {
        self.fill(length).await?;
        let taken = self.input.split_to(length);
        if length > MAX_KEPT {
            self.input = BytesMut::from(&self.input[..]);
        }
        Ok(taken)
    }

    async fn fill(&mut self, length: usize) -> Result<(), DbError> {
        while self.input.len() < length {
            self.input.reserve(READ_SIZE.max(length - self.input.len()));
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Err(
                    io::Error::new(ErrorKind::UnexpectedEof, "the server closed the connection").into()
                );
            }
        }
        Ok(())
    }

    /// What [`Self::flush`] will send.
    pub fn output(&mut self) -> &mut BytesMut {
        &mut self.output
    }

    pub async fn flush(&mut self) -> Result<(), DbError> {
        self.stream.write_all_buf(&mut self.output).await?;
        Ok(self.stream.flush().await?)
    }
}

impl Drop for Transport {
    /// Sends what is left, if that needs no waiting. Servers log a client that leaves without a word as an error.
    fn drop(&mut self) {
        let leave = async {
            self.flush().await.ok()?;
            self.stream.shutdown().await.ok()
        };
        tokio::task::coop::unconstrained(leave).now_or_never();
    }
}
