//! Changes to a loaded configuration: from the command line, and on a reload.

use std::path::Path;

use super::ConfigError;
use super::redis::credentials;
use super::redis_url::{RedisUrls, combine_tls};
use super::server::{add_listener, check_no_loop};
use super::url::Login;
use crate::config::{ClientTls, Config, ListenerTls, Redis, Sentinel, Server};

impl Config {
    /// Replaces the listeners, unless `addresses` is empty.
    pub fn set_listen(&mut self, addresses: &[String]) -> Result<(), ConfigError> {
        let mut listeners = Vec::new();
        for address in addresses {
            add_listener(&mut listeners, address.trim(), Path::new(""))
                .map_err(|cause| ConfigError::Flag { flag: "--listen", cause })?;
        }
        if !listeners.is_empty() {
            self.server.listen = listeners;
        }
        Ok(())
    }

    /// Replaces Redis's address, and returns warnings about the URL. The file's credentials, TLS settings and default
    /// database stay unless the URL has its own.
    pub fn set_redis(&mut self, url: &str) -> Result<Vec<String>, ConfigError> {
        let flag = |cause| ConfigError::Flag { flag: "--redis", cause };
        let (redis, mut urls) = (&mut self.redis, RedisUrls::default());
        let warnings = urls.add(url.trim(), redis.sentinel.is_some(), Path::new("")).map_err(flag)?;
        if urls.login != Login::default() {
            let given = credentials(urls.login).map_err(flag)?;
            match &mut redis.sentinel {
                Some(sentinel) => {
                    redis.credentials = redis.credentials.take().or(given.clone());
                    sentinel.credentials = given;
                }
                None => redis.credentials = given,
            }
        }
        redis.tls = urls
            .tls
            .map(|tls| combine_tls(tls, redis.tls.take().unwrap_or_default()))
            .transpose()
            .map_err(flag)?;
        redis.addresses = urls.addresses;
        if let Some(db) = urls.db {
            redis.db = db;
            self.rules_without_db.iter().for_each(|&index| self.rules[index].db = db);
        }
        Ok(warnings.iter().map(|warning| format!("--redis: {warning}")).collect())
    }

    /// Checks the addresses against each other, once both flags have been applied.
    pub fn check_flags(&self) -> Result<(), ConfigError> {
        check_no_loop(&self.server, &self.redis)
            .map_err(|cause| ConfigError::Flag { flag: "--listen", cause })
    }

    /// The settings that differ in `new` and that a reload cannot apply.
    pub fn restart_needed(&self, new: &Self) -> Vec<&'static str> {
        // Spelt out, so that a new setting cannot be forgotten here.
        let Server {
            listen,
            workers,
            admin,
            tls,
            allow_unprotected,
            announce,
            drain_timeout,
            near_cache_size,
            limits,
        } = &new.server;
        let old = &self.server;
        let changes = [
            ("listen", old.listen != *listen),
            ("workers", old.workers != *workers),
            ("allow_unprotected", old.allow_unprotected != *allow_unprotected),
            ("announce", old.announce != *announce),
            ("drain_timeout", old.drain_timeout != *drain_timeout),
            ("admin", old.admin != *admin),
            ("tls", old.tls.as_ref().map(checks_clients) != tls.as_ref().map(checks_clients)),
            ("limits", old.limits != *limits),
            ("log", self.log != new.log),
            ("near_cache", old.near_cache_size != *near_cache_size),
            ("redis", fixed_part(&self.redis) != fixed_part(&new.redis)),
        ];
        changes.into_iter().filter_map(|(name, changed)| changed.then_some(name)).collect()
    }
}

/// A reload takes up new certificates, but does not change who must present one.
fn checks_clients(tls: &ListenerTls) -> bool {
    tls.client_ca_file.is_some()
}

/// Without what a reload applies: credentials, the details of TLS, and the rules' default database.
fn fixed_part(redis: &Redis) -> Redis {
    let redis = redis.clone();
    Redis {
        tls: redis.tls.map(|_| ClientTls::default()),
        credentials: None,
        sentinel: redis.sentinel.map(|sentinel| Sentinel { credentials: None, ..sentinel }),
        db: 0,
        ..redis
    }
}
