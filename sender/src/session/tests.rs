//! Scripted cases, for what the simulation reaches too rarely or cannot count.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use qwp_protocol::{Block, Column, ColumnType, Kind, Status};

use super::{Answer, Cause, Connection, Failure, LookUpEnd, Outbox, ProbeEnd, Refusal, Session};
use crate::config::{Builder, SchemaMode, Settings};
use crate::error::{Error, ErrorKind};
use crate::frame::{Bundle, Epoch, Frame, FrameBuilder, GroupId, Packer, Role, Run};
use crate::schema::Shape;
use crate::status::{DeadLetter, Event, State};
use crate::store::Extent;
use crate::store::Stored;
use Role::{Abort, First, Last, Loose, Middle, Whole};

const TRANSACTIONS: &str = "ws::addr=h;transaction=on;";
const STALLS_AT_ONCE: &str =
    "ws::addr=h;max_frame_rejections=1;poison_min_escalation_window_millis=0;";

#[derive(Default)]
struct Queue {
    /// By position. `None` is a frame that the disk has lost, with ten rows.
    frames: Vec<Option<Frame>>,
    /// A position that the system refuses to read.
    unreadable: Option<u64>,
    /// The positions that are packed together.
    bundle: Option<Range<u64>>,
    are_dead_letters_full: bool,
    /// The rows of each dead letter.
    letters: Vec<u64>,
    rows_lost: u64,
}

impl Outbox for Rc<RefCell<Queue>> {
    fn fetch(&mut self, position: u64) -> Result<Option<Stored>, Error> {
        if self.borrow().unreadable == Some(position) {
            return Err(Error::new(ErrorKind::Spool, "out of descriptors"));
        }
        let lost = || Stored::Lost { positions: 1, rows: 10, reason: "damage".into() };
        let frame = self.borrow().frames.get(position as usize).cloned();
        Ok(frame.map(|frame| frame.map_or_else(lost, Stored::Frame)))
    }

    fn fetch_bundle(&mut self, position: u64) -> Option<Bundle> {
        let queue = self.borrow();
        let members = queue.bundle.clone().filter(|members| members.start == position)?;
        let mut packer = Packer::default();
        members.for_each(|at| packer.push(queue.frames[at as usize].as_ref().unwrap(), 0));
        FrameBuilder::default().bundle(packer.finish()?)
    }

    fn keep(&mut self, _: u64, letter: DeadLetter) -> Result<(), Error> {
        if self.borrow().are_dead_letters_full {
            return Err(Error::new(ErrorKind::Spool, "full"));
        }
        self.borrow_mut().letters.push(letter.row_count());
        Ok(())
    }

    fn lose(&mut self, _: Extent, cause: Error) {
        self.borrow_mut().rows_lost += cause.rows().unwrap();
    }

    fn report(&mut self, _: Event) {}
}

/// A session with dead letters, and its queue.
pub(crate) struct Rig {
    pub settings: Settings,
    pub session: Session,
    pub now: Instant,
    queue: Rc<RefCell<Queue>>,
}

impl Rig {
    pub fn new(conf: &str) -> Self {
        Self::with_mode(conf, SchemaMode::Off)
    }

    fn with_mode(conf: &str, mode: SchemaMode) -> Self {
        let mut settings =
            Builder::from_conf(conf).unwrap().on_dead_letter(drop).settings().unwrap();
        settings.schema.mode = mode;
        let (queue, now) = (Rc::<RefCell<Queue>>::default(), Instant::now());
        let session =
            Session::new(&settings, Default::default(), Box::new(queue.clone()), 0, 1, now);
        Self { settings, session, now, queue }
    }

    /// Queues frames, each with its role and its number of rows.
    pub fn push(&mut self, frames: &[(Role, usize)]) {
        self.push_to(&["t"], frames);
    }

    /// Likewise, with that number in each of `tables`.
    fn push_to(&mut self, tables: &[&str], frames: &[(Role, usize)]) {
        for &(role, rows) in frames {
            let column = Column {
                name: "n",
                kind: Kind::of(ColumnType::Long),
                nulls: Default::default(),
                count: rows,
                values: vec![0; 8 * rows].into(),
                ends: Default::default(),
                dictionary: None,
            };
            let mut builder = FrameBuilder::new(false, 0);
            for table in tables.iter().filter(|_| rows > 0) {
                builder.push(&Block { table, rows, columns: vec![column.clone()] });
            }
            let mut frame = builder.finish(&Epoch::default(), 0);
            frame.role = role;
            self.queue.borrow_mut().frames.push(Some(frame));
        }
    }

    pub fn connect(&mut self) {
        assert_eq!(self.session.poll_connect(self.now), Some(0));
        let connection = Connection {
            cap: 4096,
            commit_rows: u64::MAX,
            survives_refusal: false,
            takes_open_transactions: true,
            takes_bundles: true,
        };
        self.session.handle_connected(connection, self.now);
    }

    /// The row counts of the frames that the session now gives.
    fn send(&mut self) -> Vec<u64> {
        std::iter::from_fn(|| self.session.poll_frame(self.now)).map(|it| it.rows()).collect()
    }

    fn refuse(&mut self, status: Status, unit: usize) {
        let error = Error::new(ErrorKind::Connection, "no");
        let refusal = Refusal {
            cause: Cause::Server(status),
            error,
            unit: Some(unit),
            place: if self.session.is_http { super::Place::Joined(1) } else { super::Place::Unit },
        };
        self.session.handle_failure(Failure::Refused(refusal), self.now);
    }

    /// Refuses the oldest unit in flight for a cause that may pass, and connects again.
    fn fail(&mut self) {
        self.refuse(Status::INTERNAL_ERROR, 0);
        self.now = self.session.poll_deadline(self.now).unwrap();
        self.connect();
    }

    /// Has the next probe pass `passed` frames and refuse the next, for a cause that may pass. Says
    /// whether it had a control.
    fn probe(&mut self, passed: usize) -> bool {
        self.send();
        let probe = self.session.poll_probe(self.now).unwrap();
        let end = ProbeEnd::Refused(Cause::Server(Status::INTERNAL_ERROR), Error::closed());
        self.session.handle_answer(Answer { passed, end, bytes_sent: 0 }, self.now);
        probe.control.is_some()
    }

    fn break_connection(&mut self) {
        self.session.handle_failure(Failure::Broken(Error::closed()), self.now);
        self.now = self.session.poll_deadline(self.now).unwrap();
    }

    /// The mark, and the rows that are acked, set aside and discarded.
    fn accounts(&self) -> [u64; 4] {
        let (mark, stats) = (self.session.progress().mark, self.session.progress().stats);
        assert_eq!(stats.rows_set_aside, self.queue.borrow().rows_lost);
        [mark, stats.rows_acked, stats.rows_set_aside, stats.rows_discarded]
    }

    fn state(&self) -> State {
        self.session.progress().stats.state
    }
}

#[test]
fn a_request_that_is_refused_as_a_whole_costs_no_row_until_that_has_failed_alone() {
    let mut rig = Rig::new("http::addr=h;on_internal_error=dead_letter;");
    rig.connect();
    rig.push(&[(Loose, 1), (Loose, 1)]);
    assert_eq!(rig.send(), [1, 1]);
    rig.refuse(Status::INTERNAL_ERROR, 0);
    rig.connect();
    assert_eq!((rig.send(), rig.accounts()), (vec![1], [0; 4]));
    rig.refuse(Status::INTERNAL_ERROR, 0);
    assert_eq!(rig.accounts(), [1, 0, 1, 0]);
}

#[test]
fn a_row_is_convicted_only_right_behind_a_control_of_its_table_and_other_tables_go_on() {
    let mut rig = Rig::new(STALLS_AT_ONCE);
    rig.connect();
    rig.push(&[(Loose, 1)]);
    rig.send();
    rig.fail();
    rig.push_to(&["other"], &[(Loose, 2)]);
    assert_eq!(rig.send(), [2]);
    rig.session.handle_confirmed(1, rig.now);
    assert!(!rig.probe(0), "a row of another table is no control");
    assert_eq!((rig.state(), rig.accounts()), (State::Stalled, [0, 2, 0, 0]));

    rig.push(&[(Loose, 3)]);
    for (passed, accounts) in [(0, [0, 2, 0, 0]), (1, [2, 2, 1, 0])] {
        assert!(rig.send().is_empty() && rig.session.poll_probe(rig.now).is_none());
        rig.now += 2 * rig.settings.retry.max_backoff;
        assert!(!rig.probe(0) && rig.probe(passed));
        // A server that fails at random does that much by chance.
        for _ in 0..7 * passed {
            assert_eq!(rig.accounts(), [0, 2, 0, 0]);
            assert!(rig.probe(passed));
        }
        rig.session.peek_frame(rig.now, u64::MAX);
        assert_eq!(rig.accounts(), accounts);
    }
    assert_eq!((rig.send(), rig.state()), (vec![3], State::Connected));
}

#[test]
fn an_open_transaction_does_not_overtake_rows_in_the_quarantine() {
    let mut rig = Rig::new(TRANSACTIONS);
    rig.connect();
    rig.push(&[(Loose, 2)]);
    rig.send();
    rig.refuse(Status::SCHEMA_MISMATCH, 0);
    rig.connect();
    // Its later frames may have rows of their table.
    rig.push_to(&["other"], &[(First, 1)]);
    assert!(rig.send().is_empty());
}

#[test]
fn an_abort_waits_for_earlier_acks_and_then_takes_a_new_connection() {
    let mut rig = Rig::new(TRANSACTIONS);
    rig.connect();
    rig.push(&[(Whole, 1), (First, 2), (Middle, 3)]);
    assert_eq!(rig.send(), [1, 2, 3]);
    rig.push(&[(Abort, 0), (Whole, 4)]);
    assert!(rig.send().is_empty() && rig.session.is_connected());
    rig.session.handle_confirmed(1, rig.now);
    assert!(rig.send().is_empty() && !rig.session.is_connected());
    assert_eq!(rig.accounts(), [4, 1, 0, 5]);
    rig.connect();
    assert_eq!(rig.send(), [4]);
}

#[test]
fn a_transaction_that_was_aborted_before_a_restart_is_never_sent() {
    // The next owner of a spool need not use transactions itself.
    let mut rig = Rig::new("ws::addr=h;");
    rig.push(&[(First, 1), (Last, 2), (First, 3), (Middle, 4), (Abort, 0), (Whole, 5)]);
    rig.connect();
    assert_eq!(rig.send(), [1, 2, 5]);
    rig.session.handle_confirmed(2, rig.now);
    assert_eq!((rig.accounts(), rig.state()), ([6, 8, 0, 7], State::Connected));
}

#[test]
fn an_abort_needs_no_connection() {
    let mut rig = Rig::new(TRANSACTIONS);
    rig.push(&[(First, 1), (Abort, 0), (Whole, 2), (First, 3), (Middle, 4), (Abort, 0)]);
    rig.session.poll_connect(rig.now);
    assert_eq!(rig.accounts(), [2, 0, 0, 8]);
}

#[test]
fn an_abort_ends_the_halt_that_its_transaction_caused() {
    let mut rig = Rig::new(&format!("{TRANSACTIONS}on_schema_error=terminal;"));
    rig.connect();
    rig.push(&[(First, 2)]);
    rig.send();
    rig.refuse(Status::SCHEMA_MISMATCH, 0);
    assert_eq!(rig.state(), State::Halted);
    rig.push(&[(Middle, 3), (Abort, 0)]);
    rig.connect();
    assert_eq!(rig.accounts(), [3, 0, 0, 5]);
}

#[test]
fn an_abort_leaves_rows_that_are_set_aside_where_they_are() {
    let mut rig = Rig::new(TRANSACTIONS);
    rig.connect();
    rig.push(&[(First, 2)]);
    rig.send();
    rig.refuse(Status::SCHEMA_MISMATCH, 0);
    rig.push(&[(Middle, 3), (Abort, 0)]);
    rig.connect();
    assert_eq!(rig.accounts(), [3, 0, 5, 0]);
}

#[test]
fn a_refusal_that_comes_after_the_abort_sets_nothing_aside() {
    for has_read_the_abort in [true, false] {
        let mut rig = Rig::new(TRANSACTIONS);
        rig.connect();
        rig.push(&[(Whole, 1), (First, 2)]);
        rig.send();
        rig.push(&[(Middle, 3), (Abort, 0)]);
        if has_read_the_abort {
            rig.send();
        }
        rig.session.handle_confirmed(1, rig.now);
        rig.refuse(Status::SCHEMA_MISMATCH, 0);
        assert_eq!(rig.accounts(), [4, 1, 0, 5]);
    }
}

#[test]
fn damage_that_only_a_replay_meets_sets_the_whole_transaction_aside() {
    let mut rig = Rig::new(TRANSACTIONS);
    rig.connect();
    rig.push(&[(First, 1), (Middle, 10), (Last, 2), (Whole, 3)]);
    rig.send();
    rig.break_connection();
    rig.queue.borrow_mut().frames[1] = None;
    rig.connect();
    assert_eq!((rig.send(), rig.accounts()), (vec![1], [3, 0, 13, 0]));
    rig.connect();
    assert_eq!(rig.send(), [3]);
}

#[test]
fn a_read_fault_does_not_divide_the_dead_letter_of_a_group() {
    let mut rig = Rig::new("ws::addr=h;");
    rig.connect();
    rig.push(&[(First, 2), (Last, 3)]);
    for frame in rig.queue.borrow_mut().frames.iter_mut().flatten() {
        let run = Run { group: GroupId(1), row: 0, rows: frame.rows() as u32 };
        *frame = frame.clone().with_runs([run].into());
    }
    // The first frame leaves before the session has seen the second.
    let last = rig.queue.borrow_mut().frames.pop().unwrap();
    assert_eq!(rig.send(), [2]);
    rig.queue.borrow_mut().frames.push(last);
    rig.queue.borrow_mut().unreadable = Some(1);
    rig.refuse(Status::SCHEMA_MISMATCH, 0);
    rig.connect();
    assert!(rig.send().is_empty());
    rig.now = rig.session.poll_deadline(rig.now).unwrap();
    rig.queue.borrow_mut().unreadable = None;
    assert!(rig.send().is_empty());
    assert_eq!(rig.queue.borrow().letters, [5]);
}

#[test]
fn a_halt_at_the_dead_letters_waits_for_the_acks_that_are_owed() {
    let mut rig = Rig::new("ws::addr=h;");
    rig.connect();
    rig.queue.borrow_mut().are_dead_letters_full = true;
    rig.push(&[(Loose, 1), (Loose, 2), (Last, 3), (Loose, 4)]);
    assert_eq!((rig.send(), rig.state()), (vec![1, 2], State::Connected));
    rig.session.handle_confirmed(2, rig.now);
    assert_eq!((rig.send(), rig.state()), (vec![], State::Halted));

    rig.queue.borrow_mut().are_dead_letters_full = false;
    rig.session.resume(rig.now);
    rig.connect();
    assert_eq!((rig.send(), rig.accounts()), (vec![4], [3, 3, 3, 0]));
}

#[test]
fn first_sent_bytes_follow_the_socket_and_leave_out_replays() {
    let mut rig = Rig::new(TRANSACTIONS);
    rig.push(&[(First, 100), (Last, 100)]);
    let len = rig.queue.borrow().frames[0].as_ref().unwrap().len() as u64;
    // Each connection takes so many quarters of the transaction, and then breaks.
    for (quarters, expected) in
        [(0, 0), (1, len / 2), (1, len / 2), (2, len), (4, 2 * len), (4, 2 * len)]
    {
        rig.connect();
        assert_eq!(rig.send(), [100, 100]);
        rig.session.handle_written(quarters, 4 - quarters);
        assert_eq!(rig.session.progress().first_sent_bytes, expected);
        rig.break_connection();
    }
}

#[test]
fn a_refusal_behind_a_bundle_is_held_against_its_own_frame() {
    let mut rig = Rig::new("ws::addr=h;");
    rig.push(&[(Loose, 2), (Loose, 3), (Loose, 4), (Loose, 1)]);
    rig.queue.borrow_mut().bundle = Some(0..3);
    rig.connect();
    assert_eq!(rig.send(), [9, 1]);
    rig.refuse(Status::SCHEMA_MISMATCH, 1);
    rig.connect();
    assert_eq!(rig.queue.borrow().letters, [1]);
    assert_eq!(rig.send(), [2, 3, 4]);
    assert_eq!(rig.session.progress().stats.rows_replayed, 9);
}

#[test]
fn flushes_behind_the_first_look_up_are_not_parked_one_by_one() {
    let mut rig = Rig::with_mode("ws::addr=h;", SchemaMode::Auto);
    rig.push(&[(Loose, 1), (Loose, 2), (Loose, 3), (Loose, 4)]);
    rig.queue.borrow_mut().bundle = Some(1..4);
    rig.connect();
    assert_eq!(rig.send(), [0; 0]);
    let look_up = rig.session.poll_look_up(rig.now).unwrap();
    rig.now += Duration::from_millis(10);
    assert_eq!(rig.send(), [0; 0]);
    rig.session.handle_look_up(look_up, LookUpEnd::Found(Shape::of_new_table()), rig.now);
    assert!(rig.session.poll_look_up(rig.now).is_none());
    let sent = [rig.send(), rig.send()].concat();
    assert_eq!(sent, [1, 9]);
}
