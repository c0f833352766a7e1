//! Storage whose ids go stale, so that a late message never reaches whoever took its addressee's place.

use slab::Slab;

/// `KIND` only keeps the ids of different arenas from being mixed up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id<const KIND: char> {
    index: u32,
    generation: u32,
}

pub type ClientId = Id<'c'>;
pub type ConnectionId = Id<'r'>;

impl<const KIND: char> Id<KIND> {
    /// A small number that no other living id of this kind has.
    pub fn index(self) -> usize {
        self.index as usize
    }
}

pub struct Arena<const KIND: char, T> {
    slab: Slab<(u32, Box<T>)>,
    generation: u32,
}

impl<const KIND: char, T> Default for Arena<KIND, T> {
    fn default() -> Self {
        Self { slab: Slab::new(), generation: 0 }
    }
}

impl<const KIND: char, T> Arena<KIND, T> {
    pub fn insert(&mut self, value: T) -> Id<KIND> {
        self.generation = self.generation.wrapping_add(1);
        Id { index: self.slab.insert((self.generation, Box::new(value))) as u32, generation: self.generation }
    }

    #[inline]
    pub fn get(&self, id: Id<KIND>) -> Option<&T> {
        self.slab.get(id.index()).filter(|entry| entry.0 == id.generation).map(|entry| &*entry.1)
    }

    #[inline]
    pub fn get_mut(&mut self, id: Id<KIND>) -> Option<&mut T> {
        self.slab.get_mut(id.index()).filter(|entry| entry.0 == id.generation).map(|entry| &mut *entry.1)
    }

    pub fn remove(&mut self, id: Id<KIND>) -> Option<T> {
        self.get(id)?;
        Some(*self.slab.remove(id.index()).1)
    }

    pub fn ids(&self) -> Vec<Id<KIND>> {
        self.slab.iter().map(|(index, entry)| Id { index: index as u32, generation: entry.0 }).collect()
    }
}
