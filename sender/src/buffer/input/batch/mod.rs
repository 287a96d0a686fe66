//! Many rows at once, given as columns.

#[cfg(feature = "arrow")]
mod arrow;
mod dictionary;
mod gather;
#[cfg(feature = "polars")]
mod polars;
mod series;
mod values;

use std::fmt;

use qwp_protocol::names::DEFAULT_TIME;
use qwp_protocol::{Block, Timestamp};

pub use dictionary::Dictionary;
pub(crate) use gather::Gatherer;
pub(crate) use series::{Content, Series};
pub use values::{Symbols, Values};

use crate::buffer::rules::check::check_time;
use crate::buffer::storage::draft::invalid;
use crate::buffer::symbols::texts::EpochTexts;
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
    requires_time: bool,
    /// Whether it was given rows, which must not vanish with their last column.
    had_rows: bool,
    /// The first fault that no [`skip`](Self::skip) can mend. A column's own stays with the column.
    error: Option<Error>,
}

impl<'a> Batch<'a> {
    /// Starts a batch for the table `name`.
    pub fn new(name: &'a str) -> Self {
        let (columns, time, error) = (Vec::new(), None, None);
        Self { table: name, columns, time, requires_time: false, had_rows: false, error }
    }

    /// Adds a column: a slice of any [`ColumnValue`](crate::ColumnValue), or [`Values`].
    pub fn column(self, name: &'a str, values: impl Into<Values<'a>>) -> Self {
        self.with_column(name, values.into().into_series(name))
    }

    /// Adds a `SYMBOL` column: a slice of any [`SymbolValue`](crate::SymbolValue) or, much faster,
    /// codes into a [`Dictionary`].
    pub fn symbol(self, name: &'a str, symbols: impl Into<Symbols<'a>>) -> Self {
        self.column(name, symbols.into().0)
    }

    /// Sets the designated timestamps: [`Values::micros`], [`Values::nanos`], or a slice of
    /// [`Timestamp`]s. A row without one gets the server's clock, unless
    /// [`require_time`](Self::require_time) is called.
    pub fn at(self, times: impl Into<Values<'a>>) -> Self {
        self.with_time(times.into().into_series(DEFAULT_TIME))
    }

    /// Refuses the batch if a row has no designated timestamp. The server's clock would give that
    /// row another time whenever it is sent again, so `DEDUP` could not match it.
    pub fn require_time(self) -> Self {
        Self { requires_time: true, ..self }
    }

    /// Gives a row the server's clock if its time is null. A batch from Arrow or Polars is refused
    /// otherwise. This undoes [`require_time`](Self::require_time).
    pub fn server_time_if_null(self) -> Self {
        Self { requires_time: false, ..self }
    }

    /// Makes the text column `name` a `SYMBOL`. One that is a symbol already stays so.
    ///
    /// This, [`rename`](Self::rename) and [`skip`](Self::skip) adapt a batch that was made from
    /// Arrow or Polars. They act on the columns that it has so far, and a name that none of those
    /// has, in that letter case, refuses the batch.
    pub fn as_symbol(self, name: &str) -> Self {
        self.edit(name, |series| Some(series.into_symbols()))
    }

    /// Writes the column `name` to the table's column `column`. Later calls may use either name.
    pub fn rename(self, name: &str, column: &'a str) -> Self {
        self.edit(name, |mut series| {
            series.name = column;
            Some(series)
        })
    }

    /// Leaves out the column `name`, even one whose type or values would refuse the batch.
    pub fn skip(self, name: &str) -> Self {
        self.edit(name, |_| None)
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
        Self { columns, time, ..Self::new(block.table) }
    }

    /// Reports the first fault that the setters left.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let mut errors = self.columns.iter().flat_map(|series| &series.error).chain(&self.error);
        if let Some(error) = errors.next() {
            return Err(error.clone());
        }
        if self.had_rows && self.series().next().is_none() {
            return Err(invalid("the batch has rows but no columns"));
        }
        if !self.requires_time || self.rows() == 0 {
            return Ok(());
        }
        let Some(time) = &self.time else {
            return Err(in_row(invalid("a time is required, but the batch was given none"), 0));
        };
        time.gaps(0..time.rows).next().map_or(Ok(()), |nulls| {
            let error = invalid(
                "a time is required, but it is null; drop the row, or call `server_time_if_null`",
            )
            .in_column(time.name);
            Err(in_row(error, nulls.start))
        })
    }

    pub(crate) fn rows(&self) -> usize {
        self.series().next().map_or(0, |series| series.rows)
    }

    /// Its share of [`Pending::bytes`](crate::Pending::bytes).
    pub(crate) fn bytes(&self) -> usize {
        self.series().map(|series| series.bytes).sum()
    }

    /// The columns, and then the time.
    pub(crate) fn series(&self) -> impl Iterator<Item = &Series<'a>> {
        self.columns.iter().chain(&self.time)
    }

    fn with_column(mut self, name: &'a str, series: Result<Series<'a>, Error>) -> Self {
        let series = series.and_then(|series| self.check_length(series));
        let series = series.unwrap_or_else(|error| Series::failed(name, error));
        self.had_rows |= series.rows > 0;
        if self.error.is_none() {
            self.columns.push(series);
        }
        self
    }

    fn with_time(self, series: Result<Series<'a>, Error>) -> Self {
        if self.time.is_some() {
            return self.with_error(invalid("the batch's time is given twice"));
        }
        match series.and_then(check_times).and_then(|series| self.check_length(series)) {
            Ok(series) => Self { time: Some(series), ..self },
            Err(error) => self.with_error(error),
        }
    }

    fn with_error(mut self, error: Error) -> Self {
        self.error.get_or_insert(error);
        self
    }

    fn check_length(&self, series: Series<'a>) -> Result<Series<'a>, Error> {
        match self.series().find(|first| first.error.is_none()) {
            Some(first) if first.rows != series.rows => Err(invalid(format_args!(
                "the column has {} rows, but {:?} has {}",
                series.rows, first.name, first.rows
            ))
            .in_column(series.name)),
            _ => Ok(series),
        }
    }

    /// Replaces the column `name` by what `edit` makes of it. A name that a column was given under
    /// wins over one from a `rename`, so two columns can swap theirs.
    fn edit(mut self, name: &str, edit: impl Fn(Series<'a>) -> Option<Series<'a>>) -> Self {
        let is_given = self.columns.iter().any(|series| series.given_name == name);
        let is_meant = |it: &Series<'_>| name == if is_given { it.given_name } else { it.name };
        if !self.columns.iter().any(is_meant) {
            let error = match &self.time {
                Some(time) if time.name == name => {
                    invalid("the designated time cannot be skipped, renamed or made a symbol")
                }
                _ => no_such_column(self.series().map(|series| series.name)),
            };
            return self.with_error(error.in_column(name));
        }
        let columns = self.columns.into_iter();
        self.columns =
            columns.filter_map(|it| if is_meant(&it) { edit(it) } else { Some(it) }).collect();
        self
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

fn no_such_column<'a>(names: impl Iterator<Item = &'a str>) -> Error {
    const SHOWN: usize = 20;
    let names = Vec::from_iter(names);
    let (shown, more) =
        if names.len() > SHOWN { (&names[..SHOWN], " and more") } else { (&names[..], "") };
    invalid(format_args!("the batch has no such column; it has {shown:?}{more}"))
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
