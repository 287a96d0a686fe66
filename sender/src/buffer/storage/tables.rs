//! The tables of a buffer set, and how a name finds its table.

use std::mem;
use std::ops::{Index, IndexMut};

use super::index::NameIndex;
use super::key::{Key, Label};
use super::table::Table;

/// The table without a name. It takes the cells of a row whose own table is refused.
pub(crate) const NO_TABLE: usize = 0;

/// Tables by id.
pub(crate) struct Tables {
    /// The table of the open row, or of the last. It is out of its slot, so that a cell reaches it
    /// without indexing.
    pub current: Table,
    current_id: usize,
    /// A blank table stands in for the current one.
    slots: Vec<Table>,
    index: NameIndex,
}

impl Tables {
    pub fn new() -> Self {
        let blank = || Table::new(Label::unnamed());
        Self {
            current: blank(),
            current_id: NO_TABLE,
            slots: vec![blank()],
            index: NameIndex::default(),
        }
    }

    #[inline(always)]
    pub fn current_id(&self) -> usize {
        self.current_id
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.index.find(name, |id| self[id].label())
    }

    /// Selects `name` if that is the current table, or the one that followed it last time.
    #[inline(always)]
    pub fn select_predicted(&mut self, name: &str) -> bool {
        let key = Key::of(name.as_bytes());
        if self.current.label().has_key(key, name) {
            return true;
        }
        let guess = self.current.successor().get();
        let is_right = self.slots.get(guess).is_some_and(|table| table.label().has_key(key, name));
        if is_right {
            self.select(guess);
        }
        is_right
    }

    #[inline]
    pub fn select(&mut self, id: usize) {
        self.current.successor().set(id);
        mem::swap(&mut self.current, &mut self.slots[self.current_id]);
        mem::swap(&mut self.current, &mut self.slots[id]);
        self.current_id = id;
    }

    /// Adds a table, whose id is the highest.
    pub fn add(&mut self, name: &str) -> usize {
        self.index.insert(name, self.len());
        self.slots.push(Table::new(Label::new(name)));
        self.len() - 1
    }

    /// Removes a table. The one with the highest id takes over its id.
    pub fn remove(&mut self, id: usize) {
        self.select(NO_TABLE);
        self.index.remove(self.slots.swap_remove(id).label().as_str(), id);
        if let Some(moved) = self.slots.get(id) {
            self.index.remove(moved.label().as_str(), self.slots.len());
            self.index.insert(moved.label().as_str(), id);
        }
    }

    /// Removes the tables that are not `wanted`, which changes the ids of the others.
    pub fn retain(&mut self, mut wanted: impl FnMut(&mut Table) -> bool) {
        self.select(NO_TABLE);
        let before = self.len();
        self.slots.retain_mut(|table| table.label().as_str().is_empty() || wanted(table));
        if self.len() < before {
            self.slots.shrink_to_fit();
            self.index = NameIndex::of(self.slots.iter().map(|table| table.label()));
        }
    }
}

impl Index<usize> for Tables {
    type Output = Table;

    #[inline]
    fn index(&self, id: usize) -> &Table {
        if id == self.current_id { &self.current } else { &self.slots[id] }
    }
}

impl IndexMut<usize> for Tables {
    #[inline]
    fn index_mut(&mut self, id: usize) -> &mut Table {
        if id == self.current_id { &mut self.current } else { &mut self.slots[id] }
    }
}
