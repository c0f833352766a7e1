//! Whether anyone is waiting for a load.

use tokio::sync::watch;

/// Shared by its clones, so a queued refresh can be moved up when a reader starts to wait for it.
#[derive(Debug, Clone)]
pub struct Urgency(watch::Sender<bool>);

impl Urgency {
    pub fn background() -> Self {
        Self(watch::Sender::new(false))
    }

    pub fn waiting() -> Self {
        Self(watch::Sender::new(true))
    }

    pub fn raise(&self) {
        self.0.send_if_modified(|waiting| !std::mem::replace(waiting, true));
    }

    pub(super) fn is_background(&self) -> bool {
        !*self.0.borrow()
    }

    pub(super) async fn raised(&self) {
        // Fails only when every sender is gone, and `self` is one.
        let _ = self.0.subscribe().wait_for(|waiting| *waiting).await;
    }
}
