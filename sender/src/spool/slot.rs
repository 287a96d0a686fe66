//! Looks inside a slot, whether or not a sender is using it.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::store::disk::dir::Dir;
use crate::store::disk::inspect::{self, Report, Summary};
use crate::store::disk::letters::{self, Letter};
use crate::store::disk::recovery;

/// One sender's part of a spool: the directory `<sf_dir>/<sender_id>`.
///
/// No method disturbs a sender that has the slot open, and only those that delete dead letters
/// write anything. To deliver the backlog, connect a sender to the slot.
///
/// ```no_run
/// let slot = qwp_sender::spool::Slot::open("/var/spool/feed/default")?;
/// let report = slot.verify()?;
/// println!("{} rows wait, in the tables {:?}", report.summary.rows, report.tables.keys());
/// # Ok::<(), qwp_sender::Error>(())
/// ```
#[derive(Clone)]
pub struct Slot {
    pub(super) dir: Dir,
}

impl Slot {
    /// Fails unless `path` is a slot, and one in a format that this version reads.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let dir = Dir::real(path.as_ref())?;
        inspect::check_is_slot(&dir)?;
        Ok(Self { dir })
    }

    /// The paths of the slots directly under `sf_dir`, in order. Some may fail to open: those of
    /// other clients and versions, and directories that cannot be listed.
    pub fn find_all(sf_dir: impl AsRef<Path>) -> Result<Vec<PathBuf>, Error> {
        let root = Dir::real(sf_dir.as_ref())?;
        let dirs =
            root.list()?.into_iter().filter(|it| it.len.is_none() && it.name != letters::DIR);
        let may_be_slot = |dir: &Dir| match dir.list_if_present() {
            Ok(entries) => recovery::is_slot(&entries) || entries.iter().any(recovery::is_foreign),
            Err(_) => true,
        };
        let slots = dirs.map(|entry| root.child(&entry.name)).filter(may_be_slot);
        let mut paths: Vec<_> = slots.map(|dir| dir.path().to_owned()).collect();
        paths.sort();
        Ok(paths)
    }

    /// The slot's directory, as an absolute path.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// Sizes up the backlog. It reads little, however large that is.
    pub fn summary(&self) -> Result<Summary, Error> {
        inspect::summary(&self.dir)
    }

    /// Reads and decodes everything, as a sender would. Damage is part of the report; an error
    /// means that the system refused a read.
    pub fn verify(&self) -> Result<Report, Error> {
        inspect::verify(&self.dir)
    }

    /// The intact dead letters, oldest first, read a file at a time. An error stands for one file
    /// that the system refused to read; [`Self::verify`] reports damaged letters.
    pub fn dead_letters(&self) -> Result<impl Iterator<Item = Result<Letter, Error>>, Error> {
        letters::list(&self.dir)
    }

    /// Deletes the dead letters with these ids for good, and says how many it found.
    pub fn delete_dead_letters(&self, ids: impl IntoIterator<Item = u64>) -> Result<u64, Error> {
        letters::delete(&self.dir, &BTreeSet::from_iter(ids))
    }

    /// Deletes all dead letters for good, damaged ones too, and says how many it found.
    pub fn clear_dead_letters(&self) -> Result<u64, Error> {
        letters::clear(&self.dir)
    }
}

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Slot").field(&self.path()).finish()
    }
}
