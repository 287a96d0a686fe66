//! Makes one message of all the frames that wait, up to a size, and packs their times.

use std::collections::VecDeque;
use std::time::Instant;

use qwp_protocol::limits::{MAX_ROWS, MAX_TABLES};

use crate::frame::{Frame, FrameBuilder};
use crate::session::Session;

/// At this size a commit is little beside the work on the rows, and a refusal costs no long replay.
const MAX_JOINED_LEN: usize = 256 << 10;
/// What the session keeps for this many frames still fits a core's own cache.
pub(super) const MAX_JOINED_FRAMES: usize = 512;

/// The frame of one message, and how many units it ends unless it defers its commit.
pub(super) struct Outgoing {
    pub frame: Frame,
    pub units: usize,
}

pub(super) struct Joiner {
    cap: usize,
    most_rows: u64,
    builder: FrameBuilder,
    /// Frames in flight that could not be joined after all. Otherwise it is empty between calls.
    taken: VecDeque<Frame>,
}

impl Joiner {
    pub fn new(cap: usize, commit_rows: u64) -> Self {
        let most_rows = commit_rows.min(MAX_ROWS as u64);
        Self { cap, most_rows, builder: FrameBuilder::recycling(0), taken: VecDeque::new() }
    }

    /// Puts the next frames in flight.
    pub fn next(&mut self, session: &mut Session, now: Instant) -> Option<Outgoing> {
        if self.taken.is_empty() {
            self.take_waiting(session, now);
            let units = self.taken.len();
            let gains = units > 1 || self.taken.front().is_some_and(Frame::has_times_to_pack);
            let joined = gains.then(|| self.builder.join(self.taken.make_contiguous()));
            // Times that cannot be packed take more room than before.
            if let Some(frame) = joined.flatten().filter(|frame| frame.fits(self.cap)) {
                self.taken.clear();
                return Some(Outgoing { frame, units });
            }
        }
        self.taken.pop_front().map(|frame| Outgoing { frame, units: 1 })
    }

    fn take_waiting(&mut self, session: &mut Session, now: Instant) {
        let most_len = MAX_JOINED_LEN.min(self.cap - Frame::OVERHEAD);
        let (mut len, mut rows, mut blocks) = (0, 0, 0);
        while let Some(frame) = session.peek_frame(now, u64::MAX) {
            len += frame.body().len();
            rows += frame.rows();
            blocks += usize::from(frame.block_count());
            let may_join = session.may_join_peeked()
                && len <= most_len
                && rows <= self.most_rows
                && blocks <= MAX_TABLES;
            if self.taken.front().is_some_and(|first| !(may_join && first.joins_with(&frame))) {
                return;
            }
            session.send_peeked(frame.rows());
            self.taken.push_back(frame);
            if !may_join || self.taken.len() == MAX_JOINED_FRAMES {
                return;
            }
        }
    }
}
