//! An HTTP origin that a test scripts, holds back and questions.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use super::acceptor::Acceptor;
use super::{Gate, Turnstile};

#[derive(Debug, Clone)]
pub struct Request {
    pub method: String,
    /// With its query, as it was sent.
    pub path: String,
    /// By lower-case name.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

/// A status and a body.
pub type Response = (u16, Vec<u8>);
type Script = Arc<dyn Fn(&Request) -> Response + Send + Sync>;

/// A path gets what [`Self::set`] gave it, else what the script says, else 404.
pub struct Origin {
    acceptor: Acceptor,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    fixed: HashMap<String, Response>,
    script: Option<Script>,
    gates: Vec<Arc<Turnstile>>,
    requests: Vec<Request>,
}

impl Origin {
    pub fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        Self { acceptor: Acceptor::start(move |stream| serve(stream, &shared)), state }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.acceptor.address)
    }

    pub fn set(&self, path: &str, body: impl AsRef<[u8]>) {
        self.respond(path, 200, body);
    }

    pub fn respond(&self, path: &str, status: u16, body: impl AsRef<[u8]>) {
        self.state.lock().unwrap().fixed.insert(path.into(), (status, body.as_ref().into()));
    }

    pub fn script(&self, script: impl Fn(&Request) -> Response + Send + Sync + 'static) {
        self.state.lock().unwrap().script = Some(Arc::new(script));
    }

    /// Holds every response from now on. Each is chosen before it is held, as by a database with a slow link.
    pub fn hold(&self) -> Gate {
        self.gate(usize::MAX)
    }

    /// Holds one response, and lets later ones overtake it.
    pub fn hold_next(&self) -> Gate {
        self.gate(1)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    /// How many requests have come, for any path.
    pub fn fetches(&self) -> usize {
        self.state.lock().unwrap().requests.len()
    }

    fn gate(&self, capacity: usize) -> Gate {
        let (gate, turnstile) = Gate::new(capacity);
        self.state.lock().unwrap().gates.push(turnstile);
        gate
    }
}

fn serve(mut stream: &TcpStream, state: &Mutex<State>) {
    let mut input = BufReader::new(stream);
    while let Some(request) = read_request(&mut input) {
        let (fixed, script, gates) = {
            let mut state = state.lock().unwrap();
            state.requests.push(request.clone());
            (state.fixed.get(&request.path).cloned(), state.script.clone(), state.gates.clone())
        };
        let (status, body) = fixed.or_else(|| Some(script?(&request))).unwrap_or((404, Vec::new()));
        let _held = gates.iter().any(|gate| gate.pass());
        let head = format!("HTTP/1.1 {status} Scripted\r\ncontent-length: {}\r\n\r\n", body.len());
        let _ = stream.write_all(&[head.into_bytes(), body].concat());
    }
}

fn read_request(input: &mut BufReader<&TcpStream>) -> Option<Request> {
    let mut lines = input.lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next()?;
    let header =
        |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.into()));
    let headers: HashMap<String, String> = lines.filter_map(header).collect();
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    input.read_exact(&mut body).ok()?;
    let mut words = first.split(' ').map(str::to_owned);
    Some(Request { method: words.next()?, path: words.next()?, headers, body })
}
