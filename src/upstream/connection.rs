//! A connection with one user, for logins, subscriptions and tools. redis-protocol encodes and decodes what passes.

use std::fmt::Display;
use std::io;

use bytes::{Buf, Bytes, BytesMut};
use redis_protocol::resp2::decode::decode_bytes;
use redis_protocol::resp2::encode::extend_encode_borrowed;
use redis_protocol::resp2::types::BorrowedFrame;
pub use redis_protocol::resp2::types::BytesFrame as Frame;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::dial::{self, Access};
use super::error::{CallError, DialError};
use super::socket::Stream;
use crate::config::{Address, TlsError};
use crate::resp::Scanner;

/// Most replies fit, and a thousand logins at once still take little memory.
const READ_SIZE: usize = 4096;

/// No method has a deadline. Those that receive lose nothing when they are cancelled.
pub struct Connection {
    stream: Stream,
    output: BytesMut,
    input: BytesMut,
    /// The decoder starts a frame anew each time, so it is called only once the scanner has seen the frame's end.
    scanner: Scanner,
    scanned: usize,
    /// The name of the command that was sent last, for errors.
    command: String,
}

impl Connection {
    /// Connects without TLS and without logging in.
    pub async fn open(address: &Address) -> Result<Self, DialError> {
        let stream = dial::connect(&Access::default(), address, None).await;
        stream.map(Self::new).map_err(|error| DialError::new(address, error))
    }

    pub(super) fn new(stream: Stream) -> Self {
        let (output, input) = Default::default();
        Self { stream, output, input, scanner: Scanner::default(), scanned: 0, command: String::new() }
    }

    pub(super) fn into_stream(self) -> Stream {
        self.stream
    }

    pub async fn call(&mut self, args: &[impl AsRef<[u8]>]) -> Result<Frame, CallError> {
        self.send(args).await?;
        self.receive().await
    }

    pub async fn send(&mut self, args: &[impl AsRef<[u8]>]) -> Result<(), CallError> {
        self.queue(args)?;
        self.flush().await
    }

    /// Adds a command to those that the next `flush` sends together.
    pub(super) fn queue(&mut self, args: &[impl AsRef<[u8]>]) -> Result<(), CallError> {
        self.command = String::from_utf8_lossy(args.first().map_or(&[], AsRef::as_ref)).into_owned();
        let args: Vec<_> = args.iter().map(|arg| BorrowedFrame::BulkString(arg.as_ref())).collect();
        let encoded = extend_encode_borrowed(&mut self.output, &BorrowedFrame::Array(&args), false);
        encoded.map(drop).map_err(|error| self.lost(error))
    }

    pub(super) async fn flush(&mut self) -> Result<(), CallError> {
        let (mut io, output) = (self.stream.io(), &mut self.output);
        let sending = async {
            AsyncWriteExt::write_all_buf(&mut io, output).await?;
            io.flush().await
        };
        sending.await.map_err(|error: io::Error| self.lost(error))
    }

    /// The next RESP2 reply or message. An error reply becomes [`CallError::Refused`].
    pub async fn receive(&mut self) -> Result<Frame, CallError> {
        decode(&self.receive_bytes().await?)
    }

    /// The next frame as it came, in either version of the protocol.
    pub async fn receive_bytes(&mut self) -> Result<Bytes, CallError> {
        loop {
            let scanned = self.scanner.scan(&self.input[self.scanned..], 1);
            self.scanned += scanned.bytes;
            if scanned.frames == 1 {
                return Ok(self.input.split_to(std::mem::take(&mut self.scanned)).freeze());
            }
            self.read().await?;
        }
    }

    /// The next line without its end, cut to `limit` bytes. The rest of a longer line is never held.
    pub(super) async fn receive_line(&mut self, limit: usize) -> Result<Bytes, CallError> {
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.input[self.scanned..]) {
                let end = std::mem::take(&mut self.scanned) + end;
                let mut line = self.input.split_to(end);
                self.input.advance(1);
                line.truncate(line.strip_suffix(b"\r").unwrap_or(&line).len().min(limit));
                return Ok(line.freeze());
            }
            self.input.truncate(limit);
            self.scanned = self.input.len();
            self.read().await?;
        }
    }

    async fn read(&mut self) -> Result<(), CallError> {
        self.input.reserve(READ_SIZE);
        match self.stream.io().read_buf(&mut self.input).await {
            Ok(0) => Err(self.lost("the server closed it")),
            Ok(_) => Ok(()),
            // Under TLS 1.3 a refused client certificate shows only here, after the handshake.
            Err(error) => Err(self.lost(TlsError::reword(error))),
        }
    }

    fn lost(&self, cause: impl Display) -> CallError {
        CallError::lost(&self.command, cause)
    }
}

/// Decodes one whole RESP2 frame. An error reply, which is the same in RESP3, becomes [`CallError::Refused`].
pub fn decode(frame: &Bytes) -> Result<Frame, CallError> {
    match decode_bytes(frame) {
        Ok(Some((Frame::Error(text), _))) => {
            let (code, detail) = text.split_once(' ').unwrap_or((&text, ""));
            Err(CallError::refused(code, detail))
        }
        Ok(Some((frame, _))) => Ok(frame),
        Ok(None) | Err(_) => Err(CallError::Malformed),
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::net::UnixStream;

    use super::*;

    fn pair() -> (Connection, UnixStream) {
        let (ours, theirs) = UnixStream::pair().unwrap();
        (Connection::new(Stream::Unix(ours)), theirs)
    }

    #[tokio::test]
    async fn a_reply_in_pieces_survives_a_cancelled_wait_and_a_close_names_the_command() {
        let (mut connection, mut server) = pair();
        connection.send(&["GET", "k"]).await.unwrap();
        server.write_all(b"+OK\r\n$5\r\nva").await.unwrap();
        assert_eq!(connection.receive().await.unwrap(), Frame::SimpleString("OK".into()));
        assert!(connection.receive().now_or_never().is_none());
        server.write_all(b"lue\r\n-ERR unknown command 'AUTH', with args secret\r\n").await.unwrap();
        server.shutdown().await.unwrap();
        assert_eq!(connection.receive().await.unwrap(), Frame::BulkString("value".into()));
        for expected in [
            "Redis answered ERR unknown command 'AUTH'",
            "the connection to Redis was lost during GET: the server closed it",
        ] {
            assert_eq!(connection.receive().await.unwrap_err().to_string(), expected);
        }
    }

    #[tokio::test]
    async fn a_long_line_is_cut_without_being_held() {
        let (mut connection, mut server) = pair();
        let lines = [&b"+short\r\n+"[..], &vec![b'x'; 1 << 20], b"\r\n+next\r\n"].concat();
        tokio::spawn(async move { server.write_all(&lines).await });
        for expected in ["+short", "+xxxxxxx", "+next"] {
            assert_eq!(connection.receive_line(8).await.unwrap(), expected);
            assert!(connection.input.capacity() < 1 << 16);
        }
    }
}
