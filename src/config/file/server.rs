//! The top level of the file, `[admin]`, `[limits]`, `[near_cache]` and `[log]`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::Path;

use tracing::Level;

use super::keys::{self, LogFormat, LogLevel, Root};
use super::place::{At, Place};
use super::url::host_and_port;
use super::{Result, tls};
use crate::config::{Address, Limits, Listen, Log, Redis, Server};

/// The parser of requests keeps 32-bit offsets.
const MAX_REQUEST_SIZE: usize = 4095 << 20;

pub fn read(root: &Root, place: Place) -> Result<Server> {
    let mut listen = Vec::new();
    place.key("listen").expect(!root.listen.is_empty(), "at least one address")?;
    for (index, text) in root.listen.iter().enumerate() {
        add_listener(&mut listen, text, place.environment().folder()).at(place.key("listen").item(index))?;
    }
    let admin = root.admin.as_ref().map(|admin| read_admin(&admin.listen, &listen));
    Ok(Server {
        admin: admin.transpose().at(place.key("admin").key("listen"))?,
        listen,
        workers: root.workers.0 as usize,
        tls: root.tls.as_ref().map(|keys| tls::read_listener(keys, place.key("tls"))).transpose()?,
        allow_unprotected: root.allow_unprotected,
        announce: root.announce.as_deref().map(read_announce).transpose().at(place.key("announce"))?,
        drain_timeout: root.drain_timeout.0,
        near_cache_size: root.near_cache.max_size.0 as u64,
        limits: read_limits(&root.limits, place.key("limits"))?,
    })
}

pub fn read_log(log: &keys::Log) -> Log {
    let level = match log.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    Log { json: log.format == LogFormat::Json, level, keys: log.keys }
}

pub fn add_listener(listeners: &mut Vec<Listen>, text: &str, folder: &Path) -> Result<(), String> {
    let listen = match text.strip_prefix("unix://").or_else(|| text.strip_prefix("unix:")) {
        Some("") => return Err("expected a path after `unix:`".to_owned()),
        Some(path) => Listen::Unix(folder.join(path)),
        None if text.contains('/') => return Err("expected host:port or unix:PATH".to_owned()),
        None => Listen::Tcp(socket_address(text)?),
    };
    check_free(listeners, &listen)?;
    listeners.push(listen);
    Ok(())
}

/// A proxy that is its own Redis would open connections to itself until it ran out of them.
pub fn check_no_loop(server: &Server, redis: &Redis) -> Result<(), String> {
    let reaches = |address: &Address, listen: &Listen| match (address, listen) {
        (Address::Unix(dialled), Listen::Unix(bound)) => dialled == bound,
        (Address::Tcp { host, port }, Listen::Tcp(bound)) if *port == bound.port() => {
            let ip =
                if host == "localhost" { Ok(Ipv4Addr::LOCALHOST.into()) } else { host.parse::<IpAddr>() };
            ip.is_ok_and(|ip| ip == bound.ip() || (ip.is_loopback() && bound.ip().is_unspecified()))
        }
        _ => false,
    };
    match redis.addresses.iter().find(|address| server.listen.iter().any(|listen| reaches(address, listen))) {
        Some(address) => Err(format!("the proxy would forward to itself: {address} is also Redis's address")),
        None => Ok(()),
    }
}

fn check_free(listeners: &[Listen], new: &Listen) -> Result<(), String> {
    let any_port = matches!(new, Listen::Tcp(address) if address.port() == 0);
    if listeners.contains(new) && !any_port { Err(format!("{new} is listened on twice")) } else { Ok(()) }
}

fn socket_address(text: &str) -> Result<SocketAddr, String> {
    if !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit()) {
        return socket_address(&format!("127.0.0.1:{text}"));
    }
    let (host, Some(port)) = host_and_port(text)? else {
        return Err("the address has no port; expected host:port, as in 127.0.0.1:6380".to_owned());
    };
    let found =
        (host, port).to_socket_addrs().map_err(|cause| format!("cannot resolve `{host}`: {cause}"))?;
    // IPv4 first: containers often list ::1 for localhost and yet cannot bind it.
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| format!("`{host}` has no address"))
}

fn read_admin(text: &str, listeners: &[Listen]) -> Result<SocketAddr, String> {
    if text.contains('/') {
        return Err("expected host:port, as in 127.0.0.1:9380".to_owned());
    }
    let address = socket_address(text)?;
    check_free(listeners, &Listen::Tcp(address)).map(|()| address)
}

fn read_announce(text: &str) -> Result<(String, u16), String> {
    match host_and_port(text)? {
        (host, Some(port @ 1..)) => Ok((host.to_owned(), port)),
        _ => Err("`announce` must be host:port, with a port that clients can dial".to_owned()),
    }
}

fn read_limits(limits: &keys::Limits, place: Place) -> Result<Limits> {
    if limits.max_bulk_size.0 > limits.max_request_size.0 {
        place.forbid(&["max_bulk_size"], "must be no more than `max_request_size`")?;
    }
    let too_long = format!("no request can be longer than {}MiB", MAX_REQUEST_SIZE >> 20);
    place.key("max_request_size").warn_if(limits.max_request_size.0 > MAX_REQUEST_SIZE, too_long);
    let max_request_size = limits.max_request_size.0.min(MAX_REQUEST_SIZE);
    Ok(Limits {
        max_clients: limits.max_clients.0 as usize,
        max_bulk_size: limits.max_bulk_size.0.min(max_request_size),
        max_request_size,
        max_backlog: limits.max_backlog.0,
    })
}
