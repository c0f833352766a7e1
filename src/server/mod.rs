//! Listeners, workers, the admin port, reloading and draining.

mod admin;
