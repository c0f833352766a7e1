//! Many ordinary Redis clients, each on its own connection.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

use crate::cli::Failure;
use crate::cli::output::printable;
use crate::resp::{encode, frame};

/// Within the smallest listen backlog that systems have.
const CONNECTING: usize = 64;

pub struct Client(TcpStream);

impl Client {
    /// Returns once Redis has answered on it, so that connecting is no part of what is measured.
    pub async fn connect(address: SocketAddr) -> Result<Self, Failure> {
        let stream = TcpStream::connect(address).await;
        let mut client = Self(stream.map_err(|cause| format!("cannot connect to {address}: {cause}"))?);
        client.0.set_nodelay(true)?;
        client.call(&["PING"]).await?;
        Ok(client)
    }

    /// The reply, if it is a value.
    pub async fn call(&mut self, args: &[&str]) -> Result<Option<String>, Failure> {
        let (mut request, mut reply) = (Vec::new(), Vec::new());
        encode::command(&mut request, &args.iter().map(|arg| arg.as_bytes()).collect::<Vec<_>>());
        self.0.write_all(&request).await?;
        while frame::split(&reply).next().is_none() {
            if self.0.read_buf(&mut reply).await? == 0 {
                return Err(format!("the connection closed during {}", args[0]).into());
            }
        }
        if frame::is_error(&reply) {
            return Err(format!("{} got {}", args[0], printable(reply.trim_ascii_end())).into());
        }
        Ok(frame::bulk(&reply).map(|value| String::from_utf8_lossy(value).into_owned()))
    }
}

pub struct Herd(Vec<Client>);

impl Herd {
    /// Spreads the clients evenly over the addresses.
    pub async fn connect(addresses: &[SocketAddr], size: usize) -> Result<Self, Failure> {
        let clients = stream::iter(addresses.iter().copied().cycle().take(size)).map(Client::connect);
        Ok(Self(clients.buffered(CONNECTING).try_collect().await?))
    }

    /// Lets them all go at once. Each gives its client back, so that no one's closing slows the others.
    pub async fn run<T, F>(self, errand: impl Fn(Client) -> F) -> Result<Vec<T>, Failure>
    where
        T: Send + 'static,
        F: Future<Output = Result<(Client, T), Failure>> + Send + 'static,
    {
        let mut tasks: JoinSet<_> = self.0.into_iter().map(errand).collect();
        let mut done = Vec::new();
        while let Some(result) = tasks.join_next().await {
            done.push(result??);
        }
        Ok(done.into_iter().map(|(_, result)| result).collect())
    }
}

/// How long reads took, from the shortest to the longest.
pub struct Latencies(Vec<Duration>);

impl Latencies {
    pub fn new(mut times: Vec<Duration>) -> Self {
        times.sort();
        Self(times)
    }

    pub fn percentile(&self, percent: usize) -> Duration {
        self.0.get((self.0.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default()
    }
}
