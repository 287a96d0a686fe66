//! One row or group of a parked unit: the least that the server can be asked about.

use std::ops::Range;

use crate::frame::Frame;
use crate::session::unit::{Unit, UnitKey};

#[derive(Debug, Clone)]
pub(super) struct Single {
    /// The key that it has once it is a unit of its own.
    pub key: UnitKey,
    pub frame: Frame,
}

impl Single {
    /// The first `count` of `unit`, or all that it has.
    pub fn first_of(unit: &Unit, count: usize) -> Option<Vec<Self>> {
        let frame = &unit.loose()?.frame;
        let frames = frame.split(frame.single_ends().into_iter().take(count)).ok()?;
        let singles = frames.into_iter().take(count).scan(unit.key, |key, frame| {
            Some(Self { key: std::mem::replace(key, key.plus(frame.rows())), frame })
        });
        Some(singles.collect())
    }

    pub fn keys(&self) -> Range<UnitKey> {
        self.key..self.key.plus(self.frame.rows())
    }
}
