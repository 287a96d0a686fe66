//! Shapes that defeat a sender's guesses about what comes next.

use qwp_sender::{Error, Sender, Timestamp};

use super::pool::{Fluent, POOL, generate, mixed, numbered, pick};
use super::typical::{Trade, trades};

/// `N` doubles whose columns differ from row to row.
pub struct Scattered<const N: usize> {
    pub cells: [(&'static str, f64); N],
    pub time: Timestamp,
}

/// The same ten columns in each row, in random order.
pub fn shuffled() -> &'static [Scattered<10>] {
    scattered(10)
}

/// Five of `columns` columns in each row.
pub fn sparse(columns: usize) -> &'static [Scattered<5>] {
    scattered(columns)
}

fn scattered<const N: usize>(columns: usize) -> &'static [Scattered<N>] {
    let mut names = numbered("sensor_", columns);
    generate(POOL, |_, rng, time| {
        let cells = std::array::from_fn(|index| {
            names.swap(index, rng.usize(index..columns));
            (names[index], rng.f64())
        });
        Scattered { cells, time }
    })
}

impl<const N: usize> Fluent for Scattered<N> {
    fn write(&self, sender: &mut Sender) -> Result<(), Error> {
        let mut row = sender.table("sensors");
        for (name, value) in self.cells {
            row = row.column(name, value);
        }
        row.at(self.time)
    }
}

/// `len` trades, no two with the same symbol.
pub fn new_symbols(len: usize) -> &'static [Trade] {
    generate(len, |index, rng, time| Trade::new(format!("order-{index:08}").leak(), rng, time))
}

/// Trades in 50,000 symbols, which are too many for any cache.
pub fn many_symbols() -> &'static [Trade] {
    let symbols = mixed(50_000, 8..=20);
    generate(POOL, |_, rng, time| Trade::new(pick(rng, &symbols), rng, time))
}

/// Trades in 1,000 symbols of 100 bytes, which differ in the last three.
pub fn long_symbols() -> &'static [Trade] {
    let symbols = numbered(&"x".repeat(97), 1000);
    generate(POOL, |_, rng, time| Trade::new(pick(rng, &symbols), rng, time))
}

/// A trade that may be given up after its last column.
pub struct Doubtful {
    pub trade: Trade,
    pub keep: bool,
}

/// Trades of which every second one is rolled back.
pub fn half_cancelled() -> &'static [Doubtful] {
    let trades = trades(POOL);
    generate(POOL, |index, _, _| Doubtful { trade: trades[index], keep: index % 2 == 0 })
}

impl Fluent for Doubtful {
    fn write(&self, sender: &mut Sender) -> Result<(), Error> {
        let row = sender
            .table("trades")
            .symbol("symbol", self.trade.symbol)
            .symbol("side", self.trade.side)
            .column("price", self.trade.price)
            .column("amount", self.trade.amount);
        if self.keep {
            return row.at(self.trade.time);
        }
        row.cancel();
        Ok(())
    }
}
