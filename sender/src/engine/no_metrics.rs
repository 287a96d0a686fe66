//! Stands in for the meter in a build without the `metrics` feature.

use crate::config::Settings;
use crate::queue::Queue;

pub(super) struct Meter;

impl Meter {
    pub fn new(_: &Settings) -> Self {
        Self
    }

    pub fn follow(&mut self, _: &Queue) {}
}
