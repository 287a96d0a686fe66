//! A frame that can be cut without changing how many bytes it counts for.

use crate::frame::Frame;

/// A queued frame, or a run of its rows.
#[derive(Debug)]
pub(super) struct Piece {
    pub frame: Frame,
    /// Its share of the queued frame's bytes. Cutting repeats the headers, which must not make a
    /// replay look like new data.
    pub size: u64,
}

impl Piece {
    pub fn new(frame: Frame) -> Self {
        Self { size: frame.body().len() as u64, frame }
    }

    /// The first `rows` rows and the others, unless one side would be empty.
    pub fn split_at(&self, rows: u64) -> Option<(Self, Self)> {
        let halves = (0 < rows && rows < self.frame.rows()).then(|| self.frame.split_at(rows));
        Some(self.share_between(halves?.ok()?))
    }

    /// The tables that are `wanted` and the others, unless one side would be empty.
    pub fn split_tables(&self, wanted: impl Fn(&str) -> bool) -> Option<(Self, Self)> {
        let has = |side| self.frame.tables().any(|(table, _)| wanted(table) == side);
        (has(true) && has(false)).then(|| self.share_between(self.frame.partition(&wanted)))
    }

    fn share_between(&self, (front, back): (Frame, Frame)) -> (Self, Self) {
        let size = (self.size * front.rows()).checked_div(self.frame.rows()).unwrap_or(0);
        (Self { frame: front, size }, Self { frame: back, size: self.size - size })
    }
}
