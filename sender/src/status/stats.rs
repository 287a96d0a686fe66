//! A snapshot of a sender.

use std::ops::AddAssign;
use std::time::Duration;

use crate::error::Error;

/// Rows that are committed to a sender's buffers and not yet flushed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Pending {
    /// How many rows.
    pub rows: usize,
    /// The size of their values before compression, with each symbol counted as its text. A row
    /// counts the same whatever came before it.
    pub bytes: usize,
}

impl AddAssign for Pending {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        self.rows += other.rows;
        self.bytes += other.bytes;
    }
}

/// Where delivery stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "lowercase"))]
#[non_exhaustive]
pub enum State {
    /// Looking for a host, or waiting to try again.
    #[default]
    Connecting,
    /// Delivering.
    Connected,
    /// The server keeps failing on the same rows, which are retried at the longest backoff. Or it
    /// no longer takes the credentials, which are tried again at the backoff.
    Stalled,
    /// Stopped with the rows kept, until `resume` or `discard`.
    Halted,
    /// Closed.
    Closed,
    /// Over HTTP: the host has closed the connection, and there are no rows to make another for.
    /// Whether the server is up is not known.
    Idle,
}

/// A sender's state and counters at one moment.
///
/// The rows add up: `rows_flushed = rows_queued + rows_acked + rows_set_aside + rows_discarded`.
///
/// With the feature `metrics`, a sender also reports to the recorder of the `metrics` crate that
/// is installed when it connects. The background thread does so as delivery moves on, so a row
/// costs nothing, and pending rows are left out. Each series has the label `addr`, the sender's
/// hosts, and `sender` if it has a [name](crate::Builder::name). Senders with the same labels add
/// up, and a closed one leaves the gauges.
///
/// | Series | Type | Further label |
/// |---|---|---|
/// | `qwp_rows_{flushed,acked,replayed,set_aside,discarded,dropped}_total` | counter | |
/// | `qwp_{sent,acked,replayed,set_aside}_bytes_total` | counter | |
/// | `qwp_reconnects_total`, `qwp_events_dropped_total` | counter | |
/// | `qwp_failures_total` | counter | `class`: a field of [`Failures`] |
/// | `qwp_rows_queued`, `qwp_queued_bytes`, `qwp_tables_suspended` | gauge | |
/// | `qwp_senders` | gauge | `state`: `connecting`, `connected`, `idle`, `stalled` or `halted` |
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// Where delivery stands.
    pub state: State,
    /// The host that is connected, as `name:port`.
    pub host: Option<String>,
    /// Rows that are committed and not yet flushed.
    pub rows_pending: u64,
    /// Their [`Pending::bytes`](crate::Pending::bytes).
    pub bytes_pending: u64,
    /// All rows that the queue has taken, with those recovered from a spool and those that were
    /// pending at a `rollback`.
    pub rows_flushed: u64,
    /// Flushed rows that are not yet confirmed.
    pub rows_queued: u64,
    /// How long ago the oldest of them was flushed, or the spool that held it was opened. It may
    /// be over by 1 ms and a few percent. `None` if there are none, or the sender is closed.
    pub oldest_queued_age: Option<Duration>,
    /// What the queue holds against `sf_max_total_bytes`.
    pub bytes_queued: u64,
    /// Rows that the server has confirmed; over UDP, that the kernel has taken.
    pub rows_acked: u64,
    /// Their encoded size.
    pub bytes_acked: u64,
    /// Rows sent again after a break or a refusal, counted each time.
    pub rows_replayed: u64,
    /// Their encoded size.
    pub bytes_replayed: u64,
    /// Rows that went to the dead letters, or were lost to damage in the spool.
    pub rows_set_aside: u64,
    /// The encoded size of the dead letters.
    pub bytes_set_aside: u64,
    /// Rows dropped by `discard` or `rollback`.
    pub rows_discarded: u64,
    /// Rows that were refused as they were written, by `at` or `write`. They were never pending.
    pub rows_refused: u64,
    /// Rows that were refused since the queue was full: those among `rows_refused`, and those of
    /// batches, buffers and groups.
    pub rows_dropped: u64,
    /// The bytes of all messages, datagrams or request bodies sent.
    pub bytes_sent: u64,
    /// Connections made after the first.
    pub reconnects: u64,
    /// Failures so far, by class.
    pub failures: Failures,
    /// The error of the latest [`Event`](crate::Event) that had one. It stays after a recovery.
    pub last_error: Option<Error>,
    /// Events that the handler missed because its inbox was full.
    pub events_dropped: u64,
    /// The tables that it has written to and that are [suspended](crate::EventKind::Suspended).
    pub suspended_tables: Vec<String>,
}

/// How many failures of each class a sender has met.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Failures {
    /// Failed connects, broken links, and refusals that may pass later.
    pub transient: u64,
    /// Replies that made no sense.
    pub unreadable: u64,
    /// Refusals with the data at fault.
    pub data: u64,
    /// Refused credentials or permissions.
    pub not_allowed: u64,
}
