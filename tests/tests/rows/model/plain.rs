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
    /// The values that were refused for their type since the last flush.
    pub refused: Vec<(Column, Value<'static>)>,
    /// A value of the type of each column's last flush, and that flush's votes, up to a clear.
    pub last: HashMap<Column, (Value<'static>, Option<usize>)>,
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
        let outvoted = cells(&row).filter(|(column, value)| self.is_outvoted(column, value));
        let outvoted = Vec::from_iter(outvoted.map(|(column, value)| (column, value.clone())));
        if self.check_types && !outvoted.is_empty() {
            self.refused.extend(outvoted);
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

    /// Clears one table, or all.
    pub fn clear(&mut self, table: Option<&str>) {
        let goes = |name: &str| table.is_none_or(|it| it.to_lowercase() == name.to_lowercase());
        self.pending.retain(|row| !goes(&row.table));
        self.refused.retain(|((table, _), _)| !goes(table));
        self.last.iter_mut().filter(|((table, _), _)| goes(table)).for_each(|(_, it)| it.1 = None);
    }

    pub fn flush(&mut self) {
        let columns = self.pending.iter().flat_map(cells).map(|(column, _)| column);
        for column in std::collections::HashSet::<_>::from_iter(columns) {
            let kept = self.kept(&column);
            let winner = *kept.iter().max_by_key(|it| self.votes(&column, it, 0)).unwrap();
            let values = kept.iter().filter(|it| have_one_type(it, winner)).count();
            let refused = self.refused.iter().filter(|it| it.0 == column).count();
            let last = (winner.clone(), Some(values.saturating_sub(refused)));
            self.last.insert(column, last);
        }
        self.refused.clear();
        self.flushed.append(&mut self.pending);
    }

    fn is_outvoted(&self, column: &Column, value: &Value<'_>) -> bool {
        let was_last = self.last.get(column).is_some_and(|(last, _)| have_one_type(last, value));
        let held = self.kept(column).pop();
        !was_last && held.is_some_and(|it| self.votes(column, value, 1) < self.votes(column, it, 1))
    }

    /// For the type of `value`. A flush from before a clear has `if_cleared`.
    fn votes(&self, column: &Column, value: &Value<'_>, if_cleared: usize) -> usize {
        let refused = self.refused.iter().filter(|it| it.0 == *column).map(|it| &it.1);
        let offered = self.kept(column).into_iter().chain(refused);
        let last = self.last.get(column).filter(|(last, _)| have_one_type(last, value));
        offered.filter(|it| have_one_type(it, value)).count()
            + last.map_or(0, |(_, votes)| votes.unwrap_or(if_cleared))
    }

    fn kept(&self, (table, name): &Column) -> Vec<&Value<'static>> {
        self.pending.iter().filter(|row| is_in(row, table)).filter_map(|it| it.get(name)).collect()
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
