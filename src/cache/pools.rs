//! Keeps waiting readers from emptying a pool of connections that then raises errors.
//!
//! Threads that each have a connection of their own name the same library, and may all wait. What tells them apart is a
//! connection that was given nil. A thread keeps it while it builds, but a pool lends it to another reader.

use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

/// A library's name in CLIENT SETINFO, the first major version whose default pool raises, and that pool's size.
const RAISING: [(&str, u32, usize); 1] = [("redis-py", 8, 100)];
/// So many in a hundred of a pool's connections may wait. The rest are left for the application's other requests.
const WAITING_PERCENT: usize = 66;
/// If an address has had no nil when so many in a hundred wait, one waiter gets nil, to find out whether it is a pool.
const TRIAL_PERCENT: usize = 80;
/// So many addresses are watched for one build. At any other, no more than `TRIAL_PERCENT` wait.
const MOST_WATCHED: usize = 32;

/// The connections from one address, which may be a pool.
struct Pool {
    size: usize,
    connections: AtomicUsize,
    waiters: AtomicUsize,
}

/// One of those connections.
pub struct Member {
    pool: Arc<Pool>,
    /// How many reads of it have missed. Closing counts as a miss, so that its address is then taken for a pool.
    misses: AtomicUsize,
}

/// Counts a connection in its pool until it is dropped.
pub struct Membership(Arc<Member>);

/// Counts a waiter in its pool until it is dropped.
pub struct Seat {
    member: Arc<Member>,
    /// So many in a hundred of the pool's connections were waiting when this one came.
    percent: usize,
}

/// The first connection of each address that was given nil during one build, with its misses at that time.
#[derive(Clone, Default)]
pub struct Watched(SmallVec<[(Arc<Member>, usize); 1]>);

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
        Some(Membership(Arc::new(Member { pool, misses: 0.into() })))
    }
}

impl Member {
    pub(super) fn seat(self: &Arc<Self>) -> Seat {
        self.misses.fetch_add(1, Relaxed);
        // An address with more connections than one pool holds has several pools, or a larger one.
        let size = self.pool.connections.load(Relaxed).max(1).next_multiple_of(self.pool.size);
        Seat { member: self.clone(), percent: self.pool.waiters.fetch_add(1, Relaxed) * 100 / size }
    }
}

impl Watched {
    /// Notes that a waiter is given nil.
    pub fn add(&mut self, seat: &Seat) {
        if self.0.len() < MOST_WATCHED && self.is_lent(seat).is_none() {
            self.0.push((seat.member.clone(), seat.member.misses.load(Relaxed)));
        }
    }

    /// Whether a waiter must be given nil. One that gets it as a trial is watched, so the others at its address stay.
    pub fn must_leave(&mut self, seat: &Seat) -> bool {
        match self.is_lent(seat) {
            Some(is_lent) => is_lent && seat.percent >= WAITING_PERCENT,
            None if seat.percent >= TRIAL_PERCENT => {
                self.add(seat);
                true
            }
            None => false,
        }
    }

    /// Whether the watched connection of the seat's address has been lent to another reader, if there is one.
    fn is_lent(&self, seat: &Seat) -> Option<bool> {
        let (member, misses) =
            self.0.iter().find(|(member, _)| Arc::ptr_eq(&member.pool, &seat.member.pool))?;
        Some(member.misses.load(Relaxed) != *misses)
    }
}

impl Membership {
    pub fn member(&self) -> Arc<Member> {
        self.0.clone()
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.0.misses.fetch_add(1, Relaxed);
        self.0.pool.connections.fetch_sub(1, Relaxed);
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.member.pool.waiters.fetch_sub(1, Relaxed);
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
        // All the seats are on one connection, so it has been lent as soon as there is a second.
        let seats = |membership: &Membership| {
            let mut watched = Watched::default();
            watched.add(&membership.member().seat());
            let seats = std::iter::repeat_with(|| membership.member().seat());
            seats.take_while(|seat| !watched.must_leave(seat)).collect::<Vec<_>>().len()
        };
        let members: Vec<_> = (0..100).map(|_| join()).collect();
        assert_eq!((seats(&members[0]), seats(&join())), (66, 132));
    }

    #[test]
    fn one_build_watches_a_bounded_number_of_addresses() {
        let (pools, mut watched) = (Pools::default(), Watched::default());
        for host in 0..100 {
            let membership = pools.join(Some([10, 0, 0, host].into()), b"redis-py", b"8").unwrap();
            watched.add(&membership.member().seat());
        }
        assert_eq!(watched.0.len(), MOST_WATCHED);
    }
}
