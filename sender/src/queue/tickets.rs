//! Which tickets the queued frames hold.
//!
//! Each group has a ticket, and each flush has one for its other rows, which follows those of its
//! groups. So tickets rise through the queue, and all below the oldest frame's are settled.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use crate::frame::Frame;

#[derive(Debug)]
pub(super) struct Tickets {
    stretches: VecDeque<Stretch>,
    /// The positions of the frames that an earlier sender left, which all have ticket 0.
    inherited: Range<u64>,
    mark: u64,
    /// By their ends, the runs of groups that have arrived ahead of the mark.
    early: BTreeMap<u64, u64>,
    /// The tickets below this have been queued or rolled back.
    pub tail: u64,
}

/// One frame, or the frames of consecutive flushes without groups, whose tickets then count up. So
/// a backlog of small flushes takes no memory here.
#[derive(Debug)]
struct Stretch {
    positions: Range<u64>,
    /// The lowest ticket in this frame or a later one.
    first: u64,
    flush: u64,
}

impl Tickets {
    pub fn new(inherited: Range<u64>) -> Self {
        Self {
            stretches: VecDeque::new(),
            mark: inherited.start,
            early: BTreeMap::new(),
            inherited,
            tail: 1,
        }
    }

    /// Follows `frames`, which the store has taken from `position` on. `flush` is their last ticket.
    #[inline]
    pub fn handle_appended(&mut self, position: u64, frames: &[Frame], flush: u64) {
        match frames {
            [only] if only.runs().is_empty() => self.add(position, flush, flush),
            _ => self.add_all(position, frames, flush),
        }
        self.tail = flush + 1;
    }

    fn add_all(&mut self, position: u64, frames: &[Frame], flush: u64) {
        // A dead letter that is sent again has the group ids of an earlier sender.
        let own = self.tail..flush;
        let first_group = |(position, frame): (u64, &Frame)| {
            let group = frame.runs().first()?.group.0;
            own.contains(&group).then_some((position, group))
        };
        let mut groups = (position..).zip(frames).filter_map(first_group).peekable();
        for position in position..position + frames.len() as u64 {
            let first = groups.peek().map_or(flush, |&(_, group)| group);
            groups.next_if(|&(at, _)| at == position);
            self.add(position, first, flush);
        }
    }

    #[inline(always)]
    fn add(&mut self, position: u64, first: u64, flush: u64) {
        match self.stretches.back_mut() {
            Some(last) if last.is_continued_by(position, first, flush) => last.positions.end += 1,
            _ => self.stretches.push_back(Stretch {
                positions: position..position + 1,
                first,
                flush,
            }),
        }
    }

    pub fn handle_mark(&mut self, mark: u64) {
        self.mark = mark;
        while self.stretches.front().is_some_and(|stretch| stretch.positions.end <= mark) {
            self.stretches.pop_front();
        }
        if !self.early.is_empty() {
            self.early = self.early.split_off(&(self.settled() + 1));
        }
    }

    pub fn handle_early(&mut self, groups: Range<u64>) {
        self.early.insert(groups.end, groups.start);
    }

    pub fn has_arrived_early(&self, group: u64) -> bool {
        self.early.range(group + 1..).next().is_some_and(|(_, &start)| start <= group)
    }

    /// The tickets below this are settled.
    #[inline(always)]
    pub fn settled(&self) -> u64 {
        // Each flush asks, and the mark is mostly in the first stretch.
        match self.stretches.front() {
            Some(stretch) if stretch.positions.contains(&self.mark) => stretch.first_at(self.mark),
            _ => self.first_at(self.mark),
        }
    }

    /// The lowest ticket at `position` or behind it.
    pub fn first_at(&self, position: u64) -> u64 {
        if self.inherited.contains(&position) {
            return 0;
        }
        let index = self.stretches.partition_point(|stretch| stretch.positions.end <= position);
        self.stretches.get(index).map_or(self.tail, |stretch| stretch.first_at(position))
    }

    /// The ticket of the flush that brought the last rows before `end`.
    pub fn flush_before(&self, end: u64) -> u64 {
        let count = self.stretches.partition_point(|stretch| stretch.positions.start < end);
        let Some(stretch) = count.checked_sub(1).map(|last| &self.stretches[last]) else {
            return 0;
        };
        stretch.flush + (end.min(stretch.positions.end) - 1 - stretch.positions.start)
    }

    /// The tickets that groups of the frame at `position` can have, if they are this sender's.
    pub fn groups_at(&self, position: u64) -> Range<u64> {
        self.first_at(position)..self.flush_before(position + 1)
    }
}

impl Stretch {
    #[inline]
    fn first_at(&self, position: u64) -> u64 {
        self.first + position.saturating_sub(self.positions.start)
    }

    #[inline]
    fn is_continued_by(&self, position: u64, first: u64, flush: u64) -> bool {
        let next = self.flush + (self.positions.end - self.positions.start);
        self.first == self.flush && position == self.positions.end && first == next && flush == next
    }
}
