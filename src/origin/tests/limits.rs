//! The queue, the rate and the breaker, on a paused clock.

use std::cell::RefCell;
use std::future::pending;
use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};

use super::web::{Web, reply};
use super::*;
use crate::origin::limits::RuleLimits;
use crate::telemetry::BreakerState;

const SECOND: Duration = Duration::from_secs(1);
const DOWN: LoadError = LoadError::Status(503);

/// Its origin is never dialled: the tests hand their own requests to `call`.
fn limited(settings: &str) -> Rig {
    Rig::new("sqlite:///unused.db", "k", "query = 'SELECT 1'").tuned(settings)
}

impl Rig {
    async fn call(&self, request: impl Future<Output = Result<(), LoadError>>) -> Result<(), LoadError> {
        self.loader.limits.call(new_subject(), &Urgency::waiting(), Instant::now(), request).await
    }

    async fn take(&self, time: Duration, result: Result<(), LoadError>) -> Result<(), LoadError> {
        self.call(async { sleep(time).map(|()| result).await }).await
    }

    fn gauges(&self) -> (i64, i64, u64) {
        let metrics = self.metrics.origin("o");
        (metrics.in_flight.get(), metrics.queued.get(), metrics.rejected.get())
    }

    fn breaker(&self) -> BreakerState {
        self.metrics.origin("o").breaker()
    }
}

#[tokio::test(start_paused = true)]
async fn the_cap_the_queue_and_its_deadline_hold() {
    let rig = limited("max_concurrency = 2\nmax_queue = 4\nqueue_timeout = 1.5");
    let started = Instant::now();
    let ended =
        join_all((0..7).map(|_| rig.take(SECOND, Ok(())).map(|result| (result, started.elapsed())))).await;
    let late = (Err(LoadError::QueueTimeout(SECOND * 3 / 2)), SECOND * 3 / 2);
    assert_eq!(ended[..4], [1, 1, 2, 2].map(|seconds| (Ok(()), SECOND * seconds)));
    assert_eq!(ended[4..], [late.clone(), late, (Err(LoadError::QueueFull), Duration::ZERO)]);
    assert_eq!(rig.gauges(), (0, 0, 3));
}

#[tokio::test(start_paused = true)]
async fn refreshes_yield_to_readers_until_they_are_raised() {
    let rig = limited("max_concurrency = 1\nmax_queue = 4");
    let urgencies = [true, false, false, false, true, true]
        .map(|waiting| if waiting { Urgency::waiting() } else { Urgency::background() });
    let order = RefCell::new(Vec::new());
    let calls = urgencies.iter().enumerate().map(|(at, urgency)| {
        let order = &order;
        rig.loader.limits.call(new_subject(), urgency, Instant::now(), async move {
            order.borrow_mut().push(at);
            sleep(SECOND).map(Ok).await
        })
    });
    let (results, ()) =
        tokio::join!(biased; join_all(calls), sleep(SECOND / 2).map(|()| urgencies[2].raise()));
    assert_eq!(*order.borrow(), [0, 2, 4, 5, 1]);
    assert_eq!(results[3], Err(LoadError::QueueFull));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_load_frees_its_place() {
    let rig = limited("max_concurrency = 1");
    let mut calls: Vec<_> = (0..3).map(|_| Box::pin(rig.call(pending()))).collect();
    assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
    assert_eq!(rig.gauges(), (1, 2, 0));
    // The second is dropped after it was handed the first one's place, and before it has noticed.
    calls.drain(..2);
    assert_eq!(rig.gauges(), (1, 0, 0));
    calls.clear();
    assert_eq!(rig.gauges(), (0, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn the_rate_spaces_requests_and_saves_up_no_burst() {
    for (rate, count, millis) in [(10.0, 21, 1990), (5000.0, 1051, 200)] {
        let rig = limited(&format!("rate_limit = {rate}\nmax_queue = {count}"));
        sleep(SECOND * 60).await;
        let started = Instant::now();
        let results = join_all((0..count).map(|_| rig.take(Duration::ZERO, Ok(())))).await;
        assert!(results.iter().all(Result::is_ok));
        assert_eq!(started.elapsed(), Duration::from_millis(millis));
    }
}

#[tokio::test(start_paused = true)]
async fn the_breaker_opens_and_lets_one_probe_through() {
    let rig = limited("breaker_failures = 2\nbreaker_cooldown = 5");
    let open = Err(LoadError::BreakerOpen(Box::new(DOWN)));
    for result in [Err(DOWN), Ok(()), Err(DOWN)] {
        assert_eq!(rig.take(SECOND, result.clone()).await, result);
    }
    // A success that began before the breaker opened does not close it.
    assert_eq!(tokio::join!(rig.take(SECOND, Err(DOWN)), rig.take(SECOND * 2, Ok(()))), (Err(DOWN), Ok(())));
    assert_eq!(rig.take(SECOND, Ok(())).await, open);

    for probe in [Err(DOWN), Ok(())] {
        assert_eq!(rig.breaker(), BreakerState::Open);
        sleep(SECOND * 5).await;
        assert!(rig.call(pending()).now_or_never().is_none(), "a cancelled probe makes way for another");
        let mut probing = pin!(rig.take(SECOND, probe.clone()));
        assert!(probing.as_mut().now_or_never().is_none());
        assert_eq!((rig.take(SECOND, Ok(())).await, rig.breaker()), (open.clone(), BreakerState::HalfOpen));
        assert_eq!(probing.await, probe);
        assert_eq!(rig.take(SECOND, Ok(())).await.is_ok(), probe.is_ok());
    }
    assert_eq!(rig.breaker(), BreakerState::Closed);
}

#[tokio::test(start_paused = true)]
async fn time_outs_open_the_breaker_for_the_queue_too() {
    let late = LoadError::Timeout(SECOND);
    for (failures, second) in [(1, LoadError::BreakerOpen(Box::new(late.clone()))), (0, late)] {
        let rig = limited(&format!("max_concurrency = 1\ntimeout = 1\nbreaker_failures = {failures}"));
        let results = join_all([rig.call(pending()), rig.call(pending())]).await;
        assert_eq!(results, [Err(LoadError::Timeout(SECOND)), Err(second)]);
    }
}

#[tokio::test]
async fn what_is_particular_to_a_key_leaves_the_breaker_closed() {
    let web = Web::start(|target| reply(target[1..].parse().unwrap(), "not JSON")).await;
    let rule = "path = '/<status>'\njson_pointer = '/a'";
    let rig = Rig::new(&web.url, "k:<status>", rule).tuned("breaker_failures = 1");
    for key in ["k:404", "k:400", "k:..", "k:200", "k:302", "k:500"] {
        assert_eq!(rig.breaker(), BreakerState::Closed, "before {key}");
        assert!(!matches!(rig.load(key).await, Ok(Some(_))));
    }
    assert_has(
        &rig.error("k:404").await,
        "breaker is open; last failure: the origin answered with HTTP status 500",
    );
    assert_eq!(web.requests().len(), 5);
}

#[tokio::test]
async fn a_hung_service_times_out() {
    let web = Web::start(|_| reply(200, "")).await;
    web.gate.send_replace(false);
    let rig = web.rig().tuned("timeout = '100ms'");
    assert_eq!(rig.error("k:a").await, "the origin timed out after 100ms");
    assert_eq!(rig.origin.verify().await, Err(LoadError::Timeout(SECOND / 10)));
}

#[tokio::test(start_paused = true)]
async fn a_busy_rule_leaves_slots_and_queue_places_for_another() {
    let rig = limited("max_concurrency = 8\nmax_queue = 4");
    let other = rig.origin.limits.for_rule(1);
    let mut flood: Vec<_> = (0..11).map(|_| Box::pin(rig.call(pending()))).collect();
    assert!(flood.iter_mut().all(|call| call.now_or_never().is_none()));
    assert_eq!(rig.gauges(), (7, 4, 0));
    let (urgency, asked) = (Urgency::waiting(), Instant::now());
    let call = || other.call(new_subject(), &urgency, asked, async { sleep(SECOND).map(Ok).await });
    assert_eq!(tokio::join!(call(), call()), (Ok(()), Ok(())));
    assert_eq!(flood.pop().unwrap().await, Err(LoadError::QueueFull));
}

#[test]
fn reservations_past_the_queue_are_refused_at_once() {
    let rig = limited("max_concurrency = 2\nmax_queue = 3");
    let take_all = |limits: &RuleLimits, urgency: Urgency| {
        std::iter::from_fn(|| limits.reserve(&urgency).ok()).collect::<Vec<_>>()
    };
    let refreshes = take_all(&rig.loader.limits, Urgency::background());
    let readers = take_all(&rig.loader.limits, Urgency::waiting());
    assert_eq!((refreshes.len(), readers.len(), rig.gauges()), (5, 5, (0, 0, 2)));
    assert_eq!(take_all(&rig.origin.limits.for_rule(1), Urgency::waiting()).len(), 2);
    drop(refreshes);
    assert_eq!(rig.loader.reserve(&Urgency::background()).err(), Some(LoadError::QueueFull));
    drop(readers);
    assert_eq!(take_all(&rig.loader.limits, Urgency::waiting()).len(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_always_fails_neither_opens_the_breaker_nor_keeps_it_open() {
    let rig = limited("breaker_failures = 2\nbreaker_cooldown = 5");
    let ask = async |key: &str, result: Result<(), LoadError>| {
        rig.loader.limits.call(Subject::of(key), &Urgency::waiting(), Instant::now(), async { result }).await
    };
    for key in ["bad", "bad", "bad", "another"] {
        assert_eq!(ask(key, Err(DOWN)).await, Err(DOWN));
    }
    assert_eq!(rig.breaker(), BreakerState::Open);
    sleep(SECOND * 5).await;
    assert_eq!(ask("bad", Err(DOWN)).await, Err(DOWN));
    assert!(ask("bad", Err(DOWN)).await.unwrap_err().is_local());
    assert_eq!((ask("good", Ok(())).await, rig.breaker()), (Ok(()), BreakerState::Closed));

    let refused = LoadError::Connect("refused".into());
    for _ in 0..2 {
        assert_eq!(ask("good", Err(refused.clone())).await, Err(refused.clone()));
    }
    assert_eq!(rig.breaker(), BreakerState::Open);
}

#[tokio::test]
async fn retry_after_pauses_the_whole_origin_up_to_a_cap() {
    let date = "date: Sun, 06 Nov 1994 08:49:37 GMT\r\nretry-after: Sunday, 06-Nov-94 08:50:07 GMT";
    for (status, header, seconds) in
        [(429, "retry-after: 20", 20), (503, date, 30), (503, "retry-after: 86400", 60)]
    {
        let busy = format!("HTTP/1.1 {status} X\r\n{header}\r\ncontent-length: 0\r\n\r\n");
        let web =
            Web::start(move |target| if target == "/busy" { busy.clone() } else { reply(200, "v") }).await;
        let rig = web.rig().tuned("breaker_failures = 0");
        let pause = SECOND * seconds;
        assert_eq!(rig.load("k:busy").await, Err(LoadError::RetryAfter { status, pause }));
        tokio::time::pause();
        assert_eq!(rig.load("k:other").await, Err(LoadError::Paused));
        sleep(pause).await;
        tokio::time::resume();
        assert_eq!(rig.value("k:other").await, "v");
        assert_eq!(web.targets(), ["/busy", "/other"]);
    }
}
