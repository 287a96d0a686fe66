//! Times that are given as a count since 1970.

use qwp_protocol::Timestamp;

use crate::buffer::storage::draft::invalid;
use crate::error::Error;

/// In nanoseconds.
const END_OF_1970: i128 = 365 * 86_400 * 1_000_000_000;

/// What a number that gives a time counts since 1970.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TimeUnit {
    /// Seconds.
    Seconds,
    /// Milliseconds.
    Millis,
    /// Microseconds.
    Micros,
    /// Nanoseconds.
    Nanos,
}

impl TimeUnit {
    #[inline(always)]
    pub(crate) fn time_of(self, count: i64) -> Option<Timestamp> {
        match self {
            Self::Nanos => Some(Timestamp::from_nanos(count)),
            _ => count.checked_mul(self.nanos() / 1000).map(Timestamp::from_micros),
        }
    }

    #[inline(always)]
    pub(crate) fn nanos(self) -> i64 {
        match self {
            Self::Seconds => 1_000_000_000,
            Self::Millis => 1_000_000,
            Self::Micros => 1000,
            Self::Nanos => 1,
        }
    }

    /// Fails if a count of it has given a `time` in 1970. `way_out` is for one that is right.
    #[inline(always)]
    pub(crate) fn check_not_1970(self, time: Timestamp, way_out: &str) -> Result<(), Error> {
        if (0..END_OF_1970).contains(&time.as_nanos()) {
            return Err(self.lands_in_1970(time, way_out));
        }
        Ok(())
    }

    #[cold]
    fn lands_in_1970(self, time: Timestamp, way_out: &str) -> Error {
        // The finest unit that takes it out of 1970 puts it nearest to today.
        let count = time.as_nanos() / i128::from(self.nanos());
        let leaves_1970 = |unit: &Self| count * i128::from(unit.nanos()) >= END_OF_1970;
        let likely = match [Self::Micros, Self::Millis, Self::Seconds].into_iter().find(leaves_1970)
        {
            Some(likely) => format!("it is likely in {likely:?}"),
            None => "it may stand for a time that is not set".to_owned(),
        };
        invalid(format_args!(
            "as {self:?} the number lands in 1970, and {likely}; if 1970 is right, {way_out}"
        ))
    }
}
