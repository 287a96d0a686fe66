//! What a link can report, and the class that each report falls into.

use std::time::Duration;

use qwp_protocol::Status;

use crate::config::{ErrorPolicy, Policies};
use crate::error::Error;

/// Why an attempt to connect failed.
#[derive(Debug)]
pub(crate) enum ConnectFailure {
    Transient(Error),
    /// The host, or a proxy, has answered, and asks for this long before the next attempt.
    TurnedAway(Error, Duration),
    /// The credentials were not taken.
    Denied(Error),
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
    /// The frames could not be sent, or got no answer in time. That says nothing about their rows,
    /// but delivery is stalled if it goes on.
    Undelivered(Error),
    /// The server hung up with a complaint, which the oldest frame in flight may have caused.
    HungUp(Error),
    /// Something other than QuestDB has answered a request, so no row is to blame. It asks for this
    /// long before the next.
    #[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only HTTP has requests"))]
    TurnedAway(Error, Duration),
    /// The credentials of a request were not taken.
    #[cfg_attr(not(feature = "http"), expect(dead_code, reason = "only HTTP has requests"))]
    Denied(Error),
    /// A reply made no sense, so nothing later on this connection counts.
    Unreadable(Error),
    /// The connection has had as many tables as the server allows one. Nothing is wrong.
    UsedUp,
    Refused(Refusal),
}

#[derive(Debug)]
pub(crate) struct Refusal {
    pub cause: Cause,
    /// The server's words, or the link's.
    pub error: Error,
    /// The unit to blame, by its place among those in flight.
    pub unit: Option<usize>,
    pub place: Place,
}

/// Where the fault of a [`Refusal`] lies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    /// In this row of its unit.
    Row(u64),
    Unit,
    /// In one of this many units from its own on, which shared the message or the request.
    Joined(usize),
}

/// Why rows were refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(feature = "http"), expect(dead_code, reason = "some arise only over HTTP"))]
pub(crate) enum Cause {
    /// The server looked at them, and gave this status.
    Server(Status),
    /// The sender knows that a row does not fit its table.
    Misfit,
    /// A request that cannot be made smaller got a 413.
    RequestTooLarge,
    /// ILP has no way to write a row.
    NotCarriedByIlp,
    /// A row cannot be packed into a datagram.
    NotPackable,
}

impl Cause {
    pub(super) fn is_data_at_fault(self) -> bool {
        match self {
            Self::Server(status) => matches!(status, Status::SCHEMA_MISMATCH | Status::PARSE_ERROR),
            _ => true,
        }
    }

    pub(super) fn status(self) -> Option<Status> {
        match self {
            Self::Server(status) => Some(status),
            Self::Misfit => Some(Status::SCHEMA_MISMATCH),
            _ => None,
        }
    }

    /// Whether the rows reached the host.
    pub(super) fn is_from_host(self) -> bool {
        matches!(self, Self::Server(_) | Self::RequestTooLarge)
    }

    fn policy(self, policies: &Policies) -> ErrorPolicy {
        match self {
            Self::Server(Status::SCHEMA_MISMATCH)
            | Self::Misfit
            | Self::RequestTooLarge
            | Self::NotCarriedByIlp => policies.schema,
            Self::Server(Status::PARSE_ERROR) | Self::NotPackable => policies.parse,
            Self::Server(Status::SECURITY_ERROR) => policies.security,
            Self::Server(Status::INTERNAL_ERROR) => policies.internal,
            Self::Server(Status::WRITE_ERROR) => policies.write,
            Self::Server(_) => ErrorPolicy::Auto,
        }
    }
}

/// What a failure says about the rows that met it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Blame {
    /// Some of them are bad.
    Data,
    /// They are bad if they go on failing while other rows of their table pass.
    Unclear,
    /// They are never set aside for it.
    Server,
    /// Likewise, and it takes a second such failure to stall delivery.
    Link,
}

/// What to do about refused rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Remedy {
    Halt,
    /// Send them again, apart from any that turn out to be bad.
    Retry {
        blame: Blame,
        elsewhere: bool,
    },
}

impl Remedy {
    pub fn of(cause: Cause, policies: &Policies) -> Self {
        let retry = |blame| Self::Retry { blame, elsewhere: false };
        match cause.policy(policies) {
            ErrorPolicy::Auto if cause.is_data_at_fault() => retry(Blame::Data),
            ErrorPolicy::Auto if cause == Cause::Server(Status::SECURITY_ERROR) => Self::Halt,
            ErrorPolicy::Auto => retry(Blame::Unclear),
            ErrorPolicy::Retriable => retry(Blame::Server),
            ErrorPolicy::RetriableOther => Self::Retry { blame: Blame::Server, elsewhere: true },
            ErrorPolicy::Terminal => Self::Halt,
            ErrorPolicy::DeadLetter => retry(Blame::Data),
        }
    }
}
