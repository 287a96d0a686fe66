//! The traits that all file access goes through, so that tests can simulate a disk.

use std::io;
use std::path::Path;

pub(super) trait FileSystem: Send + Sync {
    /// Creates a private directory and its parents, unless they exist.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>>;
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>>;
    fn id_of(&self, path: &Path) -> io::Result<FileId>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Fails unless the directory is empty.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// Makes the creations and removals in a directory durable, unless that is `Unsupported`.
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
}

pub(super) trait File: Send {
    /// Fills `buffer`, or as much of it as the file has, and says how much that was.
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize>;
    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    /// Makes the file take `len` more bytes of the disk behind `end`, which is its length.
    fn allocate(&mut self, end: u64, len: u64) -> io::Result<()>;
    fn id(&mut self) -> io::Result<FileId>;
    fn len(&mut self) -> io::Result<u64>;
    fn truncate(&mut self, len: u64) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
    /// Locks the file until it is dropped. `false` if another holds it, or it has been removed.
    /// A lock keeps out only other locks, never a read or a write.
    fn try_lock(&mut self, lock: LockMode) -> io::Result<bool>;
    /// Gives the file to the user who owns `other`, where files have owners.
    fn give_to_owner_of(&mut self, _other: &Path) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
    /// Writes, to a new private file if there is none.
    Create,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LockMode {
    Exclusive,
    Shared,
}

/// Tells a file from one that has taken its name: its device and its number there.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct FileId(pub u64, pub u64);

pub(crate) struct DirEntry {
    pub name: String,
    /// `None` for a directory.
    pub len: Option<u64>,
}
