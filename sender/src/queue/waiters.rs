//! The futures that wait on a queue, ordered so that a change wakes only those that it concerns.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::task::Waker;

/// What a future waits for. A halt, a stall and each step of the lifecycle wake them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    Lifecycle,
    /// A connection, or the end of a round without one.
    Connection,
    /// Room for this many bytes.
    Room(u64),
    /// The acked mark to reach this position.
    Mark(u64),
    /// The tickets below this one to be settled, or the last of them to be lost.
    Tickets(u64),
}

#[derive(Debug, Default)]
pub(super) struct Waiters {
    /// By topic, and then by the number of the wait.
    wakers: BTreeMap<(Topic, u64), Waker>,
    waits: u64,
    /// To be woken once the queue's lock is released.
    due: Vec<Waker>,
}

impl Waiters {
    /// Registers a wait, or renews the one with this `number`, and returns its number.
    pub fn insert(&mut self, topic: Topic, number: Option<u64>, waker: &Waker) -> u64 {
        self.waits += 1;
        let number = number.unwrap_or(self.waits);
        self.wakers.insert((topic, number), waker.clone());
        number
    }

    pub fn remove(&mut self, topic: Topic, number: u64) {
        self.wakers.remove(&(topic, number));
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.wakers.is_empty()
    }

    /// Each flush asks this and [`Self::notify`], and mostly nobody waits.
    #[inline(always)]
    pub fn has(&self, topics: RangeInclusive<Topic>) -> bool {
        !self.is_empty() && self.wakers.range(keys(topics)).next().is_some()
    }

    #[inline(always)]
    pub fn notify(&mut self, topics: RangeInclusive<Topic>) {
        if !self.is_empty() {
            self.due
                .extend(self.wakers.extract_if(keys(topics), |_, _| true).map(|(_, waker)| waker));
        }
    }

    pub fn notify_all(&mut self) {
        self.due.extend(std::mem::take(&mut self.wakers).into_values());
    }

    #[inline]
    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn take_due(&mut self) -> Vec<Waker> {
        std::mem::take(&mut self.due)
    }
}

fn keys(topics: RangeInclusive<Topic>) -> RangeInclusive<(Topic, u64)> {
    (*topics.start(), 0)..=(*topics.end(), u64::MAX)
}
