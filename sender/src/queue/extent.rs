//! How the session names some of the queued rows.

use std::ops::Range;

use crate::frame::Frame;

#[derive(Debug, Clone)]
pub(crate) enum Extent {
    /// The rows of `frame`, which are some or all of those at `position`.
    Piece { position: u64, frame: Frame },
    /// All the rows at these positions, and so all their groups.
    Frames(Range<u64>),
}

impl Extent {
    pub fn positions(&self) -> Range<u64> {
        match self {
            Self::Piece { position, .. } => *position..position + 1,
            Self::Frames(positions) => positions.clone(),
        }
    }
}
