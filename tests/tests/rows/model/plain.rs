//! What a sender should hold and have sent, kept as plain lists of rows.

use std::collections::HashMap;
use std::mem::discriminant;

use qwp_sender::{DecodedRow, ErrorKind, Value};

/// A table and one of its columns, in lower case.
type Column = (String, String);

#[derive(Default)]
pub struct Model {
    pub pending: Vec<DecodedRow>,
    pub flushed: Vec<DecodedRow>,
    pub flush_rows: usize,
    pub flush_bytes: usize,
    pub max_bytes: usize,
    pub check_types: bool,
    /// The columns whose last value was refused for its type, with that value.
    pub strays: HashMap<Column, Value<'static>>,
}

impl Model {
    /// The pending rows and bytes.
    pub fn counts(&self) -> (usize, usize) {
        (self.pending.len(), self.pending.iter().map(row_size).sum())
    }

    pub fn commit(&mut self, row: DecodedRow) -> Result<(), ErrorKind> {
        if row.at.is_some() && row.get("timestamp").is_some() {
            return Err(ErrorKind::InvalidRow);
        }
        let converted = self.with_doubles_for_integers(&row);
        let mut is_refused = false;
        for (column, value) in cells(&converted) {
            if self.check_types
                && self.held(&column).is_some_and(|held| !have_one_type(held, value))
            {
                let earlier = self.strays.insert(column, value.clone());
                is_refused |= !earlier.is_some_and(|earlier| have_one_type(&earlier, value));
            }
        }
        if is_refused {
            return Err(ErrorKind::InvalidRow);
        }
        cells(&row).for_each(|(column, _)| _ = self.strays.remove(&column));
        if self.counts().1 + row_size(&converted) > self.max_bytes {
            self.flush();
            self.pending.push(row);
        } else {
            self.pending.push(converted);
        }
        let (rows, bytes) = self.counts();
        if rows >= self.flush_rows || bytes >= self.flush_bytes {
            self.flush();
        }
        Ok(())
    }

    /// Clears one table, or all.
    pub fn clear(&mut self, table: Option<&str>) {
        let goes = |name: &str| table.is_none_or(|it| it.to_lowercase() == name.to_lowercase());
        self.pending.retain(|row| !goes(&row.table));
        self.strays.retain(|(table, _), _| !goes(table));
    }

    pub fn flush(&mut self) {
        self.strays.clear();
        self.flushed.append(&mut self.pending);
    }

    fn with_doubles_for_integers(&self, row: &DecodedRow) -> DecodedRow {
        let mut converted = row.clone();
        for ((column, _), (_, value)) in cells(row).zip(&mut converted.cells) {
            let integer = match *value {
                Value::I8(value) => i128::from(value),
                Value::I16(value) => value.into(),
                Value::I32(value) => value.into(),
                Value::I64(value) => value.into(),
                _ => continue,
            };
            match self.held(&column) {
                Some(Value::F32(_)) if integer as f32 as i128 == integer => {
                    *value = Value::F32(integer as f32)
                }
                Some(Value::F64(_)) if integer as f64 as i128 == integer => {
                    *value = Value::F64(integer as f64)
                }
                _ => {}
            }
        }
        converted
    }

    /// The newest pending value of a column.
    fn held(&self, (table, name): &Column) -> Option<&Value<'static>> {
        self.pending.iter().rev().filter(|row| is_in(row, table)).find_map(|row| row.get(name))
    }
}

fn cells(row: &DecodedRow) -> impl Iterator<Item = (Column, &Value<'static>)> {
    row.cells.iter().map(|(name, value)| ((row.table.to_lowercase(), name.to_lowercase()), value))
}

pub fn is_in(row: &DecodedRow, table: &str) -> bool {
    row.table.to_lowercase() == table.to_lowercase()
}

fn have_one_type(a: &Value<'_>, b: &Value<'_>) -> bool {
    match (a, b) {
        (Value::GeoHash(a), Value::GeoHash(b)) => a.bits() == b.bits(),
        (Value::Decimal(a), Value::Decimal(b)) => a.precision() == b.precision(),
        (Value::Array(a), Value::Array(b)) => a.shape().len() == b.shape().len(),
        _ => discriminant(a) == discriminant(b),
    }
}

pub fn row_size(row: &DecodedRow) -> usize {
    row.cells.iter().map(|(_, value)| size(value)).sum::<usize>() + row.at.map_or(0, |_| 8)
}

fn size(value: &Value<'_>) -> usize {
    match value {
        Value::Bool(_) | Value::I8(_) => 1,
        Value::I16(_) | Value::Char(_) => 2,
        Value::I32(_) | Value::F32(_) | Value::Ipv4(_) => 4,
        Value::Uuid(_) => 16,
        Value::Long256(_) => 32,
        Value::Symbol(text) => 1 + text.len(),
        Value::Text(text) => 4 + text.len(),
        Value::Binary(bytes) => 4 + bytes.len(),
        Value::GeoHash(hash) => hash.bits().div_ceil(8).into(),
        Value::Decimal(decimal) => usize::from(decimal.precision()).div_ceil(19) * 8,
        Value::Array(array) => 1 + 4 * array.shape().len() + 8 * array.data().len(),
        _ => 8,
    }
}
