//! Carries out, under the proxy's own user, what `writes` asks for around a write.

use std::sync::Arc;
use std::time::Duration;

use bb8_redis::redis;
use bytes::Bytes;
use foldhash::HashSet;
use futures_util::future::{join_all, try_join_all};
use tracing::warn;

use super::call::{Call, limit_life, parse, store_failure, time_left};
use super::driver::Driver;
use super::fill::{Operation, Status, Writer, Written};
use super::host::Host;
use super::key_list::KeyList;
use super::keys::Key;
use super::listing::listings;
use super::rules::Rule;
use super::writes::{self, After, Before, Command};
use crate::command::Effect;
use crate::telemetry::StoreFailure;
use crate::upstream::{CallError, Purpose};

/// Keys whose commands exist at one time: enough to fill a pipeline, too few to hold Redis up or to take much memory.
const BATCH: usize = 256;

type RuleKey<'a> = (&'a Arc<Rule>, Key);

pub struct OwnUser<'a> {
    driver: &'a Driver,
    host: &'a dyn Host,
}

impl<'a> OwnUser<'a> {
    pub fn new(driver: &'a Driver) -> Self {
        Self { driver, host: driver.host() }
    }

    /// Sends what must go before a client's write. The write may be sent once this returns `Ok`.
    pub async fn prepare(&self, keys: &KeyList<Effect>) -> Result<(), CallError> {
        for start in (0..keys.len()).step_by(BATCH) {
            let batch = (start..keys.len().min(start + BATCH)).map(|index| keys.get(index));
            let batch = batch.map(|(rule, key, effect)| (own(rule, key), writes::before(rule, key, effect)));
            self.send_before(batch.collect(), Purpose::Revocation).await?;
        }
        Ok(())
    }

    /// Follows a client's writes. It fails only if a load may still be stored over one of them.
    pub async fn follow_up(&self, writer: Writer, keys: &KeyList<After>) -> Result<(), CallError> {
        let mut keys = keys.iter().peekable();
        while keys.peek().is_some() {
            // The writes of one key are followed in their order, so a key that comes again begins the next batch.
            let mut seen = HashSet::default();
            let next = || keys.next_if(|(_, key, _)| seen.insert(*key));
            let batch =
                std::iter::from_fn(next).take(BATCH).map(|(rule, key, after)| (own(rule, key), after));
            let batch: Vec<_> = batch.collect();
            let refused =
                batch.iter().filter(|(_, after)| after.repeats_before).map(|((rule, key), after)| {
                    ((*rule, key.clone()), writes::before(rule, key.name(), after.effect))
                });
            self.send_before(refused.collect(), Purpose::Revocation).await?;
            join_all(batch.iter().map(|(key, after)| self.follow(key, *after, writer)).collect::<Vec<_>>())
                .await;
        }
        Ok(())
    }

    /// Deletes keys as a client would. It fails if Redis refuses any part, and is safe to repeat.
    pub async fn invalidate(&self, keys: &[(Arc<Rule>, Bytes)]) -> Result<(), CallError> {
        for batch in keys.chunks(BATCH) {
            let batch: Vec<RuleKey> = batch.iter().map(|(rule, key)| (rule, rule.key(key.clone()))).collect();
            // A commit is visible already, so it settles only if the file asks for that.
            let before = |(rule, key): &RuleKey| {
                let before = writes::before(rule, key.name(), Effect::Delete);
                Before { mark: before.mark.filter(|_| rule.policy().settle_follows_commits), ..before }
            };
            self.send_before(batch.iter().map(|key| (key.clone(), before(key))).collect(), Purpose::Scan)
                .await?;
            let built = batch.iter().filter(|key| before(key).checks);
            let ends = built.map(|(rule, key)| self.update(rule, key, Operation::Invalidate(Duration::ZERO)));
            try_join_all(ends.collect::<Vec<_>>()).await?;
            let deletions = batch.iter().map(|(_, key)| (key, key.name().to_vec()));
            try_join_all(
                self.deletions(deletions, Purpose::Scan).into_iter().map(|call| self.host.call(call)),
            )
            .await?;
            batch.iter().for_each(|(_, key)| self.driver.table(key.name()).wake(key.db(), key.name()));
        }
        Ok(())
    }

    /// Updates a client-filled key's record.
    pub async fn update(
        &self,
        rule: &Arc<Rule>,
        key: &Key,
        operation: Operation,
    ) -> Result<Status, CallError> {
        let status = rule.update(operation, self.host.seed()).run(self.host, key).await?;
        rule.note_status(&status)
            .into_iter()
            .for_each(|guard| self.driver.guard(rule.clone(), key.clone(), guard));
        Ok(status)
    }

    async fn follow(&self, (rule, key): &RuleKey<'_>, after: After, writer: Writer) {
        let name = &rule.config.name;
        if after.lists
            && let Err(error) = self.list(rule, key).await
        {
            warn!(
                rule = name,
                "a written key cannot be listed, so a change in the database may miss it: {error}"
            );
        }
        let Some(builds) = rule.builds().filter(|_| after.updates_record) else { return };
        let write = (after.effect, after.follows_delete);
        let (written, operation) = Written::begin((rule, builds, key.name()), write, writer, self.host.now());
        // An older mark may stand in the place of one that Redis refused.
        let operation =
            if after.repeats_before { Operation::Invalidate(rule.policy().settle) } else { operation };
        match self.update(rule, key, operation).await {
            Ok(status) => written.finish(&status, self.host.now()),
            Err(error) => warn!(rule = name, "a write cannot end its key's build, so readers poll: {error}"),
        }
        self.driver.table(key.name()).wake(key.db(), key.name());
    }

    async fn list(&self, rule: &Rule, key: &Key) -> Result<(), CallError> {
        let limit = rule.life_limit().filter(|_| !rule.is_precious(key.name()));
        let pttl: i64 = parse(self.host.call(limit_life(key, limit)).await)?;
        let calls = if pttl == -2 { Vec::new() } else { listings(rule, key, time_left(pttl)) };
        try_join_all(calls.into_iter().map(|call| self.host.call(call))).await.map(drop)
    }

    /// All marks go before any revocation.
    async fn send_before(&self, keys: Vec<(RuleKey<'_>, Before)>, purpose: Purpose) -> Result<(), CallError> {
        let (mut marks, mut deleted) = (Vec::new(), Vec::new());
        let (now, mut random) = (self.host.now(), fastrand::Rng::with_seed(self.host.seed()));
        for ((rule, key), before) in &keys {
            if before.revokes {
                self.driver.note_write(rule, key.name());
            }
            before.commands(rule, key.name(), (now, random.u64(..)), |name, command| {
                let (_, key) = own(rule, name);
                match command {
                    Command::Mark { .. } => marks.push(command.call(purpose, &key)),
                    Command::Delete(side) => deleted.push((key, side)),
                }
            });
        }
        let deletions = self.deletions(deleted.iter().map(|(key, side)| (key, key.side(*side))), purpose);
        let has_loads = keys.iter().any(|(_, before)| before.revokes);
        for calls in [marks, deletions] {
            let send = async |call| {
                self.host.call(call).await.map(drop).or_else(|error| excuse(error, purpose, has_loads))
            };
            try_join_all(calls.into_iter().map(send).collect::<Vec<_>>()).await?;
        }
        Ok(())
    }

    fn deletions<'k>(&self, names: impl Iterator<Item = (&'k Key, Vec<u8>)>, purpose: Purpose) -> Vec<Call> {
        // One key at a time works in a Cluster even while a slot migrates.
        let together = !self.host.is_cluster();
        let mut calls: Vec<Call> = Vec::new();
        for (key, name) in names {
            match calls.iter_mut().filter(|_| together).find(|call| call.db == key.db()) {
                Some(call) => drop(call.command.arg(name)),
                None => calls.push(Call::plain(purpose, key, redis::cmd("DEL").arg(name).take())),
            }
        }
        calls
    }
}

fn own<'a>(rule: &'a Arc<Rule>, key: &[u8]) -> RuleKey<'a> {
    (rule, rule.key(Bytes::copy_from_slice(key)))
}

/// A client's write goes ahead although Redis takes no writes from the proxy: Redis will judge it by itself, and a proxy
/// that cannot write holds no leases. The proxy's own deletion, whose purpose is `Scan`, has failed if any part has.
fn excuse(error: CallError, purpose: Purpose, has_loads: bool) -> Result<(), CallError> {
    match (purpose, store_failure(&error)) {
        // A full Redis refuses the mark but still deletes, and the old value must go.
        (_, Some(StoreFailure::Full)) => Ok(()),
        (Purpose::Scan, _) => Err(error),
        (_, Some(StoreFailure::Denied)) => {
            warn!("writes cannot stop other proxies' loads; check the ACL of redis.username: {error}");
            Ok(())
        }
        (_, None) if has_loads => Err(error),
        _ => Ok(()),
    }
}
