//! What a client is told when a connection that it used is gone. No request is ever sent again.

use bb8_redis::redis;

use super::arena::Id;
use super::effects::Effect;
use super::hub::{HIDDEN, Tag};
use super::mailbox::News;
use super::replies::Task;
use super::turn::Turn;
use crate::upstream::{CallError, Mode};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Loss {
    /// It never opened, so nothing was sent.
    Unopened,
    /// Redis, or the network, closed it.
    Closed,
    /// Its server is no longer a primary.
    Retired,
}

impl Turn<'_> {
    /// Whether the client must be closed along with this home connection.
    pub fn on_home_lost(&mut self, home: Id, loss: Loss, finishing: bool) -> bool {
        let client = &mut *self.client;
        let Some(index) = client.routes.iter().position(|route| route.home == Some(home)) else {
            return false;
        };
        client.routes[index].home = None;
        let cluster = self.view.map.is_cluster();
        // A Cluster's transaction is kept here until EXEC, so it does not need the connection.
        let transaction = if cluster { client.state.transaction.take() } else { None };
        let bound = client.state.is_bound();
        client.state.transaction = client.state.transaction.take().or(transaction);
        let fatal = finishing
            || match loss {
                // A handshake that worked once may not work again, and only the client can make another.
                Loss::Unopened => index == 0 && (bound || client.state.identity.password.is_some()),
                Loss::Closed => bound || !cluster,
                Loss::Retired => bound,
            };
        if index == 0 && !fatal {
            (client.state.accepted, client.state.may_multi) = (false, false);
            if loss == Loss::Closed {
                // A node that still answers closed it on purpose. One that died must not take its clients with it.
                let (node, topology) = (client.routes[0].node.clone(), self.hub.shared.topology.clone());
                client.cluster.begin_check();
                self.hub.run_errand(self.id, async move {
                    let answer = node.call::<()>(0, &redis::cmd("PING")).await;
                    let alive = matches!(answer, Ok(()) | Err(CallError::Refused { .. }));
                    if !alive {
                        topology.recheck().await;
                    }
                    News::Checked { alive }
                });
            }
        }
        fatal
    }

    /// Gives `error` for requests that will never be answered, or, if `None`, closes the client in their place.
    pub fn on_unanswered(&mut self, node: u64, tag: Tag, (frames, mode): (u32, Mode), error: Option<&[u8]>) {
        let requests = if mode == Mode::Stream { frames } else { 1 };
        let slot = self.client.replies.slot(tag.seq).filter(|_| tag.piece != HIDDEN);
        let Some(slot) = slot.filter(|slot| !matches!(slot.task, Task::Hangup)) else {
            return self.settle(node, requests, 0);
        };
        let steers = matches!(&slot.task, Task::Effect(effect) if Effect::steers_later_requests(effect.kind));
        match error.filter(|_| !slot.torn) {
            None => {
                self.settle(node, requests, 0);
                self.client.replies.hang_up_at(tag.seq);
                self.hang_up_with(b"");
            }
            Some(error) if mode == Mode::Stream => {
                self.on_part(node, tag.seq, &error.repeat(frames as usize), frames, false)
            }
            Some(error) => {
                self.on_whole(node, tag, error);
                // What follows a failed SELECT or MULTI in a pipeline must not run without it.
                if steers {
                    self.hang_up_with(b"");
                }
            }
        }
    }
}
