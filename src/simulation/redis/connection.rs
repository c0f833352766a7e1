//! A server's end of a connection: it reads requests, blocks, and buffers replies up to a limit.

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::login::Login;
use super::reply::Reply;
use super::servers::Redis;
use crate::resp::{Parsed, RequestLimits, RequestParser};
use crate::simulation::chance::{latency, one_in};
use crate::simulation::checks::{Checks, Trouble};
use crate::simulation::executor::{self, now, park, sleep};
use crate::simulation::network::Socket;
use crate::simulation::scenario::Scenario;
use crate::simulation::trace::{brief, note};
use crate::upstream::Buffer;

/// As much as Redis reads at once.
const READ: usize = 16 * 1024;

/// Opens a connection to a server that is up, and gives the replies to its first commands.
pub fn connect(
    (redis, server): (&Rc<Redis>, usize),
    commands: &[Vec<Vec<u8>>],
    scenario: &Scenario,
    checks: &Rc<Checks>,
) -> (Socket, Vec<Vec<u8>>) {
    let (near, socket) = Socket::pair(scenario.socket_capacity);
    let mut login = Login::new(redis.clone(), checks.clone(), server);
    let replies = commands.iter().map(|args| login.run(args).encoded(false)).collect();
    let connection = Connection {
        name: format!("server {server} connection {}", checks.history.borrow_mut().stamp()),
        redis: redis.clone(),
        checks: checks.clone(),
        socket,
        login,
        input: Buffer::default(),
        requests: VecDeque::new(),
        blocked_until: None,
        had_handshake: false,
        output: Buffer::default(),
    };
    redis.process(server).spawn(connection.serve(scenario.output_limit, scenario.breaking_connections));
    (near, replies)
}

struct Connection {
    name: String,
    redis: Rc<Redis>,
    checks: Rc<Checks>,
    socket: Socket,
    login: Login,
    input: Buffer,
    requests: VecDeque<Vec<Vec<u8>>>,
    /// The first request is a BLPOP that found nothing.
    blocked_until: Option<Duration>,
    /// A client's own handshake has come on it.
    had_handshake: bool,
    output: Buffer,
}

impl Connection {
    /// As in Redis, the end of the input ends the connection, whatever is still to be run or sent.
    async fn serve(mut self, output_limit: usize, breaks: bool) {
        self.socket.register(executor::waker());
        let closer = self.redis.list_connection();
        let mut broken = false;
        while !closer.is_asked()
            && let Some(bytes) = self.socket.read(READ)
        {
            self.parse(&bytes);
            self.run_requests(output_limit);
            broken = self.output.len() > output_limit || (breaks && !self.output.is_empty() && one_in(30));
            if broken {
                break;
            }
            self.socket.flush(&mut self.output);
            if !self.socket.is_readable() {
                park(self.blocked_until).await;
            }
            sleep(latency()).await;
        }
        note(format_args!("{} ends with {} bytes unsent", self.name, self.output.len()));
        // Shared reads can be sent again, so their loss is no client's concern.
        let shares_reads = self.login.only_shares_reads() && !self.had_handshake;
        if (closer.is_asked() || broken) && !shares_reads {
            self.checks.troubles.note(Trouble::Outage, Duration::ZERO);
        }
    }

    fn parse(&mut self, bytes: &[u8]) {
        self.input.push(bytes);
        let limits = RequestLimits { bulk: usize::MAX, request: usize::MAX };
        while !self.input.is_empty() {
            let consumed = match RequestParser::default().parse(self.input.bytes(), limits) {
                Ok(Parsed::Request(request)) => {
                    self.requests.push_back(request.args().map(<[u8]>::to_vec).collect());
                    request.consumed
                }
                Ok(Parsed::Nothing(consumed)) => consumed,
                Ok(Parsed::Incomplete) => return,
                Err(_) => panic!("Redis was sent {}", brief(&[self.input.bytes()])),
            };
            self.input.consume(consumed);
        }
    }

    fn run_requests(&mut self, output_limit: usize) {
        while self.output.len() <= output_limit
            && let Some(args) = self.requests.front()
        {
            self.had_handshake |= matches!(&args[0][..], b"AUTH" | b"HELLO");
            let reply = self.login.run(args);
            if args[0] == b"BLPOP" && reply == Reply::Nil {
                let timeout = Duration::from_secs_f64(str::from_utf8(&args[2]).unwrap().parse().unwrap());
                if now() < *self.blocked_until.get_or_insert(now() + timeout) {
                    return self.redis.block();
                }
            }
            let reply = self.login.encode(&reply);
            note(format_args!("{}: {}-> {}", self.name, brief(args), brief(&[&reply])));
            self.output.push(&reply);
            self.blocked_until = None;
            self.requests.pop_front();
        }
    }
}
