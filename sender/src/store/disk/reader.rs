//! Reads frames back, and accounts for the positions that cannot be read.

use qwp_protocol::Timestamp;

use super::dir::{Dir, NamedFile};
use super::fs::Access;
use super::record::{Mark, STAMP_LEN};
use super::segment::Segment;
use crate::error::Error;
use crate::frame::Frame;

/// A mark, and the address from which to look for the frame behind it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Place {
    pub mark: Mark,
    pub address: u64,
}

pub(crate) enum Found {
    Frame(Frame, Timestamp),
    /// What is wrong with the positions up to the next place.
    Damage(String),
}

/// The segment that holds the byte at `address`.
pub(crate) fn segment_at(segments: &[Segment], address: u64) -> Option<Segment> {
    segments.get(segments.partition_point(|it| it.end_address() <= address)).copied()
}

/// Keeps one file open at most.
#[derive(Default)]
pub(crate) struct SegmentReader {
    open: Option<(u64, NamedFile)>,
    payload: Vec<u8>,
}

impl SegmentReader {
    /// What lies at `from`, which is before `tail`, and the place behind it, which is further on.
    /// An error is the system's, and may pass.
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
            let Some(file) = open(&mut self.open, dir, &segment)? else {
                // With the whole slot out of reach, this says nothing about one file.
                dir.list()?;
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
        *self = Self::default();
    }
}

fn open<'a>(
    slot: &'a mut Option<(u64, NamedFile)>,
    dir: &Dir,
    segment: &Segment,
) -> Result<Option<&'a mut NamedFile>, Error> {
    slot.take_if(|(address, _)| *address != segment.address);
    if slot.is_none() {
        *slot = dir.open(&segment.name(), Access::Read)?.map(|file| (segment.address, file));
    }
    Ok(slot.as_mut().map(|(_, file)| file))
}
