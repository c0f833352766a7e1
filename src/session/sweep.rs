//! A worker's housekeeping: keep-alives, idle memory, and connections that no one needs.

use std::mem;

use tracing::warn;

use super::arena::Id;
use super::hub::Role;
use super::worker::Worker;

/// Limits in sweeps, which come every 0.4 s. A lane that no one uses is closed after 10 s.
const LANE_IDLE: u8 = 25;
/// A node that is no longer a primary, and owes replies, is given up after 1.2 s of silence.
const RETIRED_SILENCE: u8 = 3;
/// A client with a full backlog that reads nothing for 10 s is deadlocked.
const STUCK: u8 = 25;
/// Redis reads a blank line as activity, and does not answer it.
const KEEP_ALIVE: &[u8] = b"\r\n";

impl Worker {
    pub fn sweep(&mut self) {
        self.hub.memo.sweep(self.hub.now);
        self.hub.lanes.sweep(self.hub.now);
        self.hub.conns.ids().into_iter().for_each(|id| self.sweep_conn(id));
        self.clients.ids().into_iter().for_each(|id| self.sweep_client(id));
    }

    fn sweep_conn(&mut self, id: Id) {
        let Some(conn) = self.hub.conns.get_mut(id).filter(|conn| conn.socket.is_some()) else { return };
        let (unused, idle) = (conn.unused, conn.link.is_idle());
        conn.unused = unused.saturating_add(1);
        conn.unheard = if idle || conn.paused { 0 } else { conn.unheard.saturating_add(1) };
        let owner = if let Role::Home(owner) = conn.role { self.clients.get(owner) } else { None };
        if !self.view.map.has(&conn.node) {
            let spare = idle && unused > 0 && !owner.is_some_and(|client| client.state.is_bound());
            if spare || conn.unheard > RETIRED_SILENCE {
                return self.retire(id);
            }
        }
        if !idle || unused == 0 {
            return;
        }
        if unused == 1 {
            conn.link.release();
        }
        // A home must not idle out under Redis's `timeout` while its client is busy elsewhere.
        // In a Cluster, listening on one node is being busy.
        let wanted = owner.is_none_or(|client| {
            let listens = client.routes.len() > 1 && (client.state.subscribed || client.state.monitoring);
            client.active || !client.replies.is_empty() || listens
        });
        if owner.is_none() && unused > LANE_IDLE {
            self.hub.close(id);
        } else if wanted
            && !conn.finishing
            && let Some(conn) = self.hub.outbound(id)
        {
            conn.link.out.push(KEEP_ALIVE);
        }
    }

    fn sweep_client(&mut self, id: Id) {
        let Some(mut turn) = self.turn(id) else { return };
        if turn.client.eof {
            turn.let_go();
        }
        if turn.view.map.is_cluster() {
            turn.sweep_cluster();
        }
        let client = turn.client;
        if !mem::take(&mut client.active) {
            client.input.release();
            client.replies.release();
        }
        let full = client.stalled && client.input.len() >= turn.hub.shared.server.limits.max_backlog;
        client.stuck = if full && !client.socket.writable { client.stuck + 1 } else { 0 };
        if client.stuck > STUCK {
            warn!("closed a client that sent more than limits.max_backlog while it read no replies");
            self.close_client(id);
        }
    }
}
