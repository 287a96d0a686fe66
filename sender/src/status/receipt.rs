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
