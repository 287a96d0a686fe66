//! Works out what a slot holds. Nothing here changes a file, and a survey reads the headers of
//! three segments at most.

use super::checkpoint::{self, Checkpoint};
use super::dir::Dir;
use super::fs::{Access, DirEntry};
use super::reader::Place;
use super::record::{self, Header, Mark, STAMP_LEN, VERSION};
use super::remainders::{self, Remainders};
use super::segment::{Segment, SegmentRecord};
use crate::error::Error;

/// Whether any of these files is one that only this spool writes.
pub(crate) fn is_slot(entries: &[DirEntry]) -> bool {
    stamped_names(entries).next().is_some()
}

pub(crate) fn is_foreign(entry: &DirEntry) -> bool {
    entry.name.ends_with(".sfa") || entry.name == ".ack-watermark"
}

fn stamped_names(entries: &[DirEntry]) -> impl Iterator<Item = &str> {
    let names = entries.iter().filter(|entry| entry.len.is_some()).map(|entry| &*entry.name);
    names.filter(|name| name.ends_with(".seg") || checkpoint::NAMES.contains(name))
}

/// Refuses a slot of another client or of a newer version.
pub(super) fn check_format(dir: &Dir, entries: &[DirEntry]) -> Result<(), Error> {
    if let Some(DirEntry { name, .. }) = entries.iter().find(|entry| is_foreign(entry)) {
        let advice = "drain it with that client, or choose another sf_dir or sender_id";
        return Err(dir.error(&format!("holds {name} of another QuestDB client; {advice}")));
    }
    for name in stamped_names(entries) {
        let mut stamp = [0; STAMP_LEN];
        // A file that cannot be read holds up its own rows, when their turn comes.
        if let Ok(Some(mut file)) = dir.open(name, Access::Read)
            && file.read_at(0, &mut stamp).is_ok()
            && let Some(version) = record::read_stamp(&stamp).filter(|it| *it > VERSION)
        {
            let versions = format!("has format version {version}, and this is version {VERSION}");
            return Err(dir.error(&format!("{versions}; drain it with a newer qwp-sender")));
        }
    }
    Ok(())
}

/// What a slot holds.
pub(crate) struct Survey {
    pub segments: Vec<Segment>,
    pub(super) mark: Place,
    pub(super) tail: Place,
    /// The header of the frame just before the tail, if it is intact.
    pub(super) last: Option<Header>,
    /// The bytes of a last record whose write never finished.
    pub(super) unfinished_bytes: u64,
    /// What the last segment's file holds past the length given for it here.
    pub(super) stale_bytes: u64,
    pub(super) next_letter: u64,
    pub(super) remainders: Remainders,
    /// The damaged files that hold only progress, and so cost no rows.
    pub(super) damaged_progress: Vec<&'static str>,
}

impl Survey {
    pub fn of(dir: &Dir) -> Result<Self, Error> {
        // Read first: under a live owner, the segments can then only be ahead of it.
        let (checkpoint, mut damaged_progress) = Checkpoint::load(dir)?;
        let entries = dir.list()?;
        let mut segments = Segment::among(&entries);
        let first = segments.first().map(|segment| segment.start).unwrap_or_default();
        let Checkpoint { mark, tail: promised, next_letter } =
            checkpoint.unwrap_or(Checkpoint { mark: first, tail: first, next_letter: 0 });

        let mut end = match segments.last() {
            Some(segment) => SegmentEnd::of(dir, *segment)?,
            None => SegmentEnd::default(),
        };
        if let (None, [.., previous, _]) = (end.last, &segments[..]) {
            end.last = SegmentEnd::of(dir, *previous).ok().and_then(|end| end.last);
        }
        if let Some(last) = segments.last_mut() {
            last.len -= end.stale_bytes;
        }
        let mut tail = end.tail.max(promised);
        tail.rows =
            if tail.position == mark.position { mark.rows } else { tail.rows.max(mark.rows) };
        let tail = Place { mark: tail, address: segments.last().map_or(0, Segment::end_address) };
        let address = if mark == tail.mark { tail.address } else { locate(dir, &segments, mark) };
        let (remainders, is_damaged) = Remainders::load(dir, &entries, &segments, mark..tail.mark)?;
        damaged_progress.extend(is_damaged.then_some(remainders::NAME));
        Ok(Self {
            segments,
            mark: Place { mark, address },
            tail,
            last: end.last.filter(|header| header.end() == tail.mark),
            unfinished_bytes: if promised > end.tail { 0 } else { end.unfinished_bytes },
            stale_bytes: end.stale_bytes,
            next_letter,
            remainders,
            damaged_progress,
        })
    }

    pub fn frames(&self) -> u64 {
        self.tail.mark.position - self.mark.mark.position
    }

    pub fn rows(&self) -> u64 {
        self.remainders.rows_left(self.mark.mark..self.tail.mark)
    }

    pub fn bytes(&self) -> u64 {
        self.tail.address - self.mark.address
    }
}

/// How a segment ends.
#[derive(Default)]
struct SegmentEnd {
    tail: Mark,
    last: Option<Header>,
    unfinished_bytes: u64,
    stale_bytes: u64,
}

impl SegmentEnd {
    fn of(dir: &Dir, segment: Segment) -> Result<Self, Error> {
        let mut end = Self { tail: segment.start, ..Self::default() };
        let Some(mut file) = dir.open(&segment.name(), Access::Read)? else { return Ok(end) };
        let mut records = Vec::<SegmentRecord>::new();
        for record in segment.records(&mut file) {
            let record = record?;
            let so_far = records.last().map_or(segment.start, |last| last.header.end());
            if so_far.leads_to(record.header.start) {
                // Only the last two matter.
                records.drain(..records.len().saturating_sub(1));
                records.push(record);
            }
        }

        // A write that stopped leaves a file short or, if it is reused, with old bytes in place.
        let is_whole = match records.last() {
            Some(last) if !segment.holds(last) => false,
            Some(last) if segment.is_reused => last.read(&mut file, &mut Vec::new())?,
            _ => true,
        };
        let torn = records.pop_if(|_| !is_whole);
        end.last = records.last().map(|record| record.header);
        end.tail = end.last.map_or(end.tail, |header| header.end());
        let mut len = records.last().map_or(STAMP_LEN as u64, SegmentRecord::end).min(segment.len);
        if let Some(torn) = torn {
            (end.tail, len) = (torn.header.start, torn.offset);
            end.unfinished_bytes = torn.end().min(segment.len) - len;
        }
        match segment.len - len {
            rest if segment.is_reused => end.stale_bytes = rest,
            rest if torn.is_some() || rest < Header::LEN as u64 => end.unfinished_bytes = rest,
            // These bytes may have been rows. A position of their own gets them reported.
            _ if end.tail.after(0).is_valid() => end.tail = end.tail.after(0),
            _ => {}
        }
        Ok(end)
    }
}

/// The address of the frame at `mark`. An earlier one will do, as reading skips what is released.
fn locate(dir: &Dir, segments: &[Segment], mark: Mark) -> u64 {
    let Some(segment) = segments.iter().rfind(|it| it.start.position <= mark.position) else {
        return 0;
    };
    let Ok(Some(mut file)) = dir.open(&segment.name(), Access::Read) else {
        return segment.address;
    };
    let released =
        |record: &SegmentRecord| segment.holds(record) && record.header.end().leads_to(mark);
    let last = segment.records(&mut file).map_while(Result::ok).take_while(released).last();
    segment.address + last.map_or(0, |record| record.end())
}
