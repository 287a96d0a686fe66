//! What is left of the frames behind the mark, where rows have been settled ahead of it.
//!
//! A sender writes this as it closes, so that the next one repeats none of those rows. The segments
//! still hold them all, so a remainder that is missing or ignored costs only duplicates.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::{Buf, BufMut};

use super::dir::Dir;
use super::fs::{Access, DirEntry};
use super::reader::Found;
use super::record::{Mark, STAMP_LEN};
use super::segment::{Segment, SegmentRecord};
use super::spare;
use crate::error::Error;
use crate::frame::{Frame, Role, StandaloneEncoder};
use crate::store::{Stored, Unsettled};

pub(crate) const NAME: &str = "remainders";

/// The file is read into memory, so no record starts past this. A session holds less.
const MAX_BYTES: u64 = 128 << 20;

/// In order, and without overlap.
#[derive(Default)]
pub(super) struct Remainders {
    list: VecDeque<Remainder>,
    /// Whether the slot may have the file.
    has_file: bool,
}

/// Some rows of one frame, or none of any number of frames.
#[derive(Clone)]
struct Remainder {
    of: Range<Mark>,
    frame: Frame,
}

impl Remainders {
    /// Reads those that belong to the frames in `queued`, and says whether the file is damaged.
    pub fn load(
        dir: &Dir,
        entries: &[DirEntry],
        segments: &[Segment],
        queued: Range<Mark>,
    ) -> Result<(Self, bool), Error> {
        let has_file = entries.iter().any(|it| it.name == NAME && it.len.is_some());
        let mut found = Self { list: VecDeque::new(), has_file };
        let file = has_file.then(|| dir.open(NAME, Access::Read)).transpose()?.flatten();
        let Some(mut file) = file else { return Ok((found, false)) };

        let (layout, mut offset, mut payload) = (layout(file.len()?), STAMP_LEN as u64, Vec::new());
        while offset < MAX_BYTES
            && let Some(record) = layout.find(&mut file, offset)?
            && record.offset == offset
            && layout.holds(&record)
            && record.read(&mut file, &mut payload)?
            && let Some((remainder, salt)) = Remainder::decode(&record, &payload)
        {
            offset = record.end();
            let from = found.list.back().map_or(queued.start, |last| last.of.end);
            let is_ours =
                remainder.salt(segments) == Some(salt) && remainder.of.end.leads_to(queued.end);
            found.list.extend(remainder.behind(from).filter(|_| is_ours));
        }
        Ok((found, offset != layout.len))
    }

    /// How many rows of the frames in `span` are not settled.
    pub fn rows_left(&self, span: Range<Mark>) -> u64 {
        let settled = |it: &Remainder| {
            let rows =
                it.of.end.min(span.end).rows.saturating_sub(it.of.start.max(span.start).rows);
            rows.saturating_sub(it.frame.rows())
        };
        let settled = self.within(span.clone()).map(settled).fold(0, u64::saturating_add);
        (span.end.rows - span.start.rows).saturating_sub(settled)
    }

    /// What is left of what was `found` in `span`.
    pub fn apply(&self, found: Found, span: Range<Mark>) -> Stored {
        let positions = span.end.position - span.start.position;
        let covers = |it: &&Remainder| it.of.start <= span.start && span.end <= it.of.end;
        match (self.within(span.clone()).next().filter(covers), found) {
            (Some(it), _) if it.frame.rows() == 0 => Stored::Settled { positions },
            (Some(it), _) if it.of == span => Stored::Frame(it.frame.clone()),
            (_, Found::Frame(frame, _)) => Stored::Frame(frame),
            (_, Found::Damage(reason)) => {
                Stored::Lost { positions, rows: self.rows_left(span), reason }
            }
        }
    }

    /// Forgets those before `mark`.
    pub fn release(&mut self, mark: Mark) {
        self.list.drain(..self.list.partition_point(|it| it.of.end <= mark));
    }

    /// Removes the file once all are released. The mark must have been saved.
    pub fn trim(&mut self, dir: &Dir) {
        // A file that stays is passed over, since it lies before the mark.
        if self.has_file && self.list.is_empty() {
            self.has_file = dir.remove(NAME).is_err();
        }
    }

    /// Replaces the file, if any rows are settled among the frames that have been loaded. Those
    /// lie between the neighbours in `loaded`. After an error the old file stands.
    pub fn save(
        &self,
        dir: &Dir,
        segments: &[Segment],
        loaded: &[Mark],
        unsettled: &Unsettled,
        sync: bool,
    ) -> Result<(), Error> {
        let (spans, Some(&end)) = (changed_spans(loaded, unsettled), loaded.last()) else {
            return Ok(());
        };
        if spans.is_empty() {
            return Ok(());
        }
        let new = spans.into_iter().filter_map(|(of, pieces)| Remainder::new(of, pieces));
        let unread = self.list.iter().filter_map(|it| it.clone().behind(end));

        // The spare's name is one that every owner cleans up.
        dir.remove(spare::NAME)?;
        let (mut file, mut layout) = (dir.open_or_create(spare::NAME)?, layout(0));
        let (mut bytes, mut encoder) = (Vec::new(), StandaloneEncoder::default());
        for remainder in new.chain(unread) {
            let Some(salt) = remainder.salt(segments) else { continue };
            let (offset, mut prefix) = (layout.len, Vec::new());
            remainder.of.end.write(&mut prefix);
            prefix.put_u32_le(salt);
            bytes.clear();
            layout.add(&mut bytes, remainder.of.start, &prefix, &remainder.frame, &mut encoder)?;
            file.write_at(offset, &bytes)?;
            if layout.len >= MAX_BYTES {
                break;
            }
        }
        if sync {
            file.sync()?;
        }
        drop(file);
        dir.rename(spare::NAME, NAME)?;
        if sync { dir.sync() } else { Ok(()) }
    }

    fn within(&self, span: Range<Mark>) -> impl Iterator<Item = &Remainder> {
        let first = self.list.partition_point(|it| it.of.end <= span.start);
        self.list.range(first..).take_while(move |it| it.of.start < span.end)
    }
}

impl Remainder {
    /// `None` if the pieces are too many for one frame.
    fn new(of: Range<Mark>, pieces: &[Frame]) -> Option<Self> {
        let mut frame = match pieces {
            [] => Frame::default(),
            [only] => only.clone(),
            _ => Frame::join_detached(pieces)?,
        };
        let mut runs = frame.runs().to_vec();
        runs.sort_by_key(|run| run.group);
        frame.role = Role::Loose;
        Some(Self { of, frame: frame.with_runs(runs.into()) })
    }

    fn decode(record: &SegmentRecord, mut payload: &[u8]) -> Option<(Self, u32)> {
        let (start, end) = (record.header.start, Mark::read(&mut payload)?);
        let (salt, frame) = (payload.try_get_u32_le().ok()?, record.decode(payload).ok()?);
        let is_valid = match frame.rows() {
            0 => start != end && start.leads_to(end),
            rows => end.position == start.position + 1 && start.rows + rows < end.rows,
        };
        (is_valid && frame.role == Role::Loose).then_some((Self { of: start..end, frame }, salt))
    }

    /// That of the segment with its last frame. Whoever writes other frames at these positions
    /// starts a segment for them, so the salt tells these frames from all others.
    fn salt(&self, segments: &[Segment]) -> Option<u32> {
        let later = segments.partition_point(|it| it.start.position < self.of.end.position);
        Some(segments[later.checked_sub(1)?].salt)
    }

    /// The part that lies behind `mark`, if any does.
    fn behind(mut self, mark: Mark) -> Option<Self> {
        if self.frame.rows() == 0 {
            self.of.start = self.of.start.max(mark);
        }
        let Range { start, end } = self.of;
        (mark.leads_to(start) && start.leads_to(end) && start != end).then_some(self)
    }
}

/// The file has the layout of a segment whose salt is 0.
fn layout(len: u64) -> Segment {
    Segment { salt: 0, len, ..Segment::new(Mark::default(), 0) }
}

/// The spans between neighbours in `loaded` that have lost rows, with the pieces that are left.
fn changed_spans<'a>(loaded: &[Mark], left: &'a Unsettled) -> Vec<(Range<Mark>, &'a [Frame])> {
    let mut spans = Vec::<(Range<Mark>, &[Frame])>::new();
    for (&start, &end) in loaded.iter().zip(loaded.iter().skip(1)) {
        let Some(pieces) = left.pieces_at(start.position..end.position) else { continue };
        match spans.last_mut() {
            Some((last, [])) if pieces.is_empty() && last.end == start => last.end = end,
            // A frame without rows starts no span, since it may end the transaction before it.
            _ if pieces.iter().map(Frame::rows).sum::<u64>() < end.rows - start.rows => {
                spans.push((start..end, pieces));
            }
            _ => {}
        }
    }
    spans
}
