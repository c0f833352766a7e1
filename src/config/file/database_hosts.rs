//! The servers that a database URL names, before its path or in its parameters.

use std::path::Path;

use percent_encoding::percent_decode_str;

use super::parameters::Parameters;
use super::url::host_and_port;
use crate::config::Address;

const POSTGRES_PORT: u16 = 5432;
const MYSQL_PORT: u16 = 3306;

pub struct Hosts {
    pub addresses: Vec<Address>,
    /// The name to expect in the certificate, where libpq's `hostaddr` gives another address to dial.
    pub server_name: Option<String>,
}

/// As in libpq, the parameters `host` and `port` are lists that replace those before the path.
pub fn postgres(authority: &str, parameters: &mut Parameters) -> Result<Hosts, String> {
    // libpq allows a port with no host before it, for a socket.
    let (authority, lone_port) =
        authority.strip_prefix(':').map_or((authority, None), |port| ("", Some(port)));
    let mut hosts = split(authority)?;
    let mut ports: Vec<_> = hosts.iter().map(|(_, port)| *port).collect();
    let named = take_list(parameters, "host");
    if !named.is_empty() {
        hosts = named.iter().map(|host| parameter_host(host)).collect::<Result<_, _>>()?;
    }
    let mut listed = take_list(parameters, "port");
    if listed.is_empty() {
        listed.extend(lone_port.map(str::to_owned));
    }
    if !listed.is_empty() {
        ports = listed.iter().map(|port| parse_port(port).map(Some)).collect::<Result<_, _>>()?;
        hosts.iter_mut().for_each(|(_, port)| *port = None);
    }
    let (dialled, mut server_name) = (take_list(parameters, "hostaddr"), None);
    if !dialled.is_empty() {
        server_name = hosts.first().map(|(host, _)| host.clone());
        if hosts.iter().any(|(host, _)| Some(host) != server_name.as_ref()) {
            return Err("with `hostaddr`, every server must have the same `host`; name them in `host` alone"
                .to_owned());
        }
        hosts = dialled.into_iter().map(|address| (address, None)).collect();
    }
    if hosts.is_empty() {
        return Err(
            "the URL has no host; a socket's folder is written postgres:///DATABASE?host=/run/postgresql"
                .to_owned(),
        );
    }
    if ports.len() > 1 && ports.len() != hosts.len() {
        return Err("the URL must have one port for all its hosts, or one for each".to_owned());
    }
    let address = |(index, (host, port)): (usize, (String, Option<u16>))| {
        let port = port.or(ports.get(index).or(ports.first()).copied().flatten()).unwrap_or(POSTGRES_PORT);
        if host.starts_with('/') {
            Address::Unix(Path::new(&host).join(format!(".s.PGSQL.{port}")))
        } else {
            Address::Tcp { host, port }
        }
    };
    Ok(Hosts { addresses: hosts.into_iter().enumerate().map(address).collect(), server_name })
}

pub fn mysql(authority: &str, parameters: &mut Parameters) -> Result<Hosts, String> {
    if let Some(path) = parameters.take_value(&["socket", "unix_socket", "socketPath", "localSocket"]) {
        return Ok(Hosts { addresses: vec![Address::Unix(path.into())], server_name: None });
    }
    if authority.is_empty() || authority.contains('(') {
        return Err(
            "expected mysql://USER:PASSWORD@HOST:3306/DATABASE, or mysql:///DATABASE?socket=PATH".to_owned()
        );
    }
    let address = |(host, port): (String, Option<u16>)| {
        if host.starts_with('/') {
            Address::Unix(host.into())
        } else {
            Address::Tcp { host, port: port.unwrap_or(MYSQL_PORT) }
        }
    };
    Ok(Hosts { addresses: split(authority)?.into_iter().map(address).collect(), server_name: None })
}

/// A host may be a percent-encoded path.
fn split(authority: &str) -> Result<Vec<(String, Option<u16>)>, String> {
    let decode = |(host, port)| (percent_decode_str(host).decode_utf8_lossy().into_owned(), port);
    authority
        .split_terminator(',')
        .map(|host| host_and_port(host).map(|(host, port): (&str, _)| decode((host, port))))
        .collect()
}

/// SQLAlchemy repeats a parameter where libpq separates its values with commas.
fn take_list(parameters: &mut Parameters, name: &str) -> Vec<String> {
    let found = parameters.take_all(|parameter| parameter.name == name);
    found.iter().flat_map(|parameter| parameter.value.split_terminator(',')).map(str::to_owned).collect()
}

/// A socket's folder, a bare IPv6 address, or SQLAlchemy's `host:port`.
fn parameter_host(text: &str) -> Result<(String, Option<u16>), String> {
    if text.starts_with('/') || text.parse::<std::net::Ipv6Addr>().is_ok() {
        return Ok((text.to_owned(), None));
    }
    host_and_port(text).map(|(host, port)| (host.to_owned(), port))
}

fn parse_port(text: &str) -> Result<u16, String> {
    text.parse().map_err(|_| "the port must be a number up to 65535".to_owned())
}
