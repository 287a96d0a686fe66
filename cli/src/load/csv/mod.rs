//! Loads the rows of a CSV file.

mod layout;
mod records;

pub use layout::Layout;
use qwp_sender::{Error, Row, Sender, SqlType};
use records::{Extent, Records};

use super::input::{Input, LineEnd};
use super::numbers::{has_leading_zero, is_infinity, is_number, is_surely_exact, stands_for_null};
use super::options::{DecimalMark, Options};
use super::plan::{Column, Content, Plan};
use super::report::Place;
use super::sink::{Sink, is_about_the_rows};
use crate::exit::Failure;
use crate::text::quoted;

const NOT_UTF8: &str = "it is not UTF-8 text; unpack it, save it as that, or pass --encoding";

/// How a place in a record is written. The common types are read here. Other values go as text,
/// which the library converts or refuses.
#[derive(Clone, Copy)]
enum Reading {
    Symbol,
    Text,
    Long,
    Double,
    OtherNumber,
    Time,
    Other,
}

enum Slot<'a> {
    Column(&'a Column, Reading, DecimalMark),
    Skipped,
    /// It has no name, and so must have no value.
    Empty,
}

enum Fault {
    Row(String),
    Sender(Error),
}

pub fn load(
    mut input: Input,
    layout: &Layout,
    plan: &Plan,
    options: &Options,
    sink: &mut Sink<'_>,
) -> Result<(), Failure> {
    let slot = |field: &Option<usize>| {
        let Some(field) = *field else { return Slot::Empty };
        match (&plan.columns[field], &layout.fields[field].content) {
            (Some(column), &Content::Any(Some(mark))) => {
                Slot::Column(column, Reading::of(column), mark)
            }
            _ => Slot::Skipped,
        }
    };
    let slots = Vec::from_iter(layout.places.iter().map(slot));
    let width = layout.places.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    let writer = Writer { table: &options.table, slots: &slots[..width], layout, plan };
    let header = header_of_rejects(layout, options);
    let mut records = Records::new(layout.separator);
    records.width = Some(slots.len());

    skip_to(&mut input, layout.first_line)?;
    while let Some(extent) = records.next(&mut input, &mut || sink.pause())? {
        let written = match (extent.fault, records.fields()) {
            (Some(fault), _) => Err(Fault::Row(fault.into())),
            (None, None) => Err(Fault::Row(NOT_UTF8.into())),
            (None, Some(cells)) if layout.passes_over(cells.clone()) => Ok(0),
            (None, Some(cells)) => writer.write(cells, &mut sink.sender).map(|()| 1),
        };
        match written {
            Ok(rows) => {
                sink.report.read += rows;
                pass(&mut input, &extent, &mut |_| Ok(()))?;
            }
            Err(Fault::Row(cause)) => {
                sink.report.read += 1;
                sink.report.refuse(Place::Line(input.line), &cause);
                pass(&mut input, &extent, &mut |text| sink.report.keep(&header, text))?;
            }
            Err(Fault::Sender(error)) => return Err(error.into()),
        }
        sink.advance(extent.len.unwrap_or(0))?;
    }
    Ok(())
}

struct Writer<'a> {
    table: &'a str,
    slots: &'a [Slot<'a>],
    layout: &'a Layout,
    plan: &'a Plan,
}

impl Writer<'_> {
    #[inline]
    fn write<'c>(
        &self,
        cells: impl ExactSizeIterator<Item = &'c str> + Clone,
        sender: &mut Sender,
    ) -> Result<(), Fault> {
        let (count, width) = (cells.len(), self.slots.len());
        if count < width
            || (count > width && cells.clone().skip(width).any(|cell| !cell.trim().is_empty()))
        {
            return Err(Fault::Row(format!("it has {count} fields, but the header has {width}")));
        }
        let (mut row, mut time) = (sender.table(self.table), None);
        for (slot, cell) in self.slots.iter().zip(cells.clone()) {
            let (column, reading, mark) = match *slot {
                Slot::Column(column, reading, mark) => (column, reading, mark),
                Slot::Empty if !cell.trim().is_empty() => {
                    return Err(Fault::Row(format!("{} stands under no name", quoted(cell))));
                }
                Slot::Empty | Slot::Skipped => continue,
            };
            let misfit = |why: String| {
                Fault::Row(format!("column {} has {}: {why}", quoted(&column.name), quoted(cell)))
            };
            let (name, text, value) =
                (&*column.name, self.layout.unpadded(cell), cell.trim_ascii());
            row = match reading {
                Reading::Time if column.is_time && value.is_empty() => {
                    return Err(misfit("the time is missing".into()));
                }
                _ if text.is_empty() => row,
                Reading::Symbol => row.symbol(name, text),
                Reading::Text => row.column(name, text),
                Reading::Time => match self.plan.read_time(column, value) {
                    Ok(read) if column.is_time && !read.can_be_designated() => {
                        return Err(misfit(format!(
                            "a row's time must be from 1970 on, and that is {read}"
                        )));
                    }
                    Ok(read) if column.is_time => {
                        time = Some(read);
                        row
                    }
                    Ok(read) => row.column(name, read),
                    Err(_) if !column.is_time && stands_for_null(value) => row,
                    Err(why) => return Err(misfit(why)),
                },
                Reading::Other if stands_for_null(value) => row,
                Reading::Other => row.column(name, value),
                _ => write_number(row, column, reading, mark, value).map_err(misfit)?,
            };
        }
        let Err(error) = row.at(time) else { return Ok(()) };
        let Some((_, name, null)) = self.plan.filler(&error) else {
            return Err(self.explain(error, cells));
        };
        sender
            .table(self.table)
            .column(name, null)
            .at(time)
            .map_err(|error| self.explain(error, cells))
    }

    /// Adds the value to what the library says of its column.
    #[cold]
    fn explain<'c>(&self, error: Error, cells: impl Iterator<Item = &'c str>) -> Fault {
        let is_meant = |slot: &Slot<'_>| matches!(slot, Slot::Column(column, ..) if Some(&*column.name) == error.column());
        match self.slots.iter().zip(cells).find(|(slot, _)| is_meant(slot)) {
            _ if !is_about_the_rows(&error) => Fault::Sender(error),
            Some((_, cell)) => Fault::Row(format!("{}: {error}", quoted(cell))),
            None => Fault::Row(error.to_string()),
        }
    }
}

#[inline(always)]
fn write_number<'r>(
    row: Row<'r>,
    column: &Column,
    reading: Reading,
    mark: DecimalMark,
    text: &str,
) -> Result<Row<'r>, String> {
    if column.is_guessed && has_leading_zero(text) {
        return Err("as a number it would lose its leading zero".into());
    }
    let name = &*column.name;
    if mark == DecimalMark::Point
        && let Some(number) = Number::of(text, reading)
    {
        return Ok(number.write(row, name));
    } else if stands_for_null(text) {
        return Ok(row);
    }
    let plain = mark.plain(text).ok_or("it is not a number; see --decimal-mark")?;
    let fraction = plain.parse().ok().filter(|double: &f64| double.fract().abs() > 0.0);
    match Number::of(&plain, reading) {
        Some(number) => Ok(number.write(row, name)),
        // As a double, a fraction gets the advice for one.
        None if matches!(reading, Reading::Long) && fraction.is_some() => {
            Ok(row.column(name, fraction))
        }
        None if is_number(&plain) || is_infinity(&plain) => Ok(row.column(name, &*plain)),
        None => Err("it is not a number".into()),
    }
}

enum Number {
    Long(i64),
    Double(f64),
}

impl Number {
    /// `None` unless it is plain that `text` fits.
    #[inline(always)]
    fn of(text: &str, reading: Reading) -> Option<Self> {
        match reading {
            // The least `i64` is the server's null.
            Reading::Long => text.parse().ok().filter(|&long| long != i64::MIN).map(Self::Long),
            Reading::Double if is_surely_exact(text) => {
                text.parse().ok().filter(|double: &f64| double.is_finite()).map(Self::Double)
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn write<'r>(self, row: Row<'r>, name: &str) -> Row<'r> {
        match self {
            Self::Long(long) => row.column(name, long),
            Self::Double(double) => row.column(name, double),
        }
    }
}

impl Reading {
    fn of(column: &Column) -> Self {
        match column.ty.unwrap_or(SqlType::VARCHAR) {
            _ if column.is_of_times() => Self::Time,
            ty if ty == SqlType::SYMBOL => Self::Symbol,
            ty if ty == SqlType::VARCHAR || ty == SqlType::BINARY => Self::Text,
            ty if [SqlType::BYTE, SqlType::SHORT, SqlType::INT, SqlType::LONG].contains(&ty) => {
                Self::Long
            }
            ty if ty == SqlType::DOUBLE => Self::Double,
            ty if ty == SqlType::FLOAT || ty.to_string().starts_with("DECIMAL") => {
                Self::OtherNumber
            }
            _ => Self::Other,
        }
    }
}

/// What lets a file of bad rows be loaded with the same flags.
fn header_of_rejects(layout: &Layout, options: &Options) -> Vec<u8> {
    let mark = if options.encoding.is_some() { "\u{feff}" } else { "" };
    let lines_above = "\n".repeat(options.header_line.map_or(0, |line| line - 1).into());
    [mark.as_bytes(), lines_above.as_bytes(), &layout.header].concat()
}

/// Moves past a record, and gives its text to `out`.
#[inline]
fn pass(
    input: &mut Input,
    extent: &Extent,
    out: &mut dyn FnMut(&[u8]) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let Some(len) = extent.len else { return input.pass_line(out) };
    out(&input.rest()[..len])?;
    input.advance(len, extent.lines);
    Ok(())
}

fn skip_to(input: &mut Input, line: u64) -> Result<(), Failure> {
    while input.line < line && !matches!(input.line_end(0, &mut || Ok(()))?, LineEnd::None) {
        input.pass_line(&mut |_| Ok(()))?;
    }
    Ok(())
}
