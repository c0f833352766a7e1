//! `[redis]`.

use std::time::Duration;

use super::context::Context;
use super::fault::{Fault, Located, forbid};
use super::keys;
use super::redis_url::{RedisUrls, combine_tls};
use super::url::Login;
use crate::config::{ClientTls, Credentials, Redis, Secret, Sentinel};

/// A shorter lease would run out during an ordinary scheduling pause, and every slow load would run twice.
const MIN_LEASE: Duration = Duration::from_millis(50);

pub fn read(redis: &keys::Redis, context: &Context) -> Result<Redis, Fault> {
    let urls = read_urls(redis, context)?;
    let has_sentinels = redis.sentinel_master.is_some();
    let log_in = |own: Login, username: &Option<_>| {
        // Sentinels and data nodes with different passwords need not share a user name either.
        let apart = has_sentinels && own.password.is_some() && urls.login.password.is_some();
        credentials(if apart { own } else { own.or(urls.login.clone()) })
            .map_err(|cause| if username.is_some() { username.fault(cause) } else { redis.url.fault(cause) })
    };
    let (username, password, file) =
        (&redis.sentinel_username, &redis.sentinel_password, &redis.sentinel_password_file);
    let sentinel = match &redis.sentinel_master {
        Some(master) => {
            let credentials = log_in(context.login(username, password, file)?, username)?;
            Some(Sentinel { master: master.to_string(), credentials })
        }
        None => forbid(&[username, password, file], "needs `sentinel_master`").map(|()| None)?,
    };
    if redis.lease_ttl.0 < MIN_LEASE {
        return Err(redis
            .lease_ttl
            .expected(&format!("at least {MIN_LEASE:?}, so that it can be renewed in time")));
    }
    if redis.key_prefix.contains(['{', '}']) {
        return Err(redis
            .key_prefix
            .expected("free of braces, which would move the proxy's keys to another slot"));
    }
    Ok(Redis {
        credentials: log_in(
            context.login(&redis.username, &redis.password, &redis.password_file)?,
            &redis.username,
        )?,
        tls: read_tls(redis, urls.tls, context)?,
        sentinel,
        lease_ttl: redis.lease_ttl.0,
        key_prefix: redis.key_prefix.to_string(),
        share_connections: *redis.share_connections,
        connect_timeout: redis.connect_timeout.0,
        addresses: urls.addresses,
        db: urls.db.unwrap_or(0),
    })
}

fn read_urls(redis: &keys::Redis, context: &Context) -> Result<RedisUrls, Fault> {
    let mut urls = RedisUrls::default();
    for url in redis.url.items() {
        let warnings = urls.add(url, redis.sentinel_master.is_some(), context.environment.folder());
        warnings
            .map_err(|cause| url.fault(cause))?
            .into_iter()
            .for_each(|warning| context.warn(url.fault(warning)));
    }
    if urls.addresses.is_empty() {
        return Err(redis.url.fault("`url` needs at least one address"));
    }
    Ok(urls)
}

fn read_tls(
    redis: &keys::Redis,
    of_url: Option<ClientTls>,
    context: &Context,
) -> Result<Option<ClientTls>, Fault> {
    let Some(of_url) = of_url else {
        return forbid(&[&redis.tls], "would have no effect, since `url` is not rediss://").map(|()| None);
    };
    if *redis.tls.verify && !of_url.verify {
        forbid(&[&redis.tls.verify], "is true, and yet the URL asks for the certificate not to be checked")?;
    }
    let tls = combine_tls(context.client_tls(&redis.tls)?, of_url).map_err(|cause| redis.url.fault(cause))?;
    for path in tls.files() {
        let path = context.environment.watch(path);
        context.environment.check_file(&path).map_err(|error| redis.url.fault(error.to_string()))?;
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
