//! Looks inside a slot, whether or not a sender is using it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};

use crate::error::Error;
use crate::store::disk::checkpoint::Checkpoint;
use crate::store::disk::dir::Dir;
use crate::store::disk::letters;
use crate::store::disk::reader::{Found, SegmentReader, segment_at};
use crate::store::disk::recovery::{self, Survey};
use crate::store::disk::report::{Damage, Letter, Report, Summary};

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
    dir: Dir,
}

impl Slot {
    /// Fails unless `path` is a slot, and one in a format that this version reads.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::at(Dir::real(path.as_ref())?)
    }

    pub(super) fn at(dir: Dir) -> Result<Self, Error> {
        let entries = dir.list()?;
        recovery::check_format(&dir, &entries)?;
        if !recovery::is_slot(&entries) {
            return Err(dir.error("holds no spool; a slot is <sf_dir>/<sender_id>"));
        }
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
        self.summarize(&Survey::of(&self.dir)?)
    }

    fn summarize(&self, survey: &Survey) -> Result<Summary, Error> {
        let last = survey.last.filter(|_| survey.frames() > 0);
        let segments = |address| segment_at(&survey.segments, address);
        let first = (survey.frames() > 0)
            .then(|| SegmentReader::default().read(&self.dir, survey.mark, survey.tail, segments));
        Ok(Summary {
            in_use: recovery::has_owner(&self.dir)?,
            rows: survey.rows(),
            bytes: survey.bytes(),
            segments: survey.segments.len(),
            oldest: match first.transpose()? {
                Some((Found::Frame(_, written), _)) => Some(written),
                _ => None,
            },
            newest: last.map(|header| header.written),
            open_transaction: last.is_some_and(|header| header.role.defers()),
            dead_letter_bytes: letters::bytes_of(&letters::files(&self.dir)?),
        })
    }

    /// Reads and decodes everything, as a sender would. Damage is part of the report; an error
    /// means that the system refused a read.
    pub fn verify(&self) -> Result<Report, Error> {
        let mut report = self.read_all()?;
        if report.summary.in_use && !report.damage.is_empty() {
            // A write in progress looks like damage, but not twice in the same place.
            let earlier = std::mem::replace(&mut report, self.read_all()?).damage;
            report.damage.retain(|damage| earlier.contains(damage));
        }
        Ok(report)
    }

    fn read_all(&self) -> Result<Report, Error> {
        let survey = Survey::of(&self.dir)?;
        let mut summary = self.summarize(&survey)?;
        let (mut tables, mut losses) = (BTreeMap::<String, u64>::new(), Vec::new());
        let (mut reader, mut place) = (SegmentReader::default(), survey.mark);
        while place.mark != survey.tail.mark {
            let segments = |address| segment_at(&survey.segments, address);
            let (found, next) = reader.read(&self.dir, place, survey.tail, segments)?;
            match found {
                Found::Frame(frame, written) => {
                    summary.oldest.get_or_insert(written);
                    for (table, rows) in frame.tables() {
                        *tables.entry(table.into()).or_default() += rows;
                    }
                }
                Found::Damage(reason) => {
                    let rows = next.mark.rows - place.mark.rows;
                    losses.push((place.mark, Damage { rows, reason }));
                }
            }
            place = next;
        }

        // What an owner has delivered and deleted in the meantime is not lost.
        let acked = Checkpoint::load(&self.dir)?.0.unwrap_or_default().mark;
        let losses = losses.into_iter().filter(|(start, _)| *start >= acked).map(|(_, it)| it);
        let checkpoints = survey.damaged_checkpoints.iter().map(|name| Damage {
            rows: 0,
            reason: format!("{name} is unreadable, which can cost duplicates but no rows"),
        });
        let damage = losses.chain(checkpoints).collect();
        let mut report = Report { summary, tables, dead_letters: 0, dead_letter_rows: 0, damage };
        for file in letters::files(&self.dir)? {
            for letter in letters::read(&self.dir, file)? {
                match letter {
                    Ok(letter) => {
                        report.dead_letters += 1;
                        report.dead_letter_rows += letter.contents.row_count();
                    }
                    Err(damage) => report.damage.push(damage),
                }
            }
        }
        Ok(report)
    }

    /// The intact dead letters, oldest first, read a file at a time. An error stands for one file
    /// that the system refused to read; [`Self::verify`] reports damaged letters.
    pub fn dead_letters(&self) -> Result<impl Iterator<Item = Result<Letter, Error>>, Error> {
        Ok(letters::files(&self.dir)?.into_iter().flat_map(|file| {
            match letters::read(&self.dir, file) {
                Ok(letters) => letters.into_iter().flatten().map(Ok).collect(),
                Err(error) => vec![Err(error)],
            }
        }))
    }

    /// Deletes the dead letters with these ids for good, and says how many it found.
    pub fn delete_dead_letters(&self, ids: impl IntoIterator<Item = u64>) -> Result<u64, Error> {
        let (ids, files) = (BTreeSet::from_iter(ids), letters::files(&self.dir)?);
        let ends = files.iter().skip(1).map(|next| next.start.position).chain([u64::MAX]);
        let concerned = files.iter().zip(ends).filter(|(file, end)| {
            file.len > 0 && ids.range(file.start.position..*end).next().is_some()
        });
        let is_chosen = |id| ids.contains(&id);
        concerned.map(|(file, _)| letters::delete(&self.dir, *file, &is_chosen, false)).sum()
    }

    /// Deletes all dead letters for good, damaged ones too, and says how many it found.
    pub fn clear_dead_letters(&self) -> Result<u64, Error> {
        let files = letters::files(&self.dir)?.into_iter();
        // An empty file may be one that the owner has created and is about to lock.
        let in_use = recovery::has_owner(&self.dir)?;
        let files = files.filter(|file| file.len > 0 || !in_use);
        files.map(|file| letters::delete(&self.dir, file, &|_| true, true)).sum()
    }
}

impl fmt::Debug for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Slot").field(&self.path()).finish()
    }
}
