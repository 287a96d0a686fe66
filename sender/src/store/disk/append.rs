//! The producers' side of the spool: appending, and sharing out the space of a full disk.

use std::time::Instant;

use super::delivery::Delivery;
use super::lock::SlotLock;
use super::reader::Place;
use super::record::Header;
use super::reserve::{self, Reserve};
use super::segment::Segment;
use super::writer::SegmentWriter;
use super::{Spool, closed};
use crate::config::Durability;
use crate::error::{Error, ErrorKind};
use crate::frame::Frame;
use crate::sync::lock;

/// What an append works with. Whoever holds it decides who gets the disk's free space.
pub(super) struct Appending {
    pub writer: SegmentWriter,
    pub reserve: Reserve,
    pub lock: SlotLock,
    /// A copy of the index's tail, which saves each append a lock.
    pub tail: Place,
    /// A loss of the slot, until an append has failed with it.
    pub unreported_loss: Option<Error>,
    /// Why a lost slot is not restored yet. Until it is, nothing is appended, so nothing that is
    /// only in the cache is evicted.
    pub obstacle: Option<Error>,
    pub is_closing: bool,
}

/// How much of the reserve an append may use.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Allowance {
    Nothing,
    /// What dead letters do not need, for the last rows of an open transaction.
    Commit,
    /// For a frame without rows, which only ends a transaction.
    All,
}

impl Allowance {
    fn of(frames: &[Frame]) -> Self {
        match (frames.first(), frames.last()) {
            _ if frames.iter().all(|frame| frame.rows() == 0) => Self::All,
            (Some(first), Some(last)) if first.role.continues() && !last.role.defers() => {
                Self::Commit
            }
            _ => Self::Nothing,
        }
    }
}

impl Spool {
    pub(super) fn append_frames(
        &self,
        frames: &[Frame],
        mut symbol_bytes: u64,
    ) -> Result<(), Error> {
        let allowance = Allowance::of(frames);
        let mut appending = lock(&self.appending);
        let appending = appending.as_mut().ok_or_else(closed)?;
        self.report_loss(appending)?;
        let len = |it: &Frame| (Header::LEN + size_of_val(it.runs()) + it.len()) as u64;
        let size = frames.iter().map(len).sum::<u64>().saturating_add(symbol_bytes);
        if let Err(error) = self.write(appending, allowance, frames, size) {
            self.delivering(|delivery| Ok(self.check_slot(appending, delivery)))?;
            self.report_loss(appending)?;
            self.end_segment(appending);
            if error.kind() != ErrorKind::DiskFull {
                return Err(error);
            }
            let outcome = self.write_on_full_disk(appending, allowance, frames, size);
            self.top_up_reserve(appending);
            outcome?;
        }

        let writer = &appending.writer;
        let cached = frames.iter().zip(&writer.ends).map(|(frame, end)| {
            (frame, *end, frame.footprint() + std::mem::take(&mut symbol_bytes))
        });
        let mut index = lock(&self.index);
        index.extend(&writer.segments, cached);
        appending.tail = index.tail;
        self.publish_bytes(&index);
        Ok(())
    }

    /// Fails once after each loss of the slot, and for as long as it cannot be restored.
    fn report_loss(&self, appending: &mut Appending) -> Result<(), Error> {
        if let Some(loss) = appending.unreported_loss.take() {
            return Err(loss);
        }
        if appending.obstacle.is_some() {
            self.delivering(|delivery| Ok(self.check_slot(appending, delivery)))?;
        }
        appending.obstacle.clone().map_or(Ok(()), Err)
    }

    /// Writes `frames`, which take about `size` bytes.
    fn write(
        &self,
        appending: &mut Appending,
        allowance: Allowance,
        frames: &[Frame],
        size: u64,
    ) -> Result<(), Error> {
        let Appending { writer, reserve, lock: slot_lock, tail, .. } = appending;
        if allowance == Allowance::Nothing {
            // Space that delivery has freed goes to the reserve before it goes to new rows.
            let needed = reserve.needed_for(self.queued_bytes().saturating_add(size));
            reserve.grow_to(&mut slot_lock.file, needed)?;
        }
        writer.append(*tail, frames, |written| self.confirm_in_slot(written))
    }

    /// Under `sf_durability=flush`, a synced file that has left the slot is not good enough.
    fn confirm_in_slot(&self, written: &[Segment]) -> Result<(), Error> {
        if self.durability != Durability::Flush {
            return Ok(());
        }
        for name in written.iter().map(Segment::name) {
            if !self.dir.contains(&name)? {
                return Err(self.dir.error(&format!("has lost {name}")));
            }
        }
        self.dir.check_held()
    }

    /// Frees space until the write succeeds: first what is released, and then as much of the
    /// reserve as `allowance` lets it have.
    fn write_on_full_disk(
        &self,
        appending: &mut Appending,
        allowance: Allowance,
        frames: &[Frame],
        size: u64,
    ) -> Result<(), Error> {
        self.delivering(|delivery| self.free_released(appending, delivery))?;
        let queued = self.queued_bytes().saturating_add(size);
        let floor = match allowance {
            Allowance::Nothing => appending.reserve.needed_for(queued),
            Allowance::Commit => appending.reserve.needed_for_letters(queued),
            Allowance::All => 0,
        };
        loop {
            let outcome = self.write(appending, allowance, frames, size);
            if outcome.is_err() {
                self.end_segment(appending);
            }
            let step = size.saturating_add(reserve::STEP);
            if !is_disk_full(&outcome)
                || !appending.reserve.give_up(&mut appending.lock.file, step, floor)?
            {
                return outcome;
            }
        }
    }

    /// Runs `write`, and on a full disk frees space until it succeeds: first what is released, and
    /// then the reserve.
    pub(super) fn with_room(
        &self,
        appending: &mut Appending,
        delivery: &mut Delivery,
        write: impl Fn(&mut Delivery) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut outcome = write(delivery);
        if !is_disk_full(&outcome) {
            return outcome;
        }
        self.free_released(appending, delivery)?;
        outcome = write(delivery);
        let mut step = reserve::STEP;
        while is_disk_full(&outcome)
            && appending.reserve.give_up(&mut appending.lock.file, step, 0)?
        {
            (outcome, step) = (write(delivery), 2 * step);
        }
        self.top_up_reserve(appending);
        outcome
    }

    /// Takes back freed space that was not used, before another program takes it.
    fn top_up_reserve(&self, appending: &mut Appending) {
        appending.reserve.top_up(&mut appending.lock.file, self.queued_bytes());
    }

    /// Deletes all that is released, which may include the active segment.
    fn free_released(
        &self,
        appending: &mut Appending,
        delivery: &mut Delivery,
    ) -> Result<(), Error> {
        self.end_segment(appending);
        // It deletes the segments even where it cannot save the mark.
        let _ = self.checkpoint(delivery, Instant::now());
        self.spare.delete()
    }

    pub(super) fn end_segment(&self, appending: &mut Appending) {
        drop(appending.writer.take_file());
        lock(&self.index).is_active = false;
    }
}

pub(super) fn is_disk_full(outcome: &Result<(), Error>) -> bool {
    outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::DiskFull)
}
