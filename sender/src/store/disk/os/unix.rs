//! Files on Linux, macOS and the like.

use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::store::disk::fs::{FileId, LockMode};

pub fn private_dir() -> DirBuilder {
    let mut builder = DirBuilder::new();
    builder.mode(0o700);
    builder
}

pub fn private_file() -> OpenOptions {
    File::options().mode(0o600).clone()
}

pub fn read_at(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
    file.read_at(buffer, offset)
}

pub fn write_all_at(file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    file.write_all_at(bytes, offset)
}

pub fn id(file: &File) -> io::Result<FileId> {
    file.metadata().map(|it| FileId(it.dev(), it.ino()))
}

pub fn id_at(path: &Path) -> io::Result<FileId> {
    fs::metadata(path).map(|it| FileId(it.dev(), it.ino()))
}

pub fn is_linked(file: &File) -> io::Result<bool> {
    Ok(file.metadata()?.nlink() > 0)
}

pub fn give_to_owner_of(file: &File, other: &Path) -> io::Result<()> {
    let owner = fs::symlink_metadata(other)?.uid();
    if file.metadata()?.uid() == owner { Ok(()) } else { fchown(file, Some(owner), None) }
}

/// Takes `len` bytes behind `end` without writing them, and says whether the system can.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
pub fn try_allocate(file: &File, end: u64, len: u64) -> io::Result<bool> {
    // Passing this limit raises a signal that ends the process.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| end + len > limit) {
        return Err(ErrorKind::FileTooLarge.into());
    }
    #[cfg(target_os = "linux")]
    match rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), end, len) {
        Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INTR) => {}
        allocated => return Ok(allocated.map(|()| true)?),
    }
    Ok(false)
}

pub fn sync(file: &File) -> io::Result<()> {
    or_plain_sync(file.sync_data(), file)
}

pub fn sync_dir(path: &Path) -> io::Result<()> {
    let dir = File::open(path)?;
    or_plain_sync(dir.sync_all(), &dir)
}

/// On macOS `fsync` stops at the drive's cache, so Rust syncs with `F_FULLFSYNC`. Network file
/// systems lack that. After any other error a second sync could succeed with the data lost.
fn or_plain_sync(synced: io::Result<()>, file: &File) -> io::Result<()> {
    match synced.as_ref().map_err(Errno::from_io_error) {
        Err(Some(Errno::NOTSUP | Errno::NOTTY)) => Ok(rustix::fs::fsync(file)?),
        _ => synced,
    }
}

/// Unlocks its file when it is dropped.
pub struct Lock(Arc<File>);

/// `WouldBlock` if another holds the file.
pub fn try_lock(file: Arc<File>, mode: LockMode) -> io::Result<Lock> {
    match mode {
        LockMode::Exclusive => file.try_lock()?,
        LockMode::Shared => file.try_lock_shared()?,
    }
    Ok(Lock(file))
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child process, between fork and exec, shares the file.
        let _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_full_sync_that_is_not_supported_falls_back() {
        let file = tempfile::tempfile().unwrap();
        let recovers = |errno: Errno| or_plain_sync(Err(errno.into()), &file).is_ok();
        assert_eq!([Errno::NOTSUP, Errno::IO, Errno::NOSPC].map(recovers), [true, false, false]);
    }
}
