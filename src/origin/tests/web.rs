//! An HTTP origin that answers in wire bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::Rig;

type Answer = dyn Fn(&str) -> Vec<u8> + Send + Sync;

#[derive(Clone)]
pub struct Web {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
    /// Answers are held back while this is false.
    pub gate: watch::Sender<bool>,
    answer: Arc<Answer>,
    /// A connection from an earlier epoch is closed when its next request comes.
    epoch: Arc<AtomicUsize>,
}

pub fn reply(status: u16, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

impl Web {
    /// `answer` gets a request's target. An empty answer hangs up.
    pub async fn start<A: Into<Vec<u8>>>(answer: impl Fn(&str) -> A + Send + Sync + 'static) -> Self {
        Self::start_with(None, answer).await
    }

    pub async fn start_with<A: Into<Vec<u8>>>(
        tls: Option<rustls::ServerConfig>,
        answer: impl Fn(&str) -> A + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url =
            format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let answer = Arc::new(move |target: &str| answer(target).into());
        let web = Self {
            url,
            requests: Arc::default(),
            gate: watch::Sender::new(true),
            answer,
            epoch: Arc::default(),
        };
        let (server, tls) = (web.clone(), tls.map(|config| TlsAcceptor::from(Arc::new(config))));
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let (server, tls) = (server.clone(), tls.clone());
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => server.serve(tls.accept(socket).await?).await,
                        None => server.serve(socket).await,
                    }
                });
            }
        });
        web
    }

    /// Loads `k:NAME` from `/NAME`.
    pub fn rig(&self) -> Rig {
        Rig::new(&self.url, "k:<name>", "path = '/<name>'")
    }

    /// Kills the open connections without telling the client, as a NAT or a restarted host does.
    pub fn forget_connections(&self) {
        self.epoch.fetch_add(1, Relaxed);
    }

    /// Each with its head and body.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().clone()
    }

    pub fn targets(&self) -> Vec<String> {
        self.requests().iter().map(|request| target(request).to_owned()).collect()
    }

    async fn serve(&self, socket: impl AsyncRead + AsyncWrite + Unpin) -> std::io::Result<()> {
        let (mut socket, epoch) = (BufReader::new(socket), self.epoch.load(Relaxed));
        loop {
            let mut request = String::new();
            while !request.ends_with("\r\n\r\n") {
                if socket.read_line(&mut request).await? == 0 {
                    return Ok(());
                }
            }
            let length = request.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            (&mut socket).take(length.unwrap_or(0)).read_to_string(&mut request).await?;
            let answer = (self.answer)(target(&request));
            self.requests.lock().push(request);
            self.gate.subscribe().wait_for(|open| *open).await.unwrap();
            if answer.is_empty() || epoch < self.epoch.load(Relaxed) {
                return Ok(());
            }
            socket.write_all(&answer).await?;
            socket.flush().await?;
        }
    }
}

fn target(request: &str) -> &str {
    request.split(' ').nth(1).unwrap()
}
