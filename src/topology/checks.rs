//! Lets any task ask for the map to be checked against Redis, and learn what the check found.

use tokio::sync::{Notify, watch};

pub(super) type Health = Result<(), String>;

pub(super) struct Checks {
    requested: Notify,
    progress: watch::Sender<Progress>,
}

struct Progress {
    begun: u64,
    ended: u64,
    health: Health,
}

impl Checks {
    pub fn new() -> Self {
        let progress = Progress { begun: 0, ended: 0, health: Err("Redis has not been tried yet".into()) };
        Self { requested: Notify::new(), progress: watch::Sender::new(progress) }
    }

    /// Requests that arrive before the next check begins are all served by that one.
    pub fn request(&self) {
        self.requested.notify_one();
    }

    pub async fn requested(&self) {
        self.requested.notified().await;
    }

    /// Completes at the end of the first check that begins after this call.
    pub fn next_ended(&self) -> impl Future<Output = ()> + use<> {
        let mut progress = self.progress.subscribe();
        let begun = progress.borrow().begun;
        async move { drop(progress.wait_for(|progress| progress.ended > begun).await) }
    }

    pub fn begin(&self) {
        self.progress.send_modify(|progress| progress.begun += 1);
    }

    pub fn end(&self, health: Health) {
        self.progress.send_modify(|progress| (progress.ended, progress.health) = (progress.begun, health));
    }

    pub fn health(&self) -> Health {
        self.progress.borrow().health.clone()
    }
}
