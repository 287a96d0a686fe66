//! Rows to send, made from a seed before any clock starts.
//!
//! A run goes round a pool of rows that is small enough to stay in the cache, as an application's
//! fresh rows would be. Pools and their texts are leaked, so that rows are plain data.

#![expect(missing_docs, reason = "the fields of a row are its columns")]

mod columns;
mod csv;
mod shapes;
mod typical;

use fastrand::Rng;
use qwp_sender::{Error, Sender, Timestamp};

pub use self::csv::{Cell, CsvRow, read_csv};
pub use columns::{Coded, Columns};
pub use shapes::{
    Doubtful, Scattered, half_cancelled, long_symbols, new_symbols, shuffled, sparse,
};
pub use typical::{Cpu, Log, Routed, Trade, cpu, logs, routed, trades};

/// Rows in a pool, unless its workload needs another number.
pub const POOL: usize = 10_000;

/// A row that can be written with the fluent API.
pub trait Fluent: Sync + 'static {
    /// Writes it.
    fn write(&self, sender: &mut Sender) -> Result<(), Error>;
}

/// A pool of `len` rows, each made from its index, chance and a time about 500 µs after the last.
fn generate<R>(len: usize, mut row: impl FnMut(usize, &mut Rng, Timestamp) -> R) -> &'static [R] {
    let (mut rng, mut micros) = (Rng::with_seed(0x5EED), 1_750_000_000_000_000);
    let rows = (0..len).map(|index| {
        micros += rng.i64(1..1000);
        row(index, &mut rng, Timestamp::from_micros(micros))
    });
    rows.collect::<Vec<_>>().leak()
}

/// `count` texts that differ in the number after `prefix`.
fn numbered(prefix: &str, count: usize) -> Vec<&'static str> {
    let width = (count - 1).to_string().len();
    (0..count).map(|number| &*format!("{prefix}{number:0width$}").leak()).collect()
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}
