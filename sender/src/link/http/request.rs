//! Joins waiting frames into the body of one request.

use std::time::Instant;

use qwp_protocol::ilp::{Lines, MAX_VERSION};

use super::pace::{MAX_BODY_LEN, Pace};
use crate::buffer::uncarried;
use crate::error::Error;
use crate::frame::Frame;
use crate::link::endpoint::IlpVersion;
use crate::link::peer;
use crate::session::{Cause, Failure, Place, Refusal, Session};

pub(super) const WRITE_PATH: &str = "/write?precision=n";
/// A refusal costs time for each unit that was in flight.
const MAX_UNITS: usize = 1024;
/// A body above this size is kept only while it is needed.
const LARGE: usize = 512 << 10;

/// The lines of the units in flight. A transaction or group that outgrows a body has the request to
/// itself, and `body` is then one chunk of it at a time.
#[derive(Debug, Default)]
pub(super) struct Request {
    pub body: Vec<u8>,
    /// The bytes of the chunks before `body`.
    earlier_len: usize,
    pub rows: u64,
    /// For each unit, the lines up to its end.
    ends: Vec<u64>,
    /// Whether it holds the start of a transaction, and not yet the end.
    pub is_open: bool,
    /// Whether `body` can take no more lines.
    is_full: bool,
    /// Whether a shorter request could be made of its first rows.
    pub can_shrink: bool,
}

/// Why a frame's lines stop before its end.
pub(super) enum Stop {
    Full,
    Uncarried(Error),
}

impl Request {
    pub fn units(&self) -> usize {
        self.ends.len()
    }

    /// The bytes of all its lines so far.
    pub fn len(&self) -> usize {
        self.earlier_len + self.body.len()
    }

    pub fn clear(&mut self) {
        if !self.body.is_empty() && self.body.capacity() > LARGE.max(16 * self.body.len()) {
            self.body = Vec::new();
        }
        self.clear_chunk();
        self.ends.clear();
        (self.earlier_len, self.rows, self.is_open, self.can_shrink) = (0, 0, false, false);
    }

    /// Drops the chunk that has been sent, to make room for the next.
    pub fn clear_chunk(&mut self) {
        self.earlier_len += self.body.len();
        self.body.clear();
        self.is_full = false;
    }

    /// Takes in the frames that wait, and says whether `body` is now ready to send.
    pub fn gather(
        &mut self,
        session: &mut Session,
        version: IlpVersion,
        pace: &mut Pace,
        now: Instant,
    ) -> Result<bool, Failure> {
        while self.has_room(pace) {
            let Some(frame) = session.peek_frame(now, pace.max_rows) else { break };
            let (leads, is_divisible) =
                (self.ends.is_empty() || self.is_open, frame.is_divisible());
            // A transaction that may outgrow the request has to start one.
            if !leads && (frame.role.defers() || frame.rows() > pace.max_rows) {
                break;
            }
            let max_len =
                if leads && !is_divisible { MAX_BODY_LEN } else { pace.max_body_len(now) };
            let start = self.body.len();
            // To cut a frame means to encode it again, so one that is unlikely to fit waits.
            let likely_len = (start as u64).checked_div(self.rows).unwrap_or(0) * frame.rows();
            if !leads && start as u64 + likely_len > max_len as u64 {
                break;
            }
            let (rows, stop) = write_lines(&frame, version, max_len, &mut self.body);

            match stop {
                None => self.take(session, &frame, rows),
                Some(_) if is_divisible && frame.runs().is_empty() && rows > 0 => {
                    self.take(session, &frame, rows);
                    self.is_full = true;
                    break;
                }
                // Lines come table by table, so those that fit may hold a part of every group.
                Some(Stop::Full) if leads && is_divisible => {
                    self.body.truncate(start);
                    if !session.halve_peeked() {
                        break;
                    }
                }
                Some(Stop::Full) if leads => {
                    if rows > 0 {
                        self.take(session, &frame, rows);
                    }
                    self.is_full = true;
                }
                Some(Stop::Uncarried(error)) if leads => {
                    session.send_peeked(frame.rows());
                    pace.note_bad_row(rows);
                    let cause = Cause::NotCarriedByIlp;
                    return Err(Failure::Refused(Refusal {
                        cause,
                        error,
                        unit: Some(0),
                        place: Place::Row(rows),
                    }));
                }
                // The rows before go first, and this frame then leads the next request.
                Some(_) => {
                    self.body.truncate(start);
                    self.is_full = !leads;
                    break;
                }
            }
        }
        Ok(!self.ends.is_empty() && (!self.is_open || self.is_full))
    }

    /// Blames the row that made `line`, counted from 0, or else the first unit.
    pub fn blame(&self, cause: Cause, error: Error, line: Option<u64>) -> Failure {
        let Some(line) = line else {
            let place = Place::Joined(self.units());
            return Failure::Refused(Refusal { cause, error, unit: Some(0), place });
        };
        let unit = self.ends.partition_point(|&end| end <= line);
        let first_line = unit.checked_sub(1).map_or(0, |before| self.ends[before]);
        Failure::Refused(Refusal {
            cause,
            error,
            unit: Some(unit),
            place: Place::Row(line - first_line),
        })
    }

    fn has_room(&self, pace: &Pace) -> bool {
        let may_join = self.earlier_len == 0 && self.rows < pace.max_rows;
        !self.is_full && (self.is_open || (may_join && self.units() < MAX_UNITS))
    }

    fn take(&mut self, session: &mut Session, frame: &Frame, rows: u64) {
        session.send_peeked(rows);
        self.can_shrink |=
            (self.rows > 0 && !self.is_open && rows > 0) || (frame.is_divisible() && rows > 1);
        self.rows += rows;
        self.ends.pop_if(|_| self.is_open);
        self.ends.push(self.rows);
        self.is_open = session.is_in_transaction();
    }
}

/// Appends lines while `body` stays within `max_len`, which its first line need not. Says how many.
pub(super) fn write_lines(
    frame: &Frame,
    version: IlpVersion,
    max_len: usize,
    body: &mut Vec<u8>,
) -> (u64, Option<Stop>) {
    let (symbols, mut rows) = (frame.epoch().read(), 0);
    for block in frame.blocks() {
        let block = match block {
            Ok(block) => block,
            Err(cause) => return (rows, Some(Stop::Uncarried(peer(cause)))),
        };
        let lines = |version| Lines::new(&block, &*symbols, version);
        let (mut lines, mut newest) = match version {
            IlpVersion::Known(version) => (lines(version), None),
            IlpVersion::Guess => (lines(1), Some(lines(MAX_VERSION))),
        };
        loop {
            let start = body.len();
            let mut written = lines.write_next(body);
            // Both step over each row, and the first that can carry it has written it.
            if let Some(newest) = &mut newest {
                let (end, fallback) = (body.len(), newest.write_next(body));
                if written.is_ok() { body.truncate(end) } else { written = fallback }
            }
            match written {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::Role;
    use crate::session::tests::Rig;

    #[test]
    fn a_frame_is_cut_only_if_it_leads_its_request() {
        const LINE: usize = "t n=0i\n".len();
        let (mut rig, mut pace) = (Rig::new("http::addr=h;"), Pace::default());
        pace.note_too_large(2 * 15 * LINE, rig.now);
        rig.push(&[(Role::Loose, 10), (Role::Loose, 4), (Role::Loose, 10), (Role::Loose, 20)]);
        rig.connect();
        let rows = [(); 4].map(|()| {
            let (mut request, version) = (Request::default(), IlpVersion::Known(MAX_VERSION));
            assert!(request.gather(&mut rig.session, version, &mut pace, rig.now).is_ok());
            assert_eq!(request.len(), request.rows as usize * LINE);
            request.rows
        });
        assert_eq!(rows, [14, 10, 15, 5]);
    }
}
