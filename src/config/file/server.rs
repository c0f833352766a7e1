//! The top level of the file, `[admin]`, `[tls]`, `[limits]`, `[near_cache]` and `[log]`.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::Path;

use tracing::Level;

use super::fault::Fault;
use super::table::Table;
use super::url::host_and_port;
use super::value::Value;
use crate::config::{Address, Limits, Listen, ListenerTls, Log, Redis, Server};

pub fn read(root: &Table) -> Result<Server, Fault> {
    let mut listen = Vec::new();
    for value in root.list("listen")? {
        add_listener(&mut listen, value.text(), root.folder()).map_err(|cause| value.fault(cause))?;
    }
    if listen.is_empty() {
        return Err(root.fault_at("listen", "`listen` needs at least one address"));
    }
    Ok(Server {
        admin: read_admin(&root.table("admin")?, &listen)?,
        listen,
        workers: root.value("workers")?.integer()?,
        tls: read_tls(&root.table("tls")?)?,
        allow_unprotected: root.value("allow_unprotected")?.flag()?,
        announce: root.optional("announce")?.as_ref().map(read_announce).transpose()?,
        drain_timeout: root.value("drain_timeout")?.duration_or_zero()?,
        near_cache_size: root.table("near_cache")?.value("max_size")?.size()? as u64,
        limits: read_limits(&root.table("limits")?)?,
    })
}

pub fn read_log(table: &Table) -> Result<Log, Fault> {
    let level = table.value("level")?;
    let level =
        if level.is("warning") { Level::WARN } else { level.choice()?.parse().unwrap_or(Level::INFO) };
    Ok(Log { json: table.value("format")?.choice()? == "json", level, keys: table.value("keys")?.flag()? })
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

fn read_admin(table: &Table, listeners: &[Listen]) -> Result<Option<SocketAddr>, Fault> {
    if !table.is_written() {
        return Ok(None);
    }
    let value = table.value("listen")?;
    if value.text().contains('/') {
        return Err(value.expected("host:port, as in 127.0.0.1:9380"));
    }
    let address = socket_address(value.text()).map_err(|cause| value.fault(cause))?;
    check_free(listeners, &Listen::Tcp(address)).map_err(|cause| value.fault(cause))?;
    Ok(Some(address))
}

fn read_announce(value: &Value) -> Result<(String, u16), Fault> {
    match host_and_port(value.text()).map_err(|cause| value.fault(cause))? {
        (host, Some(port @ 1..)) => Ok((host.to_owned(), port)),
        _ => Err(value.expected("host:port, with a port that clients can dial")),
    }
}

fn read_tls(table: &Table) -> Result<Option<ListenerTls>, Fault> {
    if !table.is_written() {
        return Ok(None);
    }
    Ok(Some(ListenerTls {
        cert_file: table.file(&table.value("cert_file")?)?,
        key_file: table.file(&table.value("key_file")?)?,
        client_ca_file: table.optional_file("client_ca_file")?,
    }))
}

fn read_limits(table: &Table) -> Result<Limits, Fault> {
    let (bulk, max_request_size) = (table.value("max_bulk_size")?, table.value("max_request_size")?.size()?);
    if table.has("max_bulk_size") && bulk.size()? > max_request_size {
        return Err(bulk.expected("no more than `max_request_size`"));
    }
    Ok(Limits {
        max_clients: table.value("max_clients")?.integer()?,
        max_bulk_size: bulk.size()?.min(max_request_size),
        max_request_size,
        max_backlog: table.value("max_backlog")?.size()?,
    })
}
