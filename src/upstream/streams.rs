//! Connections on which Redis sends the proxy messages unasked. Each is read only as fast as its owner takes them.

use bytes::Bytes;
use tokio::time::timeout;

use super::connection::{Connection, Frame};
use super::error::CallError;
use super::multiplexed::REPLY_TIMEOUT;
use super::node::Node;

/// A line of MONITOR holds a command's whole value. The command's name and keys come well within this.
const MONITOR_LINE_LIMIT: usize = 64 * 1024;

pub struct Subscription(Connection);

impl Subscription {
    /// Returns once Redis has confirmed the subscription, so no later message is missed.
    pub async fn open(node: &Node, channels: &[impl AsRef<str>]) -> Result<Self, CallError> {
        let command: Vec<&str> =
            ["SUBSCRIBE"].into_iter().chain(channels.iter().map(AsRef::as_ref)).collect();
        start(node, &command).await.map(Self)
    }

    /// The text of the next message. Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> Result<Bytes, CallError> {
        loop {
            if let Frame::Array(parts) = self.0.receive().await?
                && let [Frame::BulkString(kind), _, Frame::BulkString(text)] = &parts[..]
                && kind == "message"
            {
                return Ok(text.clone());
            }
        }
    }
}

pub struct Monitor(Connection);

impl Monitor {
    pub async fn open(node: &Node) -> Result<Self, CallError> {
        start(node, &["MONITOR"]).await.map(Self)
    }

    /// The first 64 KiB of the next line, without its `+`. Nothing is lost if this is cancelled.
    pub async fn next(&mut self) -> Result<Bytes, CallError> {
        let line = self.0.receive_line(MONITOR_LINE_LIMIT).await?;
        if line.starts_with(b"+") { Ok(line.slice(1..)) } else { Err(CallError::Malformed) }
    }
}

async fn start(node: &Node, command: &[&str]) -> Result<Connection, CallError> {
    let mut connection = node.connect().await?;
    timeout(REPLY_TIMEOUT, connection.call(command)).await.unwrap_or(Err(CallError::Silent))?;
    Ok(connection)
}
