//! Storage whose ids go stale, so that a late message never reaches whoever took its addressee's place.

use slab::Slab;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Id {
    index: u32,
    generation: u32,
}

impl Id {
    pub fn index(self) -> usize {
        self.index as usize
    }
}

pub struct Arena<T> {
    slab: Slab<(u32, Box<T>)>,
    generation: u32,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self { slab: Slab::new(), generation: 0 }
    }
}

impl<T> Arena<T> {
    pub fn insert(&mut self, value: T) -> Id {
        self.generation = self.generation.wrapping_add(1);
        Id { index: self.slab.insert((self.generation, Box::new(value))) as u32, generation: self.generation }
    }

    #[inline]
    pub fn get(&self, id: Id) -> Option<&T> {
        self.slab.get(id.index()).filter(|entry| entry.0 == id.generation).map(|entry| &*entry.1)
    }

    #[inline]
    pub fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        self.slab.get_mut(id.index()).filter(|entry| entry.0 == id.generation).map(|entry| &mut *entry.1)
    }

    /// Whatever is at an index now.
    #[inline]
    pub fn at(&mut self, index: usize) -> Option<(Id, &mut T)> {
        let (generation, value) = self.slab.get_mut(index)?;
        Some((Id { index: index as u32, generation: *generation }, value))
    }

    pub fn remove(&mut self, id: Id) -> Option<T> {
        self.get(id)?;
        Some(*self.slab.remove(id.index()).1)
    }

    pub fn ids(&self) -> Vec<Id> {
        self.slab.iter().map(|(index, entry)| Id { index: index as u32, generation: entry.0 }).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.slab.is_empty()
    }
}
