//! Looks inside a slot without changing it, whether or not it has an owner.

use std::collections::BTreeMap;

use qwp_protocol::Timestamp;

use super::checkpoint::Checkpoint;
use super::dir::Dir;
use super::reader::{Damage, Found, SegmentReader, segment_at};
use super::recovery::{self, Survey};
use super::{letters, lock};
use crate::error::Error;
use crate::store::Stored;

/// The size and age of a slot's backlog.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// Whether a sender has the slot open. If so, the figures lag its acks by about 100 ms.
    pub in_use: bool,
    /// The rows that are not known to be delivered, damaged ones included.
    pub rows: u64,
    /// The bytes that they take.
    pub bytes: u64,
    /// The number of segment files.
    pub segments: usize,
    /// When the first of those rows was flushed, if its record is intact.
    pub oldest: Option<Timestamp>,
    /// When the last was, if its record is intact.
    pub newest: Option<Timestamp>,
    /// Whether the backlog ends in a transaction that is not committed.
    pub open_transaction: bool,
    /// The bytes that count against the cap on dead letters.
    pub dead_letter_bytes: u64,
}

/// The outcome of reading and decoding all of a slot.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The backlog's size and age.
    pub summary: Summary,
    /// The backlog's intact rows, by table.
    pub tables: BTreeMap<String, u64>,
    /// How many dead letters are intact.
    pub dead_letters: u64,
    /// The rows in those.
    pub dead_letter_rows: u64,
    /// All that is not intact: in the backlog, the files of progress or the dead letters.
    pub damage: Vec<Damage>,
}

/// Fails unless `dir` is a slot, in a format that this version reads.
pub(crate) fn check_is_slot(dir: &Dir) -> Result<(), Error> {
    let entries = dir.list()?;
    recovery::check_format(dir, &entries)?;
    if !recovery::is_slot(&entries) {
        return Err(dir.error("holds no spool; a slot is <sf_dir>/<sender_id>"));
    }
    Ok(())
}

pub(crate) fn summary(dir: &Dir) -> Result<Summary, Error> {
    summarize(dir, &Survey::of(dir)?)
}

fn summarize(dir: &Dir, survey: &Survey) -> Result<Summary, Error> {
    let last = survey.last.filter(|_| survey.frames() > 0);
    let segments = |address| segment_at(&survey.segments, address);
    let first = (survey.frames() > 0)
        .then(|| SegmentReader::default().read(dir, survey.mark, survey.tail, segments));
    Ok(Summary {
        in_use: lock::has_owner(dir)?,
        rows: survey.rows(),
        bytes: survey.bytes(),
        segments: survey.segments.len(),
        oldest: match first.transpose()? {
            Some((Found::Frame(_, written), _)) => Some(written),
            _ => None,
        },
        newest: last.map(|header| header.written),
        open_transaction: last.is_some_and(|header| header.role.defers()),
        dead_letter_bytes: letters::bytes_of(&letters::files(dir)?),
    })
}

/// Reads and decodes all of a slot.
pub(crate) fn verify(dir: &Dir) -> Result<Report, Error> {
    let mut report = read_all(dir)?;
    if report.summary.in_use && !report.damage.is_empty() {
        // A write in progress looks like damage, but not twice in the same place.
        let earlier = std::mem::replace(&mut report, read_all(dir)?).damage;
        report.damage.retain(|damage| earlier.contains(damage));
    }
    Ok(report)
}

fn read_all(dir: &Dir) -> Result<Report, Error> {
    let survey = Survey::of(dir)?;
    let mut summary = summarize(dir, &survey)?;
    let (mut tables, mut losses) = (BTreeMap::<String, u64>::new(), Vec::new());
    let (mut reader, mut place) = (SegmentReader::default(), survey.mark);
    while place.mark != survey.tail.mark {
        let segments = |address| segment_at(&survey.segments, address);
        let (found, next) = reader.read(dir, place, survey.tail, segments)?;
        if let Found::Frame(_, written) = found {
            summary.oldest.get_or_insert(written);
        }
        match survey.remainders.apply(found, place.mark..next.mark) {
            Stored::Frame(frame) => {
                for (table, rows) in frame.tables() {
                    *tables.entry(table.into()).or_default() += rows;
                }
            }
            Stored::Lost { rows, reason, .. } => losses.push((place.mark, Damage { rows, reason })),
            Stored::Settled { .. } => {}
        }
        place = next;
    }

    // What an owner has delivered and deleted in the meantime is not lost.
    let acked = Checkpoint::load(dir)?.0.unwrap_or_default().mark;
    let losses = losses.into_iter().filter(|(start, _)| *start >= acked).map(|(_, it)| it);
    let progress = survey.damaged_progress.iter().map(|name| Damage {
        rows: 0,
        reason: format!("{name} is unreadable, which can cost duplicates but no rows"),
    });
    let damage = losses.chain(progress).collect();
    let mut report = Report { summary, tables, dead_letters: 0, dead_letter_rows: 0, damage };
    for file in letters::files(dir)? {
        for letter in letters::read(dir, file)? {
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
