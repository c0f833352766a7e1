//! Where MONITOR's lines come from: every primary, or a file.

use std::io::{self, BufRead, BufReader};
use std::path::Path;

use bytes::Bytes;
use tokio::sync::mpsc;

use crate::cli::{Failure, open_input};
use crate::topology::Topology;
use crate::upstream::{CallError, Monitor};

/// Only so much of a line is read, as from Redis. That holds the key, and the options after all but a large value.
const LONGEST_LINE: usize = 64 << 10;
/// Lines that wait to be analysed. Beyond these they wait in the socket or the file.
const QUEUE: usize = 64;

type Sender = mpsc::Sender<Result<Bytes, String>>;

/// Dropping it ends the reading, and with that MONITOR.
pub struct Source(mpsc::Receiver<Result<Bytes, String>>);

impl Source {
    pub async fn monitor(topology: &Topology) -> Result<Self, Failure> {
        let (sender, receiver) = mpsc::channel(QUEUE);
        for node in topology.map().primaries() {
            let address = node.address().to_string();
            let monitor = Monitor::open(node).await.map_err(|cause| refusal(&address, &cause))?;
            tokio::spawn(forward(monitor, address, sender.clone()));
        }
        Ok(Self(receiver))
    }

    /// Reads on a thread of its own, so that a silent pipe does not hold up Ctrl-C.
    pub fn file(path: &Path) -> Result<Self, Failure> {
        let (name, input) = open_input(path)?;
        let (sender, receiver) = mpsc::channel(QUEUE);
        std::thread::spawn(move || {
            let send = |line| sender.blocking_send(Ok(line)).map_err(io::Error::other);
            if let Err(cause) = read_lines(BufReader::new(input), send) {
                let _ = sender.blocking_send(Err(format!("cannot read {name}: {cause}")));
            }
        });
        Ok(Self(receiver))
    }

    pub async fn next(&mut self) -> Result<Option<Bytes>, String> {
        self.0.recv().await.transpose()
    }
}

fn refusal(address: &str, cause: &CallError) -> String {
    if !cause.is_denial() {
        return format!("cannot watch {address}: {cause}");
    }
    format!(
        "MONITOR is denied on {address}: {cause}\nName a user that has +monitor in --redis, or have someone who may \
         run it save the output of `redis-cli monitor`, and read that with --from FILE"
    )
}

async fn forward(mut monitor: Monitor, address: String, sender: Sender) {
    let forwarding = async {
        loop {
            let line = monitor.next().await;
            let ended = line.is_err();
            let _ =
                sender.send(line.map_err(|cause| format!("MONITOR ended early on {address}: {cause}"))).await;
            if ended {
                break;
            }
        }
    };
    tokio::select! {
        () = forwarding => {}
        () = sender.closed() => {}
    }
}

/// Sends each line, without its end. MONITOR escapes every CR and LF in a command, so either one ends a line.
fn read_lines(mut input: impl BufRead, mut send: impl FnMut(Bytes) -> io::Result<()>) -> io::Result<()> {
    let (mut line, mut after_cr) = (Vec::new(), false);
    loop {
        let buffer = input.fill_buf()?;
        if buffer.is_empty() {
            return if line.is_empty() { Ok(()) } else { send(line.into()) };
        }
        let end = memchr::memchr2(b'\r', b'\n', buffer);
        let text = &buffer[..end.unwrap_or(buffer.len())];
        if text.contains(&0) {
            return Err(io::Error::other("it is UTF-16 or binary; save MONITOR's output as UTF-8"));
        }
        line.extend_from_slice(&text[..text.len().min(LONGEST_LINE - line.len())]);
        let (used, ending) = (end.map_or(buffer.len(), |end| end + 1), end.map(|end| buffer[end]));
        input.consume(used);
        if let Some(ending) = ending {
            let completes_crlf = after_cr && ending == b'\n' && line.is_empty();
            after_cr = ending == b'\r';
            if !completes_crlf {
                send(std::mem::take(&mut line).into())?;
            }
        }
    }
}
