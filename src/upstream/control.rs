//! One multiplexed connection for the proxy's own commands.

use std::sync::Arc;
use std::time::Duration;

use bb8_redis::redis::aio::MultiplexedConnection;
use bb8_redis::redis::{
    self, AsyncConnectionConfig, Cmd, FromRedisValue, PushInfo, RedisConnectionInfo, Value,
};
use tokio::sync::watch;

use super::{DialError, Node};

/// Long enough to sit out a fork or a slow script of someone else's; Redis itself answers BUSY after 5 s.
const REPLY_TIMEOUT: Duration = Duration::from_secs(6);

#[derive(Debug, Clone, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Unreachable(#[from] DialError),
    #[error("the connection to Redis was lost")]
    Lost,
    #[error("Redis did not answer in time")]
    Silent,
    #[error("Redis answered {code} {detail}")]
    Refused { code: String, detail: String },
    #[error("Redis gave a reply of an unexpected form")]
    Malformed,
    #[error("{0}")]
    NoPrimary(String),
}

impl CallError {
    /// The first word of Redis's error reply; empty if there was none.
    pub fn code(&self) -> &str {
        if let Self::Refused { code, .. } = self { code } else { "" }
    }

    /// Whether Redis's error has this code, or, as Redis 6 reports a script's errors, quotes it.
    pub fn is(&self, wanted: &str) -> bool {
        matches!(self, Self::Refused { code, detail } if code == wanted || detail.contains(wanted))
    }

    /// Whether Redis takes writes from no one for now.
    pub fn is_write_ban(&self) -> bool {
        ["READONLY", "MISCONF", "NOREPLICAS"].iter().any(|code| self.is(code))
    }

    /// Whether the proxy's user is not let in, or may not run the command, or the command is turned off.
    pub fn is_denial(&self) -> bool {
        let Self::Refused { code, detail } = self else { return false };
        ["NOAUTH", "WRONGPASS", "NOPERM", "DENIED"].contains(&code.as_str())
            || ["unknown command", "unknown subcommand", "The user executing the script", "ACL failure"]
                .iter()
                .any(|text| detail.contains(text))
    }

    fn refused(error: &redis::ServerError) -> Self {
        // An unknown command's error quotes its arguments: a password or a value.
        let detail = error.details().unwrap_or_default().split(", with args").next().unwrap_or_default();
        Self::Refused { code: error.code().to_owned(), detail: detail.to_owned() }
    }
}

pub enum Protocol {
    Resp2 {
        db: u32,
    },
    /// RESP3, with a receiver for pushes.
    Pushes(Arc<dyn Fn(PushInfo) + Send + Sync>),
}

#[derive(Clone)]
pub struct Control {
    connection: MultiplexedConnection,
    broken: watch::Sender<bool>,
}

impl Control {
    pub async fn open(node: &Node, protocol: Protocol) -> Result<Self, CallError> {
        let stream = node.dialer.dial(&node.address).await?.into_io();
        let mut info = RedisConnectionInfo::default().set_skip_set_lib_name();
        let mut config = AsyncConnectionConfig::new().set_response_timeout(None);
        let mut setup = Vec::new();
        match protocol {
            Protocol::Resp2 { db } => {
                // Sent here rather than by the library, whose errors hide what Redis said.
                if let Some(credentials) = &node.credentials {
                    let user = credentials.username.as_deref().unwrap_or("default");
                    setup.push(redis::cmd("AUTH").arg(user).arg(credentials.password.expose()).take());
                }
                setup.extend((db != 0).then(|| redis::cmd("SELECT").arg(db).take()));
            }
            Protocol::Pushes(receive) => {
                info = info.set_protocol(redis::ProtocolVersion::RESP3);
                if let Some(credentials) = &node.credentials {
                    info = info.set_username(credentials.username.as_deref().unwrap_or("default"));
                    info = info.set_password(credentials.password.expose());
                }
                config = config.set_push_sender(move |push| {
                    receive(push);
                    Ok::<(), ()>(())
                });
            }
        }
        let opening = async {
            let opened = MultiplexedConnection::new_with_config(&info, stream, config).await;
            let (connection, driver) = opened.map_err(|error| DialError::new(&node.address, error))?;
            let control = Self { connection, broken: watch::Sender::new(false) };
            let (broken, mut given_up) = (control.broken.clone(), control.broken.subscribe());
            tokio::spawn(async move {
                tokio::select! {
                    () = driver => {}
                    _ = given_up.changed() => {}
                }
                broken.send_replace(true);
            });
            for command in &setup {
                control.call::<Value>(command).await?;
            }
            Ok(control)
        };
        tokio::time::timeout(node.dialer.timeout, opening).await.unwrap_or(Err(CallError::Silent))
    }

    pub async fn call<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, CallError> {
        self.judge(async { self.connection.clone().send_packed_command(command).await }).await
    }

    /// Runs `command` straight after ASKING, with no other caller's command between them.
    pub async fn call_asking<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, CallError> {
        let mut both = redis::pipe();
        both.cmd("ASKING").add_command(command.clone());
        self.judge(async {
            let mut replies = self.connection.clone().send_packed_commands(&both, 0, 2).await?;
            Ok(replies.swap_remove(usize::from(replies.first() == Some(&Value::Okay))))
        })
        .await
    }

    async fn judge<T: FromRedisValue>(
        &self,
        reply: impl Future<Output = redis::RedisResult<Value>>,
    ) -> Result<T, CallError> {
        let failure = match tokio::time::timeout(REPLY_TIMEOUT, reply).await {
            Ok(Ok(Value::ServerError(error))) => return Err(CallError::refused(&error)),
            Ok(Ok(value)) => return T::from_redis_value(value).map_err(|_| CallError::Malformed),
            Ok(Err(_)) => CallError::Lost,
            Err(_) => CallError::Silent,
        };
        self.close();
        Err(failure)
    }

    pub fn close(&self) {
        self.broken.send_replace(true);
    }

    pub fn is_broken(&self) -> bool {
        *self.broken.borrow()
    }

    pub async fn closed(&self) {
        // `self` holds a sender, so the wait cannot fail.
        let _ = self.broken.subscribe().wait_for(|broken| *broken).await;
    }
}
