use time::{Date, OffsetDateTime, UtcDateTime};

use super::instant::{instants, midnight};
use crate::buffer::input::row::value::column_values;

const EPOCH: Date = UtcDateTime::UNIX_EPOCH.date();

instants! {
    OffsetDateTime => |time| time.unix_timestamp_nanos();
    UtcDateTime => |time| time.unix_timestamp_nanos();
}

column_values! {
    Date => |date, cell| cell.set(midnight((*date - EPOCH).whole_days()));
}
