//! Reads a field as a time: a timestamp, a count since 1970, or text.

use jiff::civil::{Date, DateTime};
use jiff::fmt::strtime;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{AmbiguousOffset, TimeZone};
use qwp_protocol::Timestamp;

use super::scalar::Scalar;
use super::walk::{Fault, Result};
use crate::buffer::input::time_unit::TimeUnit;

/// The years 0 to 9999, in microseconds. A count in too coarse a unit lands outside them.
const YEARS: std::ops::Range<i64> = -62_167_219_200_000_000..253_402_300_800_000_000;

/// How one field gives its time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct TimeField {
    pub unit: Option<TimeUnit>,
    /// The unit of its column, unless each value is to keep its own.
    pub is_nanos: Option<bool>,
}

impl TimeField {
    pub fn new(unit: Option<TimeUnit>) -> Self {
        Self { unit, is_nanos: (unit == Some(TimeUnit::Nanos)).then_some(true) }
    }
}

/// What a mapping has been told about all its times.
#[derive(Debug, Clone, Default)]
pub(super) struct TimeRules {
    pub allows_1970: bool,
    /// The error says why the name that was given is no zone.
    zone: Option<std::result::Result<TimeZone, String>>,
    pub pattern: Option<Box<str>>,
}

impl TimeRules {
    pub fn set_zone(&mut self, name: &str) {
        let zone = DateTimeParser::new().parse_time_zone(name);
        let unknown =
            |_| format!("{name:?} is not a known zone, such as UTC, +01:00 or Europe/Berlin");
        self.zone = Some(zone.map_err(unknown));
    }

    #[inline(always)]
    pub fn designated(&self, value: Scalar<'_>, field: TimeField) -> Result<Timestamp> {
        let cause =
            "the time is out of range: it must be from 1970 to 9999, or to 2261 in nanoseconds";
        Some(self.read(value, field)?)
            .filter(|time| time.can_be_designated())
            .ok_or_else(|| Fault::new(cause))
    }

    #[inline(always)]
    pub fn read(&self, value: Scalar<'_>, field: TimeField) -> Result<Timestamp> {
        let time = match (value, field.unit) {
            (Scalar::Time(time), _) => time,
            (Scalar::I64(count), Some(unit)) => self.counted(unit.time_of(count), unit)?,
            (Scalar::Text(text), _) => self.read_text(text, field.unit)?,
            _ => self.read_number(value, field.unit)?,
        };
        match field.is_nanos {
            Some(is_nanos) if is_nanos != time.is_nanos() => in_other_unit(time),
            _ => Ok(time),
        }
    }

    #[inline(always)]
    fn counted(&self, time: Option<Timestamp>, unit: TimeUnit) -> Result<Timestamp> {
        let time =
            time.filter(|time| YEARS.contains(&time.as_micros())).ok_or_else(out_of_range)?;
        if !self.allows_1970 {
            unit.check_not_1970(time, "call `allow_1970`").map_err(Fault::of)?;
        }
        Ok(time)
    }

    #[inline(never)]
    fn read_number(&self, value: Scalar<'_>, unit: Option<TimeUnit>) -> Result<Timestamp> {
        let number = value.number().ok_or_else(|| value.is_not("a time"))?;
        let unit = unit.ok_or_else(needs_unit)?;
        let time = match value.integer() {
            Some(count) => count.try_into().ok().and_then(|count| unit.time_of(count)),
            None => time_near(number, unit),
        };
        self.counted(time, unit)
    }

    #[inline(never)]
    fn read_text(&self, text: &str, unit: Option<TimeUnit>) -> Result<Timestamp> {
        let nanos = if let Ok(time) = text.parse::<Timestamp>() {
            time.as_nanos()
        } else if let Some(nanos) = self.read_by_pattern(text) {
            nanos?
        } else if let Ok(number) = text.parse::<f64>() {
            let unit = unit.ok_or_else(needs_unit)?;
            let near = || time_near(number, unit).map(Timestamp::as_nanos);
            return self
                .counted(count_nanos(text, unit).or_else(near).and_then(Timestamp::finest), unit);
        } else if text.is_empty() {
            return Err(Fault::new("the time is missing"));
        } else {
            self.read_iso(text)?
        };
        Timestamp::finest(nanos).ok_or_else(out_of_range)
    }

    /// `None` if there is no pattern, or `text` does not follow it.
    fn read_by_pattern(&self, text: &str) -> Option<Result<i128>> {
        let parts = strtime::parse(self.pattern.as_deref()?, text).ok()?;
        if let Ok(time) = parts.to_timestamp() {
            Some(Ok(time.as_nanosecond()))
        } else if parts.hour().is_some() {
            Some(self.local(parts.to_datetime().ok()?))
        } else {
            Some(self.midnight(parts.to_date().ok()?))
        }
    }

    /// Reads the other forms of ISO 8601, and those that databases make of it.
    fn read_iso(&self, text: &str) -> Result<i128> {
        let text = text.replace(" UTC", "Z").replace(" +", "+").replace(" -", "-");
        if let Ok(time) = text.parse::<jiff::Timestamp>() {
            return Ok(time.as_nanosecond());
        }
        // Those parsers would pass over an offset, a zone in brackets, or the time of day.
        let has_zone = text.contains(['+', '[']) || text.matches('-').count() > 2;
        match (text.parse::<DateTime>(), &self.pattern) {
            (Ok(time), _) if text.len() == "2024-01-31".len() => self.midnight(time.date()),
            (Ok(time), _) if !has_zone => self.local(time),
            (_, Some(pattern)) => {
                Err(Fault::new(format_args!("it is not a time as in {pattern:?}")))
            }
            (_, None) => Err(Fault::new(
                "it is not a time as in RFC 3339, such as 2024-01-31T09:30:00Z; say how it is \
                 spelt with `time_pattern`, such as \"%d/%m/%Y %H:%M\"",
            )),
        }
    }

    fn midnight(&self, date: Date) -> Result<i128> {
        let zone = self.zone()?.unwrap_or(const { &TimeZone::UTC });
        // Where the clocks change at midnight, a day still has a start.
        let (AmbiguousOffset::Unambiguous { offset }
        | AmbiguousOffset::Gap { before: offset, .. }
        | AmbiguousOffset::Fold { before: offset, .. }) =
            zone.to_ambiguous_timestamp(date.into()).offset();
        Ok(nanos_at(date.into(), offset))
    }

    fn local(&self, time: DateTime) -> Result<i128> {
        let cause = "the time has no zone; name one with `zone`, such as UTC or Europe/Berlin";
        let zone = self.zone()?.ok_or_else(|| Fault::new(cause))?;
        match zone.to_ambiguous_timestamp(time).offset() {
            AmbiguousOffset::Unambiguous { offset } => Ok(nanos_at(time, offset)),
            AmbiguousOffset::Gap { .. } => Err(Fault::new("the zone's clocks skipped that time")),
            AmbiguousOffset::Fold { .. } => {
                Err(Fault::new("the zone's clocks showed that time twice; add its offset"))
            }
        }
    }

    fn zone(&self) -> Result<Option<&TimeZone>> {
        self.zone.as_ref().map(|zone| zone.as_ref().map_err(Fault::new)).transpose()
    }
}

/// Unlike jiff's own timestamps, this reaches the last day of 9999.
fn nanos_at(time: DateTime, offset: jiff::tz::Offset) -> i128 {
    let since_1970 = time.duration_since(jiff::civil::date(1970, 1, 1).into());
    since_1970.as_nanos() - i128::from(offset.seconds()) * 1_000_000_000
}

fn in_other_unit(time: Timestamp) -> Result<Timestamp> {
    if !time.is_nanos() {
        time.as_nanos().try_into().map(Timestamp::from_nanos).map_err(|_| out_of_range())
    } else if time.ticks() % 1000 == 0 {
        Ok(Timestamp::from_micros(time.as_micros()))
    } else {
        Err(Fault::new("the time has nanoseconds, which a TIMESTAMP would cut; use a TIMESTAMP_NS"))
    }
}

fn time_near(count: f64, unit: TimeUnit) -> Option<Timestamp> {
    let tick = if unit == TimeUnit::Nanos { unit } else { TimeUnit::Micros };
    let ticks = (count * (unit.nanos() / tick.nanos()) as f64).round();
    tick.time_of(ticks.is_finite().then_some(ticks as i64)?)
}

/// The nanoseconds in the count of `unit` that `text` spells with no exponent. Finer digits are cut.
fn count_nanos(text: &str, unit: TimeUnit) -> Option<i128> {
    const SCALE: usize = 9;
    let Some((whole, fraction)) = text.split_once('.') else {
        return text.parse::<i64>().ok().map(|count| i128::from(count) * i128::from(unit.nanos()));
    };
    let has_digits = fraction.bytes().all(|byte| byte.is_ascii_digit());
    let scaled: i128 = format!("{whole}{fraction:0<SCALE$.SCALE$}").parse().ok()?;
    has_digits.then(|| scaled.saturating_mul(unit.nanos().into()).div_euclid(1_000_000_000))
}

#[cold]
fn needs_unit() -> Box<Fault> {
    Fault::new("a time that is a number needs the unit that `at_in` or `timestamp_in` gives")
}

#[cold]
fn out_of_range() -> Box<Fault> {
    Fault::new("the time is out of range: it must be before 10000, or 2262 in nanoseconds")
}
