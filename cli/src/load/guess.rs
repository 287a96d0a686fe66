//! The type of a new column, from its first values.

use std::collections::HashSet;

use qwp_sender::{Mapping, SqlType, Timestamp};

use super::numbers::{has_leading_zero, is_infinity, is_number, stands_for_null};
use super::options::DecimalMark;

/// How many rows are looked at, at most.
pub const FIRST_ROWS: usize = 10_000;
/// One value in this many may be a slip, which costs its row and not its column the type.
const SLIP: usize = 20;
/// Among fewer values, one that differs is too large a share to be taken for a slip.
const FEWEST_WITH_SLIP: usize = 5;
/// A plus before this many digits is no sign.
const SHORTEST_PHONE: usize = 8;
/// Longer texts are sentences, of which later rows bring ever more.
const LONGEST_SYMBOL: usize = 64;

/// `mark` is `None` where numbers have only one spelling. `times` must have a zone.
pub fn of_any(values: &[String], mark: Option<DecimalMark>, times: &Mapping) -> SqlType {
    let trimmed = values.iter().map(|value| value.trim());
    let given = Vec::from_iter(trimmed.filter(|value| !stands_for_null(value)));
    let slips = (given.len() / SLIP).max(usize::from(given.len() >= FEWEST_WITH_SLIP));
    let are_most = |count: usize| count > 0 && count + slips >= given.len();

    let is_boolean =
        |value: &&&str| ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(value));
    if are_most(given.iter().filter(is_boolean).count()) {
        return SqlType::BOOLEAN;
    }
    let plain =
        given.iter().filter_map(|&value| mark.map_or(Some(value.into()), |mark| mark.plain(value)));
    let numbers = Vec::from_iter(plain.filter(|plain| is_number(plain) || is_infinity(plain)));
    if are_most(numbers.len()) {
        let is_whole = |number: &str| !number.contains(['.', 'e', 'E']) && !is_infinity(number);
        let is_code = |number: &str| {
            let is_phone = number.starts_with('+') && number.len() > SHORTEST_PHONE;
            has_leading_zero(number)
                || (is_whole(number) && (is_phone || number.parse::<i64>().is_err()))
        };
        return if numbers.iter().any(|number| is_code(number)) {
            of_text(values)
        } else if numbers.iter().all(|number| is_whole(number)) {
            SqlType::LONG
        } else {
            SqlType::DOUBLE
        };
    }
    // An error costs far more than this look.
    let likely = given.iter().filter(|value| value.contains(|char: char| char.is_ascii_digit()));
    let read = Vec::from_iter(likely.filter_map(|value| times.read_time(value, None).ok()));
    if are_most(read.len()) { of_times(read.into_iter()) } else { of_text(values) }
}

pub fn of_times(mut times: impl Iterator<Item = Timestamp>) -> SqlType {
    if times.any(has_nanos) { SqlType::TIMESTAMP_NS } else { SqlType::TIMESTAMP }
}

#[inline]
pub fn has_nanos(time: Timestamp) -> bool {
    time.is_nanos() && time.ticks() % 1000 != 0
}

pub fn of_text(values: &[String]) -> SqlType {
    let distinct = HashSet::<&String>::from_iter(values);
    // Among a handful of rows, even a few symbols cannot all repeat.
    let repeats = 2 * distinct.len() <= values.len() + SLIP && distinct.len() < values.len();
    let are_short = distinct.iter().all(|value| value.len() <= LONGEST_SYMBOL);
    if repeats && are_short { SqlType::SYMBOL } else { SqlType::VARCHAR }
}
