//! The usual arrangement: Redis, an HTTP origin, and proxies with one rule.

use super::{Origin, Proxy, Redis};

/// The origin `web`, and the rule `item`, which loads `item:<id>` from `/<id>`. `rule` adds to the rule's
/// keys, and may go on with other sections. `ttl` is an hour unless it gives one.
pub fn item_config(origin: &Origin, rule: &str) -> String {
    let own_keys = rule.split("\n[").next().unwrap_or_default();
    let ttl = if own_keys.lines().any(|line| line.trim().starts_with("ttl ")) { "" } else { "ttl = '1h'" };
    format!(
        "origins.web = {{ url = '{}', timeout = '30s', breaker_failures = 0 }}
         [[rules]]
         name = 'item'
         pattern = 'item:<id>'
         origin = 'web'
         path = '/<id>'
         {ttl}
         {rule}",
        origin.url()
    )
}

/// One proxy with [`item_config`]. The proxy comes first, so that it ends before what it would miss.
pub struct Stack {
    pub proxy: Proxy,
    pub origin: Origin,
    pub redis: Redis,
    config: String,
}

impl Stack {
    pub fn start(rule: &str) -> Self {
        let (redis, origin) = (Redis::start(), Origin::start());
        let config = item_config(&origin, rule);
        Self { proxy: Proxy::start(&redis.url(), &config), origin, redis, config }
    }

    /// One more proxy like the first.
    pub fn another(&self) -> Proxy {
        Proxy::start(&self.redis.url(), &self.config)
    }
}
