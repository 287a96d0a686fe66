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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::{Epoch, FrameBuilder, Role};

    /// Its bytes and its count of rows tell its position.
    fn frame_at(position: u64, len: usize, epoch: &Epoch) -> Frame {
        let mut builder = FrameBuilder::default();
        builder.push_with(|out| {
            out.resize(len, position as u8);
            position as usize + 1
        });
        builder.finish(epoch, 0)
    }

    #[test]
    fn each_frame_comes_back_as_it_was_however_it_was_packed() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut frames, mut model, mut mark) =
                (Frames::starting_at(0), Vec::<Frame>::new(), 0);
            let (mut epoch, rarity) = (Epoch::default(), [3, 50, 5000][seed as usize % 3]);
            let longest = [20, 300, 12_000][random.usize(..3)];
            for end in 1..=3000 {
                let mut frame = frame_at(end - 1, random.usize(1..longest), &epoch);
                match random.u32(..4 * rarity) {
                    0 => epoch = Epoch::default(),
                    1 => frame.role = Role::Whole,
                    _ => {}
                }
                frames.push(&frame, 1);
                model.push(frame);
                if end < 3000 && random.u32(..rarity) > 0 {
                    continue;
                }

                let first = random.u64(mark..end);
                let is_same = |(position, frame): (u64, Frame)| {
                    let own = &model[position as usize];
                    (frame.body(), frame.rows(), frame.role) == (own.body(), own.rows(), own.role)
                        && frame.epoch().is(own.epoch())
                };
                assert!(is_same((first, frames.get(first).unwrap())), "seed {seed}");
                if let Some(pack) = frames.get_loose(first..end - 1) {
                    assert!((2..end - first).contains(&(pack.len() as u64)), "seed {seed}");
                    assert!(pack.frames().all(|frame| frame.role == Role::Loose), "seed {seed}");
                    assert!((first..).zip(pack.frames()).all(is_same), "seed {seed}");
                }
                let popped = std::iter::from_fn(|| frames.pop_before(first));
                assert_eq!(popped.map(|pack| pack.charge()).sum::<u64>(), first - mark);
                mark = first;
                assert_eq!(frames.positions(), mark..end);
                assert!(frames.get(end).is_none());
            }
        }
    }
}
