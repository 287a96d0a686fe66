//! Lets one column take microseconds and nanoseconds, or several decimal scales, without loss.

use qwp_protocol::{ColumnType, Kind};

use super::column::Column;

/// Whether two kinds differ in no more than unit or scale.
pub(crate) fn share_a_column(a: Kind, b: Kind) -> bool {
    a == b
        || (a.ty.is_timestamp() && b.ty.is_timestamp())
        || (a.ty == b.ty && a.ty.precision().is_some())
}

/// Whether a value of `kind` would change the values that `column` has.
pub(crate) fn refines(column: &Column<'_>, kind: Kind) -> bool {
    column.count() > 0 && fineness(kind) > fineness(column.kind)
}

/// A column whose values from byte `start` on are of `kind`, unlike those before.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Mismatch {
    pub start: usize,
    pub kind: Kind,
}

impl Mismatch {
    /// Whether every value fits the finer of the two kinds.
    pub fn can_mend(self, column: &Column<'_>) -> bool {
        let (from, to, range) = self.plan(column);
        let is_designated = column.label.as_str().is_empty();
        column.values.bytes()[range]
            .chunks(width(to))
            .all(|value| refine(value, from, to, is_designated).is_some())
    }

    /// Brings every value to the finer kind. [`Self::can_mend`] must hold.
    pub fn mend(self, column: &mut Column<'_>) {
        let (from, to, range) = self.plan(column);
        for value in column.values.bytes_mut()[range].chunks_mut(width(to)) {
            if let Some(refined) = refine(value, from, to, false) {
                value.copy_from_slice(&refined[..width(to)]);
            }
        }
        column.kind = to;
    }

    /// The coarser kind, the finer, and where the coarser values lie.
    fn plan(self, column: &Column<'_>) -> (Kind, Kind, std::ops::Range<usize>) {
        if fineness(self.kind) > fineness(column.kind) {
            (column.kind, self.kind, 0..self.start)
        } else {
            (self.kind, column.kind, self.start..column.values.len())
        }
    }
}

fn fineness(kind: Kind) -> (bool, u8) {
    (kind.ty == ColumnType::TimestampNanos, kind.param)
}

fn width(kind: Kind) -> usize {
    kind.width().unwrap_or(1)
}

fn refine(value: &[u8], from: Kind, to: Kind, is_designated: bool) -> Option<[u8; 32]> {
    if !from.ty.is_timestamp() {
        return Some(from.read_decimal(value).with_larger_scale(to.param)?.to_le_bytes());
    }
    let nanos = i64::from_le_bytes(*value.first_chunk()?).checked_mul(1000)?;
    let mut bytes = [0; 32];
    bytes[..8].copy_from_slice(&nanos.to_le_bytes());
    (!is_designated || qwp_protocol::Timestamp::from_nanos(nanos).can_be_designated())
        .then_some(bytes)
}
