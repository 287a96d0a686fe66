//! Appends frames to segments, all or none.

use std::sync::Arc;

use super::dir::{Dir, NamedFile};
use super::reader::Place;
use super::segment::{Segment, SegmentId};
use super::spare::Spare;
use crate::error::Error;
use crate::frame::{Frame, StandaloneEncoder};

/// Writes only to segments that it has created, so nothing is ever put behind a torn record.
pub(super) struct SegmentWriter {
    dir: Dir,
    spare: Arc<Spare>,
    segment_bytes: u64,
    sync: bool,
    active: Option<(Segment, NamedFile)>,
    /// The segment that was active when an append began. It stays open until the append has
    /// succeeded, since a failure may mean that the file has left the slot.
    ended: Option<(SegmentId, NamedFile)>,
    /// The segments that an append has touched, as they were before. They stay here, if it
    /// fails, until they are put back.
    undo: Vec<Segment>,
    buffer: Vec<u8>,
    encoder: StandaloneEncoder,
    /// The segments that the last append touched, as they are now.
    pub segments: Vec<Segment>,
    /// The place behind each frame of the last append.
    pub ends: Vec<Place>,
}

impl SegmentWriter {
    pub fn new(dir: Dir, spare: Arc<Spare>, segment_bytes: u64, sync: bool) -> Self {
        let (active, ended, undo, buffer, encoder, segments, ends) = Default::default();
        Self {
            dir,
            spare,
            segment_bytes,
            sync,
            active,
            ended,
            undo,
            buffer,
            encoder,
            segments,
            ends,
        }
    }

    /// Writes `frames` at `tail`. They are taken back unless `confirm` accepts the segments that
    /// they went to. After an error no segment is active.
    pub fn append(
        &mut self,
        tail: Place,
        frames: &[Frame],
        confirm: impl FnOnce(&[Segment]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.roll_back()?;
        self.segments.clear();
        self.ends.clear();
        let outcome = self.write(tail, frames).and_then(|()| confirm(&self.segments));
        if outcome.is_ok() {
            self.ended = None;
            self.undo.clear();
        } else {
            self.end_segment();
            // If this fails too, the next append reports it.
            let _ = self.roll_back();
        }
        outcome
    }

    /// Ends the active segment, and gives away the file that the last good append wrote to.
    pub fn take_file(&mut self) -> Option<(SegmentId, NamedFile)> {
        self.end_segment();
        self.ended.take()
    }

    /// The segments that hold part of a failed append.
    pub fn unfinished(&self) -> &[Segment] {
        &self.undo
    }

    fn end_segment(&mut self) {
        let Some((segment, mut file)) = self.active.take() else { return };
        if segment.is_reused {
            // Old bytes that stay behind its records only take space.
            let _ = file.truncate(segment.len);
        }
        self.ended.get_or_insert((segment.id(), file));
    }

    fn write(&mut self, mut tail: Place, mut frames: &[Frame]) -> Result<(), Error> {
        while !frames.is_empty() {
            if self.active.as_ref().is_some_and(|(it, _)| it.len >= self.segment_bytes) {
                self.end_segment();
            }
            let before = self.active.as_ref().map_or_else(
                || Segment {
                    is_reused: self.spare.is_present(),
                    ..Segment::new(tail.mark, tail.address)
                },
                |(segment, _)| *segment,
            );
            let mut segment = before;
            self.buffer.clear();
            while let Some(frame) = frames.split_off_first() {
                segment.add(&mut self.buffer, tail.mark, &[], frame, &mut self.encoder)?;
                tail =
                    Place { mark: tail.mark.after(frame.rows()), address: segment.end_address() };
                self.ends.push(tail);
                if segment.len >= self.segment_bytes {
                    break;
                }
            }

            self.undo.push(before);
            let (active, file) = match &mut self.active {
                Some(active) => active,
                None => self.active.insert((before, self.create(&before)?)),
            };
            file.write_at(before.len, &self.buffer)?;
            if self.sync {
                file.sync()?;
                if before.len == 0 {
                    self.dir.sync()?;
                }
            }
            self.segments.push(segment);
            *active = segment;
        }
        Ok(())
    }

    fn create(&self, segment: &Segment) -> Result<NamedFile, Error> {
        if segment.is_reused {
            self.spare.reuse_as(segment);
        }
        self.dir.open_or_create(&segment.name())
    }

    /// Takes back a failed append. It syncs, since the same positions will be written again and a
    /// power loss must not bring back both.
    pub fn roll_back(&mut self) -> Result<(), Error> {
        while let Some(segment) = self.undo.last() {
            if segment.len == 0 {
                self.dir.remove(&segment.name())?;
                self.dir.sync()?;
            } else {
                self.dir.truncate(&segment.name(), segment.len)?;
            }
            self.undo.pop();
        }
        Ok(())
    }
}
