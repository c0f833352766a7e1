//! The usual arrangement: Redis, an HTTP origin, and proxies with one rule.

use super::{Client, Gate, Origin, Proxy, Redis, Relay, with_defaults};

/// The origin `web`, and the rule `item`, which loads `item:<id>` from `/<id>`. `rule` adds to the rule's
/// keys, and may go on with other sections. `ttl` is an hour unless it gives one.
pub fn item_config(origin: &Origin, rule: &str) -> String {
    let own_keys = rule.split('[').next().unwrap_or_default();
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
        // So that a busy machine lets no lease, connection or queued load time out.
        let patient = [("redis", "lease_ttl", "1m"), ("redis", "connect_timeout", "20s")];
        let config = item_config(&origin, rule).replace("breaker_", "queue_timeout = '30s', breaker_");
        let config = with_defaults(&config, &patient);
        Self { proxy: Proxy::start(&redis.url(), &config), origin, redis, config }
    }

    /// One more proxy like the first.
    pub fn another(&self) -> Proxy {
        Proxy::start(&self.redis.url(), &self.config)
    }

    /// One more like the first, that reaches Redis through a relay. Bound in this order, the proxy ends first.
    pub fn relayed(&self) -> (Relay, Proxy) {
        let relay = Relay::start(&self.redis.address());
        let proxy = Proxy::start(&relay.url(), &self.config);
        (relay, proxy)
    }

    /// Gives `item:1` a value that has expired under any `stale_for` of a minute or more.
    pub fn store_expired(&self, value: &str) {
        self.redis.client().ok(["SET", "item:1", value, "EX", "50"]);
    }

    /// Has a client read `item:1`, and returns once the origin has chosen its answer, which the gate holds.
    #[track_caller]
    pub fn begin_load(&self, proxy: &Proxy) -> (Client, Gate) {
        let gate = self.origin.hold_next();
        let client = proxy.ask("GET item:1");
        gate.reached();
        (client, gate)
    }
}

/// The side key that holds the lease on `item:1`, and the records that replace it.
pub const LEASE_KEY: &str = "herdgate:{54780}l:item:1";

/// For [`item_config`]: an hour's freshness, and a minute more in which the old value is served.
pub const LOGICAL: &str = "strategy = 'logical'\nstale_for = '1m'";
