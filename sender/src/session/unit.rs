//! Rows that are confirmed or refused as one.

use std::time::Instant;

use qwp_protocol::Status;

use super::piece::Piece;
use super::transaction::{Fate, Transaction};
use crate::error::Error;
use crate::frame::{Bundle, Frame, Pack, Role};
use crate::store::Extent;
use crate::store::Stored;

/// Each step costs a connection, which is worth about this many commits.
const NARROWING: u16 = 32;

/// A queued frame, a piece of one, a whole transaction, or a bundle of small frames.
#[derive(Debug)]
pub(super) struct Unit {
    pub key: UnitKey,
    content: Content,
    /// What the link has yet to take of a frame that goes as a deferred run, last part first.
    parts: Vec<Piece>,
    /// The memory that its frames take when all are loaded.
    pub weight: u64,
    /// Its rows that were given to a link, and its bytes that a socket took.
    rows_sent: HighWater,
    bytes_written: HighWater,
    /// Its bytes that the link has and the socket has not.
    bytes_unwritten: u64,
    /// Nothing may follow it on the link until it is settled, since a refusal is likely.
    pub is_barrier: bool,
    join_limit: u16,
    pub suspicion: Suspicion,
    /// Set once it is never to be sent again.
    pub fate: Option<Fate>,
}

/// Where a unit starts in the queue. No two units have the same key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct UnitKey {
    pub position: u64,
    /// The rows of that frame that come before it.
    pub offset: u64,
}

impl UnitKey {
    /// The key of what lies `rows` rows further on in the same frame.
    pub fn plus(self, rows: u64) -> Self {
        Self { offset: self.offset + rows, ..self }
    }
}

#[derive(Debug)]
enum Content {
    Frame(Piece),
    Transaction(Box<Transaction>),
    Bundle(Box<Tied>),
}

/// A bundle is a unit only while all goes well. At the first doubt or failure it is
/// [untied](Unit::untie), so nothing is ever refused, parked or cut but a frame.
#[derive(Debug)]
struct Tied {
    members: Pack,
    rows: u64,
    /// Until the link has it.
    merged: Option<Piece>,
}

/// What the quarantine knows of a unit.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Suspicion {
    /// How often it has failed for a cause that may pass, and since when.
    pub failures: Option<(u32, Instant)>,
    /// Whether it has used up its retries.
    pub is_spent: bool,
    pub check: Check,
    /// How often it has been refused although it had passed.
    pub misses: u8,
    /// Whether `discard` is to drop it, once it alone is refused for want of a permission.
    pub is_unwanted: bool,
}

/// What the server has said of a unit's rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub(super) enum Check {
    #[default]
    Unchecked,
    /// It has refused one of them, or of the unit that they were cut from, and not said which.
    Refused,
    /// It has refused them for a cause that may be its own, so they wait for a trial.
    Accused,
    /// It has taken each of them, without a commit.
    Passed,
}

/// A count on this connection, and the highest on any. What lies below that is a replay.
#[derive(Debug, Clone, Copy, Default)]
struct HighWater {
    now: u64,
    most: u64,
}

impl HighWater {
    /// Returns how much of `count` is new.
    fn add(&mut self, count: u64) -> u64 {
        self.now += count;
        let new = self.now.saturating_sub(self.most);
        self.most += new;
        new
    }

    /// Keeps the first `count`, and returns the rest.
    fn split_off(&mut self, count: u64) -> Self {
        let rest = Self { now: 0, most: self.most.saturating_sub(count) };
        self.most -= rest.most;
        rest
    }
}

/// A frame that has just been given to the link.
pub(super) struct Sent {
    pub size: u64,
    pub rows_replayed: u64,
    pub bytes_replayed: u64,
}

impl Unit {
    /// The unit that starts with the frame at `position`. Unless it `is_next`, the first frame of
    /// a longer transaction is dropped, to be read again later.
    pub fn new(position: u64, frame: Frame, weight: u64, is_next: bool) -> Self {
        let fate = frame.role.continues().then(Fate::cut_short);
        let content = match frame.role.defers() || frame.role.continues() {
            true => {
                let mut transaction = Box::new(Transaction::new(position));
                transaction.push(frame, is_next.then_some(weight));
                Content::Transaction(transaction)
            }
            false => Content::Frame(Piece::new(frame)),
        };
        Self { fate, ..Self::of(position, content, weight) }
    }

    pub fn of_bundle(position: u64, Bundle { members, merged, .. }: Bundle, weight: u64) -> Self {
        let (rows, size) = (merged.rows(), members.body_len() as u64);
        let merged = Some(Piece { size, ..Piece::new(merged) });
        Self::of(position, Content::Bundle(Tied { members, rows, merged }.into()), weight)
    }

    fn of(position: u64, content: Content, weight: u64) -> Self {
        Self {
            key: UnitKey { position, offset: 0 },
            content,
            parts: Vec::new(),
            weight,
            rows_sent: HighWater::default(),
            bytes_written: HighWater::default(),
            bytes_unwritten: 0,
            is_barrier: false,
            join_limit: NARROWING.pow(3),
            suspicion: Suspicion::default(),
            fate: None,
        }
    }

    pub fn is_bundle(&self) -> bool {
        matches!(self.content, Content::Bundle(_))
    }

    /// How many units [`Self::untie`] makes of it.
    pub fn untied_len(&self) -> usize {
        if let Content::Bundle(bundle) = &self.content { bundle.members.len() } else { 1 }
    }

    /// A unit for each member of a bundle that is not in flight, or else just itself.
    pub fn untie(self) -> Vec<Self> {
        let Content::Bundle(bundle) = &self.content else { return vec![self] };
        let Self { mut weight, mut rows_sent, mut bytes_written, join_limit, .. } = self;
        let members = bundle.members.frames().enumerate().map(|(index, frame)| {
            let share = weight / (bundle.members.len() - index) as u64;
            weight -= share;
            let unit = Self::new(self.key.position + index as u64, frame, share, true);
            let mut unit = Self { rows_sent, bytes_written, join_limit, ..unit };
            rows_sent = unit.rows_sent.split_off(unit.rows());
            bytes_written = unit.bytes_written.split_off(unit.bytes());
            unit
        });
        members.collect()
    }

    pub fn rows(&self) -> u64 {
        match &self.content {
            Content::Frame(piece) => piece.frame.rows(),
            Content::Transaction(transaction) => transaction.rows(),
            Content::Bundle(bundle) => bundle.rows,
        }
    }

    /// The memory that its frames take while it is parked. A transaction's are read again later.
    pub fn weight_at_rest(&self) -> u64 {
        if self.transaction().is_some() { 0 } else { self.weight }
    }

    pub fn bytes(&self) -> u64 {
        match &self.content {
            Content::Frame(piece) => piece.frame.len() as u64,
            Content::Transaction(transaction) => transaction.bytes(),
            Content::Bundle(bundle) => bundle.members.body_len() as u64,
        }
    }

    /// Its rows that are not settled.
    pub fn extent(&self) -> Extent {
        match &self.content {
            Content::Frame(piece) => {
                Extent::Piece { position: self.key.position, frame: piece.frame.clone() }
            }
            Content::Transaction(transaction) => Extent::Frames(transaction.positions()),
            Content::Bundle(bundle) => {
                Extent::Frames(self.key.position..self.key.position + bundle.members.len() as u64)
            }
        }
    }

    /// Its tables, of which some may come twice. A bundle is never asked.
    pub fn tables(&self) -> impl Iterator<Item = &str> {
        let (frame, transaction) = match &self.content {
            Content::Frame(piece) => (Some(piece.frame.tables()), None),
            Content::Transaction(transaction) => (None, Some(transaction.tables())),
            Content::Bundle(_) => (None, None),
        };
        let of_frame = frame.into_iter().flatten().map(|(table, _)| table);
        of_frame.chain(transaction.into_iter().flatten())
    }

    pub fn has_several_tables(&self) -> bool {
        self.tables().any(|table| Some(table) != self.tables().next())
    }

    /// Adds the table at fault to an error: its only one, or else the one that the server names.
    pub fn name_table_in(&self, error: Error) -> Error {
        let table = if error.table().is_some() {
            None
        } else if !self.has_several_tables() {
            self.tables().next()
        } else if error.status() == Some(Status::SECURITY_ERROR) {
            // The server may name the wrong one there.
            None
        } else {
            self.tables().find(|table| names_table(error.message(), table))
        };
        table.into_iter().fold(error, Error::in_table)
    }

    /// Whether it is one row, one group or one transaction.
    pub fn is_single(&self) -> bool {
        self.divisible().is_none() || self.rows() <= 1
    }

    /// Its rows, if it may be split: it is neither a transaction nor one group.
    pub fn divisible(&self) -> Option<&Piece> {
        self.loose().filter(|piece| piece.frame.is_divisible())
    }

    /// Its rows, if they are one frame outside any transaction.
    pub fn loose(&self) -> Option<&Piece> {
        match &self.content {
            Content::Frame(piece) if piece.frame.role == Role::Loose => Some(piece),
            _ => None,
        }
    }

    /// Its transaction, unless that is a single frame.
    pub fn transaction(&self) -> Option<&Transaction> {
        match &self.content {
            Content::Frame(_) | Content::Bundle(_) => None,
            Content::Transaction(transaction) => Some(transaction),
        }
    }

    pub fn transaction_mut(&mut self) -> Option<&mut Transaction> {
        match &mut self.content {
            Content::Frame(_) | Content::Bundle(_) => None,
            Content::Transaction(transaction) => Some(transaction),
        }
    }

    /// See [`Transaction::end_unless_continued_by`].
    pub fn end_unless_continued_by(&mut self, next: &Stored) -> Option<Fate> {
        let Content::Transaction(transaction) = &mut self.content else { return None };
        transaction.end_unless_continued_by(next, self.fate.as_ref())
    }

    pub fn is_open(&self) -> bool {
        self.transaction().is_some_and(Transaction::is_open)
    }

    /// For a unit in flight: whether the link has its commit, so that the server will answer.
    pub fn awaits_ack(&self) -> bool {
        self.fate.is_none()
            && self.parts.is_empty()
            && self.transaction().is_none_or(|it| !it.is_open() && it.is_caught_up())
    }

    /// Whether any of its rows have been given to a link.
    pub fn was_sent(&self) -> bool {
        self.rows_sent.most > 0
    }

    /// How many units its message may have. Only whole frames outside any transaction, and under no
    /// suspicion, share one.
    pub fn most_joined(&self) -> usize {
        let is_loose = self.loose().is_some() || self.is_bundle();
        let is_whole = is_loose && self.parts.is_empty() && self.rows() > 0;
        let is_clear = matches!(self.suspicion.check, Check::Unchecked | Check::Passed);
        if is_whole && is_clear && !self.is_barrier { self.join_limit.into() } else { 1 }
    }

    /// It has failed in a message of at most `frames` frames. The next is to have far fewer, so that
    /// after three failures it goes alone, and a fourth can only be its own.
    pub fn join_fewer_than(&mut self, frames: usize) {
        self.join_limit = (frames.min(self.join_limit.into()) as u16 / NARROWING).max(1);
    }

    /// Its next frame, if that is in memory.
    pub fn peek(&mut self) -> Option<&mut Piece> {
        match &mut self.content {
            Content::Frame(piece) => Some(self.parts.last_mut().unwrap_or(piece)),
            Content::Transaction(transaction) => transaction.peek(),
            Content::Bundle(bundle) => bundle.merged.as_mut(),
        }
    }

    /// Whether it has been found to fit its tables in `round`. The frames of a longer transaction
    /// are judged only as they leave.
    pub fn is_judged(&self, round: u64) -> bool {
        match &self.content {
            Content::Frame(piece) => piece.judged_in == round,
            Content::Transaction(_) | Content::Bundle(_) => true,
        }
    }

    /// Cuts the next frame behind its first `rows` rows, and says whether it could. Both halves
    /// stay in this unit, and the server commits neither without the other.
    pub fn cut(&mut self, rows: u64) -> bool {
        let piece = match &mut self.content {
            Content::Frame(piece) => self.parts.last().unwrap_or(piece),
            Content::Transaction(transaction) => return transaction.cut(rows),
            Content::Bundle(_) => return false,
        };
        let Some((front, back)) = piece.cut(rows) else { return false };
        self.parts.pop();
        self.parts.extend([back, front]);
        true
    }

    /// The rows of its next dead letter, if they are in memory, and how many frames they are.
    pub fn next_letter(&mut self) -> Option<(Frame, u64)> {
        match &mut self.content {
            Content::Frame(piece) => Some((piece.frame.clone(), 1)),
            Content::Transaction(transaction) => transaction.next_letter(),
            Content::Bundle(_) => None,
        }
    }

    /// Keeps `front`, and returns a unit for `back` that inherits all that is known of this one.
    pub fn split_off(&mut self, (front, back): (Piece, Piece)) -> Self {
        let weight = self.weight * back.frame.rows() / self.rows().max(1);
        let back = Self {
            key: self.key.plus(front.frame.rows()),
            content: Content::Frame(back),
            parts: Vec::new(),
            weight,
            rows_sent: self.rows_sent.split_off(front.frame.rows()),
            bytes_written: self.bytes_written.split_off(front.size),
            fate: None,
            ..*self
        };
        self.weight -= weight;
        self.content = Content::Frame(front);
        back
    }

    /// Notes that the link has taken its next frame.
    pub fn send(&mut self) -> Option<Sent> {
        let measure = |it: &Piece| (it.frame.rows(), it.frame.len() as u64, it.size);
        let (rows, bytes, size) = match &mut self.content {
            Content::Frame(piece) => measure(self.parts.pop().as_ref().unwrap_or(piece)),
            Content::Transaction(transaction) => measure(&transaction.advance()?),
            Content::Bundle(bundle) => measure(&bundle.merged.take()?),
        };
        self.bytes_unwritten += size;
        let rows_replayed = rows - self.rows_sent.add(rows);
        let bytes_replayed = if rows_replayed > 0 { bytes * rows_replayed / rows } else { 0 };
        Some(Sent { size, rows_replayed, bytes_replayed })
    }

    pub fn bytes_unwritten(&self) -> u64 {
        self.bytes_unwritten
    }

    /// Notes that the socket has taken `bytes` more, and returns how many of them are no replay.
    pub fn note_written(&mut self, bytes: u64) -> u64 {
        self.bytes_unwritten -= bytes;
        self.bytes_written.add(bytes)
    }

    /// Readies it to be read again from its start.
    pub fn rewind(&mut self) {
        (self.rows_sent.now, self.bytes_written.now, self.bytes_unwritten) = (0, 0, 0);
        self.parts.clear();
        self.transaction_mut().into_iter().for_each(Transaction::rewind);
    }

    /// Drops up to `positions` frames with `rows` rows from its start. Returns the rows dropped.
    pub fn settle(&mut self, positions: u64, rows: u64) -> u64 {
        let Content::Transaction(transaction) = &mut self.content else { return self.rows() };
        let rows = transaction.settle(positions, rows);
        self.key.position = transaction.start();
        self.rows_sent = self.rows_sent.split_off(rows);
        rows
    }
}

/// Whether a refusal has `table` in one of the forms that servers use.
fn names_table(message: &str, table: &str) -> bool {
    let forms =
        [("table: ", ','), ("table: ", ';'), ("table=", ','), ("table=", ']'), ("table \"", '"')];
    forms.into_iter().any(|(before, after)| message.contains(&format!("{before}{table}{after}")))
}
