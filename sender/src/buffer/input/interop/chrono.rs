use chrono::{DateTime, NaiveDate, TimeZone};

use super::instant::{instants, midnight};
use crate::buffer::input::row::value::column_values;

const EPOCH: NaiveDate = DateTime::UNIX_EPOCH.naive_utc().date();

instants! {
    DateTime<Zone> where Zone: TimeZone => |time| {
        i128::from(time.timestamp()) * 1_000_000_000 + i128::from(time.timestamp_subsec_nanos())
    };
}

column_values! {
    NaiveDate => |date, cell| cell.set(midnight((*date - EPOCH).num_days()));
}
