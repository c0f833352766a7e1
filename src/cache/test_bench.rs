//! Drives a table of flights by hand: the test plays Redis, the origin and the clock.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use bb8_redis::redis::{Arg, Value};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::action::{Action, Context, Event, FetchResult, Progress, RequestId};
use super::answer::{Answer, Patience, Reader, Reply};
use super::call::{Call, CallResult, Redis};
use super::flights::{Admission, Capacity, FlightId, Flights};
use super::load::Demand;
use super::rules::{Rule, Rules};
use crate::config::Config;
use crate::telemetry::Metrics;
use crate::upstream::CallError;

pub const KEY: &[u8] = b"item:1";

/// All that one reader has been told.
pub struct Told(Arc<Mutex<Vec<Answer>>>);

impl Told {
    pub fn so_far(&self) -> Vec<Answer> {
        self.0.lock().clone()
    }
}

/// The calls that the test has not answered.
#[derive(Default)]
struct Calls(Mutex<VecDeque<(Call, oneshot::Sender<CallResult>)>>);

impl Redis for Calls {
    fn call(&self, call: Call) -> BoxFuture<'_, CallResult> {
        let (sender, reply) = oneshot::channel();
        self.0.lock().push_back((call, sender));
        reply.map(Result::unwrap).boxed()
    }
}

/// Has one rule, and at most one flight, which is that of [`KEY`].
pub struct Bench {
    pub rule: Arc<Rule>,
    pub flights: Flights,
    pub now: Instant,
    calls: Arc<Calls>,
    requests: VecDeque<BoxFuture<'static, Event>>,
    pub fetches: VecDeque<RequestId>,
    pub flight: Option<FlightId>,
    timer: Option<Instant>,
    random: fastrand::Rng,
    last_request: RequestId,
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
            calls: Arc::default(),
            requests: VecDeque::new(),
            fetches: VecDeque::new(),
            flight: None,
            timer: None,
            random: fastrand::Rng::with_seed(1),
            last_request: RequestId::default(),
        }
    }

    pub fn read(&mut self) -> Told {
        self.read_with(Patience::Full)
    }

    pub fn read_with(&mut self, patience: Patience) -> Told {
        let told = Arc::<Mutex<Vec<Answer>>>::default();
        let log = told.clone();
        let reply = Reply::new(move |answer| log.lock().push(answer));
        let admission = self.flights.join(
            &self.rule,
            KEY,
            Demand::Read,
            (Reader { patience, ..Reader::alone(0, self.now) }, reply),
            self.now,
        );
        self.admit(admission);
        Told(told)
    }

    pub fn refresh(&mut self) {
        let admission = self.flights.refresh(&self.rule, KEY, Duration::ZERO, self.now);
        self.admit(admission);
    }

    pub fn calls(&self) -> usize {
        self.requests.len()
    }

    /// The arguments of the oldest unanswered call, after the script's digest.
    #[track_caller]
    pub fn asked(&self) -> Vec<String> {
        let text = |arg| match arg {
            Arg::Simple(bytes) => String::from_utf8_lossy(bytes).into_owned(),
            _ => unreachable!(),
        };
        self.calls
            .0
            .lock()
            .front()
            .expect("a call to Redis")
            .0
            .command
            .args_iter()
            .skip(2)
            .map(text)
            .collect()
    }

    /// Answers the oldest call.
    #[track_caller]
    pub fn reply(&mut self, reply: CallResult) {
        self.calls.0.lock().pop_front().expect("a call to Redis").1.send(reply).unwrap();
        let mut request = self.requests.pop_front().expect("a call has its request");
        match (&mut request).now_or_never() {
            Some(event) => self.step(Some(event)),
            None => self.requests.push_back(request),
        }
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
        let mut cx = Context {
            now: self.now,
            epoch_millis: 0,
            random: &mut self.random,
            last_request: &mut self.last_request,
            actions: &mut actions,
        };
        match self.flights.step(id, event, Waker::noop(), &mut cx) {
            Progress::Pending(time) => self.timer = time,
            Progress::Ended => (self.flight, self.timer) = (None, None),
        }
        for action in actions {
            match action {
                Action::Ask(id, request) => {
                    let (calls, key) = (self.calls.clone(), self.rule.key(KEY.into()));
                    let mut request = async move { request.run(id, &*calls, &key).await }.boxed();
                    assert!((&mut request).now_or_never().is_none(), "a request waits for Redis");
                    self.requests.push_back(request);
                }
                Action::Fetch(id, ..) => self.fetches.push_back(id),
                Action::Cancel(id) => self.fetches.retain(|fetch| *fetch != id),
                Action::Send(_) | Action::Guard(..) => {}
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
