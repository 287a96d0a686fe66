//! Opens, commits and aborts transactions, by the roles that it gives to frames.

use crate::frame::{Frame, Role};

/// Why frames are pushed, which matters only with `transaction=on`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    /// An auto-flush, which defers its commit.
    Auto,
    /// One producer's share of a flush that will then commit.
    BeforeCommit,
    Commit,
    /// Abandons the open transaction. It brings no frames.
    Abort,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Transaction {
    /// The sender does not use transactions.
    Off,
    /// The next frame opens one.
    Idle,
    /// `start` is the position of its first frame, and `rows` counts its queued rows.
    Open { start: u64, rows: u64 },
}

impl Transaction {
    pub fn start(self) -> Option<u64> {
        if let Self::Open { start, .. } = self { Some(start) } else { None }
    }

    pub fn rows(self) -> u64 {
        if let Self::Open { rows, .. } = self { rows } else { 0 }
    }

    /// Whether a push for `intent` is part of ending it. The server acks nothing of an open
    /// transaction, so such a push must not wait for room.
    pub fn is_ended_by(self, intent: Intent) -> bool {
        self.start().is_some() && intent != Intent::Auto
    }

    /// The frame that ends it, for a push that brings no rows to do so.
    pub fn closing_frame(self, intent: Intent) -> Option<Frame> {
        match (self, intent) {
            (Self::Open { .. }, Intent::Commit) => Some(Frame::empty(Role::Last)),
            (Self::Open { .. }, Intent::Abort) => Some(Frame::empty(Role::Abort)),
            _ => None,
        }
    }

    pub fn assign_roles(self, frames: &mut [Frame], intent: Intent) {
        if matches!(self, Self::Off) {
            return;
        }
        let count = frames.len();
        for (index, frame) in frames.iter_mut().enumerate() {
            let continues = self.start().is_some() || index > 0;
            let defers = intent != Intent::Commit || index + 1 < count;
            frame.role = Role::in_transaction(continues, defers);
        }
    }

    /// Follows `frames`, which the store has taken from `position` on.
    pub fn handle_appended(&mut self, position: u64, frames: &[Frame]) {
        let is_open = frames.last().is_some_and(|last| last.role.defers());
        let rows = self.rows() + frames.iter().map(Frame::rows).sum::<u64>();
        *self = match *self {
            Self::Off => Self::Off,
            _ if is_open => Self::Open { start: self.start().unwrap_or(position), rows },
            _ => Self::Idle,
        };
    }
}
