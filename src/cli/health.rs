//! `herdgate health`: a probe for images that have no shell and no curl.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio::time::timeout;

use super::output::print;
use super::{Failure, block_on, run};
use crate::config::Listen;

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
    let (target, question) = match args.admin {
        Some(admin) => (Listen::Tcp(admin), Question::Admin),
        None => {
            let mut server = args.proxy.load()?.config.server;
            match server.admin {
                Some(admin) => (Listen::Tcp(admin), Question::Admin),
                None if args.live => (server.listen.swap_remove(0), Question::None),
                None if server.tls.is_none() => (server.listen.swap_remove(0), Question::Ping),
                None => {
                    return Err(
                        "a TLS listener cannot be asked; add an [admin] section, or use --live".into()
                    );
                }
            }
        }
    };
    block_on(1, async {
        let asking = async {
            match &target {
                Listen::Tcp(address) => {
                    question.ask(TcpStream::connect(local(*address)).await?, args.live).await
                }
                Listen::Unix(path) => question.ask(UnixStream::connect(path).await?, args.live).await,
            }
        };
        let answer = timeout(PATIENCE, asking).await.map_err(io::Error::from).flatten();
        match answer.map_err(|cause| format!("no proxy answers at {target}: {cause}"))? {
            None => print(if args.live { "live" } else { "ready" }),
            Some(trouble) => Err(format!("not ready: {}", trouble.trim()).into()),
        }
    })
}

#[derive(Clone, Copy)]
enum Question {
    Admin,
    Ping,
    /// That the connection opens is enough.
    None,
}

impl Question {
    /// The trouble, if there is any.
    async fn ask(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin,
        live: bool,
    ) -> io::Result<Option<String>> {
        let (mut stream, mut answer) = (BufReader::new(stream), String::new());
        let foreign = || io::Error::other("it closed the connection, or is another program");
        match self {
            Self::Admin => {
                let path = if live { "/healthz" } else { "/readyz" };
                stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
                stream.take(MAX_ANSWER).read_to_string(&mut answer).await?;
                let (head, body) = answer.split_once("\r\n\r\n").ok_or_else(foreign)?;
                Ok((head.split(' ').nth(1) != Some("200")).then(|| body.to_owned()))
            }
            Self::Ping => {
                stream.write_all(b"PING\r\n").await?;
                stream.take(MAX_ANSWER).read_line(&mut answer).await?;
                // Only Redis asks for a password or a permission, so the proxy has reached it.
                let reached = ["+PONG", "-NOAUTH", "-NOPERM"].iter().any(|reply| answer.starts_with(reply));
                if reached {
                    Ok(None)
                } else {
                    Ok(Some(answer.strip_prefix('-').ok_or_else(foreign)?.to_owned()))
                }
            }
            Self::None => Ok(None),
        }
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
