//! Keeps apart fields whose names differ only in letter case, such as a bid `b` and its size `B`.
//! The server takes those as one column, and they need not come in the same message.

use std::hash::BuildHasher;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use foldhash::HashMap;
use foldhash::fast::FixedState;
use qwp_protocol::limits::MAX_COLUMNS;
use qwp_protocol::names;

use crate::sync::lock;

/// A message with more fields than this takes the lock for some of them.
const SLOTS: usize = 512;

/// How a mapping has first spelt each of its columns.
#[derive(Debug)]
pub(super) struct Spellings {
    /// By folded name.
    first: Mutex<HashMap<Box<str>, Box<str>>>,
    /// The hashes of spellings that have passed, so that most fields take no lock.
    passed: [AtomicU64; SLOTS],
}

impl Default for Spellings {
    fn default() -> Self {
        Self { first: Mutex::default(), passed: [const { AtomicU64::new(0) }; SLOTS] }
    }
}

impl Spellings {
    /// Fails with the earlier spelling of `column`, if that is another.
    #[inline(always)]
    pub fn check(&self, column: &str) -> Result<(), Box<str>> {
        let hash = FixedState::default().hash_one(column.as_bytes());
        let slot = &self.passed[hash as usize % SLOTS];
        if slot.load(Ordering::Relaxed) != hash {
            self.look_up(column)?;
            slot.store(hash, Ordering::Relaxed);
        }
        Ok(())
    }

    #[cold]
    fn look_up(&self, column: &str) -> Result<(), Box<str>> {
        let (mut first, folded) = (lock(&self.first), names::fold(column));
        match first.get(&*folded) {
            Some(earlier) if **earlier != *column => return Err(earlier.clone()),
            // No table has more, so the others are keys that are data.
            None if first.len() < 2 * MAX_COLUMNS => _ = first.insert(folded.into(), column.into()),
            _ => {}
        }
        Ok(())
    }
}
