//! Drives a table of flights by hand: the test plays Redis, the origin and the clock.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use bb8_redis::redis::{Arg, Value};
use parking_lot::Mutex;

use super::action::{Action, Context, Event, FetchResult, Progress, RequestId};
use super::answer::{Answer, Fill, FillReply, LoadReply};
use super::call::{Call, CallResult};
use super::flights::{Admission, Capacity, FlightId, Flights, Ticket};
use super::rules::{Rule, Rules};
use crate::config::Config;
use crate::telemetry::Metrics;
use crate::upstream::CallError;

pub const KEY: &[u8] = b"item:1";

/// All that one reader has been told.
pub struct Told<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Told<T> {
    pub fn so_far(&self) -> Vec<T> {
        self.0.lock().clone()
    }
}

/// Has one rule, and at most one flight, which is that of [`KEY`].
pub struct Bench {
    pub rule: Arc<Rule>,
    pub flights: Flights,
    pub now: Instant,
    pub calls: VecDeque<(RequestId, Call)>,
    pub fetches: VecDeque<RequestId>,
    pub flight: Option<FlightId>,
    timer: Option<Instant>,
    random: fastrand::Rng,
}

impl Bench {
    /// `rule` holds the rule's keys other than its name and pattern.
    pub fn new(rule: &str) -> Self {
        let text = format!(
            "origins.web = {{ url = 'http://origin.test', timeout = '2s', queue_timeout = '1s' }}
             origins.db = {{ url = 'postgres://app@db.test/shop' }}
             redis = {{ lease_ttl = '3s' }}
             [[rules]]\nname = 'item'\npattern = 'item:<id>'\n{rule}"
        );
        let config = Config::parse(&text, Path::new("test.toml")).unwrap_or_else(|error| panic!("{error}"));
        Self {
            rule: Rules::without_origins(&config.config, &Metrics::new()).find(0, KEY).unwrap().clone(),
            flights: Flights::new(Capacity { refreshes: 2, fills: 2 }),
            now: Instant::now(),
            calls: VecDeque::new(),
            fetches: VecDeque::new(),
            flight: None,
            timer: None,
            random: fastrand::Rng::with_seed(1),
        }
    }

    pub fn read(&mut self) -> Told<Answer> {
        let told = Arc::<Mutex<Vec<Answer>>>::default();
        let log = told.clone();
        let reply = LoadReply::new(move |answer| log.lock().push(answer));
        let admission = self.flights.read(&self.rule, KEY, reply, self.now);
        self.admit(admission);
        Told(told)
    }

    pub fn refresh(&mut self) {
        let admission = self.flights.refresh(&self.rule, KEY, Duration::ZERO);
        self.admit(admission);
    }

    pub fn await_fill(&mut self) -> (Told<Fill>, Ticket) {
        self.join_fill(Flights::await_fill)
    }

    pub fn claim_refresh(&mut self) -> (Told<Fill>, Ticket) {
        self.join_fill(Flights::claim_refresh)
    }

    /// The arguments of the oldest unanswered call, after the script's digest.
    #[track_caller]
    pub fn asked(&self) -> Vec<String> {
        let text = |arg| match arg {
            Arg::Simple(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            _ => unreachable!(),
        };
        self.calls.front().expect("a call to Redis").1.command.args_iter().skip(2).map(text).collect()
    }

    /// Answers the oldest call.
    #[track_caller]
    pub fn reply(&mut self, reply: CallResult) {
        let (id, _) = self.calls.pop_front().expect("a call to Redis");
        self.step(Some(Event::Replied(id, reply)));
    }

    /// Ends the oldest fetch.
    #[track_caller]
    pub fn fetched(&mut self, result: FetchResult) {
        let id = self.fetches.pop_front().expect("a fetch");
        self.step(Some(Event::Fetched(id, result)));
    }

    /// Moves the clock, and steps the flight only at the times that it asked for.
    pub fn pass(&mut self, millis: u64) {
        let end = self.now + Duration::from_millis(millis);
        while let Some(time) = self.timer.filter(|time| *time <= end) {
            self.now = self.now.max(time);
            self.step(None);
        }
        self.now = end;
    }

    pub fn wake(&mut self) {
        self.flights.wake(0, KEY);
        self.step(None);
    }

    pub fn stop(&mut self) {
        self.flights.stop();
        self.step(None);
    }

    fn join_fill(
        &mut self,
        join: impl FnOnce(&mut Flights, &Arc<Rule>, &[u8], FillReply, Instant) -> (Ticket, Admission),
    ) -> (Told<Fill>, Ticket) {
        let told = Arc::<Mutex<Vec<Fill>>>::default();
        let log = told.clone();
        let reply = FillReply::new(move |fill| log.lock().push(fill));
        let (ticket, admission) = join(&mut self.flights, &self.rule, KEY, reply, self.now);
        self.admit(admission);
        (Told(told), ticket)
    }

    fn admit(&mut self, admission: Admission) {
        match admission {
            Admission::Started(id) => self.flight = Some(id),
            Admission::NothingToDo => {}
            Admission::Refused(delivery) => delivery.send(),
        }
        self.step(None);
    }

    fn step(&mut self, event: Option<Event>) {
        let (Some(id), mut actions) = (&self.flight, Vec::new()) else { return };
        let mut cx =
            Context { now: self.now, epoch_millis: 0, random: &mut self.random, actions: &mut actions };
        match self.flights.step(id, event, Waker::noop(), &mut cx) {
            Progress::Pending(time) => self.timer = time,
            Progress::Ended => (self.flight, self.timer) = (None, None),
        }
        for action in actions {
            match action {
                Action::Call(id, call) => self.calls.push_back((id, call)),
                Action::Fetch(id, ..) => self.fetches.push_back(id),
                Action::Cancel(id) => self.fetches.retain(|fetch| *fetch != id),
                Action::Answer(delivery) => delivery.send(),
            }
        }
    }
}

pub fn text(text: &str) -> Value {
    Value::BulkString(text.into())
}

pub fn refused(code: &str) -> CallResult {
    Err(CallError::Refused { code: code.into(), detail: "by the test".into() })
}
