//! Changes to a loaded configuration: from the command line, and on a reload.

use std::path::Path;

use super::ConfigError;
use super::redis::{Endpoints, credentials};
use super::server::{add_listener, check_no_loop};
use super::url::Login;
use crate::config::{Config, Server};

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

    /// Replaces Redis's address. The file's credentials stay unless the URL has its own.
    pub fn set_redis(&mut self, url: &str) -> Result<(), ConfigError> {
        let flag = |cause| ConfigError::Flag { flag: "--redis", cause };
        let (redis, mut endpoints) = (&mut self.redis, Endpoints::default());
        endpoints.add(url.trim(), redis.sentinel.is_some(), Path::new("")).map_err(flag)?;
        if endpoints.login != Login::default() {
            let given = credentials(endpoints.login).map_err(flag)?;
            match &mut redis.sentinel {
                Some(sentinel) => {
                    redis.credentials = redis.credentials.take().or(given.clone());
                    sentinel.credentials = given;
                }
                None => redis.credentials = given,
            }
        }
        redis.tls = endpoints.tls.then(|| redis.tls.take().unwrap_or_default());
        redis.addresses = endpoints.addresses;
        Ok(())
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
            ("tls", old.tls != *tls),
            ("limits", old.limits != *limits),
            ("log", self.log != new.log),
            ("near_cache", old.near_cache_size != *near_cache_size),
            ("redis", self.redis != new.redis),
        ];
        changes.into_iter().filter_map(|(name, changed)| changed.then_some(name)).collect()
    }
}
