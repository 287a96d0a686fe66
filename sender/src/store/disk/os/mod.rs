//! The operating system's files. What differs between systems is in a module for each.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use super::fs::{Access, DirEntry, File, FileId, FileSystem, LockMode};

pub(super) struct OsFileSystem;

impl FileSystem for OsFileSystem {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        system::private_dir().recursive(true).create(path)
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
        let mut options = system::private_file();
        options.read(true).write(access != Access::Read).create(access == Access::Create);
        Ok(Box::new(OsFile { file: options.open(path)?.into(), lock: None }))
    }

    fn id_of(&self, path: &Path) -> io::Result<FileId> {
        system::id_at(path)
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
        system::sync_dir(path)
    }
}

struct OsFile {
    file: Arc<fs::File>,
    lock: Option<system::Lock>,
}

impl File for OsFile {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            match system::read_at(&self.file, offset + filled as u64, &mut buffer[filled..]) {
                Ok(0) => break,
                Ok(len) => filled += len,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(filled)
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        system::write_all_at(&self.file, offset, bytes)
    }

    fn allocate(&mut self, end: u64, len: u64) -> io::Result<()> {
        if system::try_allocate(&self.file, end, len)? {
            return Ok(());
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
        system::id(&self.file)
    }

    fn len(&mut self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        self.file.set_len(len)
    }

    fn sync(&mut self) -> io::Result<()> {
        system::sync(&self.file)
    }

    #[cfg(unix)]
    fn give_to_owner_of(&mut self, other: &Path) -> io::Result<()> {
        system::give_to_owner_of(&self.file, other)
    }

    fn try_lock(&mut self, mode: LockMode) -> io::Result<bool> {
        match system::try_lock(self.file.clone(), mode) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            lock => {
                self.lock = Some(lock?);
                system::is_linked(&self.file)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_keeps_out_other_locks_but_no_reader() {
        let dir = tempfile::tempdir().unwrap();
        let open = |access| OsFileSystem.open(&dir.path().join("file"), access).unwrap();
        let (mut owner, mut reader) = (open(Access::Create), open(Access::Read));
        assert!(owner.try_lock(LockMode::Exclusive).unwrap());
        owner.write_at(0, b"row").unwrap();

        let mut bytes = [0; 4096];
        assert_eq!(reader.read_at(0, &mut bytes).unwrap(), 3);
        assert!(!reader.try_lock(LockMode::Shared).unwrap());
        drop(owner);
        assert!(reader.try_lock(LockMode::Shared).unwrap());
    }

    #[test]
    fn a_file_is_told_from_one_that_takes_its_name() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("file");
        let mut first = OsFileSystem.open(&path, Access::Create).unwrap();
        assert_eq!(first.id().unwrap(), OsFileSystem.id_of(&path).unwrap());

        OsFileSystem.rename(&path, &dir.path().join("moved")).unwrap();
        drop(OsFileSystem.open(&path, Access::Create).unwrap());
        assert_ne!(first.id().unwrap(), OsFileSystem.id_of(&path).unwrap());
    }
}
