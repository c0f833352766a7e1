//! `[redis]`.

use std::time::Duration;

use super::place::{At, Place};
use super::redis_url::{RedisUrls, combine_tls};
use super::url::Login;
use super::{Result, keys, tls};
use crate::config::{ClientTls, Credentials, Redis, Secret, Sentinel};

/// A shorter lease would run out during an ordinary scheduling pause, and every slow load would run twice.
const MIN_LEASE: Duration = Duration::from_millis(50);

pub fn read(redis: &keys::Redis, place: Place) -> Result<Redis> {
    let (mut urls, has_sentinels) = (RedisUrls::default(), redis.sentinel_master.is_some());
    place.key("url").expect(!redis.url.is_empty(), "at least one address")?;
    for (index, url) in redis.url.iter().enumerate() {
        let place = place.key("url").item(index);
        let warnings = urls.add(url, has_sentinels, place.environment().folder()).at(place)?;
        warnings.into_iter().for_each(|warning| place.warn(warning));
    }
    let log_in = |own: Login, username| {
        // Sentinels and data nodes with different passwords need not share a user name either.
        let apart = has_sentinels && own.password.is_some() && urls.login.password.is_some();
        let login = if apart { own } else { own.or(urls.login.clone()) };
        credentials(login).at(place.key(username).or(place.key("url")))
    };
    let login =
        Login::read(&redis.username, &redis.password, &redis.password_file, place.key("password_file"))?;
    let sentinel = if let Some(master) = redis.sentinel_master.clone() {
        let (file, place) = (&redis.sentinel_password_file, place.key("sentinel_password_file"));
        let login = Login::read(&redis.sentinel_username, &redis.sentinel_password, file, place)?;
        Some(Sentinel { master, credentials: log_in(login, "sentinel_username")? })
    } else {
        let keys = ["sentinel_username", "sentinel_password", "sentinel_password_file"];
        place.forbid(&keys, "needs `sentinel_master`")?;
        None
    };
    let renewable = format!("at least {MIN_LEASE:?}, so that it can be renewed in time");
    place.key("lease_ttl").expect(redis.lease_ttl.0 >= MIN_LEASE, renewable)?;
    let braceless = "free of braces, which would move the proxy's keys to another slot";
    place.key("key_prefix").expect(!redis.key_prefix.contains(['{', '}']), braceless)?;
    Ok(Redis {
        credentials: log_in(login, "username")?,
        tls: read_tls(&redis.tls, urls.tls, place)?,
        sentinel,
        lease_ttl: redis.lease_ttl.0,
        key_prefix: redis.key_prefix.clone(),
        share_connections: redis.share_connections,
        connect_timeout: redis.connect_timeout.0,
        addresses: urls.addresses,
        db: urls.db.unwrap_or(0),
    })
}

fn read_tls(keys: &keys::ClientTls, of_url: Option<ClientTls>, redis: Place) -> Result<Option<ClientTls>> {
    let Some(of_url) = of_url else {
        return redis.forbid(&["tls"], "would have no effect, since `url` is not rediss://").map(|()| None);
    };
    if keys.verify && !of_url.verify {
        redis
            .key("tls")
            .forbid(&["verify"], "is true, and yet the URL asks for no check of the certificate")?;
    }
    let tls = combine_tls(tls::read_client(keys, redis.key("tls"))?, of_url).at(redis.key("url"))?;
    for path in tls.files() {
        redis.environment().watch(path).at(redis.key("url"))?;
    }
    Ok(Some(tls))
}

pub fn credentials(login: Login) -> Result<Option<Credentials>, String> {
    match login {
        Login { username, password: Some(password) } => {
            Ok(Some(Credentials { username, password: Secret::new(password) }))
        }
        Login { username: Some(name), .. } if name != "default" => {
            Err("a user name needs a password; a password alone is written redis://:PASSWORD@HOST".to_owned())
        }
        _ => Ok(None),
    }
}
