//! The lock that gives a slot one owner at a time.

use std::time::Duration;

use super::dir::{Dir, NamedFile, await_lock};
use super::fs::{Access, LockMode};
use super::recovery::check_format;
use crate::error::Error;

pub(crate) const LOCK: &str = ".lock";

/// Outlasts a look by the `qwp` tool, or another sender's removal of an empty slot.
pub(super) const PATIENCE: Duration = Duration::from_millis(250);

/// Holds a slot until it is dropped.
pub(crate) struct SlotLock {
    /// The lock file. Its length is the slot's reserve.
    pub(super) file: NamedFile,
    /// Where the system can lock a directory, this keeps a second owner out of a slot whose lock
    /// file has been deleted.
    directory: Option<NamedFile>,
}

/// Locks a slot, which it creates if need be.
pub(crate) fn take_ownership(dir: &Dir, patience: Duration) -> Result<SlotLock, Error> {
    check_format(dir, &dir.list_if_present()?)?;
    let lock = await_lock(patience, || {
        dir.create()?;
        let mut directory = dir.open_itself().ok();
        match directory.as_mut().map(|it| it.try_lock(LockMode::Exclusive)) {
            Some(Ok(false)) => return Ok(None),
            Some(Err(_)) => directory = None,
            _ => {}
        }
        Ok(lock_file(dir)?.map(|file| SlotLock { file, directory }))
    })?;
    lock.ok_or_else(|| in_use(dir))
}

pub(crate) fn has_owner(dir: &Dir) -> Result<bool, Error> {
    let Some(mut file) = dir.open(LOCK, Access::Read)? else { return Ok(false) };
    Ok(!file.try_lock(LockMode::Shared)?)
}

impl SlotLock {
    /// Locks whatever is now at the slot's path, which may be another directory than before.
    pub(super) fn renew(&mut self, dir: &Dir) -> Result<(), Error> {
        let is_same_directory = match &mut self.directory {
            Some(directory) => directory.is_in_place(dir)?,
            None => false,
        };
        if self.file.is_in_place(dir)? {
            return Ok(());
        }
        if is_same_directory {
            self.file = lock_file(dir)?.ok_or_else(|| in_use(dir))?;
        } else {
            *self = take_ownership(dir, Duration::ZERO)?;
        }
        Ok(())
    }
}

fn lock_file(dir: &Dir) -> Result<Option<NamedFile>, Error> {
    // The directory can vanish here, if another sender has found the slot empty.
    let Some(mut file) = dir.open(LOCK, Access::Create)? else { return Ok(None) };
    Ok(file.try_lock(LockMode::Exclusive)?.then_some(file))
}

fn in_use(dir: &Dir) -> Error {
    dir.error("is in use by another sender; give each sender its own sender_id")
}
