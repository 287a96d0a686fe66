//! Opens, commits and aborts transactions, by the roles that it gives to frames.

use crate::frame::{Frame, Role};

/// Why frames are pushed, which matters only with `transaction=on`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Intent {
    /// An auto-flush, which defers its commit.
    Auto,
    Commit,
    /// Abandons the open transaction, with the rows that it brings.
    Abort,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Transaction {
    /// The sender does not use transactions.
    Off,
    /// The next frame opens one.
    Idle,
    /// `start` is the position of its first frame, and `rows` counts its queued rows.
    Open { start: u64, first_ticket: u64, rows: u64 },
}

impl Transaction {
    pub fn start(self) -> Option<u64> {
        if let Self::Open { start, .. } = self { Some(start) } else { None }
    }

    pub fn rows(self) -> u64 {
        if let Self::Open { rows, .. } = self { rows } else { 0 }
    }

    pub fn first_ticket(self) -> Option<u64> {
        if let Self::Open { first_ticket, .. } = self { Some(first_ticket) } else { None }
    }

    pub fn is_on(self) -> bool {
        !matches!(self, Self::Off)
    }

    /// The frame that ends it, for a push that brings no rows to do so.
    pub fn closing_frame(self, intent: Intent) -> Option<Frame> {
        match (self, intent) {
            (Self::Open { .. }, Intent::Commit) => Some(Frame::empty(Role::Last)),
            (Self::Open { .. }, Intent::Abort) => Some(Frame::empty(Role::Abort)),
            _ => None,
        }
    }

    #[inline]
    pub fn assign_roles(self, frames: &mut [Frame], intent: Intent) {
        if !self.is_on() {
            return;
        }
        let count = frames.len();
        for (index, frame) in frames.iter_mut().enumerate() {
            let continues = self.start().is_some() || index > 0;
            let defers = intent != Intent::Commit || index + 1 < count;
            frame.role = Role::in_transaction(continues, defers);
        }
    }

    /// Follows `frames`, which the store has taken from `position` and `ticket` on.
    pub fn handle_appended(&mut self, position: u64, ticket: u64, frames: &[Frame]) {
        let is_open = frames.last().is_some_and(|last| last.role.defers());
        let rows = self.rows() + frames.iter().map(Frame::rows).sum::<u64>();
        *self = match *self {
            Self::Off => Self::Off,
            _ if is_open => Self::Open {
                start: self.start().unwrap_or(position),
                first_ticket: self.first_ticket().unwrap_or(ticket),
                rows,
            },
            _ => Self::Idle,
        };
    }
}
