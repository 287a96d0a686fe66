//! Makes one message of all the frames that wait, up to a size, and packs their times.

use std::collections::VecDeque;
use std::time::Instant;

use qwp_protocol::limits::{MAX_ROWS, MAX_TABLES};

use crate::frame::{Chain, Frame, FrameBuilder};
use crate::session::Session;

/// At this size a commit is little beside the work on the rows, and a refusal costs no long replay.
const MAX_JOINED_LEN: usize = 256 << 10;
/// What the session keeps for this many frames still fits a core's own cache.
pub(super) const MAX_JOINED_FRAMES: usize = 512;

/// The body of one message, and how many units it ends unless it defers its commit.
pub(super) struct Outgoing {
    pub body: Chain,
    pub units: usize,
}

pub(super) struct Joiner {
    cap: usize,
    most_rows: u64,
    builder: FrameBuilder,
    /// The messages of frames that are in flight.
    ready: VecDeque<Outgoing>,
}

impl Joiner {
    pub fn new(cap: usize, commit_rows: u64) -> Self {
        let most_rows = commit_rows.min(MAX_ROWS as u64);
        Self { cap, most_rows, builder: FrameBuilder::default(), ready: VecDeque::new() }
    }

    /// The next message of the frames that are in flight already.
    pub fn next_ready(&mut self) -> Option<Outgoing> {
        self.ready.pop_front()
    }

    /// Has `message` come next again.
    pub fn put_back(&mut self, message: Outgoing) {
        self.ready.push_front(message);
    }

    /// Puts the next frames in flight, and gives the first of their messages.
    pub fn take(&mut self, session: &mut Session, now: Instant) -> Option<Outgoing> {
        let frames = self.take_waiting(session, now);
        if frames.len() < 2 || self.join(&frames).is_none() {
            frames.into_iter().for_each(|frame| self.add(frame, 1));
        }
        self.next_ready()
    }

    fn join(&mut self, frames: &[Frame]) -> Option<()> {
        let units = frames.len();
        if frames.first()?.is_small() {
            let merged = self.builder.merge(frames).filter(|frame| frame.fits(self.cap))?;
            self.add(merged, units);
        } else {
            self.ready.push_back(Outgoing { body: Chain::join(frames.to_vec(), self.cap)?, units });
        }
        Some(())
    }

    fn add(&mut self, frame: Frame, units: usize) {
        let (first, second) = frame.behind_creations(self.cap);
        for frame in [first].into_iter().chain(second) {
            self.ready.push_back(Outgoing { body: Chain::of(frame, self.cap), units });
        }
    }

    fn take_waiting(&self, session: &mut Session, now: Instant) -> Vec<Frame> {
        let most_len = MAX_JOINED_LEN.min(self.cap - Frame::OVERHEAD);
        let (mut taken, mut len, mut rows, mut blocks) = (Vec::<Frame>::new(), 0, 0, 0);
        let mut most_frames = MAX_JOINED_FRAMES;
        while let Some(frame) = session.peek_frame(now, u64::MAX) {
            len += frame.len();
            rows += frame.rows();
            blocks += usize::from(frame.block_count());
            most_frames = most_frames.min(session.most_joined_with_peeked());
            let may_join = taken.len() < most_frames
                && len <= most_len
                && rows <= self.most_rows
                && blocks <= MAX_TABLES
                && frame.is_joinable();
            if taken.first().is_some_and(|first| !(may_join && first.joins_with(&frame))) {
                break;
            }
            session.send_peeked(frame.rows());
            taken.push(frame);
            if !may_join || taken.len() >= most_frames {
                break;
            }
        }
        taken
    }
}
