//! Appends frames to segments, all or none.

use std::sync::Arc;

use super::dir::{Dir, NamedFile};
use super::reader::Place;
use super::segment::Segment;
use super::spare::Spare;
use crate::error::Error;
use crate::frame::{Frame, StandaloneEncoder};

/// It writes only to segments of its own making, so nothing is ever put behind a torn record.
pub(crate) struct SegmentWriter {
    dir: Dir,
    spare: Arc<Spare>,
    segment_bytes: u64,
    sync: bool,
    tail: Place,
    active: Option<(Segment, NamedFile)>,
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
    pub fn new(dir: Dir, spare: Arc<Spare>, tail: Place, segment_bytes: u64, sync: bool) -> Self {
        let (active, undo, buffer, encoder, segments, ends) = Default::default();
        Self {
            dir,
            spare,
            segment_bytes,
            sync,
            tail,
            active,
            undo,
            buffer,
            encoder,
            segments,
            ends,
        }
    }

    /// After an error no segment is active.
    pub fn append(&mut self, frames: &[Frame]) -> Result<(), Error> {
        self.roll_back()?;
        self.segments.clear();
        self.ends.clear();
        match self.write(frames) {
            Ok(tail) => {
                self.tail = tail;
                self.undo.clear();
                Ok(())
            }
            Err(error) => {
                // If this fails too, the next append reports it.
                let _ = self.close();
                Err(error)
            }
        }
    }

    /// Ends the active segment.
    pub fn close(&mut self) -> Result<(), Error> {
        self.end_segment();
        self.roll_back()
    }

    fn end_segment(&mut self) {
        if let Some((Segment { is_reused: true, len, .. }, mut file)) = self.active.take() {
            // Old bytes that stay behind its records only take space.
            let _ = file.truncate(len);
        }
    }

    fn write(&mut self, mut frames: &[Frame]) -> Result<Place, Error> {
        let mut tail = self.tail;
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
            let mut file = match self.active.take() {
                Some((_, file)) => file,
                None => self.create(&segment)?,
            };
            file.write_at(before.len, &self.buffer)?;
            if self.sync {
                file.sync()?;
                if before.len == 0 {
                    self.dir.sync()?;
                }
            }
            self.segments.push(segment);
            self.active = Some((segment, file));
        }
        Ok(tail)
    }

    fn create(&self, segment: &Segment) -> Result<NamedFile, Error> {
        if segment.is_reused {
            self.spare.reuse_as(segment);
        }
        self.dir.open_or_create(&segment.name())
    }

    /// Takes back a failed append. It syncs, since the same positions will be written again and a
    /// power loss must not bring back both.
    fn roll_back(&mut self) -> Result<(), Error> {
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
