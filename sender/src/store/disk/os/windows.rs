//! Files on Windows.
//!
//! Rust opens files so that they may be renamed and deleted meanwhile. Other programs may not.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::windows::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use winapi_util::file::{Information, information};

use crate::store::disk::fs::{FileId, LockMode};

/// It takes the permissions of its parent, and so do its files.
pub fn private_dir() -> DirBuilder {
    DirBuilder::new()
}

pub fn private_file() -> OpenOptions {
    File::options()
}

pub fn read_at(file: &File, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
    file.seek_read(buffer, offset)
}

pub fn write_all_at(mut file: &File, offset: u64, bytes: &[u8]) -> io::Result<()> {
    let written = file.seek_write(bytes, offset)?;
    file.write_all(&bytes[written..])
}

pub fn id(file: &File) -> io::Result<FileId> {
    information(file).map(id_in)
}

pub fn id_at(path: &Path) -> io::Result<FileId> {
    information(winapi_util::Handle::from_path_any(path)?).map(id_in)
}

fn id_in(information: Information) -> FileId {
    FileId(information.volume_serial_number(), information.file_index())
}

pub fn is_linked(file: &File) -> io::Result<bool> {
    Ok(information(file)?.number_of_links() > 0)
}

/// Space is taken by writing to it.
pub fn try_allocate(_: &File, _end: u64, _len: u64) -> io::Result<bool> {
    Ok(false)
}

pub fn sync(file: &File) -> io::Result<()> {
    file.sync_data()
}

pub fn sync_dir(_: &Path) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

pub type Lock = file_guard::FileGuard<Arc<File>>;

/// `WouldBlock` if another holds the file. Nobody else can read the bytes that are locked, so
/// this locks one far past the file's end.
pub fn try_lock(file: Arc<File>, mode: LockMode) -> io::Result<Lock> {
    let mode = match mode {
        LockMode::Exclusive => file_guard::Lock::Exclusive,
        LockMode::Shared => file_guard::Lock::Shared,
    };
    file_guard::try_lock(file, mode, usize::MAX / 2, 1)
}
