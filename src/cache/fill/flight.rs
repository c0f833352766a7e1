//! Serves the readers in this proxy who found one key missing: gives one nil, unless somebody in the fleet builds the
//! key already, and holds the others until it is written or waiting no longer pays.
//!
//! One look at the key's record is under way at a time. Every nil is counted there before a reader gets it, so that no
//! invalidation can overlook a build.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tracing::warn;

use super::builds::Builds;
use super::ledger::{self, Allowance, Nil};
use super::record::{Operation, Readers, State, Status};
use crate::cache::action::{Action, Context, Event, Progress, Request};
use crate::cache::answer::{Answer, Patience, Reader, ReaderId, Reply};
use crate::cache::call::store_failure;
use crate::cache::keys::Key;
use crate::cache::listing::listings;
use crate::cache::rules::Rule;
use crate::cache::stamp::Stamp;
use crate::cache::waiters::{Cutoff, Waiter, Waiters};
use crate::telemetry::{DuplicateCause, Obstacle};
use crate::upstream::CallError;

/// How soon readers find a write that went straight to Redis, which no message announces.
const POLL: Duration = Duration::from_millis(50);
/// With more keys awaited than this, each is polled less often, so that all together cost Redis no more.
const KEYS_POLLED: u32 = 8;
/// A reader's nil is asked for so long before its time is up, since that takes a round trip.
const LAST_LOOK: Duration = Duration::from_millis(20);
/// A reader that joins with no time left is given this long for its one look.
const SHORTEST_STAY: Duration = Duration::from_millis(100);
/// A value that is too old for some waiters is left for so long, in which those who came earlier read it.
const GRACE: Duration = Duration::from_millis(10);

pub struct FillFlight {
    key: Key,
    /// The latest reader's, so that a reload reaches a flight that never ends.
    rule: Arc<Rule>,
    builds: Arc<Builds>,
    waiters: Waiters,
    looking: Option<Looking>,
    /// When to look again. `None` means at once.
    look_at: Option<Instant>,
    /// The stored value is too old for the readers who came in this round, and is removed from this time on.
    unwanted: Option<(Stamp, Instant)>,
    awaited: Option<Arc<()>>,
    stopping: bool,
}

struct Looking {
    sent: Instant,
    cutoff: Cutoff,
    /// The readers who get nil if the key is missing, in their order.
    leaving: Vec<(Cutoff, DuplicateCause)>,
    /// A reader or a wake-up message has come since the look was sent.
    outdated: bool,
}

impl FillFlight {
    pub fn new(rule: &Arc<Rule>, builds: &Arc<Builds>, key: Key) -> Self {
        Self {
            key,
            rule: rule.clone(),
            builds: builds.clone(),
            waiters: Waiters::default(),
            looking: None,
            look_at: None,
            unwanted: None,
            awaited: None,
            stopping: false,
        }
    }

    /// The result says whether the flight now needs a step.
    pub fn join(&mut self, rule: &Arc<Rule>, reader: Reader, reply: Reply) -> bool {
        if let Some(builds) = rule.builds().filter(|_| !Arc::ptr_eq(&self.rule, rule)) {
            (self.rule, self.builds) = (rule.clone(), builds.clone());
        }
        let seat = reader.pool.as_ref().map(|member| member.seat());
        self.waiters.push(reader, reply).seat = seat;
        self.wake()
    }

    pub fn urge(&mut self, id: ReaderId, patience: Patience) -> Option<Reply> {
        self.wake();
        self.waiters.urge(id, patience)
    }

    /// Notes that the key may have been written. The result says whether the flight now needs a step.
    pub fn wake(&mut self) -> bool {
        match &mut self.looking {
            Some(looking) => looking.outdated = true,
            None => self.look_at = None,
        }
        self.looking.is_none()
    }

    /// Makes the flight release its readers. The record stays, as the write may come through another proxy.
    pub fn stop(&mut self) {
        self.stopping = true;
    }

    pub fn step(&mut self, event: Option<Event>, cx: &mut Context) -> Progress {
        if let Some(Event::Updated(result)) = event
            && let Some(looking) = self.looking.take()
        {
            match result {
                Ok(status) => self.on_status(status, &looking, cx),
                Err(error) => self.on_error(&error, cx),
            }
        }
        if self.stopping {
            self.release_unrecorded(cx, |_| true);
        }
        // Even a Redis that does not answer keeps nobody past the time-out.
        let (timeout, now) = (self.builds.fill_timeout, cx.now);
        let last_chance =
            self.looking.as_ref().map(|looking| looking.sent + LAST_LOOK.max(timeout.min(SHORTEST_STAY)));
        if last_chance.is_some_and(|time| time <= now) {
            self.release_unrecorded(cx, |waiter| waiter.reader.since + timeout <= now);
        }

        let Some(deadline) = self.waiters.iter().map(|waiter| waiter.reader.since + timeout).min() else {
            return if self.looking.is_some() { Progress::Pending(None) } else { Progress::Ended };
        };
        if let Some(last_chance) = last_chance {
            return Progress::Pending(Some(deadline.max(last_chance)));
        }
        match self.look_at.filter(|time| now < *time) {
            Some(time) => Progress::Pending(Some(time)),
            None => {
                self.look(cx);
                self.step(None, cx)
            }
        }
    }

    fn look(&mut self, cx: &mut Context) {
        let leaving = self.choose_leaving(cx.now);
        let mut readers = Readers {
            leaving: leaving.len(),
            overdue: self.builds.history().overdue(),
            unwanted: self.unwanted.take_if(|unwanted| unwanted.1 <= cx.now).map(|unwanted| unwanted.0),
            ..Readers::default()
        };
        let mut chosen = leaving.iter().peekable();
        for waiter in self.waiters.iter() {
            let cause = chosen.next_if(|chosen| chosen.0 == waiter.place()).map(|chosen| chosen.1);
            readers.all += 1;
            readers.rereads += usize::from(is_uncounted(waiter, cause));
            readers.crowded += usize::from(cause.is_none() && waiter.reader.patience == Patience::Crowded);
        }
        let update = self.rule.update(Operation::Read(readers), cx.random.u64(..));
        cx.ask(Request::Update(update));
        self.looking =
            Some(Looking { sent: cx.now, cutoff: self.waiters.cutoff(), leaving, outdated: false });
    }

    /// The readers who are not to wait for someone else's build, each with the reason.
    fn choose_leaving(&self, now: Instant) -> Vec<(Cutoff, DuplicateCause)> {
        let (crowded_paused, all_paused) = self.builds.history().is_paused(self.key.name(), now);
        let mut allowance: Allowance = self
            .builds
            .ledger()
            .get(self.key.name())
            .map(|entry| entry.allowance.clone())
            .unwrap_or_default();
        let choose = |waiter: &Waiter| {
            let Reader { since, patience, .. } = &waiter.reader;
            let crowded = *patience == Patience::Crowded;
            let cause = if allowance.take_reread(&waiter.reader) {
                DuplicateCause::SecondRead
            } else if all_paused || (crowded && crowded_paused) {
                DuplicateCause::Paused
            } else if *patience == Patience::None {
                DuplicateCause::Pipeline
            } else if *since + self.builds.fill_timeout <= now + LAST_LOOK {
                DuplicateCause::TimedOut
            } else if waiter.seat.as_ref().is_some_and(|seat| allowance.watched.must_leave(seat)) {
                DuplicateCause::PoolLimit
            } else if crowded && allowance.take_spare() {
                DuplicateCause::SharedConnection
            } else {
                return None;
            };
            Some((waiter.place(), cause))
        };
        self.waiters.iter().filter_map(choose).collect()
    }

    fn on_status(&mut self, status: Status, looking: &Looking, cx: &mut Context) {
        cx.actions
            .extend(self.rule.note_status(&status).map(|guard| Action::Guard(self.rule.clone(), guard)));
        for waiter in self.waiters.iter_mut().take_while(|waiter| waiter.place() <= looking.cutoff) {
            waiter.stamp =
                waiter.stamp.filter(|stamp| stamp.record == status.stamp.record).or(Some(status.stamp));
        }
        let pause = match status.state {
            State::Removed => Duration::ZERO,
            State::Present => self.on_value(&status, looking, cx),
            _ => self.on_missing(&status, looking, cx),
        };
        for waiter in self.waiters.iter_mut().filter(|waiter| waiter.stamp.is_some() && !waiter.is_held()) {
            waiter.hold(&self.rule.metrics);
            waiter.tell_waiting(cx);
            self.awaited.get_or_insert_with(|| self.builds.count_awaited());
        }
        let last_looks =
            self.waiters.iter().map(|waiter| waiter.reader.since + self.builds.fill_timeout - LAST_LOOK);
        let times = last_looks.filter(|time| *time > looking.sent).chain([cx.now + pause]);
        self.look_at = times.min().filter(|_| !looking.outdated);
    }

    /// Wakes the readers for whom the value is new enough, and says when to look again for the others.
    fn on_value(&mut self, status: &Status, looking: &Looking, cx: &mut Context) -> Duration {
        let is_late = |waiter: &Waiter| {
            status.stamp.record > 0 && waiter.stamp.is_some_and(|stamp| stamp.round > status.value_round)
        };
        self.waiters.answer_each(cx, |waiter| {
            (waiter.place() <= looking.cutoff && !is_late(waiter)).then_some(Answer::Written)
        });
        let late = self.waiters.iter().filter_map(|waiter| waiter.stamp).last();
        let removal = self.unwanted.map_or(cx.now + GRACE, |unwanted| unwanted.1);
        self.unwanted = late.map(|stamp| (stamp, removal));
        self.unwanted.map_or(Duration::ZERO, |unwanted| unwanted.1.saturating_duration_since(cx.now))
    }

    /// Gives out the nils that the record has granted, and says when to look again.
    fn on_missing(&mut self, status: &Status, looking: &Looking, cx: &mut Context) -> Duration {
        let (metrics, name, now) = (&self.rule.metrics, self.key.name(), cx.now);
        let mut ledger = self.builds.ledger();
        let entry = ledger.touch(name, now);
        let is_new_build = entry.follow((status.stamp.record, status.build));

        let sets_free = |waiter: &Waiter| match status.state {
            State::Unfilled if waiter.is_held() => Some(DuplicateCause::TimedOut),
            State::Unfilled => Some(DuplicateCause::Unfilled),
            State::Overdue if waiter.reader.patience == Patience::Crowded => Some(DuplicateCause::Overdue),
            _ => None,
        };
        let chosen = |waiter: &Waiter| {
            let found = looking.leaving.binary_search_by(|chosen| chosen.0.cmp(&waiter.place()));
            found.ok().map(|index| looking.leaving[index].1).or_else(|| sets_free(waiter))
        };
        let asked = |waiter: &Waiter| waiter.place() <= looking.cutoff;
        let leaving = self.waiters.iter().filter(|waiter| asked(waiter) && chosen(waiter).is_some()).count();
        let (mut left, mut for_others) = (status.granted, status.granted.saturating_sub(leaving));
        let mut is_first = status.state == State::First;
        self.waiters.answer_each(cx, |waiter| {
            left.checked_sub(1).filter(|_| asked(waiter))?;
            let cause = chosen(waiter);
            if cause.is_none() {
                for_others = for_others.checked_sub(1)?;
            }
            left -= 1;
            let (reader, builds) = (&waiter.reader, std::mem::take(&mut is_first));
            // Its first nil was for an earlier build, whose write came through another proxy.
            if is_new_build && status.state == State::Held && is_uncounted(waiter, cause) {
                return None;
            }
            let cause = cause.unwrap_or(DuplicateCause::Overdue);
            if builds {
                metrics.builds.inc();
            } else {
                metrics.duplicate_build(cause);
                match cause {
                    DuplicateCause::SecondRead => _ = entry.allowance.take_reread(reader),
                    DuplicateCause::SharedConnection => _ = entry.allowance.take_spare(),
                    _ => {}
                }
                if waiter.is_held() && matches!(cause, DuplicateCause::TimedOut | DuplicateCause::Overdue) {
                    entry.note_release(
                        now,
                        cause == DuplicateCause::TimedOut,
                        reader.patience == Patience::Crowded,
                    );
                }
                let timed_out = matches!(cause, DuplicateCause::TimedOut | DuplicateCause::Unfilled);
                if timed_out {
                    metrics.note_obstacle(Obstacle::NotFilled, name);
                    metrics.build_timeouts.inc_by((!std::mem::replace(&mut entry.timed_out, true)).into());
                }
            }
            waiter.seat.iter().for_each(|seat| entry.allowance.watched.add(seat));
            if builds || !is_uncounted(waiter, Some(cause)) {
                entry.add(Nil::new(reader, status.stamp, looking.sent), builds);
            }
            Some(if builds || cause == DuplicateCause::Overdue { Answer::Build } else { Answer::Nil(cause) })
        });
        entry.waited |= self.waiters.iter().any(asked);
        let dropped = ledger.trim(self.builds.fill_timeout, now);
        drop(ledger);
        if status.state == State::First {
            self.builds.refreshes.expect(name, ledger::MEMORY, now);
        }
        self.tidy(dropped, status.state == State::First, cx);

        // The builder's second read, or a spare nil, may have become possible with this very nil.
        if status.granted > 0 && !self.choose_leaving(now).is_empty() {
            return Duration::ZERO;
        }
        let keys = self.awaited.as_ref().map_or(0, Arc::strong_count) as u32;
        status.changes_in.max(Duration::from_millis(1)).min(POLL * (keys / KEYS_POLLED).max(1))
    }

    /// Removes the records that the ledger has no room for, and lists a key whose build begins.
    fn tidy(&self, dropped: Vec<Bytes>, begins: bool, cx: &mut Context) {
        let has_room = dropped.is_empty();
        for key in dropped {
            let eviction = self.rule.update(Operation::Evict, cx.random.u64(..));
            cx.actions.push(Action::Send(eviction.record_alone(&self.rule.key(key))));
        }
        // A change in the database finds the build by these lists. A flood of misses must not fill them.
        if begins && has_room {
            cx.actions
                .extend(listings(&self.rule, &self.key, Some(ledger::MEMORY)).into_iter().map(Action::Send));
        }
    }

    fn on_error(&mut self, error: &CallError, cx: &mut Context) {
        let rule = &self.rule.config.name;
        warn!(rule, "no lease can be taken, so every reader of a missing key builds it: {error}");
        store_failure(error).into_iter().for_each(|cause| self.rule.metrics.store_failed(cause));
        self.release_unrecorded(cx, |_| true);
    }

    /// Gives readers a nil that no record counts.
    fn release_unrecorded(&mut self, cx: &mut Context, chosen: impl Fn(&Waiter) -> bool) {
        self.waiters.answer_each(cx, |waiter| {
            chosen(waiter).then(|| {
                self.rule.metrics.duplicate_build(DuplicateCause::Unrecorded);
                Answer::Nil(DuplicateCause::Unrecorded)
            })
        });
    }
}

/// Whether a nil goes to a thread that has one already, so that no further write is to be expected.
fn is_uncounted(waiter: &Waiter, cause: Option<DuplicateCause>) -> bool {
    cause == Some(DuplicateCause::SecondRead) && !waiter.reader.shares_connection
}

#[cfg(test)]
mod tests {
    use bb8_redis::redis::Value;

    use super::*;
    use crate::cache::test_bench::{Bench, refused, text};

    #[test]
    fn during_a_migration_a_nil_is_given_only_if_the_key_is_still_missing() {
        for (life, is_given) in [(-2, true), (5000, false)] {
            let mut bench = Bench::new("filled_by = 'client'");
            let reader = bench.read();
            let numbers = [7, 1, 0, 1, 1, 800, -2, -1, 0, -1, 0, -1].map(Value::Int);
            let granted = Value::Array([text("first")].into_iter().chain(numbers).collect());
            let no_mark = Value::Array(vec![Value::Nil, Value::Int(-2)]);
            bench.reply(refused("TRYAGAIN"));
            for reply in [Value::Int(-2), no_mark, granted, Value::Int(life)] {
                bench.reply(Ok(reply));
            }
            assert_eq!(reader.so_far() == [Answer::Build], is_given);
        }
    }
}
