//! Reads frames back, and accounts for the positions that cannot be read.

use qwp_protocol::Timestamp;

use super::dir::{Dir, NamedFile};
use super::fs::Access;
use super::record::{Mark, STAMP_LEN};
use super::segment::{Segment, SegmentId};
use crate::error::Error;
use crate::frame::Frame;

/// A mark, and the address from which to look for the frame behind it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Place {
    pub mark: Mark,
    pub address: u64,
}

/// Something in a slot that can never be read.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The rows that are known to be lost with it.
    pub rows: u64,
    /// What is wrong, and in which file.
    pub reason: String,
}

pub(super) enum Found {
    Frame(Frame, Timestamp),
    /// What is wrong with the positions up to the next place.
    Damage(String),
}

/// The segment that holds the byte at `address`.
pub(super) fn segment_at(segments: &[Segment], address: u64) -> Option<Segment> {
    segments.get(segments.partition_point(|it| it.end_address() <= address)).copied()
}

/// Keeps one file open, apart from those that it is told to hold.
#[derive(Default)]
pub(super) struct SegmentReader {
    open: Option<(SegmentId, NamedFile)>,
    /// Files that have left the slot, and can be read only while they stay open.
    held: Vec<(SegmentId, NamedFile)>,
    payload: Vec<u8>,
}

impl SegmentReader {
    /// Reads the frame or the damage at `from`, and returns it with the place behind it, which is
    /// `tail` at most. An error comes from the system, and may pass.
    pub fn read(
        &mut self,
        dir: &Dir,
        from: Place,
        tail: Place,
        segment_at: impl Fn(u64) -> Option<Segment>,
    ) -> Result<(Found, Place), Error> {
        let mut address = from.address;
        let mut cause = None;
        while let Some(segment) = segment_at(address).filter(|_| address < tail.address) {
            let file = match self.held.iter_mut().find(|(id, _)| *id == segment.id()) {
                Some((_, file)) => Some(file),
                None => open(&mut self.open, dir, &segment)?,
            };
            let Some(file) = file else {
                cause.get_or_insert_with(|| format!("{} is missing", segment.name()));
                address = segment.end_address();
                continue;
            };
            let offset = address.saturating_sub(segment.address).max(STAMP_LEN as u64);
            let record = segment.find(file, offset)?.filter(|record| segment.holds(record));
            if record.map_or(segment.len, |record| record.offset) > offset {
                let name = segment.name();
                cause.get_or_insert_with(|| format!("{name} is unreadable from byte {offset}"));
            }
            let Some(record) = record else {
                address = segment.end_address();
                continue;
            };
            address = segment.address + record.end();
            let (start, end) = (record.header.start, record.header.end());
            if !(from.mark.leads_to(start) && end.leads_to(tail.mark)) {
                continue;
            }
            if start != from.mark {
                let next = Place { mark: start, address: segment.address + record.offset };
                let gap = || format!("the records before {} are missing", segment.name());
                return Ok((Found::Damage(cause.unwrap_or_else(gap)), next));
            }
            let frame = match record.read(file, &mut self.payload)? {
                true => record.decode(&self.payload),
                false => Err("fails its checksum".into()),
            };
            let found = match frame {
                Ok(frame) => Found::Frame(frame, record.header.written),
                Err(why) => {
                    let (offset, name) = (record.offset, segment.name());
                    Found::Damage(format!("the record at byte {offset} of {name} {why}"))
                }
            };
            return Ok((found, if end == tail.mark { tail } else { Place { mark: end, address } }));
        }
        Ok((Found::Damage(cause.unwrap_or_else(|| "the newest records are missing".into())), tail))
    }

    /// Lets go of the open file, whose space is not free until then.
    pub fn close(&mut self) {
        (self.open, self.payload) = (None, Vec::new());
    }

    /// Of the files that it has open and `other`, holds those that are missing among `segments`.
    pub fn hold_open(&mut self, other: Option<(SegmentId, NamedFile)>, segments: &[Segment]) {
        self.held.extend(self.open.take().into_iter().chain(other));
        self.held.retain(|(id, _)| segments.iter().any(|it| it.is_missing && it.id() == *id));
    }

    pub fn held_file(&mut self, segment: &Segment) -> Option<&mut NamedFile> {
        self.held.iter_mut().find(|(id, _)| *id == segment.id()).map(|(_, file)| file)
    }

    pub fn close_held_files(&mut self) {
        self.held.clear();
    }
}

fn open<'a>(
    current: &'a mut Option<(SegmentId, NamedFile)>,
    dir: &Dir,
    segment: &Segment,
) -> Result<Option<&'a mut NamedFile>, Error> {
    if current.as_ref().is_none_or(|(id, _)| *id != segment.id()) {
        // The file before stays open if this one is missing, since it may be missing too.
        let Some(file) = dir.open(&segment.name(), Access::Read)? else { return Ok(None) };
        *current = Some((segment.id(), file));
    }
    Ok(current.as_mut().map(|(_, file)| file))
}
