//! One listening socket, TCP or Unix.

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixStream};

use crate::config::Listen;
use crate::upstream::Stream;

/// This leaves room for a whole herd that connects at once. The kernel cuts it to `somaxconn`.
const BACKLOG: u32 = 8192;

pub struct Listener {
    address: Listen,
    socket: Listening,
}

enum Listening {
    Tcp(TcpListener),
    Unix(UnixListener),
}

impl Listener {
    pub async fn bind(listen: &Listen) -> io::Result<Self> {
        match listen {
            Listen::Tcp(address) => {
                let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
                socket.set_reuseaddr(true)?;
                socket.bind(*address)?;
                let socket = socket.listen(BACKLOG)?;
                Ok(Self { address: Listen::Tcp(socket.local_addr()?), socket: Listening::Tcp(socket) })
            }
            Listen::Unix(path) => {
                if is_abandoned(path).await {
                    std::fs::remove_file(path)?;
                }
                Ok(Self { address: listen.clone(), socket: Listening::Unix(UnixListener::bind(path)?) })
            }
        }
    }

    /// The address that was bound, with the port that the system chose in place of 0.
    pub fn address(&self) -> &Listen {
        &self.address
    }

    pub async fn accept(&self) -> io::Result<Stream> {
        match &self.socket {
            Listening::Tcp(socket) => socket.accept().await.map(|(stream, _)| Stream::Tcp(stream)),
            Listening::Unix(socket) => socket.accept().await.map(|(stream, _)| Stream::Unix(stream)),
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Listen::Unix(path) = &self.address {
            let _ = std::fs::remove_file(path);
        }
    }
}

/// Whether this is a socket that a killed process left behind. Any other file belongs to someone, and must stay.
async fn is_abandoned(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path)
            .await
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}
