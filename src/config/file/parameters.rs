//! Applies the parameters of a Redis or database URL, by tables that say what each of them means.

use percent_encoding::percent_decode_str;

use super::spelling::{boolean, one_of, squash};

/// A parameter's names, the values that the row is for, and their effect. Names and values have spaces between them,
/// and match in any case, with or without separators. The first row that matches counts.
pub type Row<T> = (&'static str, &'static str, Effect<T>);

pub const ANY: &str = "*";
/// Each also stands for its other spellings, such as `1` and `no`.
pub const BOOLEAN: &str = "true false";

pub enum Effect<T> {
    /// Is given the decoded value, or the row's own word for it.
    Set(fn(&mut T, String)),
    /// The parameter asks for what the proxy does anyway.
    Accept,
    /// The parameter is treated as if no table had it.
    Ignore,
}

/// Parts of the names of parameters that secure a connection, none of which may be dropped with a mere warning.
const SECURITY_WORDS: &[&str] =
    &["ssl", "tls", "cert", "keystore", "truststore", "verify", "gssenc", "requireauth", "requirepeer"];

/// Gives what the query says, and a warning that names the parameters that were ignored. As in the drivers, the last of
/// a repeated parameter counts, and an empty one counts as none.
pub fn read<T: Default>(query: &str, tables: &[&[Row<T>]]) -> Result<(T, Option<String>), String> {
    let (mut found, mut ignored) = (T::default(), Vec::new());
    // URLs that are copied from Java's XML files have their ampersands escaped.
    for pair in query.trim_start_matches('?').replace("&amp;", "&").split('&').filter(|pair| !pair.is_empty())
    {
        let (name, value) = split(pair)?;
        match look_up(name, &value, tables)? {
            (Effect::Set(set), value) => set(&mut found, value.to_owned()),
            (Effect::Accept, _) => {}
            (Effect::Ignore, _) if secures_connection(name, &value) => {
                return Err(format!(
                    "the URL's parameter `{name}` cannot be applied, and ignoring it could weaken the connection; remove \
                     it, and give any certificates as PEM files in `tls.ca_file`, `tls.cert_file` and `tls.key_file`"
                ));
            }
            (Effect::Ignore, _) => ignored.push(format!("`{name}`")),
        }
    }
    let warning = format!("these parameters of the URL are ignored: {}", ignored.join(", "));
    Ok((found, (!ignored.is_empty()).then_some(warning)))
}

fn split(pair: &str) -> Result<(&str, String), &'static str> {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.[]".contains(c));
    let (name, value) = match pair.split_once('=') {
        Some((name, value)) if is_name(name) => (name, value),
        None if pair == "ssl" => (pair, "true"),
        // It is not named, since it may be the end of a password.
        _ => return Err("a URL's parameters are NAME=VALUE; write a `&` within a value as %26"),
    };
    let value = percent_decode_str(value).decode_utf8();
    Ok((
        name,
        value.map_err(|_| "a parameter of the URL is not UTF-8 once decoded; write a `%` as %25")?.into(),
    ))
}

fn look_up<'a, T>(
    name: &str,
    value: &'a str,
    tables: &[&'a [Row<T>]],
) -> Result<(&'a Effect<T>, &'a str), String> {
    // mysql_async's `require_ssl` checks the certificate, unlike JDBC's `requireSSL`, which it would otherwise match.
    let wanted = if name == "require_ssl" { "sslverify".to_owned() } else { squash(name) };
    // The tables name JDBC's classes without their package.
    let word = squash(value.trim_start_matches("org.postgresql.ssl."));
    let word = boolean(value).map_or(word, |flag| flag.to_string());
    let mut expected = Vec::new();
    let rows = tables.iter().copied().flatten();
    for (_, values, effect) in rows.filter(|(names, ..)| names.split(' ').any(|name| squash(name) == wanted))
    {
        match values.split(' ').find(|known| squash(known) == word) {
            _ if value.is_empty() => return Ok((&Effect::Accept, value)),
            _ if *values == ANY => return Ok((effect, value)),
            Some(known) => return Ok((effect, known)),
            None => expected.extend(values.split(' ')),
        }
    }
    if expected.is_empty() {
        return Ok((&Effect::Ignore, value));
    }
    Err(format!("the URL's parameter `{name}` must be {}", one_of(&expected)))
}

fn secures_connection(name: &str, value: &str) -> bool {
    match squash(name).as_str() {
        "sslcompression" | "sslsni" | "uselibpqcompat" => false,
        // These can only relax the check of the host's name, which the proxy then makes all the same.
        "sslcheckhostname" | "disablesslhostnameverification" => false,
        "gssencmode" => value == "require",
        // The proxy speaks TLS 1.2 and 1.3 and nothing older.
        "enabledtlsprotocols" | "enabledsslprotocols" | "tlsversions" | "sslminprotocolversion" => {
            value == "TLSv1.3"
        }
        name => SECURITY_WORDS.iter().any(|word| name.contains(word)),
    }
}
