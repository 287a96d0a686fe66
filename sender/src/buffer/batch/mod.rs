//! Many rows at once, given as columns.

#[cfg(feature = "arrow")]
mod arrow;
mod dictionary;
mod gather;
mod series;
mod values;

use std::fmt;

use qwp_protocol::names::DEFAULT_TIME;
use qwp_protocol::{Block, Timestamp, names};

pub use dictionary::Dictionary;
pub(crate) use dictionary::{EpochTexts, Texts, symbol_size};
pub(crate) use gather::Gatherer;
pub(crate) use series::{Content, Series};
pub use values::{Symbols, Values};

use crate::buffer::{check_time, invalid};
use crate::error::Error;

/// Rows of one table, given as columns of equal length. This is the fastest way to write.
///
/// A batch means what its rows would mean one by one, and counts the same, but it is kept whole or
/// not at all. A setter's fault is held until the batch is written.
///
/// ```
/// use qwp_sender::{Batch, Dictionary, Sender, Values};
/// # let server = qwp_testkit::Receiver::ws();
/// # let mut sender = Sender::connect(server.conf())?;
///
/// let sides = Dictionary::from_iter(["buy", "sell"]);
/// let batch = Batch::new("trades")
///     .symbol("side", sides.coded(&[0u8, 1, 1]))
///     .column("price", &[2615.5, 2615.4, 2615.1])
///     .column("note", &[None, Some("late"), None])
///     .at(Values::micros(&[1_700_000_000_000_000, 1_700_000_000_000_250, 1_700_000_000_000_900]));
/// sender.write_batch(&batch)?;
/// sender.close()?;
/// # assert_eq!(server.rows().len(), 3);
/// # Ok::<(), qwp_sender::Error>(())
/// ```
#[must_use = "a batch does nothing until it is given to `write_batch`"]
pub struct Batch<'a> {
    pub(crate) table: &'a str,
    pub(crate) columns: Vec<Series<'a>>,
    pub(crate) time: Option<Series<'a>>,
    /// The first setter's fault.
    pub(crate) error: Option<Error>,
}

impl<'a> Batch<'a> {
    /// Starts a batch for the table `name`.
    pub fn new(name: &'a str) -> Self {
        Self { table: name, columns: Vec::new(), time: None, error: None }
    }

    /// Adds a column: a slice of any [`ColumnValue`](crate::ColumnValue), or [`Values`].
    pub fn column(self, name: &'a str, values: impl Into<Values<'a>>) -> Self {
        self.with_column(values.into().into_series(name))
    }

    /// Adds a `SYMBOL` column: a slice of any [`SymbolValue`](crate::SymbolValue) or, much faster,
    /// codes into a [`Dictionary`].
    pub fn symbol(self, name: &'a str, symbols: impl Into<Symbols<'a>>) -> Self {
        self.column(name, symbols.into().0)
    }

    /// Sets the designated timestamps: [`Values::micros`], [`Values::nanos`], or a slice of
    /// [`Timestamp`]s. A row without one gets the server's clock.
    pub fn at(self, times: impl Into<Values<'a>>) -> Self {
        self.with_time(times.into().into_series(DEFAULT_TIME))
    }

    /// The rows of `block`, whose symbols are in `texts`.
    pub(crate) fn of_block(block: &'a Block<'a>, texts: &EpochTexts<'a>) -> Self {
        let series =
            block.columns.iter().map(|column| Series::of_column(column, block.rows, texts));
        let mut columns = Vec::from_iter(series);
        let time = columns.iter().position(|it| it.name.is_empty()).map(|at| columns.remove(at));
        let time = time.map(|mut series| {
            series.name = DEFAULT_TIME;
            series
        });
        Self { table: block.table, columns, time, error: None }
    }

    pub(crate) fn rows(&self) -> usize {
        self.series().next().map_or(0, |series| series.rows)
    }

    /// The columns, and then the time.
    pub(crate) fn series(&self) -> impl Iterator<Item = &Series<'a>> {
        self.columns.iter().chain(&self.time)
    }

    /// The column `name`, in any letter case.
    pub(crate) fn series_named(&self, name: &str) -> Option<&Series<'a>> {
        self.columns.iter().find(|series| names::same(series.name, name))
    }

    fn with_column(mut self, series: Result<Series<'a>, Error>) -> Self {
        let series = self.accept(series);
        self.columns.extend(series);
        self
    }

    fn with_time(mut self, series: Result<Series<'a>, Error>) -> Self {
        let series = match self.time {
            Some(_) => Err(invalid("the batch's time is given twice")),
            None => series.and_then(check_times),
        };
        self.time = self.accept(series);
        self
    }

    /// Holds the fault of a series that has one, or whose length differs from the others'.
    fn accept(&mut self, series: Result<Series<'a>, Error>) -> Option<Series<'a>> {
        let series = series.and_then(|series| match self.series().next() {
            Some(first) if first.rows != series.rows => Err(invalid(format_args!(
                "the column has {} rows, but {:?} has {}",
                series.rows, first.name, first.rows
            ))
            .in_column(series.name)),
            _ => Ok(series),
        });
        series.map_err(|error| self.error.get_or_insert(error)).ok()
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch")
            .field("table", &self.table)
            .field("rows", &self.rows())
            .finish_non_exhaustive()
    }
}

fn check_times(series: Series<'_>) -> Result<Series<'_>, Error> {
    if let Some(kind) = series.first_kind().filter(|kind| !kind.ty.is_timestamp()) {
        let cause = format_args!("the designated time must be a timestamp with a unit, not {kind}");
        return Err(invalid(cause).in_column(series.name));
    }
    // No time is larger than all their bits together, and nanoseconds end at a higher count.
    let ticks = series.wire_form(0..series.count()).as_chunks().0;
    let all_bits = ticks.iter().fold(0, |bits, ticks| bits | i64::from_le_bytes(*ticks));
    let bound = series.sole_kind().map(|kind| series::timestamp(kind, all_bits));
    if !bound.unwrap_or(Timestamp::from_micros(all_bits)).can_be_designated() {
        for row in 0..series.rows {
            let checked = series.time(row).map_or(Ok(()), check_time);
            checked.map_err(|error| in_row(error.in_column(series.name), row))?;
        }
    }
    Ok(series)
}

/// Says which row of a batch `error` is about.
#[cold]
pub(crate) fn in_row(error: Error, row: usize) -> Error {
    let kind = error.kind();
    error.restated(kind, |cause| format!("row {row} of the batch: {cause}"))
}
