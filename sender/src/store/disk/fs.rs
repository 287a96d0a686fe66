//! The traits that all file access goes through, so that tests can simulate a disk, and their
//! implementation for the operating system.

use std::fs::{self, TryLockError};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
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
    /// Makes the creations and removals in a directory durable.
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

/// Tells a file from one that has taken its name: its device and inode, where there are such.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct FileId(pub u64, pub u64);

impl FileId {
    #[cfg(unix)]
    fn of(metadata: fs::Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        Self(metadata.dev(), metadata.ino())
    }

    #[cfg(not(unix))]
    fn of(_: fs::Metadata) -> Self {
        Self::default()
    }
}

pub(crate) struct DirEntry {
    pub name: String,
    /// `None` for a directory.
    pub len: Option<u64>,
}

pub(super) struct OsFileSystem;

impl FileSystem for OsFileSystem {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let Ok(name) = entry.file_name().into_string() else { continue };
            // On Windows, the entry's own length lags behind that of a file that is open.
            match fs::symlink_metadata(entry.path()) {
                Ok(it) if it.is_dir() => entries.push(DirEntry { name, len: None }),
                Ok(it) if it.is_file() => entries.push(DirEntry { name, len: Some(it.len()) }),
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        Ok(entries)
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let mut options = fs::File::options();
        options.read(true).write(access != Access::Read).create(access == Access::Create);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        Ok(Box::new(OsFile { file: options.open(path)?, offset: Some(0), locked: false }))
    }

    fn id_of(&self, path: &Path) -> io::Result<FileId> {
        fs::metadata(path).map(FileId::of)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        // Other systems cannot open a directory as a file.
        if cfg!(unix) { fs::File::open(path)?.sync_all() } else { Ok(()) }
    }
}

struct OsFile {
    file: fs::File,
    /// The file's cursor, if known, so that going on from there takes one system call.
    offset: Option<u64>,
    locked: bool,
}

impl OsFile {
    fn seek(&mut self, offset: u64) -> io::Result<()> {
        if self.offset.take() != Some(offset) {
            self.file.seek(SeekFrom::Start(offset))?;
        }
        Ok(())
    }

    fn is_linked(&self) -> io::Result<bool> {
        #[cfg(unix)]
        return Ok(std::os::unix::fs::MetadataExt::nlink(&self.file.metadata()?) > 0);
        #[cfg(not(unix))]
        return Ok(true);
    }
}

impl File for OsFile {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        self.seek(offset)?;
        let mut filled = 0;
        while filled < buffer.len() {
            match self.file.read(&mut buffer[filled..]) {
                Ok(0) => break,
                Ok(len) => filled += len,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.offset = Some(offset + filled as u64);
        Ok(filled)
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.seek(offset)?;
        self.file.write_all(bytes)?;
        self.offset = Some(offset + bytes.len() as u64);
        Ok(())
    }

    fn allocate(&mut self, end: u64, len: u64) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        {
            use rustix::io::Errno;
            use rustix::process::{Resource, getrlimit};
            // Passing this limit raises a signal that ends the process.
            if getrlimit(Resource::Fsize).current.is_some_and(|limit| end + len > limit) {
                return Err(ErrorKind::FileTooLarge.into());
            }
            match rustix::fs::fallocate(&self.file, rustix::fs::FallocateFlags::empty(), end, len) {
                Err(Errno::OPNOTSUPP | Errno::NOSYS | Errno::INTR) => {}
                outcome => return Ok(outcome?),
            }
        }
        // Zeros would take no space on a file system that compresses.
        let mut noise = vec![0; 256 << 10];
        (0..len).step_by(noise.len()).try_for_each(|done| {
            noise.truncate((len - done).try_into().unwrap_or(usize::MAX));
            fastrand::fill(&mut noise);
            self.write_at(end + done, &noise)
        })
    }

    fn id(&mut self) -> io::Result<FileId> {
        self.file.metadata().map(FileId::of)
    }

    fn len(&mut self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.sync_data()
    }

    #[cfg(unix)]
    fn give_to_owner_of(&mut self, other: &Path) -> io::Result<()> {
        use std::os::unix::fs::{MetadataExt, fchown};
        let owner = fs::symlink_metadata(other)?.uid();
        if self.file.metadata()?.uid() == owner {
            Ok(())
        } else {
            fchown(&self.file, Some(owner), None)
        }
    }

    fn try_lock(&mut self, lock: LockMode) -> io::Result<bool> {
        let outcome = match lock {
            LockMode::Exclusive => self.file.try_lock(),
            LockMode::Shared => self.file.try_lock_shared(),
        };
        match outcome {
            Ok(()) => {
                self.locked = true;
                self.is_linked()
            }
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Drop for OsFile {
    fn drop(&mut self) {
        // Closing is not enough while a child process, between fork and exec, shares the file.
        if self.locked {
            let _ = self.file.unlock();
        }
    }
}
