//! What a sender tells its event handler and its log.

use std::fmt;

use crate::error::Error;

/// What an [`Event`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum EventKind {
    /// A connection is up.
    Connected,
    /// A host could not be reached, or turned the connection down.
    ConnectFailed,
    /// A connection broke.
    Disconnected,
    /// The server refused rows. Over UDP: nothing listens at the address.
    Refused,
    /// The same rows have failed too often. See [`State::Stalled`](crate::State::Stalled).
    Stalled,
    /// Delivery has stopped. See [`State::Halted`](crate::State::Halted).
    Halted,
    /// Rows went to the dead letters, or were lost to damage.
    SetAside,
    /// The spool could not be read, synced or brought up to date, and will be tried again; or its
    /// slot was deleted or replaced.
    SpoolFault,
    /// A table that the sender has written to is suspended. The server confirms its rows, and no
    /// query sees them until it is resumed.
    Suspended,
}

/// Something that happened to delivery. Its `Display` is one line for a log.
#[derive(Debug, Clone)]
pub struct Event {
    pub(crate) kind: EventKind,
    pub(crate) host: String,
    pub(crate) error: Option<Error>,
}

impl Event {
    /// What it is about.
    pub fn kind(&self) -> EventKind {
        self.kind
    }

    /// The host in use or last tried, as `name:port`.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The cause, for all but [`EventKind::Connected`].
    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.error {
            Some(error) => error.fmt(f),
            None => write!(f, "connected to {}", self.host),
        }
    }
}
