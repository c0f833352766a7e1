//! A loopback listener with a thread for each connection.

use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, Weak};
use std::thread;

type Connections = Mutex<Vec<Weak<TcpStream>>>;

pub struct Acceptor {
    pub address: SocketAddr,
    /// `None` tells the accepting thread to end.
    connections: Option<Arc<Connections>>,
}

impl Acceptor {
    pub fn start(serve: impl Fn(&TcpStream) + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, serve) = (listener.local_addr().unwrap(), Arc::new(serve));
        let connections = Arc::<Connections>::default();
        let weak = Arc::downgrade(&connections);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let Some(connections) = weak.upgrade() else { return };
                let _ = stream.set_nodelay(true);
                let (stream, serve) = (Arc::new(stream), serve.clone());
                connections.lock().unwrap().push(Arc::downgrade(&stream));
                thread::spawn(move || serve(&stream));
            }
        });
        Self { address, connections: Some(connections) }
    }

    /// Closes every connection that is open.
    pub fn cut(&self) {
        let open = std::mem::take(&mut *self.connections.as_ref().unwrap().lock().unwrap());
        for stream in open.iter().filter_map(Weak::upgrade) {
            let _ = stream.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.cut();
        self.connections = None;
        let _ = TcpStream::connect(self.address);
    }
}
