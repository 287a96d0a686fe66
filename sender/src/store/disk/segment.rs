//! A file of records: its name, and finding the records in it whatever else it holds.

use std::hash::{BuildHasher, RandomState};

use super::dir::NamedFile;
use super::fs::DirEntry;
use super::record::{self, Header, Location, Mark, STAMP_LEN, VERSION};
use super::runs;
use crate::error::{Error, ErrorKind};
use crate::frame::{Frame, StandaloneEncoder};

/// All that is known of a segment without opening it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Segment {
    pub start: Mark,
    pub salt: u32,
    /// Whether the file was another segment before, whose bytes may follow its own.
    pub is_reused: bool,
    /// Its first byte's address, which counts as if all segments were one file.
    pub address: u64,
    pub len: u64,
    /// Whether its owner has found that the file has left the slot.
    pub is_missing: bool,
}

pub(super) type SegmentId = (Mark, u32);

impl Segment {
    pub(super) fn new(start: Mark, address: u64) -> Self {
        // Unlike a seeded generator's numbers, these cannot be foreseen by whoever supplies rows.
        let salt = RandomState::new().hash_one(start.position) as u32;
        Self { start, salt, is_reused: false, address, len: 0, is_missing: false }
    }

    /// The segments among a directory's entries, oldest first.
    pub(super) fn among(entries: &[DirEntry]) -> Vec<Self> {
        let mut segments: Vec<_> = entries.iter().filter_map(Self::parse).collect();
        segments.sort_unstable();
        let mut address = 0;
        for segment in &mut segments {
            segment.address = address;
            address = segment.end_address();
        }
        segments
    }

    fn parse(entry: &DirEntry) -> Option<Self> {
        let mut parts = entry.name.strip_suffix(".seg")?.split('-');
        let start = Mark::new(parts.next()?.parse().ok()?, parts.next()?.parse().ok()?)?;
        let salt = u32::from_str_radix(parts.next()?, 16).ok()?;
        let (is_reused, len) = (parts.next().is_some(), entry.len?);
        let segment = Self { start, salt, is_reused, address: 0, len, is_missing: false };
        (segment.name() == entry.name).then_some(segment)
    }

    /// What tells it from every other segment, whatever its length.
    pub(super) fn id(&self) -> SegmentId {
        (self.start, self.salt)
    }

    pub(super) fn name(&self) -> String {
        let (Mark { position, rows }, salt) = (self.start, self.salt);
        let reused = if self.is_reused { "-r" } else { "" };
        format!("{position:012}-{rows:015}-{salt:08x}{reused}.seg")
    }

    pub(super) fn end_address(&self) -> u64 {
        self.address.saturating_add(self.len)
    }

    pub(super) fn location(&self, offset: u64) -> Location {
        Location { salt: self.salt, offset }
    }

    /// Appends to `out` the bytes that add a record to this segment, and counts them in its
    /// length. The payload is a dead letter's `prefix`, if any, and then the frame, whose parts
    /// must agree.
    pub(super) fn add(
        &mut self,
        out: &mut Vec<u8>,
        start: Mark,
        prefix: &[u8],
        frame: &Frame,
        encoder: &mut StandaloneEncoder,
    ) -> Result<(), Error> {
        let before = out.len();
        if self.len == 0 {
            record::write_stamp(out, VERSION);
        }
        let at = out.len();
        out.extend_from_slice(&[0; Header::LEN]);
        out.extend_from_slice(prefix);
        let is_extended = !prefix.is_empty() || !frame.runs().is_empty();
        if is_extended {
            runs::write(frame.runs(), out);
        }
        frame.check_runs().and_then(|()| encoder.write(frame, out)).map_err(|error| {
            Error::caused(ErrorKind::Spool, "the spool refuses a frame whose parts disagree", error)
        })?;
        let header = Header::describing(&out[at + Header::LEN..], start, frame.rows(), frame.role)?;
        let header = Header { is_extended, ..header };
        let location = self.location(self.len + (at - before) as u64);
        out[at..][..Header::LEN].copy_from_slice(&header.encode(location));
        self.len += (out.len() - before) as u64;
        Ok(())
    }

    /// The first intact header at or after `offset`. Its payload may be damaged or cut short.
    pub(super) fn find(
        &self,
        file: &mut NamedFile,
        offset: u64,
    ) -> Result<Option<SegmentRecord>, Error> {
        let mut offset = offset.max(STAMP_LEN as u64);
        let (mut one, mut many) = ([0; Header::LEN], Vec::new());
        let mut window = &mut one[..];
        while self.len.saturating_sub(offset) >= Header::LEN as u64 {
            let wanted = (self.len - offset).min(window.len() as u64) as usize;
            let len = file.read_at(offset, &mut window[..wanted])?;
            let found = (offset..).zip(window[..len].windows(Header::LEN)).find_map(|(at, it)| {
                Some(SegmentRecord { offset: at, header: Header::decode(it, self.location(at))? })
            });
            if found.is_some() || len < wanted {
                return Ok(found);
            }
            offset += (len - Header::LEN + 1) as u64;
            many.resize(32 << 10, 0);
            window = &mut many;
        }
        Ok(None)
    }

    /// Every intact header, in order.
    pub(super) fn records(
        self,
        file: &mut NamedFile,
    ) -> impl Iterator<Item = Result<SegmentRecord, Error>> {
        let mut offset = Some(0);
        std::iter::from_fn(move || {
            let record = self.find(file, offset.take()?).transpose()?;
            offset = record.as_ref().ok().map(SegmentRecord::end);
            Some(record)
        })
    }

    /// Whether all of the record's payload lies within the file.
    pub(super) fn holds(&self, record: &SegmentRecord) -> bool {
        record.end() <= self.len
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct SegmentRecord {
    pub offset: u64,
    pub header: Header,
}

impl SegmentRecord {
    pub fn end(&self) -> u64 {
        self.offset + Header::LEN as u64 + u64::from(self.header.payload_len)
    }

    /// Reads the payload of a record that its segment holds, and says whether it is intact.
    pub fn read(&self, file: &mut NamedFile, payload: &mut Vec<u8>) -> Result<bool, Error> {
        payload.resize(self.header.payload_len as usize, 0);
        let len = file.read_at(self.offset + Header::LEN as u64, payload)?;
        Ok(len == payload.len() && crc32fast::hash(payload) == self.header.payload_sum)
    }

    /// The frame in `bytes`, or why there never will be one.
    pub fn decode(&self, mut bytes: &[u8]) -> Result<Frame, String> {
        let runs = match self.header.is_extended {
            true => runs::read(&mut bytes).ok_or("has a list of groups longer than itself")?,
            false => Default::default(),
        };
        let undecodable = |error| format!("does not decode: {error}");
        let frame = Frame::read_standalone(bytes, self.header.role).map_err(undecodable)?;
        if frame.rows() != u64::from(self.header.rows) {
            return Err("disagrees with its header on the number of rows".into());
        }
        let frame = frame.with_unchecked_runs(runs);
        frame.check_runs().map(|()| frame).map_err(undecodable)
    }
}
