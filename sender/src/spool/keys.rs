//! Finds the dead rows whose keys their table has by now. To send one would put an old value over a
//! newer one.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use qwp_protocol::{Row, SqlType, Timestamp, Value, names};

use crate::engine::{Engine, catch_up};
use crate::error::{Error, ErrorKind};
use crate::frame::{Frame, GroupId};
use crate::link::SqlLink;
use crate::schema::{Found, Target};
use crate::session::SqlFailure;
use crate::sync::deadline_in;

/// One query asks for this many times, and gets this many rows. Both keep within SQL's limits.
const TIMES_PER_QUERY: usize = 500;
const ROWS_PER_QUERY: usize = 1000;

/// A row's time in its table's unit, and its other keys as they print in their columns' types.
type Key = (i64, Vec<Option<String>>);

#[derive(Default)]
pub(super) struct KeyCheck {
    /// The keys that it has let through, with their folded table. A later letter may replace those.
    passed: HashSet<(String, Key)>,
}

/// The columns that a table's rows are told apart by.
struct KeyColumns {
    time: String,
    is_nanos: bool,
    others: Vec<(String, SqlType)>,
}

impl KeyCheck {
    /// The groups of `frames` that have such a row. All their rows must be in groups.
    pub fn groups_to_keep<'a>(
        &mut self,
        frames: impl IntoIterator<Item = &'a Frame>,
        engine: &Engine,
        timeout: Duration,
    ) -> Result<HashSet<GroupId>, Error> {
        let mut tables = BTreeMap::<String, Vec<(GroupId, Row)>>::new();
        for frame in frames {
            let rows = frame.decode_rows();
            for run in frame.runs() {
                for row in rows.iter().skip(run.row as usize).take(run.rows as usize) {
                    let table = tables.entry(names::fold(&row.table).into()).or_default();
                    table.push((run.group, row.clone()));
                }
            }
        }
        let (mut link, mut kept, mut absent) = (engine.sql.link()?, HashSet::new(), Vec::new());
        for (table, rows) in tables {
            let found = link
                .columns(&table)
                .map_err(|failure| cannot_check(failure.into_error(), &table))?;
            let Some(columns) = KeyColumns::among(&found.unwrap_or_default()) else { continue };
            let keys = rows.iter().filter_map(|(group, row)| Some((*group, columns.key_of(row)?)));
            let keys = Vec::from_iter(keys);
            let times = BTreeSet::from_iter(keys.iter().map(|(_, (time, _))| *time));
            let present =
                catch_up(&mut link, |other| names::same(other, &table), deadline_in(timeout))
                    .and_then(|()| columns.keys_at(&Vec::from_iter(times), &table, &mut link))
                    .map_err(|error| cannot_check(error, &table))?;
            for (group, key) in keys {
                let (is_present, key) = (present.contains(&key), (table.clone(), key));
                if !is_present {
                    absent.push(key);
                } else if !self.passed.contains(&key) {
                    kept.insert(group);
                }
            }
        }
        self.passed.extend(absent);
        Ok(kept)
    }
}

impl KeyColumns {
    /// `None` if the table has no keys.
    fn among(columns: &[Found]) -> Option<Self> {
        let time = columns.iter().find(|column| column.is_time && column.is_key)?;
        let others = columns.iter().filter(|column| column.is_key && !column.is_time);
        let others =
            others.filter_map(|column| Some((column.name.clone(), SqlType::parse(&column.ty)?)));
        Some(Self {
            time: time.name.clone(),
            is_nanos: SqlType::parse(&time.ty) == Some(SqlType::TIMESTAMP_NS),
            // A result does not show a binary value, so any may be the same.
            others: others.filter(|(_, ty)| *ty != SqlType::BINARY).collect(),
        })
    }

    /// `None` for a row that gets the server's clock.
    fn key_of(&self, row: &Row) -> Option<Key> {
        let time = match row.get(&self.time) {
            Some(Value::Timestamp(time)) => *time,
            _ => row.at?,
        };
        let others = self.others.iter().map(|(name, ty)| printed(row.get(name).cloned(), *ty));
        Some((self.ticks(time)?, others.collect()))
    }

    fn ticks(&self, time: Timestamp) -> Option<i64> {
        if self.is_nanos { time.as_nanos().try_into().ok() } else { Some(time.as_micros()) }
    }

    /// The keys of all the rows that `table` has at these times.
    fn keys_at(
        &self,
        times: &[i64],
        table: &str,
        link: &mut SqlLink,
    ) -> Result<HashSet<Key>, Error> {
        let (time, mut keys) = (&self.time, HashSet::new());
        let others = String::from_iter(self.others.iter().map(|(name, _)| format!(", \"{name}\"")));
        for times in times.chunks(TIMES_PER_QUERY) {
            let times = Vec::from_iter(times.iter().map(i64::to_string)).join(",");
            for start in (0..).step_by(ROWS_PER_QUERY) {
                let rows = link.query(&format!(
                    "select \"{time}\"{others} from \"{table}\" where \"{time}\" in ({times}) limit {start},{}",
                    start + ROWS_PER_QUERY
                ));
                let rows = rows.map_err(SqlFailure::into_error)?;
                keys.extend(rows.iter().filter_map(|row| self.read_key(row)));
                if rows.len() < ROWS_PER_QUERY {
                    break;
                }
            }
        }
        Ok(keys)
    }

    fn read_key(&self, row: &[Option<String>]) -> Option<Key> {
        let (time, others) = row.split_first()?;
        let others = others.iter().zip(&self.others);
        let others = others.map(|(text, (_, ty))| {
            printed(text.as_deref().map(|text| Value::Text(text.into())), *ty)
        });
        Some((self.ticks(time.as_ref()?.parse().ok()?)?, others.collect()))
    }
}

/// What a column of the type `ty` holds for `value`, as text.
fn printed(value: Option<Value<'_>>, ty: SqlType) -> Option<String> {
    // These types have no null, and hold false or 0 for one.
    let has_no_null = [SqlType::BOOLEAN, SqlType::BYTE, SqlType::SHORT].contains(&ty);
    let value = value.or(has_no_null.then(|| Value::Text("0".into())))?;
    let held = Target::Column(ty).admit(value, false).ok()??;
    (!held.reads_as_null()).then(|| held.to_string())
}

/// Why such a row is kept.
pub(super) fn superseded() -> Error {
    let cause = "not sent, since the table has a row with these keys by now, which may be newer; \
                 overwrite it, or delete the letter";
    Error::new(ErrorKind::Refused, cause)
}

fn cannot_check(cause: Error, table: &str) -> Error {
    let kind = if cause.kind() == ErrorKind::Sql { ErrorKind::NotAllowed } else { cause.kind() };
    let restated = |cause: &str| {
        format!(
            "cannot see whether newer rows have the letters' keys, which only overwriting skips: {cause}"
        )
    };
    cause.restated(kind, restated).in_table(table)
}
