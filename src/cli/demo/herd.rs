//! Many ordinary Redis clients, each on its own connection.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::JoinSet;

use crate::cli::Failure;
use crate::config::Address;
use crate::upstream::{Connection, Frame};

/// Within the smallest listen backlog that systems have.
const CONNECTING: usize = 64;

pub struct Client(Connection);

impl Client {
    /// Returns once Redis has answered on it, so that connecting is no part of what is measured.
    pub async fn connect(address: SocketAddr) -> Result<Self, Failure> {
        let address = Address::Tcp { host: address.ip().to_string(), port: address.port() };
        let mut client = Self(Connection::open(&address).await?);
        client.call(&["PING"]).await?;
        Ok(client)
    }

    /// The reply, if it is a value.
    pub async fn call(&mut self, args: &[&str]) -> Result<Option<String>, Failure> {
        Ok(match self.0.call(args).await? {
            Frame::BulkString(value) => Some(String::from_utf8_lossy(&value).into_owned()),
            _ => None,
        })
    }
}

pub struct Herd(Vec<Client>);

impl Herd {
    /// Spreads the clients evenly over the addresses.
    pub async fn connect(addresses: &[SocketAddr], size: usize) -> Result<Self, Failure> {
        let clients = stream::iter(addresses.iter().copied().cycle().take(size)).map(Client::connect);
        Ok(Self(clients.buffered(CONNECTING).try_collect().await?))
    }

    /// Runs `work` for all clients at once. It returns its client, so that no connection closes, and slows the
    /// others, before all are done.
    pub async fn run<T, F>(self, work: impl Fn(Client) -> F) -> Result<Vec<T>, Failure>
    where
        T: Send + 'static,
        F: Future<Output = Result<(Client, T), Failure>> + Send + 'static,
    {
        let mut tasks: JoinSet<_> = self.0.into_iter().map(work).collect();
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
