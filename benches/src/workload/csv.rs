//! Rows from a CSV file.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use qwp_sender::{Error, Sender, Timestamp};

use super::pool::Fluent;

/// A row whose columns are known only at run time.
pub struct CsvRow {
    pub cells: Vec<(&'static str, Cell)>,
    pub time: Timestamp,
}

/// A value of the narrowest type that its whole column fits.
#[derive(Clone, Copy)]
pub enum Cell {
    Long(i64),
    Double(f64),
    Symbol(&'static str),
}

/// Reads a file with a header line and a `timestamp` column in RFC 3339.
pub fn read_csv(path: &Path) -> Result<&'static [CsvRow]> {
    let mut reader = csv::Reader::from_path(path)?;
    let names = reader.headers()?.clone();
    let records = reader.records().collect::<Result<Vec<_>, _>>()?;
    ensure!(!records.is_empty(), "it has no rows");
    let at = names.iter().position(|name| name == "timestamp").context("no timestamp column")?;

    let mut rows = Vec::new();
    for (line, record) in (2..).zip(&records) {
        let time: jiff::Timestamp = record[at].parse().with_context(|| format!("line {line}"))?;
        rows.push(CsvRow {
            cells: Vec::new(),
            time: Timestamp::from_micros(time.as_microsecond()),
        });
    }
    for (index, name) in names.iter().enumerate().filter(|(index, _)| *index != at) {
        let name = &*name.to_owned().leak();
        let cells = parse_column(&records.iter().map(|record| &record[index]).collect::<Vec<_>>());
        rows.iter_mut().zip(cells).for_each(|(row, cell)| row.cells.push((name, cell)));
    }
    Ok(rows.leak())
}

fn parse_column(texts: &[&str]) -> Vec<Cell> {
    let all = |parse: fn(&str) -> Option<Cell>| texts.iter().map(|text| parse(text)).collect();
    let longs: Option<_> = all(|text| text.parse().ok().map(Cell::Long));
    longs.or_else(|| all(|text| text.parse().ok().map(Cell::Double))).unwrap_or_else(|| {
        let mut seen = HashMap::new();
        let leak = |text: &&str| &*text.to_string().leak();
        texts.iter().map(|text| Cell::Symbol(seen.entry(*text).or_insert_with_key(leak))).collect()
    })
}

impl Fluent for CsvRow {
    fn write(&self, sender: &mut Sender) -> Result<(), Error> {
        let mut row = sender.table("csv");
        for &(name, cell) in &self.cells {
            row = match cell {
                Cell::Long(value) => row.column(name, value),
                Cell::Double(value) => row.column(name, value),
                Cell::Symbol(value) => row.symbol(name, value),
            };
        }
        row.at(self.time)
    }
}
