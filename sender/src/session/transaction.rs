//! A transaction of several frames, followed from its first frame to its end.
//!
//! It may be far larger than memory, so it is a range of positions and a cursor. Only a few frames
//! at the cursor are kept, and the others are read from the queue again when their turn comes.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;

use qwp_protocol::limits::MAX_TABLES;

use super::piece::Piece;
use crate::error::{Error, ErrorKind};
use crate::frame::{Frame, GroupId, Role};
use crate::store::Stored;

/// A transaction up to this size is read from the queue only once.
const MAX_KEPT_BYTES: u64 = 8 << 20;

#[derive(Debug)]
pub(super) struct Transaction {
    /// Those of its frames that are not settled, and their rows and bytes.
    positions: Range<u64>,
    rows: u64,
    bytes: u64,
    tables: BTreeSet<String>,
    /// The positions of the frames that start inside a group, and the newest frame's last group.
    inside_group: BTreeSet<u64>,
    last_group: Option<GroupId>,
    /// Whether more of its frames may come.
    is_open: bool,
    /// Whether any of its frames have been set aside or discarded.
    is_partly_settled: bool,
    /// The frames at the cursor, and the position behind them.
    kept: VecDeque<Piece>,
    kept_bytes: u64,
    kept_until: u64,
}

/// What becomes of rows that will never be sent again.
#[derive(Debug, Clone)]
pub(super) enum Fate {
    DeadLetter { cause: Error, tried: bool },
    Discarded,
    RolledBack,
}

impl Fate {
    /// Whether it is the caller's wish.
    pub fn is_dropped(&self) -> bool {
        matches!(self, Self::Discarded | Self::RolledBack)
    }

    /// For a transaction that has lost a part, of which the rest must not be committed.
    pub fn cut_short() -> Self {
        let cause = Error::new(ErrorKind::Spool, "a crash or damage cut their transaction short");
        Self::DeadLetter { cause, tried: false }
    }
}

impl Transaction {
    /// An open one, whose first frame will be the one at `position`.
    pub fn new(position: u64) -> Self {
        Self {
            positions: position..position,
            rows: 0,
            bytes: 0,
            tables: BTreeSet::new(),
            inside_group: BTreeSet::new(),
            last_group: None,
            is_open: true,
            is_partly_settled: false,
            kept: VecDeque::new(),
            kept_bytes: 0,
            kept_until: position,
        }
    }

    /// Ends the transaction without a commit unless `next` continues it. Returns its new fate, if
    /// that changes from `fate`: an abort overrules a refusal until rows have been set aside.
    pub fn end_unless_continued_by(&mut self, next: &Stored, fate: Option<&Fate>) -> Option<Fate> {
        let role = if let Stored::Frame(frame) = next { Some(frame.role) } else { None };
        self.is_open = role.is_some_and(Role::continues);
        match role {
            Some(Role::Abort) => (!self.is_partly_settled).then_some(Fate::RolledBack),
            _ => (!self.is_open && fate.is_none()).then(Fate::cut_short),
        }
    }

    /// Adds its next frame. With a `weight`, the frame is wanted soon and is kept if there is room.
    pub fn push(&mut self, frame: Frame, weight: Option<u64>) {
        self.rows += frame.rows();
        self.bytes += frame.len() as u64;
        self.is_open = frame.role.defers();
        for (table, _) in frame.tables() {
            if self.tables.len() < MAX_TABLES && !self.tables.contains(table) {
                self.tables.insert(table.to_owned());
            }
        }
        if frame.runs().first().is_some_and(|run| Some(run.group) == self.last_group) {
            self.inside_group.insert(self.positions.end);
        }
        self.last_group = frame.runs().last().map(|run| run.group);
        if self.kept.is_empty() {
            self.kept_bytes = 0;
        }
        let has_room = self.kept_until == self.positions.end && self.kept_bytes < MAX_KEPT_BYTES;
        if let Some(weight) = weight.filter(|_| has_room) {
            self.kept_bytes += weight;
            self.restore(frame);
        }
        self.positions.end += 1;
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn is_partly_settled(&self) -> bool {
        self.is_partly_settled
    }

    /// The position of its first frame that is not settled.
    pub fn start(&self) -> u64 {
        self.positions.start
    }

    /// The positions of its frames that are not settled.
    pub fn positions(&self) -> Range<u64> {
        self.positions.clone()
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn tables(&self) -> impl Iterator<Item = &str> {
        self.tables.iter().map(String::as_str)
    }

    /// Whether the cursor has passed all the frames that have come so far.
    pub fn is_caught_up(&self) -> bool {
        self.kept.is_empty() && self.kept_until == self.positions.end
    }

    /// The position to read again and [`Self::restore`], before the cursor can go on.
    pub fn missing(&self) -> Option<u64> {
        (self.kept.is_empty() && !self.is_caught_up()).then_some(self.kept_until)
    }

    /// Like [`Self::missing`], before [`Self::next_letter`].
    pub fn missing_for_letter(&self) -> Option<u64> {
        self.missing().or(self.inside_group.get(&self.kept_until).copied())
    }

    /// Gives up on the rest of a group, which is lost from the first frame that is not kept. Says
    /// whether any frames are kept, which are then to be set aside first.
    pub fn end_letter(&mut self) -> bool {
        self.inside_group.remove(&self.kept_until);
        !self.kept.is_empty()
    }

    /// The rows of its next dead letter, and how many frames they are. The frames of a group are
    /// joined, so that whoever sends the letter again sends all of the group.
    pub fn next_letter(&mut self) -> Option<(Frame, u64)> {
        let first = self.kept.front()?.frame.clone();
        let later = self.start() + 1..self.kept_until;
        let count = 1 + later.take_while(|it| self.inside_group.contains(it)).count();
        if count > 1 {
            match Frame::join_detached(self.kept.range(..count).map(|piece| &piece.frame)) {
                Some(joined) => return Some((joined, count as u64)),
                None => self.inside_group = self.inside_group.split_off(&self.kept_until),
            }
        }
        Some((first, 1))
    }

    pub fn restore(&mut self, frame: Frame) {
        self.kept.push_back(Piece::new(frame));
        self.kept_until += 1;
    }

    /// What is at the cursor.
    pub fn peek(&mut self) -> Option<&mut Piece> {
        self.kept.front_mut()
    }

    pub fn advance(&mut self) -> Option<Piece> {
        self.kept.pop_front()
    }

    /// Cuts the frame at the cursor behind its first `rows` rows, and says whether it could.
    pub fn cut(&mut self, rows: u64) -> bool {
        let Some((front, back)) = self.peek().and_then(|it| it.cut(rows)) else {
            return false;
        };
        self.kept[0] = back;
        self.kept.push_front(front);
        true
    }

    /// Puts the cursor back to the start.
    pub fn rewind(&mut self) {
        self.kept = VecDeque::new();
        self.kept_until = self.positions.start;
    }

    /// Drops up to `positions` frames from the start, which hold `rows` rows. Returns how many of
    /// those rows were this transaction's, since damage may reach past its end.
    pub fn settle(&mut self, positions: u64, rows: u64) -> u64 {
        let start = self.start().saturating_add(positions).min(self.positions.end);
        let rows = if start == self.positions.end { self.rows } else { rows.min(self.rows) };
        self.kept.drain(..self.kept.len().min((start - self.start()) as usize));
        self.kept_until = self.kept_until.max(start);
        self.positions.start = start;
        self.is_partly_settled = true;
        self.rows -= rows;
        rows
    }
}
