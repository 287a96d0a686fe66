//! What the times and dates of other crates have in common.

use qwp_protocol::Date;

/// Midnight UTC, `days` after the start of 1970.
#[inline]
pub(super) fn midnight(days: i64) -> Date {
    Date::from_millis(days * 86_400_000)
}

/// Makes types column values and row times, given their nanoseconds since 1970.
macro_rules! instants {
    ($($ty:ty $(where $parameter:ident: $bound:path)? => |$time:ident| $nanos:expr;)*) => {$(
        impl $(<$parameter: $bound>)? $crate::buffer::input::row::ColumnValue for $ty {
            #[inline]
            fn write(&self, cell: $crate::buffer::input::row::Cell<'_>) {
                let $time = self;
                match qwp_protocol::Timestamp::finest($nanos) {
                    Some(time) => cell.set(time),
                    None => cell.refuse("the time is out of range for a TIMESTAMP"),
                }
            }
        }

        impl $(<$parameter: $bound>)? $crate::buffer::input::row::RowTime for $ty {
            #[inline]
            fn timestamp(&self) -> Option<qwp_protocol::Timestamp> {
                // `None` would mean the server's clock, whereas the row refuses this.
                const OUT_OF_RANGE: qwp_protocol::Timestamp = qwp_protocol::Timestamp::from_micros(i64::MAX);
                let $time = self;
                qwp_protocol::Timestamp::finest($nanos).or(Some(OUT_OF_RANGE))
            }
        }
    )*};
}

pub(super) use instants;
