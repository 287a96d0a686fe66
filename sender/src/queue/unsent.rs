//! The rows that a queue still holds when it has stopped.

use super::Queue;
use super::extent::Extent;
use crate::frame::{Frame, Role};
use crate::store::{Stored, Unsettled};
use crate::sync::lock;

impl Queue {
    /// The I/O thread's last word on which rows are not settled.
    pub fn record_unsettled(&self, rows: Vec<Extent>) {
        lock(&self.state).unsettled = Some(rows);
    }

    /// Likewise for a spool, which then keeps no other rows for the next sender.
    pub fn leave_in_spool(&self, rows: Vec<Extent>) {
        let mut left = Unsettled::default();
        for extent in rows {
            match extent {
                Extent::Piece { position, frame } => {
                    left.pieces.entry(position).or_default().push(frame);
                }
                Extent::Frames(positions) => left.whole.push(positions),
            }
        }
        self.store.note_unsettled(left);
    }

    /// In order, and without those that were rolled back. If a callback holds up the I/O thread,
    /// they are all that lies behind the mark.
    pub(super) fn take_unsent(&self) -> Vec<Frame> {
        let mut state = lock(&self.state);
        let (queued, unsettled) = (state.progress.mark..state.tail, state.unsettled.take());
        drop(state);
        let load = |position| match self.store.load(position) {
            Ok(Stored::Frame(frame)) => Some(frame),
            _ => None,
        };

        // An abort follows the frames that it abandons, so this runs from the newest.
        let mut is_aborted = false;
        let is_abandoned = |&position: &u64| {
            let role = load(position).map(|frame| frame.role).unwrap_or_default();
            is_aborted = role == Role::Abort || (is_aborted && role.defers());
            is_aborted
        };
        let abandoned = Vec::from_iter(queued.clone().rev().filter(is_abandoned));
        let is_wanted = |position: &u64| abandoned.binary_search_by(|it| position.cmp(it)).is_err();

        let mut frames = Vec::new();
        for rows in unsettled.unwrap_or_else(|| vec![Extent::Frames(queued.clone())]) {
            match rows {
                Extent::Piece { frame, .. } => frames.push(frame),
                Extent::Frames(it) => {
                    let positions = it.start..it.end.min(queued.end);
                    frames.extend(positions.filter(is_wanted).filter_map(load));
                }
            }
        }
        frames.retain(|frame| frame.rows() > 0);
        frames
    }
}
