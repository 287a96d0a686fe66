//! A value for each table, whose names ignore letter case.

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use qwp_protocol::names;

/// Frame after frame mostly has its tables in the same order. So their values lie in that order, and
/// a search among thousands, which would miss every cache, is seldom needed.
#[derive(Debug)]
pub(crate) struct ByTable<T> {
    /// By folded name.
    values: IndexMap<Box<str>, T, RandomState>,
    /// The index behind that of the last [entry](Self::entry).
    next: usize,
}

impl<T> Default for ByTable<T> {
    fn default() -> Self {
        Self { values: IndexMap::default(), next: 0 }
    }
}

impl<T> ByTable<T> {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn get(&self, table: &str) -> Option<&T> {
        self.values.get(&*names::fold(table))
    }

    pub fn get_mut(&mut self, table: &str) -> Option<&mut T> {
        self.values.get_mut(&*names::fold(table))
    }

    /// The value of `table`, which `new` makes if there is none.
    #[inline]
    pub fn entry(&mut self, table: &str, new: impl FnOnce() -> T) -> &mut T {
        let name = names::fold(table);
        let is_next = self.values.get_index(self.next).is_some_and(|(next, _)| **next == *name);
        let known = if is_next { Some(self.next) } else { self.values.get_index_of(&*name) };
        let index = known.unwrap_or_else(|| self.values.insert_full(name.into(), new()).0);
        self.next = index + 1;
        &mut self.values[index]
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.values.values_mut()
    }

    /// Keeps the `wanted` values, and no memory for the others.
    pub fn retain(&mut self, mut wanted: impl FnMut(&mut T) -> bool) {
        self.values.retain(|_, value| wanted(value));
        self.values.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_has_one_value_in_any_order_and_spelling() {
        let (mut counts, mut expected) = (ByTable::<u32>::default(), [0; 20]);
        let mut random = fastrand::Rng::with_seed(1);
        for turn in 0..2000 {
            let table = if random.bool() { turn % 20 } else { random.usize(..20) };
            let prefix = if random.bool() { "é" } else { "É" };
            *counts.entry(&format!("{prefix}{table}"), || 0) += 1;
            expected[table] += 1;
            if turn % 300 == 0 {
                counts.retain(|count| *count % 2 == 0);
                expected = expected.map(|count| if count % 2 == 0 { count } else { 0 });
            }
        }
        for (table, count) in expected.iter().enumerate() {
            assert_eq!(counts.get(&format!("É{table}")), Some(count));
        }
    }
}
