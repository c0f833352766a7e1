//! Brings a new connection into the state of a client's own, before it carries any request.

use std::io;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{DialError, Node, Socket, Stream};
use crate::resp::{encode, frame};

/// All that decides how Redis answers a data command. It has no `Debug`: it holds a client's password.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    /// `None` is the default user.
    pub user: Option<Arc<[u8]>>,
    pub password: Option<Arc<[u8]>>,
    pub db: u32,
    pub resp3: bool,
}

/// Commands that must all succeed, and then some whose replies the caller judges.
#[derive(Default)]
pub struct Login {
    requests: Vec<u8>,
    required: usize,
    questions: usize,
}

pub struct Opened {
    pub socket: Socket,
    /// The replies to the questions.
    pub answers: Vec<Vec<u8>>,
}

impl Login {
    pub fn of(identity: &Identity) -> Self {
        let mut login = Self::default();
        match (&identity.user, &identity.password) {
            (Some(user), Some(password)) => login.require(&[b"AUTH", user, password]),
            (None, Some(password)) => login.require(&[b"AUTH", b"default", password]),
            (_, None) => {}
        }
        if identity.resp3 {
            login.require(&[b"HELLO", b"3"]);
        }
        if identity.db != 0 {
            login.require(&[b"SELECT", identity.db.to_string().as_bytes()]);
        }
        login
    }

    pub fn require(&mut self, args: &[&[u8]]) {
        encode::command(&mut self.requests, args);
        self.required += 1;
    }

    /// Comes after every `require`.
    pub fn ask(&mut self, args: &[&[u8]]) {
        encode::command(&mut self.requests, args);
        self.questions += 1;
    }

    pub async fn open(self, node: &Node) -> Result<Opened, DialError> {
        let failed = |cause: &dyn std::fmt::Display| DialError::new(&node.address, cause);
        let mut stream = node.dialer.dial(&node.address).await?;
        let replies = tokio::time::timeout(node.dialer.timeout, self.exchange(&mut stream)).await;
        let mut replies = replies.map_err(|error| failed(&error))?.map_err(|error| failed(&error))?;
        let answers = replies.split_off(self.required);
        if let Some(refusal) = replies.iter().find(|reply| frame::is_error(reply)) {
            // Only the code: the text of an error may quote the arguments.
            let code = refusal[1..].split(u8::is_ascii_whitespace).next().unwrap_or_default();
            return Err(failed(&format_args!(
                "it answered {} to this client's handshake",
                code.escape_ascii()
            )));
        }
        Ok(Opened { socket: Socket::new(stream).map_err(|error| failed(&error))?, answers })
    }

    async fn exchange(&self, stream: &mut Stream) -> io::Result<Vec<Vec<u8>>> {
        let (io, mut input) = (stream.io(), Vec::new());
        io.write_all(&self.requests).await?;
        io.flush().await?;
        while frame::split(&input).count() < self.required + self.questions {
            if io.read_buf(&mut input).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(frame::split(&input).map(<[u8]>::to_vec).collect())
    }
}
