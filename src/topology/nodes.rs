//! One node for each address that a Cluster or a Sentinel has named, so that all who use it share its pools.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::config::Address;
use crate::upstream::{Dialer, Node, ServerId};

pub(super) struct Nodes {
    dialer: Arc<Dialer>,
    by_address: Mutex<HashMap<Address, Arc<Node>>>,
}

impl Nodes {
    pub fn new(dialer: Arc<Dialer>) -> Self {
        Self { dialer, by_address: Mutex::default() }
    }

    /// Never gives a node that is obsolete.
    pub fn get(&self, address: &Address) -> Arc<Node> {
        let mut nodes = self.by_address.lock();
        if let Some(node) = nodes.get(address).filter(|node| node.obsolete().is_none()) {
            return node.clone();
        }
        let node = Node::new(address.clone(), self.dialer.clone(), ServerId::default());
        nodes.insert(address.clone(), node.clone());
        node
    }

    /// Closes the pools of the nodes that nothing else refers to.
    pub fn forget_unused(&self) {
        self.by_address.lock().retain(|_, node| Arc::strong_count(node) > 1);
    }
}
