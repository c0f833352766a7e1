//! Removes a doubted value at its limit, even if a client has raised its TTL since.
//!
//! Every proxy hears of a doubt and keeps its own guard, so one that is killed leaves no value behind.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use futures_util::FutureExt;
use parking_lot::Mutex;

use super::call::{Content, Script};
use super::fill::Operation;
use super::fill::builds::Builds;
use super::host::Host;
use super::keys::{Key, Side};
use super::rules::Rule;
use super::stamp::Guard;
use crate::upstream::{CallError, Purpose};

/// A guard takes about 1 KiB. A value beyond these still has its short TTL.
const MOST_GUARDS: usize = 16 * 1024;
/// The pause after a look that failed. It doubles with each further failure.
const RETRY: Duration = Duration::from_millis(100);
/// With these, the pauses add up to about 13 s.
const MOST_RETRIES: u32 = 7;

static DELETE_BY_DIGEST: Script = Script::new(
    "local value = redis.pcall('GET', KEYS[1])
     return type(value) == 'string' and redis.sha1hex(value) == ARGV[1] and redis.call('DEL', KEYS[1])",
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
            let (mut next, mut pauses) = (Some(guard), (0..MOST_RETRIES).map(|retry| RETRY * (1 << retry)));
            while let Some(due) = next.filter(|next| next.id == guard.id) {
                guards.host.sleep_until(guards.host.now() + due.after).await;
                let looked = match rule.builds() {
                    Some(builds) => guards.look_at_built(&rule, builds, &key).await,
                    None => guards.end_loaded(&key, guard.id).await.map(|()| None),
                };
                next = looked.unwrap_or_else(|_| pauses.next().map(|after| Guard { after, ..guard }));
            }
            guards.ids.lock().remove(&guard.id);
            if let Some(next) = next {
                guards.start(rule, key, next);
            }
        };
        self.host.spawn(task.boxed());
    }

    /// Gives the guard that the key needs from now on. If its record has gone, as in a flush, this proxy's unanswered
    /// nils are counted again, so that a write through any proxy is doubted.
    async fn look_at_built(
        &self,
        rule: &Rule,
        builds: &Builds,
        key: &Key,
    ) -> Result<Option<Guard>, CallError> {
        let unanswered = builds.unanswered(key.name(), self.host.now());
        let update = rule.update(Operation::Guard { unanswered }, self.host.seed());
        let status = update.run(&*self.host, key).await?;
        if unanswered.is_some() {
            builds.note_restored(key.name(), status.stamp.record);
        }
        Ok(rule.note_status(&status))
    }

    /// A later load ends the doubt, and a client's write changes the digest. Each call names one key, so that it also
    /// works while the slot migrates.
    async fn end_loaded(&self, key: &Key, id: u64) -> Result<(), CallError> {
        let doubt = Content::read(&*self.host, key, &key.side(Side::Doubt)).await?;
        if let Content::Value { value, .. } = doubt
            && let Some(digest) = value.strip_prefix(format!("{id} ").as_bytes())
        {
            self.host.call(DELETE_BY_DIGEST.call_at(Purpose::Load, key, &[key.name()], digest)).await?;
        }
        Ok(())
    }
}
