//! A frame that can be cut without changing how many bytes it counts for.

use std::time::Instant;

use crate::frame::{Frame, Role};

/// A queued frame, or a run of its rows.
#[derive(Debug)]
pub(super) struct Piece {
    pub frame: Frame,
    /// Its share of the queued frame's bytes. Cutting repeats the headers, which must not make a
    /// replay look like new data.
    pub size: u64,
    /// The [round](super::tables::Tables::round) in which it was found to fit its tables, or 0.
    pub judged_in: u64,
    /// The last round in which it has come up to leave, and when it first did in that.
    pub due: Option<(u64, Instant)>,
}

impl Piece {
    pub fn new(frame: Frame) -> Self {
        Self { size: frame.len() as u64, frame, judged_in: 0, due: None }
    }

    /// About the first `rows` rows in delivery order, and the others, to be delivered apart. No
    /// group is divided. `None` if that leaves no cut.
    pub fn split_near(&self, rows: u64) -> Option<(Self, Self)> {
        let halves = self.frame.split_at(self.frame.cut_near(rows)?);
        Some(self.share_between(halves.ok()?))
    }

    /// The tables that are `wanted`, with those that groups link to them, and the others, unless
    /// one side would be empty.
    pub fn split_tables(&self, wanted: impl Fn(&str) -> bool) -> Option<(Self, Self)> {
        let linked = self.frame.linked_tables(wanted);
        let has = |side| self.frame.tables().any(|(table, _)| linked.contains(table) == side);
        let halves = || self.frame.partition(|table| linked.contains(table));
        (has(true) && has(false)).then(|| self.share_between(halves()))
    }

    /// These `rows` in the order of the bytes, and the others, unless there are none.
    pub fn split_out(&self, rows: &[u64]) -> Option<(Self, Self)> {
        let (taken, left) = self.frame.split_out(rows).ok()?;
        (left.rows() > 0).then(|| self.share_between((taken, left)))
    }

    /// The first `rows` rows in the order of the bytes, and the others, as frames of one
    /// transaction. They are only for a link, and know nothing of groups.
    pub fn cut(&self, rows: u64) -> Option<(Self, Self)> {
        if rows == 0 || rows >= self.frame.rows() {
            return None;
        }
        let mut frame = self.frame.clone().with_runs(Default::default());
        if frame.role == Role::Loose {
            frame.role = Role::Whole;
        }
        Some(self.share_between(frame.split_at(rows).ok()?))
    }

    fn share_between(&self, (front, back): (Frame, Frame)) -> (Self, Self) {
        let size = (self.size * front.rows()).checked_div(self.frame.rows()).unwrap_or(0);
        (
            Self { frame: front, size, ..*self },
            Self { frame: back, size: self.size - size, ..*self },
        )
    }
}
