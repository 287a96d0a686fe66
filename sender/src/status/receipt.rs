//! What a flush or a group gives its caller, to ask later what became of the rows.

use crate::frame::GroupId;
use crate::sync::Caller;

/// Names some rows, for `wait` and `outcome` on their sender or its handles.
///
/// Which rows those are is fixed when it is made, so all who ask get the same answer, any number of
/// times. A group's receipt names exactly that group. A flush's names all the rows so far that the
/// thread or task which flushed has had no answer for.
///
/// Of two flushes, or of two groups, the later does not have the lesser receipt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Receipt {
    pub(crate) queue: u64,
    /// It names the tickets from `start` up to `end`. Each group has one, and so have the other
    /// rows of each flush.
    pub(crate) end: u64,
    pub(crate) start: u64,
    pub(crate) origin: Origin,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Origin {
    Group,
    /// A group that only the `store` which wrote it waits for.
    Store,
    Flush {
        /// Whom its answer counts as told to. `None` on a sender that is not shared.
        caller: Option<Caller>,
        /// Whether another has rolled back rows of that caller's. Those that it has taken back
        /// itself are no loss to it.
        counts_rollbacks: bool,
        /// The position behind its last frame.
        frames_end: u64,
    },
}

impl Receipt {
    /// `None` is a group without rows.
    #[inline]
    pub(crate) fn of_group(queue: u64, group: Option<GroupId>) -> Self {
        let tickets = group.map_or(0..0, |group| group.0..group.0 + 1);
        Self { queue, end: tickets.end, start: tickets.start, origin: Origin::Group }
    }

    pub(crate) fn of_store(queue: u64, group: Option<GroupId>) -> Self {
        Self { origin: Origin::Store, ..Self::of_group(queue, group) }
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
    /// Some or all of them went to the dead letters or were lost to damage.
    SetAside,
    /// Some or all of them were dropped by `clear`, `rollback` or `discard`.
    Discarded,
    /// The sender closed first. They may have arrived; if not, they are in the spool or in the
    /// error of `close`.
    Unconfirmed,
    /// The sender cannot tell: a million losses have come since, or the receipt is another's.
    Forgotten,
}
