//! Accepts clients and deals them out to the workers.

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use crate::config::{self, Listen, TlsError};
use crate::session::{Newcomer, Shared, WorkerHandle};
use crate::upstream::{Buffer, Socket, Stream, tune};

/// Room for a whole herd that connects at once. The kernel cuts it to `somaxconn`.
const BACKLOG: u32 = 8192;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Out of files, `accept` fails at once each time; this keeps that from filling a core.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Whether a listener's clients may be served only by a Redis that asks for a password.
pub fn is_guarded(listen: &Listen, settings: &config::Server) -> bool {
    let certified = settings.tls.as_ref().is_some_and(|tls| tls.client_ca_file.is_some());
    let remote = matches!(listen, Listen::Tcp(address) if !address.ip().to_canonical().is_loopback());
    remote && !certified && !settings.allow_unprotected
}

/// What all listeners share.
pub struct Door {
    shared: Arc<Shared>,
    workers: Arc<[WorkerHandle]>,
    next: AtomicUsize,
    places: Arc<Semaphore>,
    tls: Option<TlsAcceptor>,
}

impl Door {
    pub fn new(shared: Arc<Shared>, workers: Arc<[WorkerHandle]>) -> Result<Self, TlsError> {
        let tls =
            shared.server.tls.as_ref().map(|tls| tls.build()).transpose()?.map(|tls| Arc::new(tls).into());
        let places = Arc::new(Semaphore::new(shared.server.limits.max_clients.min(Semaphore::MAX_PERMITS)));
        Ok(Self { shared, workers, next: AtomicUsize::new(0), places, tls })
    }

    fn receive(self: &Arc<Self>, stream: Stream, guarded: bool) -> io::Result<()> {
        let Ok(permit) = self.places.clone().try_acquire_owned() else {
            self.shared.metrics.clients_refused.inc();
            let mut refusal = Buffer::default();
            refusal.push(b"-ERR max number of clients reached\r\n");
            return Socket::new(stream)?.flush(&mut refusal);
        };
        if let Stream::Tcp(stream) = &stream {
            tune(stream)?;
        }
        match (stream, self.tls.clone()) {
            (Stream::Tcp(stream), Some(tls)) => {
                let door = self.clone();
                tokio::spawn(async move {
                    let stream = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream))
                        .await
                        .map_err(io::Error::from)
                        .flatten();
                    let passed = stream
                        .and_then(|stream| door.pass(Stream::Tls(Box::new(stream.into())), guarded, permit));
                    // A probe that only connects is not worth a warning.
                    if let Some(error) =
                        passed.err().filter(|error| error.kind() != io::ErrorKind::UnexpectedEof)
                    {
                        warn!("a client's TLS handshake failed: {error}");
                    }
                });
                Ok(())
            }
            (stream, _) => self.pass(stream, guarded, permit),
        }
    }

    fn pass(&self, stream: Stream, guarded: bool, permit: OwnedSemaphorePermit) -> io::Result<()> {
        let worker = &self.workers[self.next.fetch_add(1, Ordering::Relaxed) % self.workers.len()];
        worker.serve(Newcomer { socket: Socket::new(stream)?, guarded, permit });
        self.shared.metrics.clients_accepted.inc();
        Ok(())
    }
}

pub struct Listener {
    pub address: Listen,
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

    pub async fn accept(self, door: Arc<Door>) {
        let guarded = is_guarded(&self.address, &door.shared.server);
        loop {
            let stream = match &self.socket {
                Listening::Tcp(socket) => socket.accept().await.map(|(stream, _)| Stream::Tcp(stream)),
                Listening::Unix(socket) => socket.accept().await.map(|(stream, _)| Stream::Unix(stream)),
            };
            match stream {
                // Only a client that has left already makes this fail.
                Ok(stream) => drop(door.receive(stream, guarded)),
                Err(error) => {
                    warn!("cannot accept a client on {}: {error}", self.address);
                    sleep(ACCEPT_PAUSE).await;
                }
            }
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

/// A socket that a killed process left behind. Any other file is someone's, and stays.
async fn is_abandoned(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket())
        && UnixStream::connect(path)
            .await
            .is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}
