//! Locking and waiting.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks whether or not a holder panicked. Users' code runs under a lock only while a row is
/// open, and the next holder rolls that row back.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
