//! Accepts clients up to the limit, completes their TLS handshakes, and hands them to the workers in turn.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

use super::listener::Listener;
use crate::config::{self, Listen, ListenerTls, TlsError};
use crate::upstream::{Buffer, Socket, Stream, tune};
use crate::worker::{Newcomer, Shared, WorkerHandle};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// When the process is out of files, `accept` fails at once each time. This pause keeps that from filling a core.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Whether a listener's clients may be served only by a Redis that asks for a password.
pub fn needs_password(listen: &Listen, settings: &config::Server) -> bool {
    let remote = matches!(listen, Listen::Tcp(address) if !address.ip().to_canonical().is_loopback());
    remote && !settings.tls.as_ref().is_some_and(checks_clients) && !settings.allow_unprotected
}

fn checks_clients(tls: &ListenerTls) -> bool {
    tls.client_ca_file.is_some()
}

/// One serves all listeners, so that they share the limit on clients.
pub struct Acceptor {
    shared: Arc<Shared>,
    workers: Arc<[WorkerHandle]>,
    next_worker: AtomicUsize,
    free_places: Arc<Semaphore>,
    tls: RwLock<Option<TlsAcceptor>>,
}

impl Acceptor {
    pub fn new(shared: Arc<Shared>, workers: Arc<[WorkerHandle]>) -> Result<Arc<Self>, TlsError> {
        let free_places =
            Arc::new(Semaphore::new(shared.server.limits.max_clients.min(Semaphore::MAX_PERMITS)));
        let acceptor =
            Self { shared, workers, next_worker: AtomicUsize::new(0), free_places, tls: RwLock::default() };
        acceptor.update_certificates(acceptor.shared.server.tls.as_ref())?;
        Ok(Arc::new(acceptor))
    }

    /// Reads the certificates that new clients will meet. A reload cannot turn TLS or the check of clients'
    /// certificates on or off, because what the listeners may expose was decided by them at the start.
    pub fn update_certificates(&self, tls: Option<&ListenerTls>) -> Result<(), TlsError> {
        if let Some((old, new)) = self.shared.server.tls.as_ref().zip(tls)
            && checks_clients(old) == checks_clients(new)
        {
            let acceptor = Arc::new(new.build()?).into();
            *self.tls.write() = Some(acceptor);
        }
        Ok(())
    }

    pub async fn run(self: Arc<Self>, listener: Listener) {
        let needs_password = needs_password(listener.address(), &self.shared.server);
        loop {
            match listener.accept().await {
                Ok(stream) => {
                    if let Err(error) = self.admit(stream, needs_password) {
                        debug!("a client left as it was accepted: {error}");
                    }
                }
                Err(error) => {
                    warn!("cannot accept a client on {}: {error}", listener.address());
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    fn admit(self: &Arc<Self>, stream: Stream, needs_password: bool) -> io::Result<()> {
        let Ok(permit) = self.free_places.clone().try_acquire_owned() else {
            self.shared.metrics.clients_refused.inc();
            let mut refusal = Buffer::default();
            refusal.push(b"-ERR max number of clients reached\r\n");
            return Socket::new(stream)?.flush(&mut refusal);
        };
        if let Stream::Tcp(stream) = &stream {
            tune(stream)?;
        }
        let tls = self.tls.read().clone();
        let (stream, tls) = match (stream, tls) {
            (Stream::Tcp(stream), Some(tls)) => (stream, tls),
            (stream, _) => return self.hand_over(stream, needs_password, permit),
        };
        let acceptor = self.clone();
        tokio::spawn(async move {
            match handshake(tls, stream).await.and_then(|it| acceptor.hand_over(it, needs_password, permit)) {
                // A health check that only connects is not worth a warning.
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                    warn!("a client's TLS handshake failed: {error}");
                }
                _ => {}
            }
        });
        Ok(())
    }

    fn hand_over(
        &self,
        stream: Stream,
        needs_password: bool,
        permit: OwnedSemaphorePermit,
    ) -> io::Result<()> {
        let worker = &self.workers[self.next_worker.fetch_add(1, Ordering::Relaxed) % self.workers.len()];
        worker.serve(Newcomer { socket: Socket::new(stream)?, needs_password, permit });
        self.shared.metrics.clients_accepted.inc();
        Ok(())
    }
}

async fn handshake(tls: TlsAcceptor, stream: TcpStream) -> io::Result<Stream> {
    let stream = timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await??;
    Ok(Stream::Tls(Box::new(stream.into())))
}
