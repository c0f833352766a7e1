//! Brings a new connection into the state that a client has set up, before it carries any request.

use std::sync::Arc;

use tokio::time::timeout;

use super::connection::{Connection, decode};
use super::endpoint::Endpoint;
use super::error::{CallError, DialError};
use super::node::Node;
use super::socket::Socket;
use crate::resp::frame;

/// All that decides how Redis answers a data command. It has no `Debug`, because it holds a client's password.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    /// `None` is the default user.
    pub user: Option<Arc<[u8]>>,
    pub password: Option<Arc<[u8]>>,
    pub db: u32,
    pub resp3: bool,
}

/// Commands that must all succeed, followed by questions whose replies the caller judges.
#[derive(Default)]
pub struct Login {
    commands: Vec<Vec<Vec<u8>>>,
    required: usize,
}

pub struct Opened {
    pub socket: Socket,
    /// The replies to the questions, as Redis sent them.
    pub answers: Vec<Vec<u8>>,
}

impl Login {
    pub fn of(identity: &Identity) -> Self {
        let mut login = Self::default();
        if let Some(password) = &identity.password {
            login.require(&[b"AUTH", identity.user.as_deref().unwrap_or(b"default"), password]);
        }
        if identity.resp3 {
            login.require(&[b"HELLO", b"3"]);
        }
        if identity.db != 0 {
            login.require(&[b"SELECT", identity.db.to_string().as_bytes()]);
        }
        login
    }

    /// Adds a command that must succeed. It is sent before all questions.
    pub fn require(&mut self, args: &[&[u8]]) {
        self.commands.insert(self.required, args.iter().map(|arg| arg.to_vec()).collect());
        self.required += 1;
    }

    pub fn ask(&mut self, args: &[&[u8]]) {
        self.commands.push(args.iter().map(|arg| arg.to_vec()).collect());
    }

    /// The arguments of each command, in the order in which they are sent.
    #[cfg(test)]
    pub fn commands(&self) -> Vec<Vec<Vec<u8>>> {
        self.commands.clone()
    }

    /// How many of the first commands must succeed.
    #[cfg(test)]
    pub fn required(&self) -> usize {
        self.required
    }

    /// The connection starts as the default user's, never as the proxy's own.
    pub async fn open(self, node: &Node) -> Result<Opened, DialError> {
        let endpoint = node.endpoint();
        let opening = async {
            let mut connection = endpoint.connect_anonymously().await?;
            let answers =
                timeout(endpoint.dialer().timeout(), self.exchange(endpoint, &mut connection)).await;
            Ok((answers.unwrap_or(Err(CallError::Silent))?, connection))
        };
        let (answers, connection) = opening.await.map_err(|error| match error {
            CallError::Unreachable(error) => error,
            CallError::Refused { code, .. } => DialError::login_refused(node.address(), code),
            error => DialError::new(node.address(), error),
        })?;
        let socket = Socket::new(connection.into_stream());
        Ok(Opened { socket: socket.map_err(|error| DialError::new(node.address(), error))?, answers })
    }

    async fn exchange(
        &self,
        endpoint: &Endpoint,
        connection: &mut Connection,
    ) -> Result<Vec<Vec<u8>>, CallError> {
        self.commands.iter().try_for_each(|command| connection.queue(command))?;
        connection.flush().await?;
        let mut answers = Vec::new();
        for index in 0..self.commands.len() {
            let reply = endpoint.receive(connection).await?;
            if index >= self.required {
                answers.push(reply.into());
            } else if frame::is_error(&reply) {
                decode(&reply)?;
            }
        }
        Ok(answers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn required_commands_go_before_questions() {
        let identity = Identity { user: None, password: Some(b"secret"[..].into()), db: 2, resp3: true };
        let mut login = Login::of(&identity);
        login.ask(&[b"PING"]);
        login.require(&[b"READONLY"]);
        let lines: Vec<_> = login.commands().iter().map(|args| args.join(&b' ')).collect();
        assert_eq!(lines.join(&b';'), b"AUTH default secret;HELLO 3;SELECT 2;READONLY;PING");
        assert_eq!(login.required(), 4);
    }
}
