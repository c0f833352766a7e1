//! What sessions ask of the cache, and what it reports back. Reports may come from any thread, or before `start` returns.

use std::sync::Arc;
use std::time::Duration;

use bb8_redis::redis;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{Either, select};
use parking_lot::RwLock;
use tokio::sync::Semaphore;

use super::answer::{Answer, Patience, Reader, ReaderId, Reply};
use super::call::{Call, parse, token};
use super::driver::Driver;
use super::fill::{Operation, Writer};
use super::follow_up::OwnUser;
use super::host::Host;
use super::key_list::{KeyBytes, KeyList};
use super::keys::{Message, flush_message};
use super::load::Demand;
use super::rules::{Rule, Rules};
use super::stamp::Guard;
use super::writes::After;
use crate::command::Effect;
use crate::upstream::{CallError, Purpose};

/// When an origin fails, all who waited for it want their old values at once. So many are read at a time.
const MOST_OLD_READS: usize = 4;
/// This includes the wait for a turn.
const OLD_READ_PATIENCE: Duration = Duration::from_secs(6);

pub enum Job {
    /// Serve a reader who found no usable value, and report [`Report::Answer`].
    Read(Arc<Rule>, KeyBytes, Reader),
    /// Such a reader's patience has changed.
    Urge(Arc<Rule>, KeyBytes, ReaderId, Patience),
    /// Report with [`Report::OldValue`] what a key holds, however old that is.
    ReadOldValue(Arc<Rule>, KeyBytes, ReaderId),
    /// Load a key again, unless it turns out to be fresh for longer than this.
    Refresh(Arc<Rule>, KeyBytes, Duration),
    /// Have a client-filled key's next reader build it again, if its PTTL is between these.
    ClaimRefresh(Arc<Rule>, KeyBytes, Duration, Duration),
    /// Let such a key's record see that the key has a value.
    NoteValue(Arc<Rule>, KeyBytes),
    /// A key's lease is being revoked on a client's connection.
    NoteWrite(Arc<Rule>, KeyBytes),
    /// Any key may have been written.
    NoteSweep,
    /// Send what must go before writes, and report [`Report::Prepared`].
    Prepare(KeyList<Effect>),
    /// Follow writes that have run, and report [`Report::FollowedUp`].
    FollowUp(FollowUp),
}

#[derive(Default)]
pub struct FollowUp {
    pub writer: Writer,
    pub keys: KeyList<After>,
    /// A flush has erased the records of builds.
    pub flushed: bool,
}

pub enum Report {
    Answer(ReaderId, Answer),
    OldValue(ReaderId, Option<Bytes>),
    Prepared(Result<(), CallError>),
    FollowedUp(Result<(), CallError>),
}

pub struct Jobs {
    driver: Arc<Driver>,
    rules: RwLock<Arc<Rules>>,
    old_reads: Semaphore,
}

impl Jobs {
    pub fn new(host: Arc<dyn Host>) -> Arc<Self> {
        let (rules, old_reads) = (RwLock::new(Arc::new(Rules::none())), Semaphore::new(MOST_OLD_READS));
        Arc::new(Self { driver: Driver::new(host), rules, old_reads })
    }

    pub fn driver(&self) -> &Arc<Driver> {
        &self.driver
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.rules.read().clone()
    }

    pub fn set_rules(&self, rules: Arc<Rules>) {
        *self.rules.write() = rules;
    }

    #[inline]
    pub fn start(self: &Arc<Self>, job: Job, report: impl Fn(Report) + Send + Sync + 'static) {
        let driver = &self.driver;
        match job {
            Job::Read(rule, key, reader) => {
                let id = reader.id;
                let reply = Reply::new(move |answer| report(Report::Answer(id, answer)));
                driver.join(&rule, &key, Demand::Read, reader, reply);
            }
            Job::Urge(rule, key, id, patience) => {
                // The reply of a reader that has gone is dropped once the table is unlocked.
                let _gone = driver.table(&key).urge(&rule, &key, id, patience);
            }
            Job::Refresh(rule, key, margin) => {
                let admission = driver.table(&key).refresh(&rule, &key, margin, driver.host().now());
                driver.admit(admission);
            }
            Job::NoteWrite(rule, key) => driver.note_write(&rule, &key),
            Job::NoteSweep => driver.tables().for_each(|mut table| table.note_sweep()),
            Job::ReadOldValue(rule, key, id) => {
                let jobs = self.clone();
                self.spawn(async move { report(Report::OldValue(id, jobs.old_value(&rule, &key).await)) });
            }
            Job::ClaimRefresh(rule, key, least, most) => {
                let (driver, key) = (driver.clone(), rule.key(Bytes::copy_from_slice(&key)));
                self.spawn(async move {
                    let status =
                        OwnUser::new(&driver).update(&rule, &key, Operation::Refresh { least, most }).await;
                    if let Some((builds, status)) = rule.builds().zip(status.ok().filter(|it| it.granted > 0))
                    {
                        let left = status.life.unwrap_or_default();
                        builds.refreshes.claimed(key.name(), status.stamp, left, driver.host().now());
                    }
                });
            }
            Job::NoteValue(rule, key) => {
                let (driver, key) = (driver.clone(), rule.key(Bytes::copy_from_slice(&key)));
                self.spawn(async move {
                    drop(
                        OwnUser::new(&driver)
                            .update(&rule, &key, Operation::Guard { unanswered: None })
                            .await,
                    )
                });
            }
            Job::Prepare(keys) => {
                let driver = driver.clone();
                self.spawn(
                    async move { report(Report::Prepared(OwnUser::new(&driver).prepare(&keys).await)) },
                );
            }
            Job::FollowUp(FollowUp { writer, keys, flushed }) => {
                let jobs = self.clone();
                self.spawn(async move {
                    let result = OwnUser::new(&jobs.driver).follow_up(writer, &keys).await;
                    if flushed {
                        jobs.announce_flush().await;
                    }
                    report(Report::FollowedUp(result));
                });
            }
        }
    }

    /// Acts on a message from any proxy, this one included.
    pub fn hear(&self, message: &[u8]) {
        match Message::parse(message) {
            Some(Message::Wake { db, key }) => self.driver.table(key).wake(db, key),
            Some(Message::Doubt { guard, db, key }) => {
                if let Some(rule) = self.rules().find(db, key) {
                    self.driver.guard(rule.clone(), rule.key(Bytes::copy_from_slice(key)), guard);
                }
            }
            Some(Message::Flush) => self.rules().iter().for_each(|rule| self.restore_records(rule)),
            None => {}
        }
    }

    /// Without the message, a proxy still notices the loss of a record when the key is written through it.
    async fn announce_flush(&self) {
        if let Some(rule) = self.rules().iter().find(|rule| rule.is_client_filled()) {
            let command = redis::cmd("PUBLISH").arg(flush_message(rule.key_prefix())).take();
            let _ = self
                .driver
                .host()
                .call(Call::plain(Purpose::Revocation, &rule.key(Bytes::new()), command))
                .await;
        }
    }

    /// Has guards count this proxy's unanswered nils again, as older than the flush.
    fn restore_records(&self, rule: &Arc<Rule>) {
        let host = self.driver.host();
        let keys = rule.builds().into_iter().flat_map(|builds| builds.unanswered_keys(host.now()));
        for key in keys.filter(|key| !rule.is_precious(key)) {
            let guard = Guard { id: token(host.seed()), after: Duration::ZERO };
            self.driver.guard(rule.clone(), rule.key(key), guard);
        }
    }

    /// It is `None` if Redis does not answer, too.
    async fn old_value(&self, rule: &Rule, key: &[u8]) -> Option<Bytes> {
        let (host, key) = (self.driver.host(), rule.key(Bytes::copy_from_slice(key)));
        let read = async {
            let _turn = self.old_reads.acquire().await.ok()?;
            let call = Call::plain(Purpose::LargeValue, &key, redis::cmd("GET").arg(&key.name()[..]).take());
            parse::<Option<Vec<u8>>>(host.call(call).await).ok()?
        };
        match select(std::pin::pin!(read), host.sleep_until(host.now() + OLD_READ_PATIENCE)).await {
            Either::Left((value, _)) => value.map(Bytes::from),
            Either::Right(_) => None,
        }
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.driver.host().spawn(task.boxed());
    }
}
