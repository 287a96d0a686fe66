//! Makes a row of anything that serde can write.

mod field;
mod json;
mod list;
mod scalar;
mod spellings;
mod text;
mod time;
mod walk;

use qwp_protocol::{SqlType, Timestamp, names};
use serde::Serialize;

use field::Field;
use scalar::Scalar;
use time::TimeField;
use walk::{Place, Role, Rule, Rules, Source};

use super::{Fields, Record, RowWriter};
use crate::buffer::input::time_unit::TimeUnit;
use crate::error::Error;

#[doc = include_str!("mapping.md")]
#[derive(Debug, Clone)]
#[must_use]
pub struct Mapping {
    table: String,
    rules: Rules,
}

impl Mapping {
    /// A mapping into the table `table`.
    pub fn new(table: impl Into<String>) -> Self {
        let rules = Rules {
            by_name: Default::default(),
            role: Role::AsItIs,
            time: None,
            times: Default::default(),
            spellings: Default::default(),
        };
        Self { table: table.into(), rules }
    }

    /// Makes the field `name` a `SYMBOL`, or each field of it if it is an object. A number or a
    /// boolean is spelt out.
    pub fn symbol(self, name: &str) -> Self {
        self.with_role(name, Role::Symbol)
    }

    /// Makes the field `name` a `DOUBLE`, or each field of it if it is an object. JSON writes `100`
    /// and `100.5` for one price, and many feeds write `"100.5"`, in lists too. An integer that no
    /// double equals is refused.
    pub fn double(self, name: &str) -> Self {
        self.with_role(name, Role::Double)
    }

    /// Makes every number a `DOUBLE`, apart from symbols and the time.
    pub fn all_doubles(mut self) -> Self {
        self.rules.role = Role::DoubleIfNumber;
        self
    }

    /// Makes the field `name` a `LONG`, even if its digits are in quotes.
    pub fn long(self, name: &str) -> Self {
        self.column(name, SqlType::LONG)
    }

    /// Gives the field `name`, or each field of it, the type `ty`. A value that the type would change
    /// is refused, such as a fraction for an `INT` or nanoseconds for a `TIMESTAMP`. For a field that
    /// is a time already, a timestamp type only sets the unit that it is sent in.
    pub fn column(mut self, name: &str, ty: SqlType) -> Self {
        let is_nanos = Some(ty == SqlType::TIMESTAMP_NS);
        let role = match self.rule(name).role {
            _ if ty == SqlType::SYMBOL => Role::Symbol,
            _ if !ty.kind.ty.is_timestamp() => Role::Typed(ty),
            Some(Role::Time(field)) => Role::Time(TimeField { is_nanos, ..field }),
            Some(Role::Timestamp(field)) => Role::Timestamp(TimeField { is_nanos, ..field }),
            _ => Role::Timestamp(TimeField { is_nanos, unit: None }),
        };
        self.with_role(name, role)
    }

    /// Keeps the field `name` as JSON text, whatever it holds.
    pub fn json(self, name: &str) -> Self {
        self.with_role(name, Role::Json)
    }

    /// Leaves out the field `name`, with all that it holds.
    pub fn skip(self, name: &str) -> Self {
        self.with_role(name, Role::Skipped)
    }

    /// Writes the field `name` to the column `column`. For an object, that starts the names of its
    /// fields. Other calls may then use either name.
    pub fn rename(mut self, name: &str, column: &str) -> Self {
        self.rule(name).column = Some(column.into());
        self
    }

    /// Makes the field `name` the designated timestamp. It must be a [`Timestamp`], or text as in
    /// RFC 3339: with an offset, in the [`zone`](Self::zone), or a date alone. A row in which it is
    /// missing or null is refused.
    ///
    /// Text goes in nanoseconds, however many digits it has, so a table that the server creates
    /// keeps all those of later rows. From 2262 on it goes in microseconds.
    pub fn at(self, name: &str) -> Self {
        self.with_time(name, None)
    }

    /// Like [`at`](Self::at), and the field may also be a number of `unit` since 1970, or text that
    /// spells one. With [`TimeUnit::Nanos`] all times go in nanoseconds.
    ///
    /// A number that lands in 1970 is refused, since it is mostly in a coarser unit, or 0 for unset.
    pub fn at_in(self, name: &str, unit: TimeUnit) -> Self {
        self.with_time(name, Some(unit))
    }

    /// Makes the field `name` a further timestamp, which is read as [`at`](Self::at) reads one.
    pub fn timestamp(self, name: &str) -> Self {
        self.with_role(name, Role::Timestamp(TimeField::new(None)))
    }

    /// Makes the field `name` a further timestamp, which is read as [`at_in`](Self::at_in) reads one.
    pub fn timestamp_in(self, name: &str, unit: TimeUnit) -> Self {
        self.with_role(name, Role::Timestamp(TimeField::new(Some(unit))))
    }

    /// Names the zone of times that are spelt without an offset: `UTC`, `+01:00` or `Europe/Berlin`,
    /// say. Without one they are refused, as is a time that the zone's clocks skipped or showed twice.
    pub fn zone(mut self, zone: &str) -> Self {
        self.rules.times.set_zone(zone);
        self
    }

    /// Also takes times that are spelt as `pattern` says, in the notation of `strftime`:
    /// `%d/%m/%Y %H:%M:%S%.f`, say.
    pub fn time_pattern(mut self, pattern: &str) -> Self {
        self.rules.times.pattern = Some(pattern.into());
        self
    }

    /// Lets a number that lands in 1970 be a time.
    pub fn allow_1970(mut self) -> Self {
        self.rules.times.allows_1970 = true;
        self
    }

    /// `value` as a record, for any sender, buffer or group to `write`. It is serialized then.
    pub fn record<'a, T: Serialize + ?Sized>(&'a self, value: &'a T) -> Mapped<'a, T> {
        Mapped { mapping: self, value }
    }

    /// The JSON object in `json` as a record. It is parsed when it is written, straight into the
    /// columns, and each number is read from its own digits.
    pub fn record_json<'a>(&'a self, json: &'a (impl AsRef<[u8]> + ?Sized)) -> MappedJson<'a> {
        MappedJson { mapping: self, json: json.as_ref() }
    }

    /// Reads `text` as this mapping would in a field for [`timestamp`](Self::timestamp), or with a
    /// `unit` for [`timestamp_in`](Self::timestamp_in).
    #[inline]
    pub fn read_time(&self, text: &str, unit: Option<TimeUnit>) -> Result<Timestamp, Error> {
        self.rules.times.read(Scalar::Text(text), TimeField::new(unit)).map_err(|fault| fault.error)
    }

    /// The column of the field with this path, unless it is renamed: `geo_lat` for `geo.lat`.
    pub fn column_name(path: &str) -> String {
        path.chars().map(names::in_column).collect()
    }

    fn with_time(mut self, name: &str, unit: Option<TimeUnit>) -> Self {
        if let Some(earlier) = self.rules.time.replace(name.into()) {
            self.rule(&earlier).role = None;
        }
        self.with_role(name, Role::Time(TimeField::new(unit)))
    }

    fn with_role(mut self, name: &str, role: Role) -> Self {
        self.rule(name).role = Some(role);
        self
    }

    fn rule(&mut self, name: &str) -> &mut Rule {
        // It may be a clone, whose columns are about to differ from the original's.
        self.rules.spellings = Default::default();
        self.rules.by_name.get_or_add(name)
    }
}

/// A value with the [`Mapping`] that makes a row of it.
#[derive(Debug)]
pub struct Mapped<'a, T: ?Sized> {
    mapping: &'a Mapping,
    value: &'a T,
}

impl<T: Serialize + ?Sized> Mapped<'_, T> {
    #[inline(always)]
    fn source(&self) -> impl Source {
        |root: Place<'_, '_, '_>| self.value.serialize(&mut Field::new(root))
    }
}

impl<T: Serialize + ?Sized> Fields for Mapped<'_, T> {
    #[inline]
    fn write_fields(&self, row: &mut RowWriter<'_>) {
        walk::write(&self.mapping.rules, row, self.source());
    }

    fn explain(&self, error: Error) -> Error {
        walk::name_field(error, &self.mapping.rules, &self.source())
    }
}

impl<T: Serialize + ?Sized> Record for Mapped<'_, T> {
    #[inline]
    fn table(&self) -> &str {
        &self.mapping.table
    }
}

/// JSON text with the [`Mapping`] that makes a row of it.
#[derive(Debug)]
pub struct MappedJson<'a> {
    mapping: &'a Mapping,
    json: &'a [u8],
}

impl MappedJson<'_> {
    fn source(&self) -> impl Source {
        |root: Place<'_, '_, '_>| text::put_row(root, self.json)
    }
}

impl Fields for MappedJson<'_> {
    fn write_fields(&self, row: &mut RowWriter<'_>) {
        walk::write(&self.mapping.rules, row, self.source());
    }

    fn explain(&self, error: Error) -> Error {
        walk::name_field(error, &self.mapping.rules, &self.source())
    }
}

impl Record for MappedJson<'_> {
    #[inline]
    fn table(&self) -> &str {
        &self.mapping.table
    }
}
