//! The rows that the session has taken from the queue and not yet settled.

use std::collections::VecDeque;
use std::ops::Range;

use super::piece::Piece;
use super::transaction::Fate;
use super::unit::{Sent, Unit, UnitKey};
use crate::error::Error;
use crate::frame::{Bundle, Epoch, Frame, Role};
use crate::store::Extent;
use crate::store::Stored;

/// Enough to fill a long, fast link, and a bound on what a spool's backlog takes in memory.
pub(super) const MAX_BYTES_IN_FLIGHT: u64 = 16 << 20;
/// Once the frames that have rows parked come to this, all tables wait for the quarantine.
const MAX_BYTES_PARKED: u64 = 64 << 20;
/// A unit, the spare capacity beside it, and the epoch that a spooled frame has to itself.
const UNIT_OVERHEAD: u64 = 2 * size_of::<Unit>() as u64 + 256;

/// Each unit is waiting, parked, in flight or rejected. The last in flight may be a transaction of
/// which the link has only the start.
#[derive(Debug, Default)]
pub(super) struct Window {
    /// The next position to take from the queue.
    next: u64,
    /// To be sent, in this order.
    pub waiting: VecDeque<Unit>,
    /// Kept back by the quarantine, in the order of their keys.
    pub parked: VecDeque<Unit>,
    /// Given to the link on this connection.
    in_flight: VecDeque<Unit>,
    /// To be set aside or discarded. An open transaction stays here, so that its later frames
    /// share its fate.
    pub rejected: Vec<Unit>,
    /// Each position at which units start, with how many do.
    starts: Starts,
    weight: u64,
    weight_in_flight: u64,
    weight_parked: u64,
    /// That of the last frame taken. The frames that share an epoch pay for it once.
    epoch: Option<Epoch>,
    /// The bytes in flight that the socket has yet to take, and the first unit that may have any.
    bytes_unwritten: u64,
    first_unwritten: usize,
}

type Starts = VecDeque<(u64, u32)>;

/// Taking from the queue.
impl Window {
    pub fn new(mark: u64) -> Self {
        Self { next: mark, ..Self::default() }
    }

    /// Everything before this position is settled. It is derived, so it cannot pass a hole.
    pub fn mark(&self) -> u64 {
        self.starts.front().map_or(self.next, |&(position, _)| position)
    }

    pub fn next_position(&self) -> u64 {
        self.next
    }

    /// The rows before `tail` that are not settled or about to be discarded, in the queue's order.
    pub fn unsettled(&self, tail: u64) -> Vec<Extent> {
        self.extents(tail, |unit| !unit.fate.as_ref().is_some_and(Fate::is_dropped))
    }

    /// All the rows that are not settled, in the queue's order.
    pub fn queued(&self) -> Vec<Extent> {
        self.extents(u64::MAX, |_| true)
    }

    fn extents(&self, tail: u64, wanted: impl Fn(&&Unit) -> bool) -> Vec<Extent> {
        let units = [&self.in_flight, &self.waiting, &self.parked].into_iter().flatten();
        let mut units = Vec::from_iter(units.chain(&self.rejected).filter(wanted));
        units.sort_by_key(|unit| unit.key);
        units.into_iter().map(Unit::extent).chain([Extent::Frames(self.next..tail)]).collect()
    }

    /// Whether it holds less than `bytes` behind the unit that is to be sent next, or else ends in
    /// an open transaction, which can grow without taking memory.
    pub fn may_read_ahead(&self, bytes: u64) -> bool {
        let behind = self.weight - self.waiting.front().map_or(0, |unit| unit.weight);
        behind + self.waiting.len() as u64 * UNIT_OVERHEAD < bytes
            || self.waiting.back().is_some_and(Unit::is_open)
    }

    /// Takes in what is at the next position.
    pub fn admit(&mut self, stored: Stored) {
        let position = self.next;
        if let Some(unit) = self.open_transaction()
            && let Some(fate) = unit.end_unless_continued_by(&stored)
        {
            let key = unit.key;
            self.reject(key, fate);
        }
        self.remove_settled();
        self.next += match stored {
            Stored::Lost { positions, .. } | Stored::Settled { positions } => positions.max(1),
            Stored::Frame(frame) if frame.role == Role::Abort => 1,
            Stored::Frame(frame) => {
                self.admit_frame(position, frame);
                1
            }
        };
    }

    fn admit_frame(&mut self, position: u64, frame: Frame) {
        let (weight, waiting) = (frame.footprint() + self.weigh(frame.epoch()), self.waiting.len());
        self.weight += weight;
        if self.in_flight.back().is_some_and(Unit::is_open) {
            self.weight_in_flight += weight;
        }
        if let Some(unit) = self.open_transaction() {
            unit.weight += weight;
            if let Some(transaction) = unit.transaction_mut() {
                transaction.push(frame, (waiting <= 1).then_some(weight));
            }
            return;
        }
        self.starts.push_back((position, 1));
        match Unit::new(position, frame, weight, waiting == 0) {
            unit if unit.fate.is_some() => self.rejected.push(unit),
            unit => self.waiting.push_back(unit),
        }
    }

    /// Takes in the frames at the next positions. No unit may wait, and no transaction be open.
    pub fn admit_bundle(&mut self, bundle: Bundle) {
        let weight = bundle.members.footprint() + self.weigh(bundle.merged.epoch());
        let unit = Unit::of_bundle(self.next, bundle, weight);
        self.weight += weight;
        self.starts.push_back((self.next, 1));
        self.next += unit.untied_len() as u64;
        self.waiting.push_back(unit);
    }

    fn weigh(&mut self, epoch: &Epoch) -> u64 {
        if self.epoch.as_ref().is_some_and(|last| last.is(epoch)) {
            return 0;
        }
        self.epoch.replace(epoch.clone()).map_or(0, |_| epoch.read().text_len() as u64)
    }

    pub fn open_transaction(&mut self) -> Option<&mut Unit> {
        let newest = self.waiting.back_mut().or(self.in_flight.back_mut());
        newest.into_iter().chain(&mut self.rejected).find(|unit| unit.is_open())
    }
}

/// Sending.
impl Window {
    /// The units in flight, apart from a transaction that has been abandoned.
    pub fn in_flight(&self) -> usize {
        self.in_flight.len() - usize::from(self.has_abandoned_transaction())
    }

    /// Whether a failure can be only one unit's.
    pub fn is_one_in_flight(&self) -> bool {
        self.in_flight.len() == 1 && !self.is_bundle_in_flight(0)
    }

    pub fn is_bundle_in_flight(&self, index: usize) -> bool {
        self.in_flight.get(index).is_some_and(Unit::is_bundle)
    }

    /// Has all the units in flight [join fewer than](Unit::join_fewer_than) so many `frames`.
    pub fn narrow_all(&mut self, frames: usize) {
        self.in_flight.iter_mut().for_each(|unit| unit.join_fewer_than(frames));
    }

    /// Likewise for the `count` units from `first` on, which shared a message.
    pub fn narrow_message(&mut self, first: usize, count: usize) {
        let frames = self.in_flight.iter().skip(first).take(count).map(Unit::untied_len).sum();
        self.in_flight
            .iter_mut()
            .skip(first)
            .take(count)
            .for_each(|unit| unit.join_fewer_than(frames));
    }

    /// Where the unit in flight at `index`, or its first member, waits after a [rewind](Self::rewind).
    pub fn index_after_rewind(&self, index: usize) -> usize {
        self.in_flight.iter().take(index).map(Unit::untied_len).sum()
    }

    /// Whether the server owes an answer, which would be lost with the connection.
    pub fn awaits_ack(&self) -> bool {
        self.in_flight.front().is_some_and(Unit::awaits_ack)
    }

    /// Whether the server holds rows that must never be committed.
    pub fn has_abandoned_transaction(&self) -> bool {
        self.in_flight.back().is_some_and(|unit| unit.fate.is_some())
    }

    /// Whether the link has the start of a transaction, and not yet its end.
    pub fn is_in_transaction(&self) -> bool {
        self.in_flight.back().is_some_and(|unit| !unit.awaits_ack())
    }

    /// A transaction gets no ack before its end, so the rest of one is always let through.
    pub fn has_room(&self) -> bool {
        self.in_flight.back().is_none_or(|last| {
            !last.awaits_ack() || (!last.is_barrier && self.weight_in_flight < MAX_BYTES_IN_FLIGHT)
        })
    }

    /// The unit that the next frame comes from.
    pub fn current(&mut self) -> Option<&mut Unit> {
        if self.is_in_transaction() { self.in_flight.back_mut() } else { self.waiting.front_mut() }
    }

    /// Cuts the next frame behind its first `rows` rows, and says whether it could. Where there are
    /// several groups to choose from, it cuts between the nearest two.
    pub fn cut(&mut self, rows: u64) -> bool {
        let Some(unit) = self.current().filter(|unit| 0 < rows && rows < unit.rows()) else {
            return false;
        };
        if unit.divisible().is_some() { self.split_near(0, rows) } else { unit.cut(rows) }
    }

    /// Puts the next frame in flight.
    pub fn send(&mut self) -> Option<Sent> {
        if !self.is_in_transaction() {
            let unit = self.waiting.pop_front()?;
            self.weight_in_flight += unit.weight;
            self.in_flight.push_back(unit);
        }
        self.in_flight.back_mut()?.send().inspect(|sent| self.bytes_unwritten += sent.size)
    }

    /// Notes that the socket has taken `written` bytes of the link's encoding of the frames in
    /// flight, with `left` to go. Returns how many of the frames' bytes left for the first time.
    pub fn note_written(&mut self, written: u64, left: u64) -> u64 {
        let share = u128::from(self.bytes_unwritten) * u128::from(written);
        let mut bytes = share.checked_div((written + left).into()).unwrap_or(0) as u64;
        self.bytes_unwritten -= bytes;
        let mut new = 0;
        while let Some(unit) = self.in_flight.get_mut(self.first_unwritten) {
            let taken = bytes.min(unit.bytes_unwritten());
            new += unit.note_written(taken);
            bytes -= taken;
            if bytes == 0 {
                break;
            }
            self.first_unwritten += 1;
        }
        new
    }

    /// Settles the oldest unit in flight.
    pub fn confirm(&mut self) -> Option<Unit> {
        let unit = self.awaits_ack().then(|| self.in_flight.pop_front())??;
        self.weight_in_flight -= unit.weight;
        self.bytes_unwritten -= unit.bytes_unwritten();
        self.first_unwritten = self.first_unwritten.saturating_sub(1);
        self.forget(&unit);
        Some(unit)
    }

    /// Puts the units in flight back in front of those that wait, and unties all bundles.
    pub fn rewind(&mut self) {
        (self.weight_in_flight, self.bytes_unwritten, self.first_unwritten) = (0, 0, 0);
        for mut unit in self.in_flight.drain(..).rev() {
            unit.rewind();
            match unit.fate {
                Some(_) => self.rejected.push(unit),
                None => self.waiting.push_front(unit),
            }
        }
        if self.waiting.iter().any(Unit::is_bundle) {
            for unit in std::mem::take(&mut self.waiting) {
                self.starts.extend(later_starts(&unit));
                self.waiting.extend(unit.untie());
            }
            self.starts.make_contiguous().sort_by_key(|&(position, _)| position);
        }
    }

    /// Unties the waiting bundle. Nothing is taken while one waits, so its start is the last.
    pub fn untie_next(&mut self) {
        let Some(unit) = self.waiting.pop_front() else { return };
        self.starts.extend(later_starts(&unit));
        unit.untie().into_iter().rev().for_each(|unit| self.waiting.push_front(unit));
    }
}

/// Splitting and rejecting.
impl Window {
    /// Makes two units of a waiting one, behind its first `rows` rows or at the nearest place that
    /// divides no group. Says whether it could.
    pub fn split_near(&mut self, index: usize, rows: u64) -> bool {
        split(&mut self.waiting, index, &mut self.starts, |piece| piece.split_near(rows))
    }

    /// Makes two units of a waiting one, with the `wanted` tables in front, and those that groups
    /// link to them. Says whether it could.
    pub fn split_tables(&mut self, index: usize, wanted: impl Fn(&str) -> bool) -> bool {
        split(&mut self.waiting, index, &mut self.starts, |piece| piece.split_tables(wanted))
    }

    /// Makes two units of the first waiting one, which has no groups, with these `rows` in front.
    /// That breaks the order of their tables, so they must never be sent.
    pub fn split_out(&mut self, rows: &[u64]) {
        split(&mut self.waiting, 0, &mut self.starts, |piece| piece.split_out(rows));
    }

    /// Marks a unit as never to be sent again, or changes its fate. A transaction that is under
    /// way stays in flight until the connection ends.
    pub fn reject(&mut self, key: UnitKey, fate: Fate) {
        let mut in_place = self.in_flight.back_mut().into_iter().chain(&mut self.rejected);
        if let Some(unit) = in_place.find(|unit| unit.key == key) {
            unit.fate = Some(fate);
        } else if let Some(index) = self.waiting.iter().position(|unit| unit.key == key)
            && let Some(mut unit) = self.waiting.remove(index)
        {
            unit.rewind();
            unit.fate = Some(fate);
            self.rejected.push(unit);
        }
    }

    /// Whether the unit with `key` is neither settled nor in flight.
    pub fn holds(&self, key: UnitKey) -> bool {
        self.rejected.iter().chain(&self.waiting).chain(&self.parked).any(|unit| unit.key == key)
    }

    /// Settles up to `positions` frames, with `rows` rows, at the start of a rejected unit. Returns
    /// how many rows that really was.
    pub fn settle_rejected(&mut self, index: usize, positions: u64, rows: u64) -> u64 {
        let unit = &mut self.rejected[index];
        let (before, rows) = (unit.key.position, unit.settle(positions, rows));
        if unit.transaction().is_none() {
            let unit = self.rejected.remove(index);
            self.forget(&unit);
            return rows;
        }
        let after = unit.key.position;
        if let Some((position, _)) = start_mut(&mut self.starts, before) {
            *position = after;
        }
        self.remove_settled();
        rows
    }

    /// Drops the rejected transactions that have ended and have no frames left.
    fn remove_settled(&mut self) {
        let is_settled =
            |unit: &Unit| unit.transaction().is_some_and(|it| !it.is_open() && it.is_caught_up());
        while let Some(index) = self.rejected.iter().position(is_settled) {
            let unit = self.rejected.remove(index);
            // Its start has moved up to its end, where the next unit may start too.
            let start = self.starts.partition_point(|&(it, _)| it < unit.key.position);
            self.starts.remove(start);
            self.release(&unit);
        }
    }

    fn forget(&mut self, unit: &Unit) {
        if let Some((_, units)) = start_mut(&mut self.starts, unit.key.position) {
            *units -= 1;
        }
        self.release(unit);
    }

    fn release(&mut self, unit: &Unit) {
        self.weight -= unit.weight;
        while self.starts.front().is_some_and(|&(_, units)| units == 0) {
            self.starts.pop_front();
        }
        self.epoch.take_if(|_| self.starts.is_empty());
    }
}

/// Parking.
impl Window {
    /// Parks the `wanted` tables of the first waiting unit, with all that cannot be sent apart from
    /// them. Gives the index of what it has parked, or `None` if there is no room.
    pub fn park(&mut self, wanted: impl Fn(&str) -> bool) -> Option<usize> {
        let &Unit { key, weight, .. } = self.waiting.front()?;
        let index = self.parked.partition_point(|unit| unit.key < key);
        let weight_parked = self.weight_parked + self.parked.len() as u64 * UNIT_OVERHEAD;
        if index == self.parked.len() && weight_parked >= MAX_BYTES_PARKED {
            return None;
        }
        self.split_tables(0, wanted);
        let mut unit = self.waiting.pop_front()?;
        // Even a few rows keep their frame's epoch alive, and the mark from passing the frame.
        self.weight += weight - unit.weight;
        (unit.weight, unit.is_barrier) = (weight, false);
        self.weight_parked += unit.weight_at_rest();
        unit.rewind();
        self.parked.insert(index, unit);
        Some(index)
    }

    /// Puts a parked unit back among those that wait, which must then be [sorted](Self::sort).
    pub fn unpark(&mut self, index: usize) {
        let Some(unit) = self.parked.remove(index) else { return };
        self.weight_parked -= unit.weight_at_rest();
        self.waiting.push_back(unit);
    }

    /// Puts the waiting units in the queue's order.
    pub fn sort(&mut self) {
        self.waiting.make_contiguous().sort_by_key(|unit| unit.key);
    }

    /// Like [`Self::split_near`].
    pub fn split_parked_near(&mut self, index: usize, rows: u64) -> bool {
        split(&mut self.parked, index, &mut self.starts, |piece| piece.split_near(rows))
    }

    /// Like [`Self::split_tables`]. This changes the keys of the unit's rows.
    pub fn split_parked_tables(&mut self, index: usize, wanted: impl Fn(&str) -> bool) -> bool {
        split(&mut self.parked, index, &mut self.starts, |piece| piece.split_tables(wanted))
    }

    /// The parked unit that holds the row with `key`.
    pub fn parked_at(&self, key: UnitKey) -> Option<&Unit> {
        self.parked.get(self.parked.partition_point(|unit| unit.key <= key).checked_sub(1)?)
    }

    /// The parked units that come from the frame at `position`.
    pub fn parked_of(&mut self, position: u64) -> impl Iterator<Item = &mut Unit> {
        let first = self.parked.partition_point(|unit| unit.key.position < position);
        self.parked.range_mut(first..).take_while(move |unit| unit.key.position == position)
    }

    /// Cuts the parked units at both ends of `keys`, and returns the indices of those between.
    pub fn isolate_parked(&mut self, keys: Range<UnitKey>) -> Range<usize> {
        let [start, end] = [keys.start, keys.end].map(|key| {
            let index = self.parked.partition_point(|unit| unit.key < key);
            if let Some(unit) = index.checked_sub(1).map(|before| &self.parked[before])
                && key < unit.key.plus(unit.rows())
            {
                self.split_parked_near(index - 1, key.offset - unit.key.offset);
            }
            index
        });
        start..end
    }

    /// Sets aside the parked unit with `key`.
    pub fn reject_parked(&mut self, key: UnitKey, cause: Error) {
        if let Ok(index) = self.parked.binary_search_by_key(&key, |unit| unit.key)
            && let Some(mut unit) = self.parked.remove(index)
        {
            self.weight_parked -= unit.weight_at_rest();
            unit.fate = Some(Fate::DeadLetter { cause: unit.name_table_in(cause), tried: true });
            self.rejected.push(unit);
        }
    }
}

/// Makes two units of the one at `index`, if it may be divided and `cut` finds a way.
fn split(
    units: &mut VecDeque<Unit>,
    index: usize,
    starts: &mut Starts,
    cut: impl FnOnce(&Piece) -> Option<(Piece, Piece)>,
) -> bool {
    let Some(halves) = units[index].divisible().and_then(cut) else { return false };
    let back = units[index].split_off(halves);
    if let Some((_, count)) = start_mut(starts, back.key.position) {
        *count += 1;
    }
    units.insert(index + 1, back);
    true
}

/// The starts that untying `unit` adds.
fn later_starts(unit: &Unit) -> impl Iterator<Item = (u64, u32)> + use<> {
    (unit.key.position..).take(unit.untied_len()).skip(1).map(|position| (position, 1))
}

fn start_mut(starts: &mut Starts, position: u64) -> Option<&mut (u64, u32)> {
    // Units are mostly settled in order.
    let is_first = starts.front()?.0 == position;
    let index = if is_first {
        0
    } else {
        starts.binary_search_by_key(&position, |&(start, _)| start).ok()?
    };
    starts.get_mut(index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_barrier_lets_the_rest_of_its_transaction_through_and_nothing_else() {
        let mut window = Window::new(0);
        for role in [Role::First, Role::Middle, Role::Last, Role::Whole] {
            window.admit(Stored::Frame(Frame::empty(role)));
        }
        window.waiting[0].is_barrier = true;
        let sent = std::iter::from_fn(|| window.has_room().then(|| window.send())?);
        assert_eq!(sent.count(), 3);
    }
}
