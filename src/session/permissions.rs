//! Remembers which users Redis lets delete the proxy's side keys. A revocation can travel with their writes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::upstream::Identity;

/// Each denial is an entry in Redis's ACL LOG, so it is seldom provoked again.
const DENIAL_LASTS: Duration = Duration::from_secs(3600);
/// Beyond so many users all are forgotten, which costs each of them one round trip.
const MOST_USERS: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Permission {
    Unknown,
    Granted,
    Denied,
}

#[derive(Default)]
pub struct Permissions {
    /// For each user that has tried, until when it counts as denied, if it does.
    users: HashMap<Option<Arc<[u8]>>, Option<Instant>>,
}

impl Permissions {
    #[inline]
    pub fn of(&self, identity: &Identity, now: Instant) -> Permission {
        match self.users.get(&identity.user) {
            Some(None) => Permission::Granted,
            Some(Some(until)) if now < *until => Permission::Denied,
            _ => Permission::Unknown,
        }
    }

    pub fn learn(&mut self, identity: &Identity, permission: Permission, now: Instant) {
        if self.users.len() >= MOST_USERS {
            self.users.clear();
        }
        match permission {
            Permission::Unknown => self.users.remove(&identity.user),
            Permission::Granted => self.users.insert(identity.user.clone(), None),
            Permission::Denied => self.users.insert(identity.user.clone(), Some(now + DENIAL_LASTS)),
        };
    }
}
