//! A sender's way from open to closed. Each step is final.

use crate::error::Error;

/// What the caller wants done about a halt.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Command {
    Resume,
    Discard,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub(super) enum Phase {
    #[default]
    Open,
    /// The last rows are being flushed and delivered.
    Closing,
    /// The queue takes no more frames, and the I/O thread is to end.
    Stopping,
    /// Delivery is over, and the store is closed.
    Stopped,
}

#[derive(Debug, Default)]
pub(super) struct Lifecycle {
    pub phase: Phase,
    /// It stands until the I/O thread has carried it out.
    command: Option<Command>,
    /// Why the I/O thread or the store did not end well.
    pub failure: Option<Error>,
    /// Whether a caller has taken on the closing. The I/O thread may have failed before any did.
    has_closer: bool,
    /// What that caller came to, for all the others.
    pub verdict: Option<Result<(), Error>>,
}

impl Lifecycle {
    pub fn command(&self) -> Option<Command> {
        self.command.filter(|_| self.phase < Phase::Stopping)
    }

    pub fn give_command(&mut self, command: Command) {
        self.command.get_or_insert(command);
    }

    pub fn finish_command(&mut self) {
        self.command = None;
    }

    /// Says whether this caller is the first, and so the one to do the closing.
    pub fn begin_closing(&mut self) -> bool {
        self.advance(Phase::Closing);
        !std::mem::replace(&mut self.has_closer, true)
    }

    pub fn begin_stopping(&mut self) {
        self.advance(Phase::Stopping);
    }

    pub fn finish_stopping(&mut self, failure: Option<Error>) {
        if self.phase < Phase::Stopped {
            self.failure = failure;
        }
        self.advance(Phase::Stopped);
    }

    pub fn finish_closing(&mut self, verdict: Result<(), Error>) {
        self.verdict.get_or_insert(verdict);
    }

    fn advance(&mut self, to: Phase) {
        self.phase = self.phase.max(to);
    }
}
