//! The symbol dictionary that frames refer to.

use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, Weak};

use qwp_protocol::Dictionary;

/// One dictionary, from its first id until it rolls over. An id in a frame means the same for as
/// long as the frame holds its epoch.
#[derive(Debug, Clone, Default)]
pub(crate) struct Epoch(Arc<RwLock<Dictionary>>);

impl Epoch {
    /// Leaves room for the rows in progress, well below the million ids that we allow a connection.
    const FULL_AT_IDS: u32 = 450_000;
    const FULL_AT_BYTES: usize = 16 << 20;
    /// To copy more symbols than this would hold up a row for a millisecond.
    const LARGE: usize = 30_000;

    /// The room to reserve, all at once, for a list that has `bytes` for `count` symbols. Memory
    /// that is never written does not become resident.
    #[inline]
    pub fn room_to_reserve(count: usize, bytes: usize) -> Option<usize> {
        let bytes_when_full = || bytes * (Self::FULL_AT_IDS as usize / Self::LARGE + 1);
        (count == Self::LARGE).then(|| bytes_when_full().min(Self::FULL_AT_BYTES))
    }

    /// Defines `symbol`. Returns its id, and whether it is now time to roll over.
    pub fn define(&self, symbol: &str) -> (u32, bool) {
        let mut dictionary = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let id = dictionary.push(symbol);
        if let Some(bytes) = Self::room_to_reserve(id as usize, dictionary.text_len()) {
            dictionary.reserve(Self::FULL_AT_IDS as usize, bytes);
        }
        (id, id >= Self::FULL_AT_IDS || dictionary.text_len() >= Self::FULL_AT_BYTES)
    }

    /// Takes back the ids from `len` on, which no frame uses.
    pub fn truncate(&self, len: u32) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).truncate(len);
    }

    /// Stands for it for as long as it lives, without keeping it alive.
    pub fn identity(&self) -> Weak<RwLock<Dictionary>> {
        Arc::downgrade(&self.0)
    }

    /// Holds up a writer that meets a new symbol, so keep it no longer than one frame takes.
    pub fn read(&self) -> RwLockReadGuard<'_, Dictionary> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
