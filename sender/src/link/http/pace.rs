//! How much goes into one request.

use std::time::{Duration, Instant};

/// Large enough that the server's cost for each request does not show.
pub(super) const MAX_BODY_LEN: usize = 8 << 20;
/// How long a 413 is remembered. The proxy may be mended, or the host may be another.
const MEMORY: Duration = Duration::from_secs(300);

/// A refusal undoes its whole request. While refusals are frequent, requests stay about as long as
/// the gap between them, so that the bytes sent grow in line with the rows.
#[derive(Debug, Clone, Copy)]
pub(super) struct Pace {
    pub max_rows: u64,
    /// A size that should avoid the last 413, and when that came.
    lowered: Option<(usize, Instant)>,
    longest_accepted: usize,
}

impl Default for Pace {
    fn default() -> Self {
        Self { max_rows: u64::MAX, lowered: None, longest_accepted: 0 }
    }
}

impl Pace {
    /// Only a lone row, group or transaction may take more.
    pub fn max_body_len(&self, now: Instant) -> usize {
        self.lowered.filter(|&(_, at)| now < at + MEMORY).map_or(MAX_BODY_LEN, |(len, _)| len)
    }

    pub fn note_accepted(&mut self, rows: u64, body_len: usize) {
        self.max_rows = self.max_rows.max(2 * rows);
        self.longest_accepted = self.longest_accepted.max(body_len);
    }

    /// Whether to believe a 413 for a request that cannot shrink. If one as long has passed, the
    /// proxy may be turning all away for a while, and then it has shown no limit.
    pub fn believes_too_large(&mut self, body_len: usize) -> bool {
        self.lowered.take_if(|_| body_len <= self.longest_accepted);
        body_len > self.longest_accepted
    }

    /// A row was refused behind `good_rows` others.
    pub fn note_bad_row(&mut self, good_rows: u64) {
        self.max_rows = (2 * good_rows).max(1);
    }

    /// One of `rows` rows was refused, and nobody said which.
    pub fn note_refused(&mut self, rows: u64) {
        self.max_rows = (rows / 2).max(1);
    }

    pub fn note_too_large(&mut self, body_len: usize, now: Instant) {
        self.lowered = Some((body_len / 2, now));
    }
}
