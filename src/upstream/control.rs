//! A RESP3 connection that passes pushes to a callback.

use std::sync::Arc;

use bb8_redis::redis::aio::MultiplexedConnection;
use bb8_redis::redis::{
    self, AsyncConnectionConfig, Cmd, FromRedisValue, PushInfo, RedisConnectionInfo, Value,
};
use tokio::sync::watch;

use super::{CallError, Node};

pub enum Protocol {
    Resp2 { db: u32 },
    Pushes(Arc<dyn Fn(PushInfo) + Send + Sync>),
}

#[derive(Clone)]
pub struct Control {
    connection: MultiplexedConnection,
    broken: watch::Sender<bool>,
}

impl Control {
    pub async fn open(node: &Node, protocol: Protocol) -> Result<Self, CallError> {
        let mut info = RedisConnectionInfo::default().set_skip_set_lib_name();
        let mut config =
            AsyncConnectionConfig::new().set_response_timeout(Some(super::multiplexed::REPLY_TIMEOUT));
        let db = match protocol {
            Protocol::Resp2 { db } => db,
            Protocol::Pushes(receive) => {
                info = info.set_protocol(redis::ProtocolVersion::RESP3);
                config = config.set_push_sender(move |push| {
                    receive(push);
                    Ok::<(), ()>(())
                });
                0
            }
        };
        let stream = node.endpoint().connect_as_proxy(db).await?.into_stream().into_io();
        let opened = MultiplexedConnection::new_with_config(&info, stream, config).await;
        let (connection, driver) = opened.map_err(|error| CallError::lost("HELLO", error))?;
        let control = Self { connection, broken: watch::Sender::new(false) };
        let (broken, mut given_up) = (control.broken.clone(), control.broken.subscribe());
        tokio::spawn(async move {
            tokio::select! {
                () = driver => {}
                _ = given_up.changed() => {}
            }
            broken.send_replace(true);
        });
        Ok(control)
    }

    pub async fn call<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, CallError> {
        match self.connection.clone().send_packed_command(command).await {
            Ok(Value::ServerError(error)) => {
                Err(CallError::refused(error.code(), error.details().unwrap_or_default()))
            }
            Ok(value) => T::from_redis_value(value).map_err(|_| CallError::Malformed),
            Err(error) => Err(CallError::lost("a command", error)),
        }
    }

    pub fn close(&self) {
        self.broken.send_replace(true);
    }

    pub async fn closed(&self) {
        let _ = self.broken.subscribe().wait_for(|broken| *broken).await;
    }
}
