//! What a link can report, and the class that each report falls into.

use qwp_protocol::Status;

use crate::config::{ErrorPolicy, Policies};
use crate::error::Error;

/// Why an attempt to connect failed.
#[derive(Debug)]
pub(crate) enum ConnectFailure {
    Transient(Error),
    /// The host is not the writer. One that is catching up soon will be.
    WrongRole {
        is_catching_up: bool,
        error: Error,
    },
    /// Trying again, here or elsewhere, would not help.
    Terminal(Error),
}

/// Why frames in flight will not be confirmed.
#[derive(Debug)]
pub(crate) enum Failure {
    /// The link broke, or the server left in good order. No frame is to blame.
    Broken(Error),
    /// The server hung up with a complaint, which the oldest frame in flight may have caused.
    HungUp(Error),
    /// A reply made no sense, so nothing later on this connection counts.
    Unreadable(Error),
    Refused(Refusal),
}

#[derive(Debug)]
pub(crate) struct Refusal {
    pub status: Status,
    /// The server's words.
    pub error: Error,
    /// The frame to blame, by its place among those in flight.
    pub frame: Option<usize>,
    /// The row to blame, by its place in that frame.
    pub row: Option<u64>,
}

/// What to do about a refused frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Remedy {
    Halt,
    SetAside,
    /// With `may_convict`, rows that go on failing while others pass are set aside after all.
    Retry {
        elsewhere: bool,
        may_convict: bool,
    },
}

impl Remedy {
    pub fn of(status: Status, policies: &Policies, has_dead_letters: bool) -> Self {
        let retry = Self::Retry { elsewhere: false, may_convict: has_dead_letters };
        let set_aside = if has_dead_letters { Self::SetAside } else { Self::Halt };
        let (policy, by_class) = match status {
            Status::SCHEMA_MISMATCH => (policies.schema, set_aside),
            Status::PARSE_ERROR => (policies.parse, set_aside),
            Status::SECURITY_ERROR => (policies.security, Self::Halt),
            Status::INTERNAL_ERROR => (policies.internal, retry),
            Status::WRITE_ERROR => (policies.write, retry),
            _ => (ErrorPolicy::Auto, retry),
        };
        match policy {
            ErrorPolicy::Auto => by_class,
            ErrorPolicy::Terminal => Self::Halt,
            ErrorPolicy::Retriable => Self::Retry { elsewhere: false, may_convict: false },
            ErrorPolicy::RetriableOther => Self::Retry { elsewhere: true, may_convict: false },
            ErrorPolicy::DeadLetter => set_aside,
        }
    }
}
