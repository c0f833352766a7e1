//! A blocking Redis client that hides nothing. Plain methods fail the test on an I/O error; `try_` ones return it.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use socket2::Socket;

use super::{PATIENCE, Reply, array, bulk};

/// A command: a string, which is split at white space, or a list of arguments.
pub trait Words {
    fn encode(&self) -> Vec<u8>;
}

impl Words for str {
    fn encode(&self) -> Vec<u8> {
        array(self.split_whitespace().map(bulk)).0
    }
}

impl Words for String {
    fn encode(&self) -> Vec<u8> {
        self.as_str().encode()
    }
}

impl<T: AsRef<[u8]>> Words for [T] {
    fn encode(&self) -> Vec<u8> {
        array(self.iter().map(bulk)).0
    }
}

impl<T: AsRef<[u8]>, const N: usize> Words for [T; N] {
    fn encode(&self) -> Vec<u8> {
        self[..].encode()
    }
}

impl<T: AsRef<[u8]>> Words for Vec<T> {
    fn encode(&self) -> Vec<u8> {
        self[..].encode()
    }
}

impl<T: Words + ?Sized> Words for &T {
    fn encode(&self) -> Vec<u8> {
        (**self).encode()
    }
}

pub struct Client(BufReader<Socket>);

impl From<Socket> for Client {
    fn from(socket: Socket) -> Self {
        Self(BufReader::new(socket))
    }
}

impl Client {
    /// To `HOST:PORT` or `unix:PATH`.
    #[track_caller]
    pub fn connect(address: &str) -> Self {
        Self::try_connect(address).unwrap()
    }

    pub fn try_connect(address: &str) -> io::Result<Self> {
        let socket = match address.strip_prefix("unix:") {
            Some(path) => Socket::from(UnixStream::connect(path)?),
            None => {
                let stream = TcpStream::connect(address)?;
                stream.set_nodelay(true)?;
                stream.into()
            }
        };
        let client = Self::from(socket);
        client.set_timeout(PATIENCE);
        Ok(client)
    }

    /// Switches to protocol 3, or leaves the connection untouched for 2.
    #[track_caller]
    pub fn speaking(mut self, protocol: u8) -> Self {
        if protocol == 3 {
            assert_eq!(self.call("HELLO 3").0[0], b'%');
        }
        self
    }

    pub fn socket(&self) -> &Socket {
        self.0.get_ref()
    }

    pub fn set_timeout(&self, time: Duration) {
        self.socket().set_read_timeout(Some(time)).unwrap();
        self.socket().set_write_timeout(Some(time)).unwrap();
    }

    pub fn try_write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    pub fn try_read(&mut self) -> io::Result<Reply> {
        Reply::read(&mut self.0)
    }

    pub fn try_call(&mut self, command: impl Words) -> io::Result<Reply> {
        self.try_write(command.encode())?;
        self.try_read()
    }

    /// Sends bytes as they are.
    #[track_caller]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.try_write(bytes).expect("a request should be taken");
    }

    #[track_caller]
    pub fn send(&mut self, command: impl Words) {
        self.write(command.encode());
    }

    /// Sends all in one write, and says how many they were.
    #[track_caller]
    pub fn send_all(&mut self, commands: impl IntoIterator<Item = impl Words>) -> usize {
        let encoded: Vec<_> = commands.into_iter().map(|command| command.encode()).collect();
        self.write(encoded.concat());
        encoded.len()
    }

    /// The next reply or push.
    #[track_caller]
    pub fn read(&mut self) -> Reply {
        self.try_read().expect("a reply should come")
    }

    #[track_caller]
    pub fn read_many(&mut self, count: usize) -> Vec<Reply> {
        let replies: io::Result<_> = (0..count).map(|_| self.try_read()).collect();
        replies.expect("every reply should come")
    }

    #[track_caller]
    pub fn call(&mut self, command: impl Words) -> Reply {
        self.send(command);
        self.read()
    }

    /// Calls a command that must answer `OK`.
    #[track_caller]
    pub fn ok(&mut self, command: impl Words) {
        assert_eq!(self.call(command), "+OK\r\n");
    }

    #[track_caller]
    pub fn pipeline(&mut self, commands: impl IntoIterator<Item = impl Words>) -> Vec<Reply> {
        let count = self.send_all(commands);
        self.read_many(count)
    }

    pub fn half_close(&self) {
        self.socket().shutdown(Shutdown::Write).unwrap();
    }

    /// All that comes until the other side closes, which it must.
    #[track_caller]
    pub fn read_to_end(&mut self) -> Reply {
        let mut bytes = Vec::new();
        match self.0.read_to_end(&mut bytes) {
            Err(error) if error.kind() != ErrorKind::ConnectionReset => {
                panic!("not closed ({error}) after {:?}", Reply(bytes))
            }
            _ => Reply(bytes),
        }
    }

    /// Whether it stays open and nothing comes for that long.
    pub fn is_silent_for(&mut self, time: Duration) -> bool {
        self.set_timeout(time);
        let silent = self.0.fill_buf().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        self.set_timeout(PATIENCE);
        silent
    }
}

/// Many clients that have each sent a command and not yet read the reply.
pub struct Herd(pub Vec<Client>);

impl Herd {
    /// Connects `count` clients, to the addresses in turn, and only then has them all send.
    pub fn send(addresses: &[impl AsRef<str>], count: usize, command: impl Words) -> Self {
        let connect = |number: usize| {
            let mut client = Client::connect(addresses[number % addresses.len()].as_ref());
            assert_eq!(client.call("PING"), "+PONG\r\n");
            client
        };
        let mut clients: Vec<_> = (0..count).map(connect).collect();
        clients.iter_mut().for_each(|client| client.send(&command));
        Self(clients)
    }

    pub fn replies(&mut self) -> Vec<Reply> {
        self.0.iter_mut().map(Client::read).collect()
    }

    /// The one reply that all must get.
    #[track_caller]
    pub fn reply(&mut self) -> Reply {
        let mut replies = self.replies();
        replies.dedup();
        assert_eq!(replies.len(), 1, "the herd's replies differ: {replies:?}");
        replies.remove(0)
    }
}
