//! How a table is divided by time, and how long it keeps each part.

use std::fmt;

/// The span of time in one partition of a table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
#[non_exhaustive]
pub enum PartitionBy {
    /// An hour.
    Hour,
    /// A day, as in a table that the server creates.
    #[default]
    Day,
    /// A week.
    Week,
    /// A month.
    Month,
    /// A year.
    Year,
}

/// How long a table keeps its rows. The server drops a partition once all of it is older.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Ttl {
    /// So many hours.
    Hours(u16),
    /// So many days.
    Days(u16),
    /// So many weeks.
    Weeks(u16),
    /// So many months.
    Months(u16),
    /// So many years.
    Years(u16),
}

impl PartitionBy {
    /// Reads a name such as `hour`, in any letter case.
    #[doc(hidden)]
    pub fn parse(text: &str) -> Option<Self> {
        let all = [Self::Hour, Self::Day, Self::Week, Self::Month, Self::Year];
        all.into_iter().find(|span| span.to_string().eq_ignore_ascii_case(text))
    }
}

impl Ttl {
    /// Reads text such as `30 days`.
    #[doc(hidden)]
    pub fn parse(text: &str) -> Option<Self> {
        let (count, unit) = text.trim().split_once(' ')?;
        let count = count.parse().ok()?;
        Some(match PartitionBy::parse(unit.trim().trim_end_matches(['s', 'S']))? {
            PartitionBy::Hour => Self::Hours(count),
            PartitionBy::Day => Self::Days(count),
            PartitionBy::Week => Self::Weeks(count),
            PartitionBy::Month => Self::Months(count),
            PartitionBy::Year => Self::Years(count),
        })
    }

    /// Fails, with the rule, if the server would not take it for these partitions.
    #[doc(hidden)]
    pub fn check(self, partition: PartitionBy) -> Result<(), &'static str> {
        use PartitionBy::*;
        let (count, unit) = self.parts();
        let partitions_fit = match (unit, partition) {
            _ if unit >= partition => true,
            (Hour, Day) => count.is_multiple_of(24),
            (Hour, Week) => count.is_multiple_of(7 * 24),
            (Day, Week) => count.is_multiple_of(7),
            (Month, Year) => count.is_multiple_of(12),
            _ => false,
        };
        if count > 0 && partitions_fit {
            Ok(())
        } else {
            Err(
                "a TTL is one or more whole partitions, which are days unless `partition_by` is set",
            )
        }
    }

    fn parts(self) -> (u16, PartitionBy) {
        match self {
            Self::Hours(count) => (count, PartitionBy::Hour),
            Self::Days(count) => (count, PartitionBy::Day),
            Self::Weeks(count) => (count, PartitionBy::Week),
            Self::Months(count) => (count, PartitionBy::Month),
            Self::Years(count) => (count, PartitionBy::Year),
        }
    }
}

/// As SQL spells it.
impl fmt::Display for PartitionBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_uppercase())
    }
}

/// As SQL spells it.
impl fmt::Display for Ttl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, unit) = self.parts();
        write!(f, "{count} {unit}S")
    }
}
