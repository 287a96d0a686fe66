//! Some of a store's rows, and those that a session leaves in it when it stops.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Store, Stored};
use crate::frame::{Frame, Role};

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

/// The rows that a session leaves, by position.
#[derive(Debug, Default)]
pub(crate) struct Unsettled {
    /// The positions of which all is left, in order.
    pub whole: Vec<Range<u64>>,
    /// For other positions, the pieces that are left, in order.
    pub pieces: BTreeMap<u64, Vec<Frame>>,
}

impl Unsettled {
    /// The pieces that are left of what one `load` gave, or `None` if it is left as it is.
    pub(super) fn pieces_at(&self, positions: Range<u64>) -> Option<&[Frame]> {
        let next = self.whole.partition_point(|whole| whole.end <= positions.start);
        let is_whole = self.whole.get(next).is_some_and(|whole| whole.start < positions.end);
        (!is_whole).then(|| self.pieces.get(&positions.start).map_or(&[][..], Vec::as_slice))
    }
}

impl FromIterator<Extent> for Unsettled {
    fn from_iter<I: IntoIterator<Item = Extent>>(rows: I) -> Self {
        let mut left = Self::default();
        for extent in rows {
            match extent {
                Extent::Piece { position, frame } => {
                    left.pieces.entry(position).or_default().push(frame)
                }
                Extent::Frames(positions) => left.whole.push(positions),
            }
        }
        left
    }
}

/// The frames of `rows`, which lie among the `queued` positions, without those that were rolled back.
pub(crate) fn load_unsettled(
    store: &dyn Store,
    queued: Range<u64>,
    rows: Vec<Extent>,
) -> Vec<Frame> {
    let load = |position| match store.load(position) {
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
    let is_wanted =
        |position: &u64| abandoned.binary_search_by(|other| position.cmp(other)).is_err();

    let mut frames = Vec::new();
    for rows in rows {
        match rows {
            Extent::Piece { frame, .. } => frames.push(frame),
            Extent::Frames(positions) => {
                let positions = positions.start..positions.end.min(queued.end);
                frames.extend(positions.filter(is_wanted).filter_map(load));
            }
        }
    }
    frames.retain(|frame| frame.rows() > 0);
    frames
}
