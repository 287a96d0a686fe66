//! A disk in memory that can fail or stop at any operation, fill up, and lose what is not synced.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::store::disk::fs::{Access, DirEntry, File, FileId, FileSystem, LockMode};
use crate::sync::lock;

#[derive(Clone, Default)]
pub struct Sim(Arc<Mutex<State>>);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// The process dies during this operation: half a write lands, and nothing after it.
    Stop(u64),
    /// This many operations fail, from this one on.
    Fail(u64, u64, ErrorKind),
}

/// A directory, or a file's index in `State::files`.
type Node = Option<usize>;

#[derive(Clone, Default)]
pub struct State {
    names: BTreeMap<PathBuf, Node>,
    synced_names: BTreeMap<PathBuf, Node>,
    files: Vec<Contents>,
    pub fault: Option<Fault>,
    pub capacity: Option<usize>,
    /// As on NTFS, a directory cannot be synced, and a file's sync commits the journal of all names.
    pub has_journal: bool,
    /// Files that another program holds open on Windows, which cannot be renamed or removed.
    pub pinned: Vec<PathBuf>,
    pub operations: u64,
    pub syncs: u64,
    pub bytes_read: usize,
    pub most_open: usize,
}

#[derive(Clone, Default)]
struct Contents {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    /// Space that is allocated behind `bytes`, and never read.
    allocated: usize,
    /// A failed sync marks the pages clean, so a second one succeeds without writing them.
    forgotten: bool,
    handles: usize,
    locked: bool,
}

impl Sim {
    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.0)
    }

    /// The disk that the next process finds.
    pub fn after_kill(&self) -> Self {
        let State { names, synced_names, mut files, capacity, .. } = self.state().clone();
        files.iter_mut().for_each(|file| (file.handles, file.locked) = (0, false));
        Self(Arc::new(State { names, synced_names, files, capacity, ..State::default() }.into()))
    }

    /// The disk after a power loss, which each unsynced name and sector may or may not survive.
    pub fn after_power_loss(&self, random: &mut fastrand::Rng) -> Self {
        const SECTOR: usize = 64;
        let next = self.after_kill();
        let mut state = next.state();
        let (now, synced) = (std::mem::take(&mut state.names), state.synced_names.clone());
        for path in now.keys().chain(synced.keys()).collect::<std::collections::BTreeSet<_>>() {
            let has_parent = path.parent().is_none_or(|it| state.names.contains_key(it));
            match if random.bool() { now.get(path) } else { synced.get(path) } {
                Some(node) if has_parent || path.parent() == Some(Path::new("/")) => {
                    state.names.insert(path.clone(), *node);
                }
                _ => {}
            }
        }
        // A rename is atomic, so a file never has both its names.
        let mut named = std::collections::BTreeSet::new();
        state.names.retain(|_, node| node.is_none_or(|index| named.insert(index)));
        for file in &mut state.files {
            let lens = [file.synced.len(), file.bytes.len()];
            let between = random.usize(lens[0].min(lens[1])..=lens[0].max(lens[1]));
            file.synced.resize([lens[0], lens[1], between][random.usize(..3)], 0);
            for (old, new) in file.synced.chunks_mut(SECTOR).zip(file.bytes.chunks(SECTOR)) {
                if random.u8(..4) > 0 {
                    old.iter_mut().zip(new).for_each(|(old, new)| *old = *new);
                }
            }
            (file.bytes, file.forgotten) = (file.synced.clone(), false);
        }
        state.synced_names = state.names.clone();
        drop(state);
        next
    }

    /// The files whose path ends in `suffix`, in order.
    pub fn paths(&self, suffix: &str) -> Vec<PathBuf> {
        let state = self.state();
        let files = state.names.iter().filter(|(_, node)| node.is_some()).map(|(path, _)| path);
        files.filter(|path| path.to_string_lossy().ends_with(suffix)).cloned().collect()
    }

    pub fn edit<T>(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let mut state = self.state();
        let index = state.names[path].unwrap();
        change(&mut state.files[index].bytes)
    }

    /// Removes everything whose path starts with `prefix`, as another program would.
    pub fn delete(&self, prefix: &str) {
        let text = |path: &Path| path.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
        self.state().names.retain(|path, _| !text(path).starts_with(&text(prefix.as_ref())));
    }

    /// Has another program take all the free space.
    pub fn fill(&self) {
        let mut state = self.state();
        state.capacity = Some(state.used());
    }

    pub fn snapshot(&self) -> Vec<(PathBuf, Vec<u8>)> {
        self.paths("").into_iter().map(|it| (it.clone(), self.edit(&it, |it| it.clone()))).collect()
    }

    fn operation(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.state();
        state.count()?;
        Ok(state)
    }
}

impl State {
    fn count(&mut self) -> io::Result<()> {
        let index = self.operations;
        self.operations += 1;
        match self.fault {
            Some(Fault::Stop(at)) if index >= at => Err(ErrorKind::Other.into()),
            Some(Fault::Fail(at, count, kind)) if index >= at && index - at < count => {
                Err(kind.into())
            }
            _ => Ok(()),
        }
    }

    pub fn has_stopped(&self) -> bool {
        matches!(self.fault, Some(Fault::Stop(at)) if self.operations > at)
    }

    /// A removed file takes space for as long as it is open.
    pub fn used(&self) -> usize {
        let mut is_named = vec![false; self.files.len()];
        self.names.values().flatten().for_each(|index| is_named[*index] = true);
        let live = self.files.iter().enumerate().filter(|(at, it)| it.handles > 0 || is_named[*at]);
        live.map(|(_, file)| file.bytes.len() + file.allocated).sum()
    }

    fn free(&self) -> usize {
        self.capacity.map_or(usize::MAX, |it| it.saturating_sub(self.used()))
    }

    fn children(&self, dir: &Path) -> impl Iterator<Item = (&PathBuf, &Node)> {
        self.names.iter().filter(move |(path, _)| path.parent() == Some(dir))
    }

    fn take_name(&mut self, path: &Path) -> io::Result<Node> {
        if self.pinned.iter().any(|pinned| pinned == path) {
            return Err(ErrorKind::ResourceBusy.into());
        }
        self.names.remove(path).ok_or(ErrorKind::NotFound.into())
    }

    fn require(&self, path: &Path) -> io::Result<Node> {
        self.names.get(path).copied().ok_or(ErrorKind::NotFound.into())
    }
}

impl FileSystem for Sim {
    fn create_dir(&self, path: &Path) -> io::Result<()> {
        self.operation()?.names.extend(path.ancestors().map(|dir| (dir.into(), None)));
        Ok(())
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<DirEntry>> {
        let state = self.operation()?;
        state.require(dir)?;
        let entries = state.children(dir).map(|(path, node)| DirEntry {
            name: path.file_name().unwrap().to_str().unwrap().into(),
            len: node.map(|index| state.files[index].bytes.len() as u64),
        });
        Ok(entries.collect())
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let mut state = self.operation()?;
        state.require(path.parent().unwrap())?;
        if access == Access::Create && !state.names.contains_key(path) {
            let index = state.files.len();
            state.files.push(Contents::default());
            state.names.insert(path.into(), Some(index));
        }
        let index = state.require(path)?.ok_or(ErrorKind::IsADirectory)?;
        state.files[index].handles += 1;
        state.most_open = state.most_open.max(state.files.iter().map(|it| it.handles).sum());
        Ok(Box::new(SimFile { sim: self.clone(), index, locked: false }))
    }

    fn id_of(&self, path: &Path) -> io::Result<FileId> {
        Ok(self.operation()?.require(path)?.map_or(FileId(0, 0), |index| FileId(1, index as u64)))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.operation()?;
        let node = state.take_name(from)?;
        state.names.insert(to.into(), node);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.operation()?.take_name(path).map(drop)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        if self.state().children(path).next().is_some() {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        self.remove(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let mut state = self.operation()?;
        if state.has_journal {
            return Err(ErrorKind::Unsupported.into());
        }
        state.syncs += 1;
        let children: Vec<_> = state.children(dir).map(|(it, node)| (it.clone(), *node)).collect();
        state.synced_names.retain(|path, _| path.parent() != Some(dir));
        state.synced_names.extend(children);
        state.synced_names.insert("/".into(), None);
        Ok(())
    }
}

struct SimFile {
    sim: Sim,
    index: usize,
    locked: bool,
}

impl File for SimFile {
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.sim.operation()?;
        let mut rest = state.files[self.index].bytes.get(offset as usize..).unwrap_or_default();
        let len = io::Read::read(&mut rest, buffer)?;
        state.bytes_read += len;
        Ok(len)
    }

    fn write_at(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (mut state, offset) = (self.sim.state(), offset as usize);
        let was_stopped = state.has_stopped();
        let outcome = state.count();
        let free = state.free();
        let file = &mut state.files[self.index];
        let room = free.saturating_add(file.bytes.len().saturating_sub(offset));
        let len = match outcome {
            Ok(()) => bytes.len().min(room),
            Err(_) if was_stopped => return outcome,
            Err(_) => (bytes.len() / 2).min(room),
        };
        file.bytes.resize(file.bytes.len().max(offset + len), 0);
        file.bytes[offset..][..len].copy_from_slice(&bytes[..len]);
        file.forgotten &= offset > 0 || len < file.bytes.len();
        outcome.and(if len < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) })
    }

    fn allocate(&mut self, _end: u64, len: u64) -> io::Result<()> {
        let mut state = self.sim.operation()?;
        let granted = state.free().min(len as usize);
        state.files[self.index].allocated += granted;
        if granted < len as usize { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn id(&mut self) -> io::Result<FileId> {
        self.sim.operation().map(|_| FileId(1, self.index as u64))
    }

    fn len(&mut self) -> io::Result<u64> {
        let file = &self.sim.operation()?.files[self.index];
        Ok((file.bytes.len() + file.allocated) as u64)
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        let file = &mut self.sim.operation()?.files[self.index];
        file.allocated = file.allocated.min((len as usize).saturating_sub(file.bytes.len()));
        file.bytes.resize(len as usize - file.allocated, 0);
        file.forgotten &= !file.synced.starts_with(&file.bytes);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut state = self.sim.state();
        let outcome = state.count();
        state.syncs += 1;
        if state.has_journal && outcome.is_ok() {
            state.synced_names = state.names.clone();
        }
        let has_stopped = state.has_stopped();
        let file = &mut state.files[self.index];
        file.forgotten |= outcome.is_err() && !has_stopped && !file.synced.starts_with(&file.bytes);
        if outcome.is_ok() && !file.forgotten {
            file.synced = file.bytes.clone();
        }
        outcome
    }

    fn try_lock(&mut self, lock: LockMode) -> io::Result<bool> {
        let file = &mut self.sim.operation()?.files[self.index];
        let is_free = !file.locked;
        self.locked = is_free && lock == LockMode::Exclusive;
        file.locked |= self.locked;
        Ok(is_free)
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        let file = &mut self.sim.state().files[self.index];
        file.handles -= 1;
        file.locked &= !self.locked;
    }
}
