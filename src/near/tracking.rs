//! A RESP3 connection on which one primary announces each change to the keys under some prefixes.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use redis_protocol::resp3::decode::complete::decode_bytes;
use redis_protocol::resp3::types::{BytesFrame, Resp3Frame};
use tokio::time::timeout;

use crate::resp::frame;
use crate::upstream::{CallError, Connection, Node, decode};

/// A server that has just accepted the login answers at once. This ends the wait for one that has frozen since.
const START_TIMEOUT: Duration = Duration::from_secs(6);

pub(super) enum Invalidation<'a> {
    Key(&'a [u8]),
    /// A database was flushed, or Redis sent something that is not understood.
    All,
}

/// A reply as it came, or the refusal that it was. After a refusal the connection is still in step.
type Reply = Result<Bytes, CallError>;

pub(super) struct Tracking(Connection);

impl Tracking {
    pub async fn start(node: &Node, prefixes: &[impl AsRef<[u8]>]) -> Result<Self, CallError> {
        let mut tracking = Self(node.connect().await?);
        let mut command: Vec<&[u8]> = vec![b"CLIENT", b"TRACKING", b"ON", b"BCAST"];
        command.extend(prefixes.iter().flat_map(|prefix| [b"PREFIX", prefix.as_ref()]));
        let starting = async {
            tracking.call(&["HELLO", "3"], &|_| {}).await??;
            tracking.call(&command, &|_| {}).await?
        };
        timeout(START_TIMEOUT, starting).await.unwrap_or(Err(CallError::Silent))?;
        Ok(tracking)
    }

    /// Runs a command, and applies the invalidations that arrive before its reply.
    pub async fn call(
        &mut self,
        command: &[impl AsRef<[u8]>],
        apply: &impl Fn(Invalidation<'_>),
    ) -> Result<Reply, CallError> {
        self.0.send(command).await?;
        let reply = self.next_reply(apply).await?;
        Ok(if frame::is_error(&reply) { decode(&reply).map(|_| reply) } else { Ok(reply) })
    }

    /// Applies invalidations until the connection fails. None is lost if this is cancelled.
    pub async fn listen(&mut self, apply: &impl Fn(Invalidation<'_>)) -> Result<Infallible, CallError> {
        self.next_reply(apply).await.and(Err(CallError::Malformed))
    }

    async fn next_reply(&mut self, apply: &impl Fn(Invalidation<'_>)) -> Result<Bytes, CallError> {
        loop {
            let bytes = self.0.receive_bytes().await?;
            if !bytes.starts_with(b">") {
                return Ok(bytes);
            }
            if let Ok(Some((BytesFrame::Push { data, .. }, _))) = decode_bytes(&bytes)
                && let [_, BytesFrame::Array { data: keys, .. }] = &data[..]
            {
                keys.iter()
                    .for_each(|key| apply(key.as_bytes().map_or(Invalidation::All, Invalidation::Key)));
            } else {
                apply(Invalidation::All);
            }
        }
    }
}

/// Tries whether a node lets the proxy's user track keys, as the near cache needs.
pub async fn check_tracking(node: &Node, prefix: &str) -> Result<(), CallError> {
    Tracking::start(node, &[prefix]).await.map(drop)
}
