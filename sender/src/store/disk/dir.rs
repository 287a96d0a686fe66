//! A directory and its files, with errors that name the path.

use std::io::{self, ErrorKind as IoKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::fs::{Access, DirEntry, File, FileId, FileSystem, LockMode};
use super::os::OsFileSystem;
use crate::error::{Error, ErrorKind};
use crate::sync::lock;

#[derive(Clone)]
pub(crate) struct Dir {
    fs: Arc<dyn FileSystem>,
    path: PathBuf,
    /// Set for a slot's owner, which changes nothing once its lock file has left the slot: what is
    /// at the path may then be another sender's.
    held_by: Option<Arc<HeldLock>>,
}

struct HeldLock {
    path: PathBuf,
    id: Mutex<FileId>,
}

/// An open file, and its path for errors.
pub(super) struct NamedFile {
    file: Box<dyn File>,
    path: PathBuf,
}

impl Dir {
    pub(super) fn on(fs: Arc<dyn FileSystem>, path: PathBuf) -> Self {
        Self { fs, path, held_by: None }
    }

    /// A directory of the real file system, which stays put if the working directory changes.
    pub fn real(path: &Path) -> Result<Self, Error> {
        let path = std::path::absolute(path).map_err(failure("find", path))?;
        Ok(Self::on(Arc::new(OsFileSystem), path))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn child(&self, name: &str) -> Self {
        Self { path: self.path.join(name), ..self.clone() }
    }

    /// An error that reads "the spool slot <path> `what`".
    pub(super) fn error(&self, what: &str) -> Error {
        Error::new(ErrorKind::Spool, format_args!("the spool slot {} {what}", self.path.display()))
    }

    /// This directory, to be changed only while `lock_file` is in it.
    pub(super) fn checked_against(self, lock_file: &mut NamedFile) -> Result<Self, Error> {
        let held_by = HeldLock { path: lock_file.path.clone(), id: lock_file.id()?.into() };
        Ok(Self { held_by: Some(held_by.into()), ..self })
    }

    /// This directory, to be changed whoever holds it.
    pub(super) fn unchecked(&self) -> Self {
        Self { held_by: None, ..self.clone() }
    }

    /// Puts a new lock file in the place of the one that this and its clones check against.
    pub(super) fn hold_by(&self, lock_file: &mut NamedFile) -> Result<(), Error> {
        let id = lock_file.id()?;
        self.held_by.iter().for_each(|held_by| *lock(&held_by.id) = id);
        Ok(())
    }

    /// Whether the lock file that this checks against is still in its place.
    pub(super) fn is_held(&self) -> Result<bool, Error> {
        let Some(held_by) = &self.held_by else { return Ok(true) };
        Ok(self.id_of(&held_by.path)? == Some(*lock(&held_by.id)))
    }

    pub(super) fn check_held(&self) -> Result<(), Error> {
        self.is_held()?.then_some(()).ok_or_else(|| {
            let path = self.path.display();
            Error::new(
                ErrorKind::Spool,
                format_args!("the spool no longer holds the lock on {path}"),
            )
        })
    }

    pub(super) fn contains(&self, name: &str) -> Result<bool, Error> {
        Ok(self.id_of(&self.path.join(name))?.is_some())
    }

    fn id_of(&self, path: &Path) -> Result<Option<FileId>, Error> {
        if_present(self.fs.id_of(path)).map_err(failure("find", path))
    }

    pub(super) fn create(&self) -> Result<(), Error> {
        self.check_held()?;
        self.fs.create_dir(&self.path).map_err(failure("create", &self.path))
    }

    pub fn list(&self) -> Result<Vec<DirEntry>, Error> {
        self.fs.list(&self.path).map_err(failure("list", &self.path))
    }

    /// Like [`Self::list`], but a directory that is not there is empty.
    pub fn list_if_present(&self) -> Result<Vec<DirEntry>, Error> {
        let entries = if_present(self.fs.list(&self.path));
        Ok(entries.map_err(failure("list", &self.path))?.unwrap_or_default())
    }

    /// Opens a file, if it is there.
    pub(super) fn open(&self, name: &str, access: Access) -> Result<Option<NamedFile>, Error> {
        if access != Access::Read {
            self.check_held()?;
        }
        let path = self.path.join(name);
        let file = if_present(self.fs.open(&path, access)).map_err(failure("open", &path))?;
        Ok(file.map(|file| NamedFile { file, path }))
    }

    /// Opens the directory as a file, which not every system can.
    pub(super) fn open_itself(&self) -> Result<NamedFile, Error> {
        let file = self.fs.open(&self.path, Access::Read).map_err(failure("open", &self.path))?;
        Ok(NamedFile { file, path: self.path.clone() })
    }

    pub(super) fn open_or_create(&self, name: &str) -> Result<NamedFile, Error> {
        self.check_held()?;
        let path = self.path.join(name);
        let file = self.fs.open(&path, Access::Create).map_err(failure("create", &path))?;
        Ok(NamedFile { file, path })
    }

    pub(super) fn rename(&self, from: &str, to: &str) -> Result<(), Error> {
        self.check_held()?;
        let from = self.path.join(from);
        self.fs.rename(&from, &self.path.join(to)).map_err(failure("rename", &from))
    }

    /// Cuts a file to `len` durably, if it is there.
    pub(super) fn truncate(&self, name: &str, len: u64) -> Result<(), Error> {
        let Some(mut file) = self.open(name, Access::Write)? else { return Ok(()) };
        file.truncate(len)?;
        file.sync()
    }

    /// Removes a file, if it is there.
    pub fn remove(&self, name: &str) -> Result<(), Error> {
        self.check_held()?;
        let path = self.path.join(name);
        if_present(self.fs.remove(&path)).map(drop).map_err(failure("remove", &path))
    }

    /// Removes this directory, if it is there. It must be empty.
    pub fn remove_itself(&self) -> Result<(), Error> {
        let removed = if_present(self.fs.remove_dir(&self.path));
        removed.map(drop).map_err(failure("remove", &self.path))
    }

    pub(super) fn sync(&self) -> Result<(), Error> {
        match self.fs.sync_dir(&self.path) {
            // Windows and some network file systems keep names by themselves, and have no such call.
            Err(error) if matches!(error.kind(), IoKind::Unsupported | IoKind::InvalidInput) => {
                Ok(())
            }
            synced => synced.map_err(failure("sync", &self.path)),
        }
    }

    /// Syncs the directories above this one, or a power loss could take it away with its files.
    pub(super) fn sync_ancestors(&self) -> Result<(), Error> {
        use IoKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
        for dir in self.path.ancestors().skip(1) {
            match self.fs.sync_dir(dir).map_err(|error| (error.kind(), error)) {
                // It cannot be synced, or the spool cannot have created it or those above it.
                Err((PermissionDenied | ReadOnlyFilesystem | InvalidInput | Unsupported, _)) => {
                    break;
                }
                outcome => outcome.map_err(|(_, error)| failure("sync", dir)(error))?,
            }
        }
        Ok(())
    }
}

impl NamedFile {
    pub fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> Result<usize, Error> {
        self.file.read_at(offset, buffer).map_err(failure("read", &self.path))
    }

    pub fn write_at(&mut self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        self.file.write_at(offset, bytes).map_err(failure("write", &self.path))
    }

    pub fn allocate(&mut self, end: u64, len: u64) -> Result<(), Error> {
        self.file.allocate(end, len).map_err(failure("extend", &self.path))
    }

    /// Whether its path still leads to it, on the file system of `dir`.
    pub fn is_in_place(&mut self, dir: &Dir) -> Result<bool, Error> {
        Ok(dir.id_of(&self.path)? == Some(self.id()?))
    }

    fn id(&mut self) -> Result<FileId, Error> {
        self.file.id().map_err(failure("identify", &self.path))
    }

    pub fn len(&mut self) -> Result<u64, Error> {
        self.file.len().map_err(failure("measure", &self.path))
    }

    pub fn truncate(&mut self, len: u64) -> Result<(), Error> {
        self.file.truncate(len).map_err(failure("truncate", &self.path))
    }

    pub fn sync(&mut self) -> Result<(), Error> {
        self.file.sync().map_err(failure("sync", &self.path))
    }

    pub fn give_to_owner_of(&mut self, other: &Self) -> Result<(), Error> {
        self.file.give_to_owner_of(&other.path).map_err(failure("hand over", &self.path))
    }

    pub fn try_lock(&mut self, lock: LockMode) -> Result<bool, Error> {
        self.file.try_lock(lock).map_err(failure("lock", &self.path))
    }
}

/// Repeats `attempt` until it gives something or `patience` runs out: the system offers no way to
/// wait for a file lock with a time limit.
pub(super) fn await_lock<T>(
    patience: Duration,
    mut attempt: impl FnMut() -> Result<Option<T>, Error>,
) -> Result<Option<T>, Error> {
    let deadline = Instant::now() + patience;
    loop {
        match attempt()? {
            None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(5)),
            outcome => return Ok(outcome),
        }
    }
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), IoKind::NotFound | IoKind::NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

fn failure(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |error| {
        let kind = match error.kind() {
            IoKind::StorageFull | IoKind::QuotaExceeded | IoKind::FileTooLarge => {
                ErrorKind::DiskFull
            }
            _ => ErrorKind::Spool,
        };
        Error::caused(kind, format_args!("the spool cannot {verb} {}", path.display()), error)
    }
}
