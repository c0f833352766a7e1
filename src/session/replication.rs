//! Makes WAIT count all of a client's writes.
//!
//! WAIT counts only the writes of its own connection. A marker that is written there after the client's writes on a
//! shared connection makes it wait for those too.

use super::context::Context;
use super::expected::{Purpose, Question};
use super::gate::Wait;
use super::pipeline::Pipeline;
use super::router::{Added, Sharing};
use crate::cache::side_key;
use crate::resp::{encode, frame};

/// A full Redis refuses a plain SET, but lets a script go on writing once it has begun.
const MARK_WHEN_FULL: &[u8] =
    b"redis.call('DEL',KEYS[1]) redis.call('SET',KEYS[1],'') return redis.call('DEL',KEYS[1])";

#[derive(Default)]
pub struct Replication {
    /// The client has used WAIT, so its later writes keep to its own connection and need no marker.
    waits: bool,
    /// A slot on the node that needs a marker now.
    slot: Option<u16>,
    /// Redis refused the plain marker, so a script is tried.
    refused: bool,
    for_wait: bool,
    /// The marker for a change of user failed. That goes ahead, and a later WAIT tries again.
    put_off: bool,
}

impl Replication {
    #[inline]
    pub fn may_share_writes(&self) -> bool {
        !self.waits
    }

    /// Lets WAIT go once every node that needs a marker has taken one. The same goes for a change of user, as the next
    /// one may have no right to write it.
    pub fn prepare(&mut self, is_wait: bool, pipeline: &mut Pipeline, cx: &mut Context) -> Result<(), Wait> {
        (self.waits, self.for_wait) = (self.waits || is_wait, is_wait);
        if std::mem::take(&mut self.put_off) {
            return Ok(());
        }
        self.slot = self.slot.or_else(|| pipeline.router_mut().take_uncounted_write());
        let Some(slot) = self.slot else { return Ok(()) };
        pipeline.require_idle()?;
        let key = side_key(&cx.view.key_prefix, slot, 'w', b"");
        let mut send = |args: &[&[u8]], purpose| {
            let mut bytes = Vec::new();
            encode::command(&mut bytes, args);
            pipeline.send_added(
                Added { bytes: &bytes, count: 1, key: &key, sharing: Sharing::Never },
                purpose,
                cx,
            )
        };
        if self.refused {
            send(&[b"EVAL", MARK_WHEN_FULL, b"1", &key], Question::Marker.into())?;
        } else {
            send(&[b"PSETEX", &key, b"1000", b""], Question::Marker.into())?;
            // If this has to wait, the marker is left to expire.
            let _ = send(&[b"DEL", &key], Purpose::Forward);
        }
        Err(Wait::Reply)
    }

    /// Takes the reply to a marker. If none can be written, WAIT would confirm falsely, and gets this error instead.
    pub fn marked(&mut self, reply: &[u8]) -> Result<(), Vec<u8>> {
        let failed = frame::is_error(reply);
        self.slot.take_if(|_| !failed);
        let gave_up = failed && self.refused;
        self.refused = failed && !gave_up;
        self.put_off = gave_up && !self.for_wait;
        if gave_up && self.for_wait { Err(reply.to_vec()) } else { Ok(()) }
    }
}
