//! What the session asks of a second connection, on which nothing is ever committed.

use std::time::Duration;

use super::failure::{Blame, Cause};
use crate::error::Error;
use crate::frame::Frame;

/// Rows for the server to check in order, up to the first that it refuses.
#[derive(Debug)]
pub(crate) struct Probe {
    pub host: usize,
    /// A row to check first. In the answer it counts as the first frame.
    pub control: Option<Frame>,
    /// One row or group each.
    pub frames: Vec<Frame>,
    /// How many connections to dial ahead, since each refusal ends one.
    pub spares: usize,
}

#[derive(Debug)]
pub(crate) struct Answer {
    /// How many of the frames the server has taken.
    pub passed: usize,
    pub end: ProbeEnd,
    pub bytes_sent: usize,
}

#[derive(Debug)]
pub(crate) enum ProbeEnd {
    /// No frame was refused.
    Complete,
    /// The frame behind those that passed was.
    Refused(Cause, Error),
    /// One of the frames that did not pass has caused this, but the server has not said which.
    Unplaced(Error),
    /// Nothing is known of the frames that did not pass.
    Failed,
    /// Likewise, and there is to be no other probe for this long.
    Pause(Duration),
}

/// What the end of a probe says of the rows, under the sender's policies.
pub(super) enum Finding {
    Nothing,
    Refused(Blame, Error),
    Unplaced(Error),
    Pause(Duration),
}

impl ProbeEnd {
    /// The server has committed rows, so probes are not safe with it.
    pub const COMMITTED: Self = Self::Pause(Duration::from_secs(3600));
}

impl Answer {
    pub fn failed() -> Self {
        Self { passed: 0, end: ProbeEnd::Failed, bytes_sent: 0 }
    }

    /// For a probe that was turned away, and asked to wait for `retry_after`.
    pub fn turned_away(retry_after: Duration) -> Self {
        let end =
            if retry_after.is_zero() { ProbeEnd::Failed } else { ProbeEnd::Pause(retry_after) };
        Self { end, ..Self::failed() }
    }
}
