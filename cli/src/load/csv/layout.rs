//! Finds how a CSV file is laid out: its separator, its header, and what its first rows hold.

use std::collections::HashMap;

use qwp_sender::Timestamp;

use super::NOT_UTF8;
use super::records::Records;
use crate::exit::Failure;
use crate::load::guess::FIRST_ROWS;
use crate::load::input::Input;
use crate::load::numbers::is_number;
use crate::load::options::{DecimalMark, Options};
use crate::load::plan::{Content, Field, is_called};
use crate::load::usage;
use crate::text::quoted;

/// Where two fit equally, the other is likely the decimal mark, so the comma comes last.
const SEPARATORS: [u8; 4] = *b"\t;|,";
/// The separator and the header show within this many records.
const TOP: usize = 200;

pub struct Layout {
    pub separator: u8,
    /// Whether a space follows each separator, and is no part of the text.
    pub is_padded: bool,
    /// The header's names and its text. Both are empty if there is none.
    pub names: Vec<String>,
    pub header: Vec<u8>,
    /// The line at which the rows start.
    pub first_line: u64,
    /// For each place in a record, its field. A place with no name and no values has none.
    pub places: Vec<Option<usize>>,
    pub fields: Vec<Field>,
}

/// A record near the top that is not blank. It has no cells if it cannot be read.
struct Top {
    line: u64,
    next_line: u64,
    text: Vec<u8>,
    cells: Vec<String>,
}

impl Layout {
    /// `None` if the head of `input` has no rows.
    pub fn of(input: &Input, options: &Options) -> Result<Option<Self>, Failure> {
        let mut best: Option<(u8, Vec<Top>)> = None;
        for separator in options.separator.map_or(SEPARATORS.to_vec(), |given| vec![given]) {
            let top = read_top(input.head(), separator)?;
            if best.as_ref().is_none_or(|(_, best)| fit(&top) > fit(best)) {
                best = Some((separator, top));
            }
        }
        let Some((separator, top)) = best.filter(|(_, top)| !top.is_empty()) else {
            return Ok(None);
        };
        let header = find_header(&top, options).map_err(usage)?;
        let cells = header.map_or(&[][..], |header| &header.cells);
        let mut layout = Self {
            separator,
            is_padded: cells.iter().skip(1).any(|name| name.starts_with(' ')),
            names: cells.iter().map(|name| name.trim().to_owned()).collect(),
            header: header.map(|header| header.text.clone()).unwrap_or_default(),
            first_line: header.map_or(1, |header| header.next_line),
            places: Vec::new(),
            fields: Vec::new(),
        };
        let has_rows = layout.read_first_rows(input.head(), options)?;
        Ok(has_rows.then_some(layout))
    }

    /// Whether a record with these cells is no row: a blank one, or the header of a further file.
    #[inline]
    pub fn passes_over<'a>(&self, cells: impl Iterator<Item = &'a str> + Clone) -> bool {
        let mut cells = cells.map(|cell| cell.trim_ascii());
        cells.clone().all(str::is_empty)
            || self.names.iter().all(|name| {
                cells.next().is_some_and(|cell| cell.trim_start_matches('\u{feff}') == name)
            }) && !self.names.is_empty()
    }

    /// The text that `cell` stands for.
    #[inline]
    pub fn unpadded<'a>(&self, cell: &'a str) -> &'a str {
        if self.is_padded { cell.trim_ascii() } else { cell }
    }

    /// Fills in the fields, and says whether there are rows.
    fn read_first_rows(&mut self, mut head: Input, options: &Options) -> Result<bool, Failure> {
        let names = if options.columns.is_empty() { &self.names } else { &options.columns };
        let least = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let mut columns = vec![Vec::new(); names.len()];
        let (mut records, mut rows, mut has_rows) = (Records::new(self.separator), 0, false);
        records.width = Some(names.len());
        super::skip_to(&mut head, self.first_line)?;
        while rows < FIRST_ROWS
            && let Some(extent) = records.next(&mut head, &mut || Ok(()))?
        {
            let cells = records.fields().filter(|_| extent.fault.is_none());
            has_rows |= cells.clone().is_none_or(|cells| !self.passes_over(cells));
            let is_row = |cells: &dyn ExactSizeIterator<Item = &str>| cells.len() >= least;
            if let Some(cells) =
                cells.filter(|cells| is_row(cells) && !self.passes_over(cells.clone()))
                && cells.clone().skip(names.len()).all(str::is_empty)
            {
                rows += 1;
                for (values, cell) in columns.iter_mut().zip(cells.map(|cell| self.unpadded(cell)))
                {
                    values.extend((!cell.is_empty()).then(|| cell.to_owned()));
                }
            }
            super::pass(&mut head, &extent, &mut |_| Ok(()))?;
        }
        if has_rows && rows == 0 {
            return Err(usage(format!(
                "none of the first rows is UTF-8 text with the header's {least} fields; see \
                 --separator, --header-line and --encoding"
            )));
        }

        let usual_mark = DecimalMark::shown_by(columns.iter().flatten());
        for (place, (name, values)) in names.iter().zip(columns).enumerate() {
            let mark = options
                .decimal_mark
                .or_else(|| DecimalMark::shown_by(values.iter()))
                .or(usual_mark);
            let mark = mark
                .map_or_else(|| DecimalMark::presumed(&values, self.separator != b';'), Ok)
                .map_err(usage)?;
            let is_there = !name.is_empty() || !values.is_empty();
            self.places.push(is_there.then_some(self.fields.len()));
            self.fields.extend(is_there.then(|| Field {
                name: if name.is_empty() { format!("column_{}", place + 1) } else { name.clone() },
                content: Content::Any(Some(mark)),
                has_gaps: values.len() < rows,
                values,
            }));
        }
        Ok(has_rows)
    }
}

fn read_top(mut head: Input, separator: u8) -> Result<Vec<Top>, Failure> {
    let (mut records, mut top) = (Records::new(separator), Vec::new());
    while top.len() < TOP
        && let Some(extent) = records.next(&mut head, &mut || Ok(()))?
    {
        let cells = Vec::from_iter(records.fields().into_iter().flatten().map(str::to_owned));
        let (line, text) = (head.line, head.rest()[..extent.len.unwrap_or(0)].to_vec());
        super::pass(&mut head, &extent, &mut |_| Ok(()))?;
        if cells.is_empty() || cells.iter().any(|cell| !cell.trim().is_empty()) {
            top.push(Top { line, next_line: head.line, text, cells });
        }
    }
    Ok(top)
}

/// The most common number of cells, and how many records have it.
fn usual_width(top: &[Top]) -> (usize, usize) {
    let mut counts = HashMap::<usize, usize>::new();
    for record in top.iter().filter(|record| !record.cells.is_empty()) {
        *counts.entry(record.cells.len()).or_default() += 1;
    }
    counts.into_iter().max_by_key(|&(width, count)| (count, width)).unwrap_or_default()
}

/// How many records a separator cuts into the same number of fields, under a header.
fn fit(top: &[Top]) -> usize {
    let (width, count) = usual_width(top);
    let first = top.iter().find(|record| record.cells.len() == width);
    // Decimal commas cut the rows evenly too, but not the header.
    let has_header = first.is_some_and(|record| !record.cells.iter().any(|cell| is_value(cell)));
    if width < 2 { 0 } else { count + usize::from(has_header) * TOP }
}

fn find_header<'a>(top: &'a [Top], options: &Options) -> Result<Option<&'a Top>, String> {
    let header = match options.header_line {
        Some(line) => {
            let header = top.iter().find(|record| record.line == u64::from(line));
            header.ok_or(format!("--header-line names line {line}, where no record starts"))?
        }
        None if options.columns.is_empty() => likely_header(top, options.time.as_deref())?,
        None => return Ok(None),
    };
    if header.cells.is_empty() || header.text.contains(&0) {
        return Err(format!("line {}: {NOT_UTF8}", header.line));
    }
    Ok(Some(header))
}

/// The record that names the `time`, or else the first that is no title. A title has fewer cells
/// than the rows, or few that are filled.
fn likely_header<'a>(top: &'a [Top], time: Option<&str>) -> Result<&'a Top, String> {
    let filled = |record: &Top| record.cells.iter().filter(|cell| !cell.trim().is_empty()).count();
    let (width, _) = usual_width(top);
    let most = top.iter().filter(|record| record.cells.len() == width).map(filled).max();
    let is_time = |cell: &String| time.is_some_and(|time| is_called(cell.trim(), time));
    let names_time = |record: &&Top| filled(record) > 1 && record.cells.iter().any(is_time);
    // pandas leaves its index without a name.
    let lacks_one =
        |record: &Top| record.cells.len() == width && filled(record) == width.max(3) - 1;
    let is_full = |record: &&Top| 4 * filled(record) >= 3 * most.unwrap_or(0) || lacks_one(record);
    let header =
        top.iter().find(names_time).or_else(|| top.iter().find(is_full)).unwrap_or(&top[0]);

    let Some(value) = header.cells.iter().find(|cell| is_value(cell)) else { return Ok(header) };
    // The header may be above, in another encoding.
    let unreadable = top.iter().find(|record| record.cells.is_empty() && record.line < header.line);
    unreadable.ok_or(format!(
        "line {} holds values where the header should be, such as {}; name the columns with \
         --columns, or the header with --header-line",
        header.line,
        quoted(value),
    ))
}

fn is_value(cell: &str) -> bool {
    is_number(&cell.trim().replace(',', ".")) || cell.trim().parse::<Timestamp>().is_ok()
}
