//! Keeps waiting readers from emptying a pool of connections that then raises errors.

use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

/// A library's name in CLIENT SETINFO, the first major version whose default pool raises, and that pool's size.
const RAISING: [(&str, u32, usize); 1] = [("redis-py", 8, 100)];
/// So many in a hundred of a pool's connections may wait. The rest are left for the application's other requests.
const WAITING_PERCENT: usize = 66;

/// The pooled connections from one address. Each of them holds this.
pub struct Pool {
    size: usize,
    connections: AtomicUsize,
    waiters: AtomicUsize,
}

/// Counts a connection in its pool until it is dropped.
pub struct Membership(Arc<Pool>);

/// Counts a waiter in its pool until it is dropped.
pub struct Seat(Arc<Pool>);

#[derive(Default)]
pub struct Pools(Mutex<HashMap<Option<IpAddr>, Weak<Pool>>>);

impl Pools {
    /// Counts a connection, if its library is one whose pool raises. Wrappers add their own name in brackets.
    pub fn join(&self, host: Option<IpAddr>, library: &[u8], version: &[u8]) -> Option<Membership> {
        let name = library.split(|&byte| byte == b'(').next()?;
        let major: u32 = str::from_utf8(version).ok()?.split('.').next()?.parse().ok()?;
        let &(.., size) = RAISING.iter().find(|row| row.0.as_bytes() == name && major >= row.1)?;
        let mut pools = self.0.lock();
        let pool = pools.get(&host).and_then(Weak::upgrade).unwrap_or_else(|| {
            let pool = Arc::new(Pool { size, connections: 0.into(), waiters: 0.into() });
            pools.retain(|_, pool| pool.strong_count() > 0);
            pools.insert(host, Arc::downgrade(&pool));
            pool
        });
        pool.connections.fetch_add(1, Relaxed);
        Some(Membership(pool))
    }
}

impl Pool {
    /// An address with more connections than one pool holds has several pools, or a larger one.
    pub(super) fn seat(self: &Arc<Self>) -> Option<Seat> {
        let size = self.connections.load(Relaxed).next_multiple_of(self.size);
        let seat = Seat(self.clone());
        (self.waiters.fetch_add(1, Relaxed) < size * WAITING_PERCENT / 100).then_some(seat)
    }
}

impl Membership {
    pub fn pool(&self) -> Arc<Pool> {
        self.0.clone()
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.0.connections.fetch_sub(1, Relaxed);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.waiters.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiters_leave_a_third_of_each_pool_that_raises() {
        let pools = Pools::default();
        assert!(
            pools.join(None, b"redis-py", b"7.4.0").is_none() && pools.join(None, b"jedis", b"8").is_none()
        );
        let join = || pools.join(None, b"redis-py(django-redis_v6)", b"8.0.1").unwrap();
        let seats =
            |member: &Membership| std::iter::from_fn(|| member.pool().seat()).collect::<Vec<_>>().len();
        let members: Vec<_> = (0..100).map(|_| join()).collect();
        assert_eq!((seats(&members[0]), seats(&join())), (66, 132));
    }
}
