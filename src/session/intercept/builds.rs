//! Decides whether a read of a client-filled key may wait for someone else's build.
//!
//! Replies keep their order, so a read that waits holds up all behind it on its connection. That must never include
//! the news of a build, nor a request that a builder makes on a connection that threads share.

use std::time::Instant;

/// So many builds are remembered for one connection. More only make it careful for as long as the last lasts.
const MOST_HANDED: usize = 16;

/// A client's requests are numbered as they are sent on. A subject is a hash of the client-filled keys of one.
#[derive(Default)]
pub struct Builds {
    next: u64,
    /// The first request of the last input that came together, and whether more input has come since.
    batch_start: u64,
    new_batch: bool,
    /// The requests from this one on all have this subject.
    run_start: u64,
    run_subject: Option<u64>,
    /// The keys whose builds this connection was handed and has not written, and when each times out.
    handed: Vec<(u64, Instant)>,
    last_handed: Option<Handed>,
}

struct Handed {
    key: u64,
    /// The read that was handed the build, and the first request that was sent after that.
    read: u64,
    next: u64,
}

impl Builds {
    /// The number that the request which is being sent will have.
    #[inline]
    pub fn next_number(&self) -> u64 {
        self.next
    }

    #[inline]
    pub fn note_input(&mut self) {
        self.new_batch = true;
    }

    #[inline]
    pub fn note_request(&mut self, subject: Option<u64>) {
        if std::mem::take(&mut self.new_batch) {
            self.batch_start = self.next;
        }
        if subject.is_none() || subject != self.run_subject {
            (self.run_start, self.run_subject) = (self.next, subject);
        }
        self.next += 1;
    }

    pub fn note_handed(&mut self, read: u64, key: u64, until: Instant) {
        if self.handed.len() == MOST_HANDED {
            self.handed.remove(0);
        }
        self.handed.push((key, until));
        self.last_handed = Some(Handed { key, read, next: self.next });
    }

    pub fn note_written(&mut self, key: u64) {
        self.handed.retain(|handed| handed.0 != key);
    }

    /// Whether the read with this number may wait, or go on waiting, for this key.
    pub fn may_wait(&self, read: u64, key: u64, now: Instant) -> bool {
        // A reader that is handed a build waits for no other key. Later reads of the same key are other threads'.
        let builder = self
            .last_handed
            .as_ref()
            .is_some_and(|handed| read < handed.next && (key != handed.key || read <= handed.read));
        let nothing_else_behind = read >= self.run_start;
        // What came together with the read is its own pipeline, unless a builder may be using this connection.
        let pipelined = read >= self.batch_start && !self.handed.iter().any(|handed| now < handed.1);
        !builder && (nothing_else_behind || pipelined)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Sends requests with these subjects as one batch. 0 stands for none.
    fn send(builds: &mut Builds, subjects: &[u64]) {
        builds.note_input();
        subjects
            .iter()
            .for_each(|&subject| builds.note_request(Some(subject).filter(|&subject| subject > 0)));
    }

    #[test]
    fn a_read_waits_with_its_own_pipeline_but_not_in_front_of_another_thread() {
        let (mut builds, now) = (Builds::default(), Instant::now());
        send(&mut builds, &[7, 0, 8]);
        assert!(builds.may_wait(0, 7, now));
        send(&mut builds, &[8]);
        assert_eq!([builds.may_wait(0, 7, now), builds.may_wait(2, 8, now)], [false, true]);
        send(&mut builds, &[0]);
        assert!(!builds.may_wait(2, 8, now));
    }

    #[test]
    fn a_builder_waits_for_no_other_key_of_its_pipeline() {
        let (mut builds, now) = (Builds::default(), Instant::now());
        send(&mut builds, &[8, 7, 9, 7]);
        builds.note_handed(1, 7, now + Duration::from_secs(1));
        assert_eq!(
            [(0, 8), (1, 7), (2, 9), (3, 7)].map(|(read, key)| builds.may_wait(read, key, now)),
            [false, false, false, true]
        );

        send(&mut builds, &[7, 0]);
        assert!(!builds.may_wait(4, 7, now));
        builds.note_written(7);
        assert!(builds.may_wait(4, 7, now));
    }
}
