//! The servers, and all that their connections have in common.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::keyspace::Keyspace;
use super::reply::Reply;
use super::scripts::Scripts;
use super::slots::Slots;
use crate::config::Address;
use crate::simulation::chance::{millis, pick};
use crate::simulation::checks::Checks;
use crate::simulation::executor::{self, Process, now, sleep};
use crate::simulation::scenario::holds_versions;
use crate::topology::Map;
use crate::upstream::Node;

struct Server {
    node: Arc<Node>,
    process: Process,
    down_until: Cell<Duration>,
}

/// Lets a connection be closed from outside its task.
pub struct Closer {
    asked: Cell<bool>,
    waker: Waker,
}

impl Closer {
    pub fn is_asked(&self) -> bool {
        self.asked.get()
    }
}

pub struct Redis {
    servers: Vec<Server>,
    checks: Rc<Checks>,
    data: RefCell<Keyspace>,
    scripts: RefCell<Scripts>,
    slots: RefCell<Slots>,
    /// What a proxy would learn if it asked now.
    map: RefCell<Arc<Map>>,
    connections: RefCell<Vec<Weak<Closer>>>,
    blocked: RefCell<Vec<Waker>>,
    subscribers: RefCell<Vec<UnboundedSender<Vec<u8>>>>,
    restricts_everyone: Cell<bool>,
}

impl Redis {
    pub fn new(count: usize, checks: Rc<Checks>) -> Self {
        let server = |port| Server {
            node: Node::for_test(port),
            process: Process::new(),
            down_until: Cell::default(),
        };
        let (servers, slots): (Vec<_>, _) = ((0..count as u16).map(server).collect(), Slots::new(count));
        Self {
            map: RefCell::new(Arc::new(map(&servers, &slots))),
            servers,
            checks,
            data: RefCell::default(),
            scripts: RefCell::new(Scripts::new().unwrap()),
            slots: RefCell::new(slots),
            connections: RefCell::default(),
            blocked: RefCell::default(),
            subscribers: RefCell::default(),
            restricts_everyone: Cell::new(false),
        }
    }

    pub fn map(&self) -> Arc<Map> {
        self.map.borrow().clone()
    }

    pub fn server_at(&self, address: &Address) -> usize {
        self.servers.iter().position(|server| server.node.address() == address).expect("a server's address")
    }

    pub fn node(&self, server: usize) -> Arc<Node> {
        self.servers[server].node.clone()
    }

    pub fn process(&self, server: usize) -> Process {
        self.servers[server].process
    }

    /// Whether a server answers. One that is frozen is waited for.
    pub async fn answers(&self, server: usize) -> bool {
        self.process(server).thawed().await;
        self.servers[server].down_until.get() <= now()
    }

    /// The redirect or other error by which a server of a Cluster turns away a command on these keys.
    pub fn refusal(&self, server: usize, keys: &[&[u8]], asking: bool) -> Option<Reply> {
        self.slots.borrow_mut().refusal(server, keys, asking, &self.data.borrow())
    }

    /// Runs a command that has not been turned away, from a client or from a proxy's own user.
    pub fn run(&self, server: usize, args: &[Vec<u8>], by_proxy: bool) -> Reply {
        let mut data = self.data.borrow_mut();
        if args[0] == b"RPUSH" {
            self.blocked.take().into_iter().for_each(Waker::wake);
        }
        self.checks.note_command(args, by_proxy);
        let reply = match &args[0][..] {
            b"EVAL" => self.scripts.borrow_mut().run(args, &mut data).expect("the script runs"),
            b"FLUSHALL" => {
                data.flush(|key| self.slots.borrow().holder(key) == server);
                Reply::OK
            }
            _ => data.run(args),
        };
        for message in std::mem::take(&mut data.messages) {
            self.subscribers.borrow_mut().retain(|subscriber| subscriber.send(message.clone()).is_ok());
        }
        for key in std::mem::take(&mut data.written) {
            if let Some(name) = str::from_utf8(&key).ok().filter(|name| holds_versions(name)) {
                self.checks.note_content(name, data.value(&key), by_proxy);
            }
        }
        reply
    }

    pub fn subscribe(&self) -> UnboundedReceiver<Vec<u8>> {
        let (subscriber, messages) = unbounded_channel();
        self.subscribers.borrow_mut().push(subscriber);
        messages
    }

    /// Has the running task woken when a list grows.
    pub fn block(&self) {
        self.blocked.borrow_mut().push(executor::waker());
    }

    /// Lists the running task as a connection, for as long as it keeps the result.
    pub fn list_connection(&self) -> Rc<Closer> {
        let closer = Rc::new(Closer { asked: Cell::new(false), waker: executor::waker() });
        self.connections.borrow_mut().push(Rc::downgrade(&closer));
        closer
    }

    pub fn connections(&self) -> Vec<Rc<Closer>> {
        self.connections.borrow().iter().filter_map(Weak::upgrade).collect()
    }

    pub fn close_a_connection(&self) {
        let connections = self.connections();
        if !connections.is_empty() {
            let closer = pick(&connections);
            closer.asked.set(true);
            closer.waker.wake_by_ref();
        }
    }

    /// Whether even the default user is kept from the proxy's side keys.
    pub fn restricts_everyone(&self) -> bool {
        self.restricts_everyone.get()
    }

    pub fn change_acl(&self) {
        self.restricts_everyone.update(|restricts| !restricts);
    }

    /// A single server comes back empty. In a Cluster the keys are kept, as a replica would keep them.
    pub fn restart(&self, server: usize, takes: Duration) {
        self.process(server).kill();
        self.servers[server].down_until.set(now() + takes);
        if self.servers.len() == 1 {
            self.run(server, &[b"FLUSHALL".into()], false);
        }
    }

    /// Moves a slot to another server key by key. `on_step` is called before each pause.
    pub async fn migrate(&self, slot: u16, on_step: impl Fn(Duration)) {
        let mut goes_on = self.slots.borrow_mut().begin_migration(slot, &self.data.borrow());
        while goes_on {
            let pause = millis(1..150);
            on_step(pause);
            sleep(pause).await;
            goes_on = self.slots.borrow_mut().continue_migration();
        }
        let version = self.map().version() + 1;
        self.map.replace(Arc::new(map(&self.servers, &self.slots.borrow()).with_version(version)));
    }
}

fn map(servers: &[Server], slots: &Slots) -> Map {
    match servers {
        [only] => Map::single(only.node.clone()),
        _ => {
            Map::cluster(servers.iter().map(|server| server.node.clone()).collect(), |slot| slots.owner(slot))
        }
    }
}
