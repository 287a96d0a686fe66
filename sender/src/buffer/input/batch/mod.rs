//! Many rows at once, given as columns.

#[cfg(feature = "arrow")]
mod arrow;
mod dictionary;
mod gather;
#[cfg(feature = "polars")]
mod polars;
mod series;
mod times;
mod values;

use std::borrow::Cow;
use std::fmt;

use qwp_protocol::names::{self, DEFAULT_TIME};
use qwp_protocol::{Block, SqlType};

pub use dictionary::Dictionary;
pub(crate) use gather::Gatherer;
pub(crate) use series::{Content, Series};
pub use values::{Symbols, Values};

use super::time_unit::TimeUnit;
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
    /// [`Timestamp`](crate::Timestamp)s. A row without one gets the server's clock, unless
    /// [`require_time`](Self::require_time) is called.
    pub fn at(self, times: impl Into<Values<'a>>) -> Self {
        self.with_time(times.into().into_series(DEFAULT_TIME))
    }

    /// Says what the designated timestamps count since 1970, if they are integers. A count that lands
    /// in 1970 refuses the batch, since it is mostly in a coarser unit, or 0 for unset.
    pub fn time_unit(mut self, unit: TimeUnit) -> Self {
        match self.time.take() {
            Some(time) => self.with_time(times::counted(time, unit)),
            None => self,
        }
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
    /// has, in that letter case, refuses the batch. The name of a struct stands for all its fields.
    pub fn as_symbol(self, name: &str) -> Self {
        self.edit(name, |series, _| Some(series.into_symbols()))
    }

    /// Writes the column `name` to the table's column `column`. Later calls may use either name.
    pub fn rename(self, name: &str, column: &'a str) -> Self {
        self.edit(name, |mut series, field| {
            series.name =
                if field.is_empty() { column.into() } else { Cow::from(column.to_owned() + field) };
            Some(series)
        })
    }

    /// Leaves out the column `name`, even one whose type or values would refuse the batch.
    pub fn skip(self, name: &str) -> Self {
        self.edit(name, |_, _| None)
    }

    /// Its columns, without the time. Each comes with the name that it was given under, and with the
    /// type of its values, which is `None` if all are null, or else with why it refuses the batch.
    pub fn column_types(&self) -> impl Iterator<Item = (&str, Result<Option<SqlType>, &Error>)> {
        self.columns.iter().map(|series| {
            let ty = series.error.as_ref().map_or(Ok(series.first_kind().map(SqlType::of)), Err);
            (&*series.given_name, ty)
        })
    }

    /// The rows of `block`, whose symbols are in `texts`.
    pub(crate) fn of_block(block: &'a Block<'a>, texts: &EpochTexts<'a>) -> Self {
        let series =
            block.columns.iter().map(|column| Series::of_column(column, block.rows, texts));
        let mut columns = Vec::from_iter(series);
        let time = columns.iter().position(|it| it.name.is_empty()).map(|at| columns.remove(at));
        let time = time.map(|mut series| {
            series.name = DEFAULT_TIME.into();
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
        self.time.as_ref().map_or(Ok(()), times::check_has_unit)?;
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
            .in_column(&time.name);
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

    fn with_column(self, name: &'a str, series: Result<Series<'a>, Error>) -> Self {
        let series = series.and_then(|series| self.check_length(series));
        self.with_series(series.unwrap_or_else(|error| Series::failed(name, error)))
    }

    fn with_series(mut self, series: Series<'a>) -> Self {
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
        match series.and_then(times::designated).and_then(|series| self.check_length(series)) {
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
            .in_column(&series.name)),
            _ => Ok(series),
        }
    }

    /// Replaces the column `name`, or each field of it, by what `edit` makes of it. A name that a
    /// column was given under wins over one from a `rename`, so two columns can swap theirs. `edit` is
    /// also given what a field adds to the name of its struct, such as `_lat`.
    fn edit(mut self, name: &str, edit: impl Fn(Series<'a>, &str) -> Option<Series<'a>>) -> Self {
        let has_given = self.columns.iter().any(|series| series.given_name == name);
        let has_current = self.columns.iter().any(|series| series.name == name);
        let field_of = |series: &Series<'_>| {
            if has_given || has_current {
                let own = if has_given { &series.given_name } else { &series.name };
                return (own == name).then(String::new);
            }
            let field = series.given_name.strip_prefix(name).filter(|rest| rest.starts_with('.'));
            field.map(|field| field.chars().map(names::in_column).collect())
        };
        if !self.columns.iter().any(|series| field_of(series).is_some()) {
            let error = match &self.time {
                Some(time) if time.given_name == name => {
                    invalid("the designated time cannot be skipped, renamed or made a symbol")
                }
                _ => no_such_column(self.series().map(|series| &*series.given_name)),
            };
            return self.with_error(error.in_column(name));
        }
        let edited = |series| match field_of(&series) {
            Some(field) => edit(series, &field),
            None => Some(series),
        };
        self.columns = self.columns.into_iter().filter_map(edited).collect();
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

/// Says which row of a batch `error` is about.
#[cold]
pub(crate) fn in_row(error: Error, row: usize) -> Error {
    let kind = error.kind();
    error.restated(kind, |cause| format!("row {row} of the batch: {cause}"))
}
