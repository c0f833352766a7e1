//! The top level of the file, `[admin]`, `[tls]`, `[limits]`, `[near_cache]` and `[log]`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::Path;

use tracing::Level;

use super::context::Context;
use super::fault::{Fault, Located};
use super::keys::{self, LogFormat, LogLevel, Root};
use super::setting::{Section, Setting};
use super::url::host_and_port;
use crate::config::{Address, Limits, Listen, ListenerTls, Log, Redis, Server};

/// The parser of requests keeps 32-bit offsets.
const MAX_REQUEST_SIZE: usize = 4095 << 20;

pub fn read(root: &Root, context: &Context) -> Result<Server, Fault> {
    let mut listen = Vec::new();
    for value in root.listen.items() {
        add_listener(&mut listen, value, context.environment.folder()).map_err(|cause| value.fault(cause))?;
    }
    if listen.is_empty() {
        return Err(root.listen.fault("`listen` needs at least one address"));
    }
    Ok(Server {
        admin: root.admin.as_ref().map(|admin| read_admin(admin, &listen)).transpose()?,
        listen,
        workers: root.workers.0 as usize,
        tls: root.tls.as_ref().map(|tls| read_tls(tls, context)).transpose()?,
        allow_unprotected: *root.allow_unprotected,
        announce: root.announce.as_ref().map(read_announce).transpose()?,
        drain_timeout: root.drain_timeout.0,
        near_cache_size: root.near_cache.max_size.0 as u64,
        limits: read_limits(&root.limits, context)?,
    })
}

pub fn read_log(log: &keys::Log) -> Log {
    let level = match *log.level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    Log { json: *log.format == LogFormat::Json, level, keys: *log.keys }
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

fn read_admin(admin: &Section<keys::Admin>, listeners: &[Listen]) -> Result<SocketAddr, Fault> {
    if admin.listen.contains('/') {
        return Err(admin.listen.expected("host:port, as in 127.0.0.1:9380"));
    }
    let fault =
        |cause| if admin.listen.is_written() { admin.listen.fault(cause) } else { admin.fault(cause) };
    let address = socket_address(&admin.listen).map_err(fault)?;
    check_free(listeners, &Listen::Tcp(address)).map_err(fault)?;
    Ok(address)
}

fn read_announce(value: &Setting<String>) -> Result<(String, u16), Fault> {
    match host_and_port(value).map_err(|cause| value.fault(cause))? {
        (host, Some(port @ 1..)) => Ok((host.to_owned(), port)),
        _ => Err(value.expected("host:port, with a port that clients can dial")),
    }
}

fn read_tls(tls: &keys::ListenerTls, context: &Context) -> Result<ListenerTls, Fault> {
    Ok(ListenerTls {
        cert_file: context.file(&tls.cert_file)?,
        key_file: context.file(&tls.key_file)?,
        client_ca_file: context.optional_file(&tls.client_ca_file)?,
    })
}

fn read_limits(limits: &keys::Limits, context: &Context) -> Result<Limits, Fault> {
    let (bulk, max_request_size) = (&limits.max_bulk_size, limits.max_request_size.0);
    if bulk.is_written() && bulk.0 > max_request_size {
        return Err(bulk.expected("no more than `max_request_size`"));
    }
    if max_request_size > MAX_REQUEST_SIZE {
        context.warn(
            limits
                .max_request_size
                .fault(format!("no request can be longer than {}MiB", MAX_REQUEST_SIZE >> 20)),
        );
    }
    let max_request_size = max_request_size.min(MAX_REQUEST_SIZE);
    Ok(Limits {
        max_clients: limits.max_clients.0 as usize,
        max_bulk_size: bulk.0.min(max_request_size),
        max_request_size,
        max_backlog: limits.max_backlog.0,
    })
}
