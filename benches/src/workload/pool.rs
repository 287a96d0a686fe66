//! What the pools of rows are made with.

use std::ops::RangeInclusive;

use fastrand::Rng;
use qwp_sender::{Error, Sender, Timestamp};

/// Rows in a pool, unless its workload needs another number.
pub const POOL: usize = 100_000;

/// A row that can be written with the fluent API.
pub trait Fluent: Sync + 'static {
    /// Writes it.
    fn write(&self, sender: &mut Sender) -> Result<(), Error>;
}

/// A pool of `len` rows, each made from its index, chance and a time about 500 µs after the last.
pub(super) fn generate<R>(
    len: usize,
    mut row: impl FnMut(usize, &mut Rng, Timestamp) -> R,
) -> &'static [R] {
    let (mut rng, mut micros) = (Rng::with_seed(0x5EED), 1_750_000_000_000_000);
    let rows = (0..len).map(|index| {
        micros += rng.i64(1..1000);
        row(index, &mut rng, Timestamp::from_micros(micros))
    });
    rows.collect::<Vec<_>>().leak()
}

/// `count` texts that differ in the number after `prefix`.
pub(super) fn numbered(prefix: &str, count: usize) -> Vec<&'static str> {
    let width = (count - 1).to_string().len();
    (0..count).map(|number| &*format!("{prefix}{number:0width$}").leak()).collect()
}

/// `count` texts whose lengths are spread evenly over `lengths`.
pub(super) fn mixed(count: usize, lengths: RangeInclusive<usize>) -> Vec<&'static str> {
    let mut rng = Rng::with_seed(count as u64);
    let mut text = |(number, len): (usize, usize)| {
        let letters = String::from_iter((0..len).map(|_| rng.uppercase()));
        &format!("{letters}{number}").leak()[number.to_string().len()..]
    };
    (0..count).zip(lengths.cycle()).map(&mut text).collect()
}

pub(super) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
