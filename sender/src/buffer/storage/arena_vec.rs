//! A growable run of bytes in an arena.

use bumpalo::Bump;

/// Unlike bumpalo's own vector it holds no reference to its arena, so a table buffer is `Send`.
#[derive(Debug, Default)]
pub(crate) struct ArenaVec<'a> {
    block: &'a mut [u8],
    len: usize,
}

impl<'a> ArenaVec<'a> {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn capacity(&self) -> usize {
        self.block.len()
    }

    /// It cannot panic, so a call whose result is not used costs nothing.
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        &self.block[..self.len.min(self.block.len())]
    }

    /// Its bytes, and behind them its spare room.
    #[inline(always)]
    pub fn block(&self) -> &[u8] {
        self.block
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.block[..self.len]
    }

    /// Lets `fill` write into `room` bytes at the end, and keeps as many as it returns.
    #[inline(always)]
    pub fn append(&mut self, arena: &'a Bump, room: usize, fill: impl FnOnce(&mut [u8]) -> usize) {
        let start = self.len;
        let spare = match self.block.get_mut(start..start + room) {
            Some(spare) => spare,
            None => &mut self.grow(arena, room)[..room],
        };
        self.len = start + fill(spare);
    }

    /// Stores `bytes` at the end and keeps `len` of them, unless that would take growing.
    #[inline(always)]
    pub fn try_push(&mut self, bytes: &[u8], len: usize) -> bool {
        let start = self.len;
        let Some(spare) = self.block.get_mut(start..start + bytes.len()) else { return false };
        self.len = start + len;
        spare.copy_from_slice(bytes);
        true
    }

    #[inline(always)]
    pub fn push(&mut self, arena: &'a Bump, bytes: &[u8]) {
        self.append(arena, bytes.len(), |spare| {
            spare.copy_from_slice(bytes);
            bytes.len()
        });
    }

    /// Adds zeros until it is at least `len` bytes long.
    #[inline]
    pub fn pad_to(&mut self, arena: &'a Bump, len: usize) {
        if len > self.len {
            self.append(arena, len - self.len, |spare| {
                spare.fill(0);
                spare.len()
            });
        }
    }

    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// A copy in another arena, with room for `capacity` bytes.
    pub fn copy_into<'b>(&self, arena: &'b Bump, capacity: usize) -> ArenaVec<'b> {
        let block = arena.alloc_slice_fill_copy(capacity, 0);
        block[..self.len].copy_from_slice(self.bytes());
        ArenaVec { block, len: self.len }
    }

    /// Returns the spare bytes. Capacities avoid powers of two, at which the columns of a wide row
    /// would all fall into the same cache sets.
    #[cold]
    #[inline(never)]
    fn grow(&mut self, arena: &'a Bump, room: usize) -> &mut [u8] {
        *self = self.copy_into(arena, (2 * self.capacity()).max(self.len + room) + 64);
        &mut self.block[self.len..]
    }
}
