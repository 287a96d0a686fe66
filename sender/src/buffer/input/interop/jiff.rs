use jiff::{Timestamp, ZonedDateTime, civil};

use super::instant::{instants, midnight};
use crate::buffer::input::row::value::column_values;

const EPOCH: civil::Date = civil::date(1970, 1, 1);

instants! {
    Timestamp => |time| time.as_nanosecond();
    ZonedDateTime => |time| time.timestamp().as_nanosecond();
}

column_values! {
    civil::Date => |date, cell| cell.set(midnight(date.duration_since(EPOCH).as_hours() / 24));
}
