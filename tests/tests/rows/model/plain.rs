//! What a sender should hold and have sent, kept as plain lists of rows.

use std::mem::discriminant;

use qwp_sender::{DecodedRow, ErrorKind, Value};

pub struct Model {
    pub pending: Vec<DecodedRow>,
    pub flushed: Vec<DecodedRow>,
    pub flush_rows: usize,
    pub flush_bytes: usize,
    pub max_bytes: usize,
}

impl Model {
    /// The pending rows and bytes.
    pub fn counts(&self) -> (usize, usize) {
        (self.pending.len(), self.pending.iter().map(row_size).sum())
    }

    pub fn commit(&mut self, row: DecodedRow) -> Result<(), ErrorKind> {
        let changes_a_type = |earlier: &DecodedRow| {
            let differs = |(name, value): &(String, _)| {
                earlier.get(name).is_some_and(|held| !have_one_type(held, value))
            };
            is_in(earlier, &row.table) && row.cells.iter().any(differs)
        };
        let has_two_times = row.at.is_some() && row.get("timestamp").is_some();
        if has_two_times || self.pending.iter().any(changes_a_type) {
            return Err(ErrorKind::InvalidRow);
        }
        if self.counts().1 + row_size(&row) > self.max_bytes {
            self.flush();
        }
        self.pending.push(row);
        let (rows, bytes) = self.counts();
        if rows >= self.flush_rows || bytes >= self.flush_bytes {
            self.flush();
        }
        Ok(())
    }

    pub fn clear_table(&mut self, table: &str) {
        self.pending.retain(|row| !is_in(row, table));
    }

    pub fn flush(&mut self) {
        self.flushed.append(&mut self.pending);
    }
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
