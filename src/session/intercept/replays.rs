//! Decides when a client's waiting reads may be sent again, and sends them.

use super::arrivals::Turn;
use super::fills::Fills;
use super::reads::Reads;
use crate::command::{Command, Effect, Kind};
use crate::resp::Request;
use crate::session::context::Context;
use crate::session::expected::Purpose;
use crate::session::gate::Wait;
use crate::session::pipeline::{Pipeline, with_request};
use crate::session::replies::Replies;
use crate::session::router::Sharing;
use crate::session::state::State;

#[derive(Default)]
pub struct Replays {
    /// The argument of CLIENT CACHING, if that was the client's last request. It belongs to the next.
    caching: Option<bool>,
}

impl Replays {
    #[inline]
    pub fn caching(&self) -> Option<bool> {
        self.caching
    }

    #[inline]
    pub fn note_request(&mut self, command: &Command, request: &Request, state: &State) {
        self.caching =
            (command.kind == Kind::Caching && state.is_tracking()).then(|| request.arg_is(2, "yes"));
    }

    /// Nothing can be sent in the middle of a transaction, or between a read and what goes ahead of it.
    pub fn are_possible(&self, reads: &Reads, state: &State) -> bool {
        !state.in_transaction() && !reads.has_unsent() && self.caching.is_none()
    }

    /// Keeps earlier reads from waiting for a build, if this request would make their replay differ or hold it up.
    #[inline]
    pub fn seal_before(
        (command, request, turn): (&Command, &Request, Turn),
        db: u32,
        reads: &mut Reads,
        fills: &mut Fills,
        cx: &Context,
    ) {
        let first = match command.kind {
            Kind::Multi | Kind::Exec | Kind::Discard | Kind::Caching => return,
            Kind::Data | Kind::Other if !command.writes || !reads.is_followed(turn) => return,
            Kind::Data | Kind::Other => {
                let mut changed =
                    command.effects(request, cx.now.epoch_millis).filter(|it| it.1 != Effect::Touch);
                if !changed.any(|(key, _)| reads.would_replay(turn, cx.common.freshness.hash(db, key))) {
                    return;
                }
                turn.pipeline
            }
            Kind::Sweeping => turn.pipeline,
            _ => 0,
        };
        reads.seal(first);
        fills.seal(first);
    }

    /// Sends the reads again whose keys have been written.
    pub fn send(
        reads: &mut Reads,
        fills: &mut Fills,
        pipeline: &mut Pipeline,
        replies: &mut Replies,
        cx: &mut Context,
    ) -> Result<(), Wait> {
        while let Some((bytes, source)) = fills.next_replay(pipeline.is_idle()) {
            if let Some(yes) = source.caching {
                pipeline.send_caching(yes, cx)?;
            }
            with_request(bytes, cx.view, |command, request| {
                pipeline.send(command, request, Sharing::Never, Purpose::Read, cx)?;
                reads.add_replay((command, request), *source, pipeline.state().db(), cx);
                Ok(())
            })?;
            fills.replayed(replies);
        }
        Ok(())
    }
}
