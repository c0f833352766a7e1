//! A non-blocking socket, with or without TLS, that remembers what the poller said of it.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};

use mio::event::Event;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};

use super::Buffer;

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
    pub readable: bool,
    pub writable: bool,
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

    #[inline]
    pub fn note(&mut self, event: &Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        self.writable |= event.is_writable() || event.is_write_closed() || event.is_error();
    }

    pub fn local_address(&self) -> Option<std::net::SocketAddr> {
        self.raw.local_addr().ok()?.as_socket()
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

    /// Writes as much of `out` as the socket takes.
    #[inline]
    pub fn flush(&mut self, out: &mut Buffer) -> io::Result<()> {
        while self.writable && !self.has_sent(out) {
            let result = match &mut self.tls {
                None => self.raw.send(out.bytes()),
                Some(tls) if tls.wants_write() => tls.write_tls(&mut self.raw).map(|_| 0),
                Some(tls) => tls.writer().write(out.bytes()),
            };
            match result {
                Ok(count) => out.consume(count),
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// How much of `bytes` a plain socket takes at once. `flush` meets any error again, with the rest.
    pub fn offer(&mut self, bytes: &[u8]) -> usize {
        if self.writable && self.tls.is_none() { self.raw.send(bytes).unwrap_or(0) } else { 0 }
    }

    /// Whether the kernel has all of `out`.
    #[inline]
    pub fn has_sent(&self, out: &Buffer) -> bool {
        out.is_empty() && !self.tls.as_ref().is_some_and(|tls| tls.wants_write())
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
