//! Removes a doubted value at its limit, even if a client has raised its TTL since.
//!
//! Every proxy hears of a doubt and keeps its own guard, so one that is killed leaves no value behind.

use std::sync::Arc;

use foldhash::HashSet;
use futures_util::FutureExt;
use parking_lot::Mutex;

use super::call::Script;
use super::fill::Operation;
use super::host::{Host, complete};
use super::keys::{Key, Side};
use super::rules::Rule;
use super::stamp::Guard;
use crate::upstream::Purpose;

/// A guard takes about 1 KiB. A value beyond these still has its short TTL.
const MOST_GUARDS: usize = 16 * 1024;

/// Any write of a loaded key deletes the record of its doubt, so the value is still the loaded one if that stands.
static END_LOADED: Script = Script::new(
    "return redis.call('GET', KEYS[1]) == 'D' .. ARGV[1] and redis.call('DEL', KEYS[1], KEYS[2])",
);

/// While the delete's mark stands, every load leaves a record. So a value with none, and with that digest, is the old one.
static END_UNRECORDED: Script = Script::new(
    "local settling = redis.call('PTTL', KEYS[3]) >= 0
     local value = settling and not redis.call('GET', KEYS[1]) and redis.pcall('GET', KEYS[2])
     return type(value) == 'string' and redis.sha1hex(value):sub(1, 8) == ARGV[1] and redis.call('DEL', KEYS[2])",
);

pub struct Guards {
    host: Arc<dyn Host>,
    ids: Mutex<HashSet<u64>>,
}

impl Guards {
    pub fn new(host: Arc<dyn Host>) -> Arc<Self> {
        Arc::new(Self { host, ids: Mutex::default() })
    }

    /// Starts a guard, unless it runs already.
    pub fn start(self: &Arc<Self>, rule: Arc<Rule>, key: Key, guard: Guard) {
        let mut ids = self.ids.lock();
        if ids.len() >= MOST_GUARDS || !ids.insert(guard.id) {
            return;
        }
        drop(ids);
        let guards = self.clone();
        let task = async move {
            let mut next = Some(guard);
            while let Some(due) = next.filter(|next| next.id == guard.id) {
                guards.host.sleep_until(guards.host.now() + due.after).await;
                next = guards.look(&rule, &key, guard).await;
            }
            guards.ids.lock().remove(&guard.id);
        };
        self.host.spawn(task.boxed());
    }

    /// Gives the guard that the key needs from now on. A Redis that fails has other proxies' guards, and the TTL.
    async fn look(&self, rule: &Rule, key: &Key, guard: Guard) -> Option<Guard> {
        if rule.is_client_filled() {
            let status =
                complete(&*self.host, key, rule.update(Operation::Guard, self.host.seed())).await.ok()?;
            return rule.note_status(&status);
        }
        let (record, mark) = (key.side(Side::Lease), key.side(Side::Settle));
        let call = match guard.digest {
            Some(digest) => END_UNRECORDED.call_at(
                Purpose::Load,
                key,
                &[&record, key.name(), &mark],
                format!("{digest:08x}"),
            ),
            None => END_LOADED.call_at(Purpose::Load, key, &[&record, key.name()], guard.id),
        };
        let _ = self.host.call(call).await;
        None
    }
}
