//! Keeps a proxy's shared connections in use. A client that is alone stays on its own.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};

use super::{Client, Proxy, Redis, eventually, millis};

/// Two clients that take turns until this is dropped. They need a proxy with one worker.
pub struct Crowd(Option<(mpsc::Sender<()>, JoinHandle<()>)>);

impl Crowd {
    pub fn gather(proxy: &Proxy) -> Self {
        Self::of([proxy.client(), proxy.client()])
    }

    pub fn of(mut clients: [Client; 2]) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(millis(10)) == Err(RecvTimeoutError::Timeout) {
                clients.iter_mut().for_each(|client| drop(client.try_call("EXISTS crowd")));
            }
        });
        Self(Some((stop, thread)))
    }

    /// Returns the client once Redis sees its data commands come by another connection than its own.
    #[track_caller]
    pub fn admit(&self, redis: &Redis, mut client: Client) -> Client {
        eventually("the client shares a connection", || !uses_own_connection(redis, &mut client));
        client
    }
}

/// Whether the client's next data command takes its own connection.
pub fn uses_own_connection(redis: &Redis, client: &mut Client) -> bool {
    let id = client.call("CLIENT ID").int();
    client.call("STRLEN crowd").int();
    redis.call(format!("CLIENT LIST ID {id}")).text().contains("cmd=strlen")
}

impl Drop for Crowd {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
