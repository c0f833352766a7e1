//! Runs tasks on one thread and a virtual clock. Chance decides which of the ready tasks goes next.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// More steps than this at one moment mean that tasks keep waking each other without getting anywhere.
const MOST_STEPS_AT_ONCE: u32 = 100_000;

thread_local! {
    static EXECUTOR: RefCell<Executor> = RefCell::default();
    static NOW: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// An `Instant` cannot be made from nothing. Only differences from this one are ever seen.
    static START: Instant = Instant::now();
}

/// A group of tasks that are frozen or killed together. A task belongs to the process of the one that spawned it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Process(u64);

/// The numbers of the tasks that have been woken. They are sorted, so the order of the waking makes no difference.
type Ready = Arc<Mutex<Vec<u64>>>;

struct Task {
    future: Pin<Box<dyn Future<Output = ()>>>,
    process: Process,
    waker: Waker,
}

struct TaskWaker(u64, Ready);

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        let mut ready = self.1.lock();
        if let Err(place) = ready.binary_search(&self.0) {
            ready.insert(place, self.0);
        }
    }
}

#[derive(Default)]
struct Executor {
    tasks: BTreeMap<u64, Box<Task>>,
    ready: Ready,
    timers: BTreeSet<(Duration, u64)>,
    frozen: BTreeMap<Process, Duration>,
    running: Option<(u64, Process, Waker)>,
    last_number: u64,
}

impl Executor {
    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    /// Takes out the task that runs next. If none is ready, the clock moves on to the next timer.
    fn next_task(&mut self) -> (u64, Box<Task>) {
        loop {
            let mut ready = self.ready.lock();
            let number = if ready.is_empty() {
                let (time, number) = self.timers.pop_first().expect("every task waits for ever");
                NOW.set(time.max(now()));
                number
            } else {
                let place = fastrand::usize(..ready.len());
                ready.remove(place)
            };
            let Some(task) = self.tasks.remove(&number) else { continue };
            if let Some(&until) = self.frozen.get(&task.process).filter(|until| now() < **until) {
                self.timers.insert((until, number));
                self.tasks.insert(number, task);
                continue;
            }
            self.running = Some((number, task.process, task.waker.clone()));
            return (number, task);
        }
    }
}

impl Process {
    pub fn new() -> Self {
        Self(EXECUTOR.with_borrow_mut(Executor::next_number))
    }

    pub fn spawn(self, future: impl Future<Output = ()> + 'static) {
        EXECUTOR.with_borrow_mut(|executor| {
            let number = executor.next_number();
            let waker = Waker::from(Arc::new(TaskWaker(number, executor.ready.clone())));
            waker.wake_by_ref();
            executor.tasks.insert(number, Box::new(Task { future: Box::pin(future), process: self, waker }));
        });
    }

    /// Drops its tasks, and with them their sockets.
    pub fn kill(self) {
        let killed: Vec<_> =
            EXECUTOR.with_borrow_mut(|it| it.tasks.extract_if(.., |_, task| task.process == self).collect());
        drop(killed);
    }

    pub fn freeze(self, time: Duration) {
        EXECUTOR.with_borrow_mut(|executor| executor.frozen.insert(self, now() + time));
    }

    pub async fn thawed(self) {
        sleep_until(EXECUTOR.with_borrow(|it| it.frozen.get(&self).copied().unwrap_or_default())).await;
    }
}

/// Runs `main` to its end, starting at time zero. All chance comes from `seed`.
pub fn run(seed: u64, main: impl Future<Output = ()> + 'static) {
    drop(EXECUTOR.take());
    NOW.set(Duration::ZERO);
    fastrand::seed(seed);
    Process::default().spawn(main);
    let (main, mut steps) = (EXECUTOR.with_borrow(|executor| executor.last_number), 0);
    loop {
        let before = now();
        let (number, mut task) = EXECUTOR.with_borrow_mut(Executor::next_task);
        steps = if now() == before { steps + 1 } else { 0 };
        assert!(steps < MOST_STEPS_AT_ONCE, "tasks spin while no time passes");
        if task.future.as_mut().poll(&mut Context::from_waker(&task.waker)).is_pending() {
            EXECUTOR.with_borrow_mut(|executor| executor.tasks.insert(number, task));
        } else if number == main {
            return drop(EXECUTOR.take());
        }
    }
}

pub fn now() -> Duration {
    NOW.get()
}

pub fn instant() -> Instant {
    START.with(|start| *start + now())
}

pub fn epoch_millis() -> i64 {
    1_700_000_000_000 + now().as_millis() as i64
}

pub fn spawn(future: impl Future<Output = ()> + 'static) {
    running().1.spawn(future);
}

/// The waker of the running task.
pub fn waker() -> Waker {
    running().2
}

fn running() -> (u64, Process, Waker) {
    EXECUTOR.with_borrow(|executor| executor.running.clone().expect("a task is running"))
}

/// Waits until the running task is woken or `deadline` comes. It may return sooner.
pub async fn park(deadline: Option<Duration>) {
    let timer = deadline.map(|deadline| (deadline, running().0));
    EXECUTOR.with_borrow_mut(|executor| executor.timers.extend(timer));
    let mut parked = false;
    poll_fn(|_| if std::mem::replace(&mut parked, true) { Poll::Ready(()) } else { Poll::Pending }).await;
    if let Some(timer) = timer {
        EXECUTOR.with_borrow_mut(|executor| executor.timers.remove(&timer));
    }
}

pub async fn sleep(time: Duration) {
    sleep_until(now() + time).await;
}

pub async fn sleep_until(deadline: Duration) {
    while now() < deadline {
        park(Some(deadline)).await;
    }
}
