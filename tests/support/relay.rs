//! A TCP relay to put between a proxy and Redis, for forcing orders and cutting connections.
//!
//! A gate catches the first read that contains its text, and stalls that direction of that one connection.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use super::acceptor::Acceptor;
use super::{Gate, Turnstile, contains};

pub struct Relay {
    acceptor: Acceptor,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    target: String,
    refusing: bool,
    holds: Vec<Hold>,
    /// A connection passes bytes only while this is what it was when the connection opened.
    generation: u32,
}

struct Hold {
    point: Point,
    text: String,
    turnstile: Arc<Turnstile>,
}

#[derive(Clone, Copy, PartialEq)]
enum Point {
    Request,
    ReplyTo,
    Reply,
}

impl Relay {
    /// To `HOST:PORT`.
    pub fn start(target: &str) -> Self {
        let state = Arc::new(Mutex::new(State { target: target.into(), ..State::default() }));
        let shared = state.clone();
        Self { acceptor: Acceptor::start(move |stream| serve(stream, &shared)), state }
    }

    pub fn address(&self) -> String {
        self.acceptor.address.to_string()
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// Keeps a request from Redis.
    pub fn hold_request(&self, text: &str) -> Gate {
        self.hold(Point::Request, text)
    }

    /// Lets Redis run a request, and holds what next comes back on its connection.
    pub fn hold_reply_to(&self, text: &str) -> Gate {
        self.hold(Point::ReplyTo, text)
    }

    /// Holds a reply or push by its own text.
    pub fn hold_reply(&self, text: &str) -> Gate {
        self.hold(Point::Reply, text)
    }

    /// Closes every connection that is open. A request that a gate holds still reaches Redis when it opens.
    pub fn cut(&self) {
        self.acceptor.cut();
    }

    /// Makes every open connection silent for good without closing it, as when a host vanishes. New ones work.
    pub fn vanish(&self) {
        self.state.lock().unwrap().generation += 1;
    }

    /// Whether new connections are closed at once.
    pub fn refuse(&self, refusing: bool) {
        self.state.lock().unwrap().refusing = refusing;
    }

    /// Where new connections go.
    pub fn retarget(&self, target: &str) {
        self.state.lock().unwrap().target = target.into();
    }

    fn hold(&self, point: Point, text: &str) -> Gate {
        let (gate, turnstile) = Gate::new(1);
        self.state.lock().unwrap().holds.push(Hold { point, text: text.into(), turnstile });
        gate
    }
}

fn serve(proxy: &TcpStream, state: &Mutex<State>) {
    let target = Some(state.lock().unwrap()).filter(|state| !state.refusing).map(|it| it.target.clone());
    let Some(Ok(redis)) = target.map(TcpStream::connect) else { return };
    let _ = redis.set_nodelay(true);
    let take = |point: Point, bytes: &[u8]| {
        let holds = &mut state.lock().unwrap().holds;
        let at = holds.iter().position(|hold| hold.point == point && contains(bytes, &hold.text))?;
        Some(holds.remove(at).turnstile)
    };
    let armed = Mutex::new(None);
    let generation = state.lock().unwrap().generation;
    let is_alive = || state.lock().unwrap().generation == generation;
    thread::scope(|scope| {
        scope.spawn(|| {
            pump(proxy, &redis, is_alive, |bytes| {
                if let Some(turnstile) = take(Point::ReplyTo, bytes) {
                    *armed.lock().unwrap() = Some(turnstile);
                }
                take(Point::Request, bytes)
            });
        });
        pump(&redis, proxy, is_alive, |bytes| {
            armed.lock().unwrap().take().or_else(|| take(Point::Reply, bytes))
        });
    });
}

fn pump(
    mut from: &TcpStream,
    mut to: &TcpStream,
    is_alive: impl Fn() -> bool,
    gate_for: impl Fn(&[u8]) -> Option<Arc<Turnstile>>,
) {
    let mut buffer = vec![0; 64 * 1024];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if !is_alive() {
            continue;
        }
        if let Some(turnstile) = gate_for(&buffer[..length]) {
            turnstile.pass();
        }
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    if is_alive() {
        let _ = to.shutdown(Shutdown::Write);
    }
}
