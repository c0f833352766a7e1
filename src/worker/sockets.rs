//! What a worker keeps beside each client or connection of its sessions.

use crate::session::Id;

/// Values by the index of their id, which is also what the poller reports.
pub struct Sockets<const KIND: char, T> {
    entries: Vec<Option<(Id<KIND>, T)>>,
    len: usize,
}

impl<const KIND: char, T> Default for Sockets<KIND, T> {
    fn default() -> Self {
        Self { entries: Vec::new(), len: 0 }
    }
}

impl<const KIND: char, T> Sockets<KIND, T> {
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// No other entry may have this index.
    pub fn insert(&mut self, id: Id<KIND>, value: T) {
        if self.entries.len() <= id.index() {
            self.entries.resize_with(id.index() + 1, || None);
        }
        self.len += 1;
        self.entries[id.index()] = Some((id, value));
    }

    #[inline]
    pub fn get_mut(&mut self, id: Id<KIND>) -> Option<&mut T> {
        self.at(id.index()).filter(|entry| entry.0 == id).map(|entry| entry.1)
    }

    /// Whatever is at an index now.
    #[inline]
    pub fn at(&mut self, index: usize) -> Option<(Id<KIND>, &mut T)> {
        self.entries.get_mut(index)?.as_mut().map(|(id, value)| (*id, value))
    }

    pub fn remove(&mut self, id: Id<KIND>) -> Option<T> {
        let (_, value) = self.entries.get_mut(id.index())?.take_if(|entry| entry.0 == id)?;
        self.len -= 1;
        Some(value)
    }

    pub fn ids(&self) -> Vec<Id<KIND>> {
        self.entries.iter().flatten().map(|entry| entry.0).collect()
    }
}
