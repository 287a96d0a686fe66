//! Compares a declared table with the one that a server has.

use std::collections::BTreeSet;

use qwp_protocol::ColumnType::*;
use qwp_protocol::{SqlType, names};

use super::shape::Found;
use super::table::{Column, Table};
use super::target::{Fit, Target};
use crate::error::{Error, ErrorKind};

impl Table {
    /// The declared columns that `found` lacks. Fails with every difference that adding those would
    /// not mend.
    pub(crate) fn compare(&self, found: &[Found]) -> Result<Vec<&Column>, Error> {
        let (mut missing, mut differences) = (Vec::new(), Vec::new());
        for column in &self.columns {
            let name = if column.is_time { "" } else { &column.name };
            let is_key = self.keys().any(|key| names::same(key, name));
            let is_its_place = |other: &&Found| {
                if column.is_time { other.is_time } else { names::same(&other.name, name) }
            };
            match found.iter().find(is_its_place) {
                Some(other) => differences.extend(difference(column, is_key, other)),
                None if column.is_time => differences.push("it has no designated timestamp".into()),
                None => missing.push(column),
            }
        }

        let declared = BTreeSet::from_iter(self.keys().map(names::fold));
        let keys = found.iter().filter(|column| column.is_key);
        let keys = BTreeSet::from_iter(keys.map(|key| names::fold(key.name_in_rows())));
        if keys != declared {
            let (keys, declared) = (listed(keys), listed(declared));
            differences
                .push(format!("its DEDUP keys are {keys}, and the declared ones {declared}"));
        }
        if differences.is_empty() {
            return Ok(missing);
        }
        Err(self.mismatch(&differences.join("; ")))
    }

    pub(crate) fn mismatch(&self, differences: &str) -> Error {
        let cause = format_args!(
            "it differs from its declaration: {differences}; alter the table, or declare it as it \
             is (if it was dropped while rows were on their way, the server has made it anew)"
        );
        Error::new(ErrorKind::WrongTable, cause).in_table(&self.name)
    }
}

fn difference(column: &Column, is_key: bool, found: &Found) -> Option<String> {
    let Column { name, ty, .. } = column;
    if found.is_time && !column.is_time {
        return Some(format!("{name:?} is its designated timestamp"));
    }
    let held = SqlType::parse(&found.ty);
    let why = match held.map_or(Taking::Not, |held| taking(*ty, held)) {
        Taking::Whole => return None,
        Taking::Rounded if !is_key => return None,
        Taking::Rounded => "would round the key, and so merge rows that differ as",
        Taking::Not => "cannot take every",
    };
    Some(format!("{:?} is {}, which {why} {ty}", found.name, found.ty))
}

enum Taking {
    Whole,
    Rounded,
    Not,
}

/// What a column of the type `held` makes of all the values of the type `given`.
fn taking(given: SqlType, held: SqlType) -> Taking {
    let whole_digits = |ty: SqlType| match ty.kind.ty {
        Byte => Some(3),
        Short => Some(5),
        Int => Some(10),
        Long => Some(19),
        other => other.precision().map(|_| ty.precision - ty.kind.param),
    };
    let has_the_digits = held.precision > 0
        && held.kind.param >= given.kind.param
        && whole_digits(given).is_some_and(|digits| Some(digits) <= whole_digits(held));
    match (given.kind.ty, held.kind.ty) {
        (Double, Float) | (TimestampNanos, Timestamp) => Taking::Rounded,
        // Only a time beyond the column's years does not fit, and that row alone is refused.
        (Timestamp | Date, Timestamp | TimestampNanos) => Taking::Whole,
        _ if has_the_digits || Target::Column(held).fit(given.kind) != Fit::InDoubt => {
            Taking::Whole
        }
        _ => Taking::Not,
    }
}

fn listed(keys: BTreeSet<impl AsRef<str>>) -> String {
    let spelt = |key: &str| if key.is_empty() { "the time".into() } else { format!("{key:?}") };
    let keys = Vec::from_iter(keys.iter().map(|key| spelt(key.as_ref())));
    if keys.is_empty() { "none".into() } else { format!("({})", keys.join(", ")) }
}
