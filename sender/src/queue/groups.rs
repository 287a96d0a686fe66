//! What has become of each group.
//!
//! A producer's groups rise through its frames. So it is enough to know the last that the mark has
//! passed, and which were lost: the others before it are stored.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use super::extent::Extent;
use super::losses::{MAX_REMEMBERED, forgotten, set_aside};
use super::waiters::{Topic, Waiters};
use crate::error::{Error, ErrorKind};
use crate::frame::{Frame, GroupId};

/// By producer.
#[derive(Debug, Default)]
pub(super) struct Groups(Vec<History>);

/// The groups of one producer.
#[derive(Debug, Default)]
struct History {
    /// Its frames that hold groups, from the mark on.
    queued: VecDeque<Queued>,
    /// The last group that the mark has passed.
    settled: GroupId,
    /// Ranges of lost groups, by their first: the last, and the cause. They do not overlap.
    lost: BTreeMap<GroupId, (GroupId, Error)>,
    /// The last group of the ranges that have been dropped from `lost`.
    forgotten: GroupId,
}

#[derive(Debug)]
struct Queued {
    position: u64,
    first: GroupId,
    last: GroupId,
}

impl Groups {
    /// Follows `frames`, which the store has taken from `position` on.
    pub fn handle_appended(&mut self, position: u64, frames: &[Frame]) {
        for (position, frame) in (position..).zip(frames) {
            if let Some((first, last)) = frame.runs().first().zip(frame.runs().last()) {
                let (first, last) = (first.group, last.group);
                let queued = &mut self.history_mut(first).queued;
                debug_assert!(queued.back().is_none_or(|before| before.last <= first));
                queued.push_back(Queued { position, first, last });
            }
        }
    }

    pub fn handle_mark(&mut self, mark: u64, waiters: &mut Waiters) {
        for history in &mut self.0 {
            let passed = history.queued.partition_point(|it| it.position < mark);
            if let Some(Queued { last, .. }) = history.queued.drain(..passed).next_back() {
                history.settled = last;
                let first = GroupId::before_first(last.producer());
                waiters.notify(Topic::Group(first)..=Topic::Group(last));
            }
        }
    }

    /// Notes the loss of queued rows.
    pub fn lose_rows(&mut self, rows: &Extent, cause: &Error, waiters: &mut Waiters) {
        let positions = match rows {
            Extent::Piece { frame, .. } => {
                return self.lose(&Vec::from_iter(frame.groups()), cause, waiters);
            }
            Extent::Frames(positions) => positions,
        };
        for history in &mut self.0 {
            let index = |position| history.queued.partition_point(|it| it.position < position);
            let (start, end) = (index(positions.start), index(positions.end));
            if start < end {
                let groups = history.queued[start].first..=history.queued[end - 1].last;
                history.lose(groups, cause, waiters);
            }
        }
    }

    pub fn lose(&mut self, groups: &[GroupId], cause: &Error, waiters: &mut Waiters) {
        for run in groups.chunk_by(|a, b| a.next() == *b) {
            self.history_mut(run[0]).lose(run[0]..=run[run.len() - 1], cause, waiters);
        }
    }

    /// What a wait for `group` says, or `None` while it is pending.
    pub fn result(&self, group: GroupId) -> Option<Result<(), Error>> {
        let history = self.0.get(usize::from(group.producer()))?;
        match history.loss_of(group).map(|(_, cause)| cause.clone()) {
            Some(cause) if cause.kind() == ErrorKind::Discarded => Some(Err(cause)),
            Some(cause) => Some(Err(set_aside(cause.rows().unwrap_or(0), cause))),
            None if group <= history.forgotten => Some(Err(forgotten())),
            None => (group <= history.settled && !history.is_queued(group)).then_some(Ok(())),
        }
    }

    /// The first position of a group that is pending, unless it has not been flushed.
    pub fn position(&self, group: GroupId) -> Option<u64> {
        let queued = &self.0.get(usize::from(group.producer()))?.queued;
        queued.get(queued.partition_point(|it| it.last < group)).map(|it| it.position)
    }

    fn history_mut(&mut self, group: GroupId) -> &mut History {
        let producer = usize::from(group.producer());
        self.0.resize_with(self.0.len().max(producer + 1), History::default);
        &mut self.0[producer]
    }
}

impl History {
    /// For a group that has been flushed. A large one may lie on both sides of the mark.
    fn is_queued(&self, group: GroupId) -> bool {
        self.queued.front().is_some_and(|it| it.first <= group)
    }

    fn loss_of(&self, group: GroupId) -> Option<&(GroupId, Error)> {
        self.lost.range(..=group).next_back().map(|(_, it)| it).filter(|(last, _)| group <= *last)
    }

    /// A group that is lost already keeps its first cause, so that its answer stays the same.
    fn lose(&mut self, groups: RangeInclusive<GroupId>, cause: &Error, waiters: &mut Waiters) {
        let (mut next, last) = groups.into_inner();
        waiters.notify(Topic::Group(next)..=Topic::Group(last));
        while next <= last {
            let end = self.loss_of(next).map(|&(end, _)| end).unwrap_or_else(|| {
                let following = self.lost.range(next..=last).next();
                let end = following.map_or(last, |(first, _)| GroupId(first.0 - 1));
                self.insert(next, end, cause);
                end
            });
            next = end.next();
        }
        // Nobody has had to ask yet about those that are still queued.
        while self.lost.len() > MAX_REMEMBERED
            && let Some((&first, &(last, _))) = self.lost.first_key_value()
            && !self.is_queued(last)
        {
            self.lost.remove(&first);
            self.forgotten = self.forgotten.max(last);
        }
    }

    fn insert(&mut self, first: GroupId, last: GroupId, cause: &Error) {
        match self.lost.range_mut(..first).next_back() {
            Some((_, (end, its_cause))) if end.next() == first && its_cause == cause => *end = last,
            _ => drop(self.lost.insert(first, (last, cause.clone()))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::Run;
    use crate::queue::losses::discarded;

    fn frame(groups: impl IntoIterator<Item = u64>) -> Frame {
        let runs = groups.into_iter().map(|id| Run { group: GroupId(id), row: 0, rows: 1 });
        Frame::default().with_runs(runs.collect())
    }

    fn kind(groups: &Groups, id: u64) -> Option<Result<(), ErrorKind>> {
        groups.result(GroupId(id)).map(|result| result.map_err(|error| error.kind()))
    }

    #[test]
    fn a_group_in_several_frames_is_stored_with_the_last() {
        let (mut groups, waiters) = (Groups::default(), &mut Waiters::default());
        groups.handle_appended(0, &[frame([1, 2]), frame([2]), frame([2, 3])]);
        groups.handle_mark(2, waiters);
        assert_eq!([1, 2, 3].map(|id| kind(&groups, id)), [Some(Ok(())), None, None]);
        groups.handle_mark(3, waiters);
        assert_eq!([2, 3, 4].map(|id| kind(&groups, id)), [Some(Ok(())), Some(Ok(())), None]);
    }

    /// The mark never passes a group that is cleared before its flush.
    #[test]
    fn a_loss_wakes_those_who_wait_for_its_groups() {
        let (mut groups, waiters) = (Groups::default(), &mut Waiters::default());
        for id in 1..=4 {
            waiters.insert(Topic::Group(GroupId(id)), None, std::task::Waker::noop());
        }
        groups.lose(&[GroupId(2), GroupId(3)], &discarded(), waiters);
        assert_eq!(waiters.take_due().len(), 2);
    }

    /// Against a plain list of each group's first fate.
    #[test]
    fn outcomes_are_true_or_forgotten_and_take_bounded_memory() {
        let (mut groups, waiters) = (Groups::default(), &mut Waiters::default());
        let (mut random, mut fates) = (fastrand::Rng::with_seed(1), vec![Ok(())]);
        for position in 0..3 * MAX_REMEMBERED as u64 {
            let ids = fates.len() as u64..fates.len() as u64 + random.u64(1..6);
            fates.resize(ids.end as usize, Ok(()));
            groups.handle_appended(position, &[frame(ids.clone())]);
            for _ in 0..random.u8(..3) {
                let (cause, fate) = match random.bool() {
                    true => (discarded(), ErrorKind::Discarded),
                    false => (Error::closed().counting(position), ErrorKind::SetAside),
                };
                let is_whole = random.u8(..4) == 0;
                let lost = Vec::from_iter(ids.clone().filter(|_| is_whole || random.bool()));
                lost.iter().for_each(|&id| fates[id as usize] = fates[id as usize].and(Err(fate)));
                let rows = match is_whole {
                    true => Extent::Frames(position..position + 1),
                    false => Extent::Piece { position, frame: frame(lost) },
                };
                groups.lose_rows(&rows, &cause, waiters);
            }
            groups.handle_mark(position + 1, waiters);
            ids.for_each(|id| assert_eq!(kind(&groups, id), Some(fates[id as usize]), "{id}"));
        }
        assert_eq!((groups.0[0].lost.len(), groups.0[0].queued.len()), (MAX_REMEMBERED, 0));
        let is_forgotten = |id: &u64| kind(&groups, *id) == Some(Err(ErrorKind::Forgotten));
        let known = Vec::from_iter((1..fates.len() as u64).skip_while(is_forgotten));
        assert!((MAX_REMEMBERED..fates.len() - 1).contains(&known.len()));
        known.iter().for_each(|&id| assert_eq!(kind(&groups, id), Some(fates[id as usize])));
    }
}
