//! A non-blocking socket, with or without TLS, that remembers what the poller said of it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::Buffer;

/// A peer that has sent nothing for this long is taken to have stopped. It is longer than a round trip.
const QUIET: Duration = Duration::from_millis(100);

/// A connected socket that is still tokio's, or no one's.
pub enum Stream {
    Tcp(tokio::net::TcpStream),
    Unix(tokio::net::UnixStream),
    Tls(Box<tokio_rustls::TlsStream<tokio::net::TcpStream>>),
}

pub struct Socket {
    raw: socket2::Socket,
    tls: Option<Box<rustls::Connection>>,
    /// A read may give something. Events are edge-triggered, so this stands until a read says otherwise.
    readable: bool,
    writable: bool,
    /// The peer has closed, so a short read no longer means that nothing follows.
    hung_up: bool,
}

impl Socket {
    pub fn new(stream: Stream) -> io::Result<Self> {
        let (fd, tls): (OwnedFd, Option<rustls::Connection>) = match stream {
            Stream::Tcp(stream) => (stream.into_std()?.into(), None),
            Stream::Unix(stream) => (stream.into_std()?.into(), None),
            Stream::Tls(stream) => match *stream {
                tokio_rustls::TlsStream::Client(stream) => {
                    let (stream, tls) = stream.into_inner();
                    (stream.into_std()?.into(), Some(tls.into()))
                }
                tokio_rustls::TlsStream::Server(stream) => {
                    let (stream, tls) = stream.into_inner();
                    (stream.into_std()?.into(), Some(tls.into()))
                }
            },
        };
        Ok(Self { raw: fd.into(), tls: tls.map(Box::new), readable: true, writable: true, hung_up: false })
    }

    pub fn register(&self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.register(
            &mut SourceFd(&self.raw.as_raw_fd()),
            token,
            Interest::READABLE | Interest::WRITABLE,
        )
    }

    pub fn deregister(&self, registry: &Registry) -> io::Result<()> {
        registry.deregister(&mut SourceFd(&self.raw.as_raw_fd()))
    }

    #[inline]
    pub fn is_readable(&self) -> bool {
        self.readable
    }

    #[inline]
    pub fn is_writable(&self) -> bool {
        self.writable
    }

    /// Has the next read tried, whatever the poller has said so far.
    pub fn expect_input(&mut self) {
        self.readable = true;
    }

    #[inline]
    pub fn note(&mut self, event: &Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        self.writable |= event.is_writable() || event.is_write_closed() || event.is_error();
    }

    pub fn local_address(&self) -> Option<std::net::SocketAddr> {
        self.raw.local_addr().ok()?.as_socket()
    }

    pub fn peer_address(&self) -> Option<std::net::SocketAddr> {
        self.raw.peer_addr().ok()?.as_socket()
    }

    /// Reads once. 0 means that nothing is there yet; the end of the stream is an error.
    #[inline]
    pub fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        let result = match &mut self.tls {
            None => self.raw.read(room).inspect(|&count| self.readable = count == room.len() || self.hung_up),
            Some(tls) => read_tls(tls, &mut self.raw, room),
        };
        match result {
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.readable = false;
                Ok(0)
            }
            result => result,
        }
    }

    /// Writes as much of `bytes` as the socket takes, and says how much that was.
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut written = 0;
        while self.writable && (written < bytes.len() || self.holds_unsent()) {
            let result = match &mut self.tls {
                None => self.raw.send(&bytes[written..]),
                Some(tls) if tls.wants_write() => tls.write_tls(&mut self.raw).map(|_| 0),
                Some(tls) => tls.writer().write(&bytes[written..]),
            };
            match result {
                Ok(count) => written += count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                Err(error) => return Err(error),
            }
        }
        Ok(written)
    }

    /// Writes as much of `out` as the socket takes.
    pub fn flush(&mut self, out: &mut Buffer) -> io::Result<()> {
        self.write(out.bytes()).map(|written| out.consume(written))
    }

    /// Whether TLS still holds bytes that `write` has taken.
    #[inline]
    pub fn holds_unsent(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }

    /// Closes the socket so that all that was written reaches the peer. It must have left its poller.
    ///
    /// The kernel answers input for a closed socket with a reset, and drops what it has not yet sent. So input is read
    /// and dropped until all has been sent, and then until the peer closes or falls quiet, but for `linger` at most.
    /// Only the reset tells a peer that keeps sending that nobody listens.
    pub async fn close_gently(self, linger: Duration) -> io::Result<()> {
        // With this the socket counts as writable only once all has been sent. A Unix socket has nothing unsent.
        #[cfg(target_os = "linux")]
        let _ = self.raw.set_tcp_notsent_lowat(1);
        // This only waits for readiness, which works for a Unix socket too.
        let socket = tokio::net::TcpStream::from_std(self.raw.into())?;
        let raw = socket2::SockRef::from(&socket);
        let read = || socket.async_io(tokio::io::Interest::READABLE, || (&*raw).read(&mut [0; 16 * 1024]));
        let send = async {
            if let Some(mut tls) = self.tls {
                tls.send_close_notify();
                while tls.wants_write() {
                    socket.async_io(tokio::io::Interest::WRITABLE, || tls.write_tls(&mut &*raw)).await?;
                }
            }
            socket.writable().await?;
            raw.shutdown(Shutdown::Write)
        };
        let discard = async {
            while read().await? > 0 {}
            std::future::pending().await
        };
        tokio::select! {
            result = send => result?,
            result = discard => return result,
        }
        let fall_quiet = async { while let Ok(Ok(1..)) = tokio::time::timeout(QUIET, read()).await {} };
        let _ = tokio::time::timeout(linger, fall_quiet).await;
        Ok(())
    }

    /// Tells the peer that nothing more will be sent. A peer that is gone needs no telling.
    pub fn finish(&mut self) {
        if let Some(tls) = &mut self.tls {
            tls.send_close_notify();
            let _ = tls.write_tls(&mut self.raw);
        }
        let _ = self.raw.shutdown(Shutdown::Write);
    }
}

fn read_tls(tls: &mut rustls::Connection, raw: &mut socket2::Socket, room: &mut [u8]) -> io::Result<usize> {
    loop {
        match tls.reader().read(room) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            result => return result,
        }
        tls.read_tls(raw)?;
        tls.process_new_packets().map_err(io::Error::other)?;
    }
}
