//! A client's routes to the nodes of a Cluster.

use std::sync::Arc;

use super::call::Target;
use crate::command::Family;
use crate::session::arena::ConnectionId;
use crate::session::connections::Connections;
use crate::session::router::route::Route;
use crate::topology::Map;
use crate::upstream::Node;

/// The index of the route that takes the client's handshake and its commands without keys.
pub const MAIN: usize = 0;

#[derive(Default, Clone, Copy)]
struct Use {
    /// It is a second route to its node, for a redirected call that must not queue behind later ones.
    spare: bool,
    /// A slot that the client wrote to on it.
    wrote: Option<u16>,
}

pub struct Routes {
    routes: Vec<Route>,
    /// One for each route.
    uses: Vec<Use>,
}

impl Routes {
    pub fn new(main: Arc<Node>) -> Self {
        Self { routes: vec![Route::new(main)], uses: vec![Use::default()] }
    }

    #[inline]
    pub fn all(&self) -> &[Route] {
        &self.routes
    }

    #[inline]
    pub fn get_mut(&mut self, index: usize) -> &mut Route {
        &mut self.routes[index]
    }

    /// The index of the route to a node.
    #[inline]
    pub fn to(&mut self, node: &Arc<Node>) -> usize {
        self.find(node, false)
    }

    pub fn spare_to(&mut self, node: &Arc<Node>) -> usize {
        self.find(node, true)
    }

    #[inline]
    pub fn for_target(&mut self, target: Target, map: &Map) -> usize {
        match target {
            Target::Slot(slot) => map.owner(slot).map_or(MAIN, |node| self.to(node)),
            Target::Route(index) => index,
        }
    }

    /// The route on which this connection owes replies, or whose own connection it is.
    #[inline]
    pub fn using(&self, connection: ConnectionId) -> Option<usize> {
        let busy = |route: &Route| route.busy_on().is_some_and(|busy| busy.0 == connection);
        self.routes.iter().position(|route| busy(route) || route.own() == Some(connection))
    }

    /// Makes the route to `node` the main one. This changes indices, so no call may be under way.
    pub fn set_main(&mut self, node: &Arc<Node>) {
        let needed = |(route, used): &(Route, Use)| route.own().is_some() || used.wrote.is_some();
        (self.routes, self.uses) = self.routes.drain(..).zip(self.uses.drain(..)).filter(needed).unzip();
        let index = self.to(node);
        self.routes.swap(MAIN, index);
        self.uses.swap(MAIN, index);
    }

    /// The routes that have subscriptions of any of these families.
    pub fn subscribed(&self, families: &[Family], connections: &Connections) -> Vec<usize> {
        let has =
            |route: &Route| families.iter().any(|&family| route.subscriptions(connections).of(family) > 0);
        (0..self.routes.len()).filter(|&index| has(&self.routes[index])).collect()
    }

    #[inline]
    pub fn note_write(&mut self, index: usize, slot: u16) {
        self.uses[index].wrote = Some(slot);
    }

    /// The routes that WAIT must ask. One that timed out may be repeated, so only a former primary is then forgotten.
    pub fn written(&mut self, map: &Map) -> Vec<usize> {
        let written: Vec<usize> =
            (0..self.routes.len()).filter(|&index| self.uses[index].wrote.is_some()).collect();
        for &index in &written {
            self.uses[index].wrote.take_if(|_| !map.has(self.routes[index].node()));
        }
        written
    }

    pub fn take_uncounted_write(&mut self) -> Option<u16> {
        self.routes
            .iter_mut()
            .zip(&self.uses)
            .find_map(|(route, used)| used.wrote.filter(|_| route.take_uncounted_write()))
    }

    #[inline]
    fn find(&mut self, node: &Arc<Node>, spare: bool) -> usize {
        let leads_there =
            |(route, used): (&Route, &Use)| route.node().id() == node.id() && used.spare == spare;
        self.routes.iter().zip(&self.uses).position(leads_there).unwrap_or_else(|| {
            self.routes.push(Route::new(node.clone()));
            self.uses.push(Use { spare, wrote: None });
            self.routes.len() - 1
        })
    }
}
