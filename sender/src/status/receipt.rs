//! What a flush or a group gives its caller, to ask later what became of the rows.

use crate::frame::GroupId;

/// Names the rows of a flush or of a group, for `wait` and `outcome` on their sender or its
/// handles.
///
/// A group's receipt speaks for exactly that group. A flush's is a place in the queue: `wait`
/// covers all the rows flushed up to then, and `outcome` those since the flush before.
///
/// A later flush has a greater receipt. The order of groups' receipts says nothing about delivery.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Receipt {
    pub(crate) queue: u64,
    /// A flush's own frames are those from `start` up to `position`. A group has 0 for both.
    pub(crate) position: u64,
    pub(crate) start: u64,
    pub(crate) group: Option<GroupId>,
}

impl Receipt {
    /// `None` is a group without rows.
    #[inline]
    pub(crate) fn of_group(queue: u64, group: Option<GroupId>) -> Self {
        Self { queue, position: 0, start: 0, group }
    }
}

/// What has become of the rows of a [`Receipt`].
///
/// Only [`Pending`](Self::Pending) gives way to another outcome, and any other only to
/// [`Forgotten`](Self::Forgotten).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// They, or rows that were flushed before them, are not yet confirmed.
    Pending,
    /// The server has them all; over UDP, the kernel has taken them.
    Stored,
    /// The group, or some of the flush's rows, went to the dead letters or were lost to damage.
    SetAside,
    /// The group, or some of the flush's rows, were dropped by `clear`, `rollback` or `discard`.
    Discarded,
    /// The sender closed first. They may have arrived; if not, they are in the spool or in the
    /// error of `close`.
    Unconfirmed,
    /// The sender cannot tell: thousands of losses have come since, or the receipt is another's.
    Forgotten,
}
