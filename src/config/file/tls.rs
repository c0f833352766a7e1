//! The `tls` tables: towards clients, towards Redis and towards an origin.

use std::path::PathBuf;

use rustls::pki_types::ServerName;

use super::place::{At, Place};
use super::{Result, keys};
use crate::config::{ClientTls, ListenerTls};

pub const UNVERIFIED: &str = "the connection is encrypted, but the server's certificate is not checked";

pub fn read_listener(tls: &keys::ListenerTls, place: Place) -> Result<ListenerTls> {
    Ok(ListenerTls {
        cert_file: file(&tls.cert_file, place.key("cert_file"))?,
        key_file: file(&tls.key_file, place.key("key_file"))?,
        client_ca_file: optional_file(&tls.client_ca_file, place.key("client_ca_file"))?,
    })
}

pub fn read_client(tls: &keys::ClientTls, place: Place) -> Result<ClientTls> {
    let identity = match (&tls.cert_file, &tls.key_file) {
        (Some(cert), Some(key)) => {
            Some((file(cert, place.key("cert_file"))?, file(key, place.key("key_file"))?))
        }
        (Some(_), None) => return Err(place.key("cert_file").refuse("needs `key_file`")),
        (None, Some(_)) => return Err(place.key("key_file").refuse("needs `cert_file`")),
        (None, None) => None,
    };
    let is_host = tls.server_name.as_deref().is_none_or(|name| ServerName::try_from(name).is_ok());
    place.key("server_name").expect(is_host, "a host name, without a port")?;
    if !tls.verify {
        place.forbid(&["ca_file"], "would have no effect, since `verify` is false")?;
        place.key("verify").warn(format_args!("`verify` is false: {UNVERIFIED}"));
    }
    let ca_file = optional_file(&tls.ca_file, place.key("ca_file"))?;
    Ok(ClientTls { ca_file, identity, server_name: tls.server_name.clone(), verify: tls.verify })
}

fn file(path: &str, place: Place) -> Result<PathBuf> {
    place.environment().watch(place.environment().folder().join(path)).at(place)
}

fn optional_file(path: &Option<String>, place: Place) -> Result<Option<PathBuf>> {
    path.as_ref().map(|path| file(path, place)).transpose()
}
