//! Joins waiting frames into the body of one request.

use std::time::Instant;

use qwp_protocol::Status;
use qwp_protocol::ilp::Lines;

use super::pace::Pace;
use crate::buffer::uncarried;
use crate::error::Error;
use crate::frame::{Frame, Role};
use crate::link::peer;
use crate::session::{Failure, Refusal, Session};

/// A refusal costs time for each frame that was in flight.
const MAX_FRAMES: usize = 1024;
/// A transaction cannot be cut, so all its lines are in memory at once.
const MAX_TRANSACTION_LEN: usize = 1 << 30;
const LEN_TO_KEEP: usize = 16 << 20;

/// The lines of the frames in flight.
#[derive(Debug, Default)]
pub(super) struct Request {
    pub body: Vec<u8>,
    pub rows: u64,
    /// For each frame, the lines up to its end.
    ends: Vec<u64>,
    /// Whether it holds the start of a transaction, and not yet the end.
    is_open: bool,
    /// Whether a shorter request could be made of its first rows.
    pub can_shrink: bool,
}

/// Why a frame's lines stop before its end.
enum Stop {
    Full,
    Uncarried(Error),
}

impl Request {
    pub fn frames(&self) -> usize {
        self.ends.len()
    }

    pub fn clear(&mut self) {
        self.body.clear();
        self.body.shrink_to(LEN_TO_KEEP);
        self.ends.clear();
        (self.rows, self.is_open, self.can_shrink) = (0, false, false);
    }

    /// Takes in the frames that wait, and says whether there is now a request to send. Until it
    /// `is_due`, an earlier request is unanswered, and a row that has no line is left waiting.
    pub fn gather(
        &mut self,
        session: &mut Session,
        version: u8,
        pace: &mut Pace,
        is_due: bool,
        now: Instant,
    ) -> Result<bool, Failure> {
        while self.is_open || (self.rows < pace.max_rows && self.frames() < MAX_FRAMES) {
            let max_rows = if self.is_open { u64::MAX } else { pace.max_rows };
            let Some(frame) = session.peek_frame(now, max_rows) else { break };
            let is_first = self.ends.is_empty();
            // The end of a transaction may be long in coming, and must hold up no earlier rows.
            if frame.role.defers() && !self.is_open && !is_first {
                break;
            }
            let (start, is_loose) = (self.body.len(), frame.role == Role::Loose);
            let leads = is_first || self.is_open;
            let max_len =
                if leads && !is_loose { MAX_TRANSACTION_LEN } else { pace.max_body_len(now) };
            let (rows, stop) = write_lines(&frame, version, max_len, &mut self.body);

            match stop {
                None => self.take(session, &frame, rows),
                Some(_) if is_loose && rows > 0 => {
                    self.take(session, &frame, rows);
                    break;
                }
                // The rows before go first, and this frame then leads the next request.
                Some(_) if !leads || !is_due => {
                    self.body.truncate(start);
                    break;
                }
                Some(stop) => {
                    let error = match stop {
                        Stop::Uncarried(error) => error,
                        Stop::Full => peer("the transaction's lines pass 1 GiB, the request limit"),
                    };
                    session.send_peeked(frame.rows());
                    pace.note_bad_row(rows);
                    return Err(self.refusal(Status::SCHEMA_MISMATCH, error, self.frames(), rows));
                }
            }
        }
        Ok(!self.ends.is_empty() && !self.is_open)
    }

    /// Blames the row that made `line`, counted from 0, or else the first frame.
    pub fn blame(&self, status: Status, error: Error, line: Option<u64>) -> Failure {
        let Some(line) = line else {
            let frame = (status != Status::SECURITY_ERROR).then_some(0);
            return Failure::Refused(Refusal { status, error, frame, row: None });
        };
        let frame = self.ends.partition_point(|&end| end <= line);
        let first_line = frame.checked_sub(1).map_or(0, |before| self.ends[before]);
        self.refusal(status, error, frame, line - first_line)
    }

    fn refusal(&self, status: Status, error: Error, frame: usize, row: u64) -> Failure {
        Failure::Refused(Refusal { status, error, frame: Some(frame), row: Some(row) })
    }

    fn take(&mut self, session: &mut Session, frame: &Frame, rows: u64) {
        session.send_peeked(rows);
        self.can_shrink |=
            (self.rows > 0 && !self.is_open && rows > 0) || (frame.role == Role::Loose && rows > 1);
        self.rows += rows;
        self.ends.push(self.rows);
        self.is_open = frame.role.defers();
    }
}

/// Appends lines while `body` stays within `max_len`, which its first line need not. Says how many.
fn write_lines(
    frame: &Frame,
    version: u8,
    max_len: usize,
    body: &mut Vec<u8>,
) -> (u64, Option<Stop>) {
    let (symbols, mut rows) = (frame.epoch().read(), 0);
    for block in frame.blocks() {
        let block = match block {
            Ok(block) => block,
            Err(cause) => return (rows, Some(Stop::Uncarried(peer(cause)))),
        };
        let mut lines = Lines::new(&block, &*symbols, version);
        loop {
            let start = body.len();
            match lines.write_next(body) {
                Ok(false) => break,
                Ok(true) if body.len() <= max_len || start == 0 => rows += 1,
                Ok(true) => {
                    body.truncate(start);
                    return (rows, Some(Stop::Full));
                }
                Err(error) => {
                    return (rows, Some(Stop::Uncarried(uncarried(error).in_table(block.table))));
                }
            }
        }
    }
    (rows, None)
}
