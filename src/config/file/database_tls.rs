//! What the parameters of a database URL say about TLS, in the spellings of the common drivers.
//!
//! Where two drivers give one spelling different meanings, the stricter is taken.

use std::path::PathBuf;

use super::parameters::{Parameter, Parameters};
use super::spelling::{boolean, squash};
use crate::config::{ClientTls, SslMode};

/// The family of drivers that a URL was written for. They differ in what merely turning TLS on or off means.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Postgres,
    Mysql,
    Mariadb,
}

/// Parameters that, when true, ask for at least some mode.
const DEMANDS: &[(&[&str], SslMode)] = &[
    (&["requireSSL"], SslMode::Require),
    (&["verifyServerCertificate"], SslMode::VerifyCa),
    (&["ssl_verify_cert", "verify_ca"], SslMode::VerifyCa),
    (&["ssl_verify_identity", "verify_identity"], SslMode::VerifyFull),
    (&["ssl_check_hostname", "sslverify"], SslMode::VerifyFull),
];

/// Joins the URL's parameters of TLS with the origin's `tls`. The mode is `None` if neither says anything about it.
pub fn take(
    parameters: &mut Parameters,
    dialect: Dialect,
    keys: &ClientTls,
) -> Result<(Option<SslMode>, ClientTls), String> {
    let mode = take_mode(parameters, dialect)?;
    let mut file = |names: &[&str]| parameters.take_value(names).map(PathBuf::from);
    let mut ca = file(&["sslrootcert", "ssl_ca", "serverSslCert"]);
    let (own_cert, own_key) = keys.identity.clone().unzip();
    let (mut cert, key) = (file(&["sslcert"]), file(&["sslkey"]).or(own_key));
    // Prisma names the CA in `sslcert`. A client's certificate would come with its key.
    if ca.is_none() && key.is_none() && keys.ca_file.is_none() {
        ca = cert.take();
    }
    let cert = cert.or(own_cert);
    if cert.is_some() != key.is_some() {
        return Err(
            "a client certificate and its key must be given together, as `sslcert` and `sslkey`".to_owned()
        );
    }
    let names_ca = ca.is_some() || keys.ca_file.is_some();
    let mode = match (mode, names_ca, keys.verify) {
        (None | Some(SslMode::Prefer | SslMode::Require), false, false) => Some(SslMode::Require),
        (_, _, false) => {
            return Err(
                "the URL's parameters of TLS contradict `tls.verify = false`; remove one or the other"
                    .to_owned(),
            );
        }
        // Whoever names a CA means it to be checked.
        (None, true, _) => Some(SslMode::VerifyFull),
        (Some(SslMode::Require), true, _) => Some(SslMode::VerifyCa),
        (mode, ..) => mode,
    };
    let ca_file = ca.filter(|path| path != "system").or_else(|| keys.ca_file.clone());
    Ok((mode, ClientTls { ca_file, identity: cert.zip(key), ..keys.clone() }))
}

fn take_mode(parameters: &mut Parameters, dialect: Dialect) -> Result<Option<SslMode>, String> {
    let stated = parameters.take(&["sslmode"]).map(|parameter| named_mode(&parameter)).transpose()?;
    let switch =
        parameters.take(&["ssl", "useSSL", "tls"]).map(|it| switched_mode(&it, dialect)).transpose()?;
    let disabled = (parameters.take_flag(&["ssl_disabled"])? == Some(true)).then_some(SslMode::Disable);
    let mut trusts_anyone = parameters.take_flag(&["trustServerCertificate"])? == Some(true);
    let mut demanded = None;
    // mysql_async's `require_ssl` checks the certificate, unlike JDBC's `requireSSL`.
    for parameter in parameters.take_all(|parameter| parameter.name == "require_ssl") {
        demanded = parameter.flag()?.then_some(SslMode::VerifyFull);
    }
    for (names, mode) in DEMANDS {
        if parameters.take_flag(names)? == Some(true) {
            demanded = demanded.max(Some(*mode));
        }
    }
    for name in ["sslaccept", "sslfactory"] {
        let Some(parameter) = parameters.take(&[name]) else { continue };
        match parameter.value.trim_start_matches("org.postgresql.ssl.") {
            "strict" | "DefaultJavaSSLFactory" => demanded = Some(SslMode::VerifyFull),
            // On MySQL, Prisma turns TLS on whenever this parameter is given.
            "accept_invalid_certs" if dialect != Dialect::Postgres => {
                demanded = demanded.max(Some(SslMode::Require))
            }
            "accept_invalid_certs" | "NonValidatingFactory" => trusts_anyone = true,
            "LibPQFactory" => {}
            _ => return Err(parameter.expected("replaced by `sslmode`, as in sslmode=verify-full")),
        }
    }
    let switch = switch.map(|mode| if trusts_anyone { mode.min(SslMode::Require) } else { mode });
    Ok(match stated.or(disabled).or(switch) {
        Some(SslMode::Disable) => Some(SslMode::Disable),
        mode => mode.max(demanded),
    })
}

fn named_mode(parameter: &Parameter) -> Result<SslMode, String> {
    match squash(&parameter.value).as_str() {
        "disable" | "disabled" => Ok(SslMode::Disable),
        "allow" | "prefer" | "preferred" => Ok(SslMode::Prefer),
        "require" | "required" | "trust" | "noverify" | "skipverify" => Ok(SslMode::Require),
        "verifyca" => Ok(SslMode::VerifyCa),
        "verifyfull" | "verifyidentity" => Ok(SslMode::VerifyFull),
        // Node's mysql2 takes its TLS options as JSON.
        r#"{"rejectunauthorized":false}"# => Ok(SslMode::Require),
        r#"{"rejectunauthorized":true}"# => Ok(SslMode::VerifyFull),
        _ => Err(parameter.expected("disable, prefer, require, verify-ca or verify-full")),
    }
}

fn switched_mode(parameter: &Parameter, dialect: Dialect) -> Result<SslMode, String> {
    match (boolean(&parameter.value), dialect) {
        (None, _) => named_mode(parameter),
        // PostgreSQL's JDBC driver still tries TLS after `ssl=false`.
        (Some(false), Dialect::Postgres) => Ok(SslMode::Prefer),
        (Some(false), _) => Ok(SslMode::Disable),
        // MySQL's JDBC driver checks the certificate only when `verifyServerCertificate` says so.
        (Some(true), Dialect::Mysql) if squash(&parameter.name) == "usessl" => Ok(SslMode::Require),
        (Some(true), _) => Ok(SslMode::VerifyFull),
    }
}
