//! The unit for times that are finer than microseconds and reach further than nanoseconds.

use qwp_protocol::{Date, Timestamp};

/// The start of 2262, where the server's nanosecond timestamps end.
const END_OF_NANOS: i128 = 9_214_646_400_000_000_000;

/// Nanoseconds where they reach, and microseconds beyond. The unit depends on the year and never on
/// the digits, so that one source always creates the same type of column.
#[inline]
pub(super) fn from_unix_nanos(nanos: i128) -> Option<Timestamp> {
    // The least `i64` is the server's null.
    if (i128::from(i64::MIN) + 1..END_OF_NANOS).contains(&nanos) {
        Some(Timestamp::from_nanos(nanos as i64))
    } else {
        nanos.div_euclid(1000).try_into().ok().map(Timestamp::from_micros)
    }
}

/// Midnight UTC, `days` after the start of 1970.
#[inline]
pub(super) fn midnight(days: i64) -> Date {
    Date::from_millis(days * 86_400_000)
}

/// Makes types column values and row times, given their nanoseconds since 1970.
macro_rules! instants {
    ($($ty:ty $(where $parameter:ident: $bound:path)? => |$time:ident| $nanos:expr;)*) => {$(
        impl $(<$parameter: $bound>)? $crate::buffer::ColumnValue for $ty {
            #[inline]
            fn write(&self, cell: $crate::buffer::Cell<'_>) {
                let $time = self;
                match super::instant::from_unix_nanos($nanos) {
                    Some(time) => cell.set(time),
                    None => cell.refuse("the time is out of range for a TIMESTAMP"),
                }
            }
        }

        impl $(<$parameter: $bound>)? $crate::buffer::RowTime for $ty {
            #[inline]
            fn timestamp(&self) -> Option<qwp_protocol::Timestamp> {
                // `None` would mean the server's clock, whereas the row refuses this.
                const OUT_OF_RANGE: qwp_protocol::Timestamp = qwp_protocol::Timestamp::from_micros(i64::MAX);
                let $time = self;
                super::instant::from_unix_nanos($nanos).or(Some(OUT_OF_RANGE))
            }
        }
    )*};
}

pub(super) use instants;
