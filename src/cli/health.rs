//! `herdgate health`: a probe for images that have no shell and no curl.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::output::print;
use super::{Failure, block_on, run};
use crate::config::{Address, Listen};
use crate::upstream::{CallError, Connection};

/// Longer than the proxy's default wait for Redis, so that its own word on that arrives.
const PATIENCE: Duration = Duration::from_secs(3);
/// An answer is a few headers and a line.
const MAX_ANSWER: u64 = 16 * 1024;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    // What the proxy was started with, which tells where to find it.
    #[command(flatten)]
    proxy: run::Args,
    /// Ask this admin port, and read no file
    #[arg(long, value_name = "IP:PORT")]
    admin: Option<SocketAddr>,
    /// Ask only whether the proxy runs, even if Redis is away
    #[arg(long)]
    live: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let target = match args.admin {
        Some(admin) => Target::Admin(admin),
        None => {
            let mut server = args.proxy.load()?.config.server;
            match server.admin {
                Some(admin) => Target::Admin(admin),
                None if args.live || server.tls.is_none() => Target::Listener(server.listen.swap_remove(0)),
                None => {
                    return Err(
                        "a TLS listener cannot be asked; add an [admin] section, or use --live".into()
                    );
                }
            }
        }
    };
    block_on(1, async {
        let (address, answer) = match &target {
            Target::Admin(admin) => {
                (admin.to_string(), timeout(PATIENCE, ask_admin(*admin, args.live)).await)
            }
            Target::Listener(listen) => {
                (listen.to_string(), timeout(PATIENCE, ask_listener(listen, args.live)).await)
            }
        };
        let answer = answer.unwrap_or_else(|_| Err("timed out".into()));
        match answer.map_err(|cause| format!("no proxy answers at {address}: {cause}"))? {
            Health::Good => print(if args.live { "live" } else { "ready" }),
            Health::NotReady(trouble) => Err(format!("not ready: {}", trouble.trim()).into()),
        }
    })
}

enum Target {
    Admin(SocketAddr),
    Listener(Listen),
}

enum Health {
    Good,
    NotReady(String),
}

async fn ask_admin(admin: SocketAddr, live: bool) -> Result<Health, Failure> {
    let (mut stream, mut answer) = (TcpStream::connect(local(admin)).await?, String::new());
    let path = if live { "/healthz" } else { "/readyz" };
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    stream.take(MAX_ANSWER).read_to_string(&mut answer).await?;
    let (head, body) =
        answer.split_once("\r\n\r\n").ok_or("it closed the connection, or is another program")?;
    Ok(if head.split(' ').nth(1) == Some("200") { Health::Good } else { Health::NotReady(body.to_owned()) })
}

/// That a connection opens shows that the proxy runs. An answer to PING shows that it reaches Redis.
async fn ask_listener(listen: &Listen, live: bool) -> Result<Health, Failure> {
    let address = match listen {
        Listen::Tcp(address) => Address::Tcp { host: local(*address).ip().to_string(), port: address.port() },
        Listen::Unix(path) => Address::Unix(path.clone()),
    };
    // The connection's own error would speak of Redis.
    let mut connection = Connection::open(&address).await.map_err(|_| "it takes no connection")?;
    if live {
        return Ok(Health::Good);
    }
    match connection.call(&["PING"]).await {
        Ok(_) => Ok(Health::Good),
        // Only Redis asks for a password or a permission, so the proxy has reached it.
        Err(error) if ["NOAUTH", "NOPERM"].contains(&error.code()) => Ok(Health::Good),
        Err(CallError::Refused { code, detail }) => Ok(Health::NotReady(format!("{code} {detail}"))),
        Err(CallError::Lost { .. }) => {
            Ok(Health::NotReady("it closed the connection, as it does when it cannot reach Redis".to_owned()))
        }
        Err(_) => Err("it is another program".into()),
    }
}

/// A listener on all addresses is reached on loopback.
fn local(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
