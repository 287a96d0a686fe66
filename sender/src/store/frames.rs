//! Consecutive frames in memory, by position. Small ones are packed.

use std::collections::VecDeque;
use std::ops::Range;

use crate::frame::{Frame, Pack, Packer};

#[derive(Debug, Default)]
pub(super) struct Frames {
    /// Each with the position of its first frame.
    packs: VecDeque<(u64, Pack)>,
    /// The frames from `packed` on.
    open: Packer,
    packed: u64,
    end: u64,
}

impl Frames {
    /// None yet, and the first is to have `position`.
    pub fn starting_at(position: u64) -> Self {
        Self { packed: position, end: position, ..Self::default() }
    }

    pub fn positions(&self) -> Range<u64> {
        self.packs.front().map_or(self.packed, |&(position, _)| position)..self.end
    }

    /// Adds `frame`, with the bytes that are charged for it.
    #[inline(always)]
    pub fn push(&mut self, frame: &Frame, charge: u64) {
        if !frame.is_small() {
            return self.push_pack(Pack::of(frame, charge));
        }
        if !self.open.takes(frame) {
            self.close();
        }
        self.open.push(frame, charge);
        self.end += 1;
    }

    #[inline(never)]
    pub fn push_pack(&mut self, pack: Pack) {
        self.close();
        let position = self.end;
        self.end += pack.len() as u64;
        self.packed = self.end;
        self.packs.push_back((position, pack));
    }

    /// Takes out the oldest frames before `mark` that are in one pack.
    pub fn pop_before(&mut self, mark: u64) -> Option<Pack> {
        if self.packs.is_empty() && self.packed < mark {
            self.close();
        }
        let (position, pack) = self.packs.front_mut().filter(|(position, _)| *position < mark)?;
        let count = mark - *position;
        if count >= pack.len() as u64 {
            return self.packs.pop_front().map(|(_, pack)| pack);
        }
        *position = mark;
        Some(pack.split_to(count as usize))
    }

    pub fn get(&mut self, position: u64) -> Option<Frame> {
        self.find(position).map(|(pack, index)| pack.frame(index))
    }

    pub fn get_with_charge(&mut self, position: u64) -> Option<(Frame, u64)> {
        let (pack, index) = self.find(position)?;
        Some((pack.frame(index), pack.slice(index..index + 1).charge()))
    }

    /// See [`Store::load_loose`](super::Store::load_loose).
    pub fn get_loose(&mut self, positions: Range<u64>) -> Option<Pack> {
        let (pack, first) = self.find(positions.start)?;
        let most = positions.end.saturating_sub(positions.start).min((pack.len() - first) as u64);
        let count = pack.count_loose(first..first + most as usize);
        (count > 1).then(|| pack.slice(first..first + count))
    }

    pub fn shrink_to_fit(&mut self) {
        self.packs.shrink_to_fit();
    }

    /// The pack that has the frame at `position`, and its index there.
    fn find(&mut self, position: u64) -> Option<(&Pack, usize)> {
        if !self.positions().contains(&position) {
            return None;
        } else if position >= self.packed {
            self.close();
        }
        let later = self.packs.partition_point(|&(first, _)| first <= position);
        let (first, pack) = self.packs.get(later.checked_sub(1)?)?;
        Some((pack, (position - first) as usize))
    }

    #[inline(never)]
    fn close(&mut self) {
        self.packs.extend(self.open.finish().map(|pack| (self.packed, pack)));
        self.packed = self.end;
    }
}
