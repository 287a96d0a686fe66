//! Appends frames to segments, all or none.

use qwp_protocol::Renumbering;

use super::dir::{Dir, Handle};
use super::disk::Access;
use super::reader::Place;
use super::segment::Segment;
use crate::Error;
use crate::frame::Frame;

/// It writes only to segments of its own making, so nothing is ever put behind a torn record.
pub(super) struct Writer {
    dir: Dir,
    segment_bytes: u64,
    sync: bool,
    tail: Place,
    active: Option<(Segment, Handle)>,
    /// The segments that an append has touched, as they were before. They stay here, if it
    /// fails, until they are put back.
    undo: Vec<Segment>,
    buffer: Vec<u8>,
    ids: Renumbering,
    /// The segments that the last append touched, as they are now.
    pub segments: Vec<Segment>,
    /// The place behind each frame of the last append.
    pub ends: Vec<Place>,
}

impl Writer {
    pub fn new(dir: Dir, tail: Place, segment_bytes: u64, sync: bool) -> Self {
        let (active, undo, buffer, ids, segments, ends) = Default::default();
        Self { dir, segment_bytes, sync, tail, active, undo, buffer, ids, segments, ends }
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
        self.active = None;
        self.roll_back()
    }

    fn write(&mut self, mut frames: &[Frame]) -> Result<Place, Error> {
        let mut tail = self.tail;
        while !frames.is_empty() {
            let active = self.active.take().filter(|(it, _)| it.len < self.segment_bytes);
            let (before, file) = match active {
                Some((segment, file)) => (segment, Some(file)),
                None => (Segment::new(tail.mark, tail.address), None),
            };
            let mut segment = before;
            self.buffer.clear();
            while let Some(frame) = frames.split_off_first() {
                segment.add(&mut self.buffer, tail.mark, &[], frame, &mut self.ids)?;
                tail =
                    Place { mark: tail.mark.after(frame.rows()), address: segment.end_address() };
                self.ends.push(tail);
                if segment.len >= self.segment_bytes {
                    break;
                }
            }

            self.undo.push(before);
            let mut file = file.map_or_else(|| self.dir.open_or_create(&segment.name()), Ok)?;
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

    /// Takes back a failed append. It syncs, since the same positions will be written again and a
    /// power loss must not bring back both.
    fn roll_back(&mut self) -> Result<(), Error> {
        while let Some(segment) = self.undo.last() {
            if segment.len == 0 {
                self.dir.remove(&segment.name())?;
                self.dir.sync()?;
            } else if let Some(mut file) = self.dir.open(&segment.name(), Access::Write)? {
                file.truncate(segment.len)?;
                file.sync()?;
            }
            self.undo.pop();
        }
        Ok(())
    }
}
