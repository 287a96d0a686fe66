//! Decides what becomes of each field of a file: from the flags, the table, and the first rows.

use std::collections::HashSet;

use qwp_sender::{Error, Mapping, SqlType, Table, TimeUnit, Timestamp, Value};

use super::options::{DecimalMark, Options, in_flags};
use super::table::{self, Shape, same};
use super::{guess, numbers};
use crate::text::quoted;

/// What the designated timestamp is called in a table that the server creates.
const DEFAULT_TIME: &str = "timestamp";
const OTHER_TIMES: [&str; 4] = ["ts", "time", "datetime", "date"];

/// A column of a file, as its first rows show it.
pub struct Field {
    /// In a nested file, its path.
    pub name: String,
    pub content: Content,
    /// Its values as text, without the missing ones. A format with types may leave this empty.
    pub values: Vec<String>,
    pub has_gaps: bool,
}

pub enum Content {
    /// Text that may spell any type. Numbers have this mark, unless they have only one spelling.
    Any(Option<DecimalMark>),
    Text,
    Typed(SqlType),
    Json,
    /// No row has shown its type.
    Unknown,
    /// It cannot be stored, for this reason.
    Unfit(String),
}

/// Where a field's values go.
pub struct Column {
    pub name: String,
    /// `None` leaves it to the server.
    pub ty: Option<SqlType>,
    pub is_time: bool,
    pub is_json: bool,
    /// Whether the loader has chosen the type. It must then not round a value.
    pub is_guessed: bool,
}

pub struct Plan {
    /// For each field, unless it is skipped.
    pub columns: Vec<Option<Column>>,
    pub table: Option<Table>,
    /// It reads times, and has no rules for fields.
    pub mapping: Mapping,
    pub time_unit: Option<TimeUnit>,
    /// What the user should know of the choices.
    pub notes: Vec<String>,
}

impl Plan {
    /// `guessed` has the folded names of the columns whose type the loader has chosen, for earlier
    /// files too.
    pub fn new(
        fields: &[Field],
        mut shape: Shape,
        options: &Options,
        guessed: &mut HashSet<String>,
    ) -> Result<Self, String> {
        let mut plan = Self {
            columns: named_columns(fields, options)?,
            table: None,
            mapping: options.mapping(),
            time_unit: options.time_unit(),
            notes: Vec::new(),
        };
        plan.choose_types(fields, &shape);
        plan.choose_time(fields, &shape, options)?;
        for (field, column) in fields.iter().zip(&mut plan.columns) {
            let Some(column) = column else { continue };
            if column.is_guessed {
                guessed.insert(column.name.to_lowercase());
            }
            column.is_guessed = guessed.contains(&column.name.to_lowercase());
            if shape.column(&column.name).is_none() {
                let (name, ty) = (column.name.clone(), column.ty);
                shape.columns.push(table::Column {
                    name,
                    ty,
                    is_time: column.is_time,
                    is_key: false,
                });
                plan.notes.extend(note_on_new(field, column, &shape));
            }
        }
        plan.check_values(fields)?;
        plan.choose_keys(fields, &mut shape, options)?;
        plan.table = shape.declaration(options);
        Ok(plan)
    }

    /// Reads a value for a column of timestamps, in that column's unit.
    #[inline]
    pub fn read_time(&self, column: &Column, text: &str) -> Result<Timestamp, String> {
        let time =
            self.mapping.read_time(text, self.time_unit).map_err(|error| error.to_string())?;
        if column.ty == Some(SqlType::TIMESTAMP_NS) {
            let nanos = time.as_nanos().try_into();
            nanos
                .map(Timestamp::from_nanos)
                .or(Err("a TIMESTAMP_NS ends with the year 2261".into()))
        } else if column.is_guessed && guess::has_nanos(time) {
            Err("it has nanoseconds, which the first rows had not; load into a TIMESTAMP_NS".into())
        } else {
            Ok(Timestamp::from_micros(time.as_micros()))
        }
    }

    /// ILP cannot carry a row with only nulls. If that is the `error`, here is a value that mends it
    /// and reads as null, with the index of its field.
    pub fn filler(&self, error: &Error) -> Option<(usize, &str, Value<'static>)> {
        error.to_string().contains("a row with no value").then_some(())?;
        let rank = |column: &Column| match column.ty {
            Some(ty)
                if [SqlType::DOUBLE, SqlType::FLOAT, SqlType::LONG, SqlType::INT].contains(&ty) =>
            {
                Some((0, Value::F64(f64::NAN)))
            }
            Some(_) if column.is_of_times() && !column.is_time => Some((0, Value::F64(f64::NAN))),
            Some(ty) if ty == SqlType::BOOLEAN => Some((1, Value::Bool(false))),
            Some(_) => None,
            None => Some((2, Value::F64(f64::NAN))),
        };
        let columns = self.columns.iter().enumerate();
        let ranked = columns.filter_map(|(index, column)| {
            let (rank, value) = rank(column.as_ref()?)?;
            Some((rank, (index, &*column.as_ref()?.name, value)))
        });
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, filler)| filler)
    }

    fn kept<'a>(
        &'a self,
        fields: &'a [Field],
    ) -> impl Iterator<Item = (usize, &'a Field, &'a Column)> {
        let pairs = fields.iter().zip(&self.columns).enumerate();
        pairs.filter_map(|(index, (field, column))| Some((index, field, column.as_ref()?)))
    }

    fn choose_types(&mut self, fields: &[Field], shape: &Shape) {
        let any_zone = self.mapping.clone().zone("UTC");
        for (field, column) in fields.iter().zip(&mut self.columns) {
            let Some(column) = column else { continue };
            if let Some(found) = shape.column(&column.name) {
                if column.ty.is_some_and(|given| Some(given) != found.ty) {
                    let name = quoted(&found.name);
                    self.notes
                        .push(format!("the table has the column {name}, which keeps its type"));
                }
                column.ty = found.ty;
            } else if column.ty.is_none() {
                column.is_guessed = true;
                column.ty = match field.content {
                    _ if column.is_json => Some(SqlType::VARCHAR),
                    Content::Any(mark) => Some(guess::of_any(&field.values, mark, &any_zone)),
                    Content::Text => Some(guess::of_text(&field.values)),
                    Content::Typed(ty) => Some(ty),
                    Content::Json | Content::Unknown | Content::Unfit(_) => None,
                };
            }
        }
    }

    fn choose_time(
        &mut self,
        fields: &[Field],
        shape: &Shape,
        options: &Options,
    ) -> Result<(), String> {
        let index = match &options.time {
            Some(_) if !shape.takes_time() => {
                return Err("the table has no designated timestamp, so leave out --time".into());
            }
            Some(name) => Some(self.find(fields, name, "--time")?),
            None if options.no_time || !shape.takes_time() => None,
            None => self.likely_time(fields, shape)?,
        };
        let designated = shape.time().map(|time| &*time.name);
        let taken = designated.or((index.is_none() && shape.is_new).then_some(DEFAULT_TIME));
        let clashes = |(at, _, column): &(usize, _, &Column)| {
            Some(*at) != index && taken.is_some_and(|name| same(name, &column.name))
        };
        if let Some((_, field, _)) = self.kept(fields).find(clashes) {
            let name = quoted(&field.name);
            return Err(format!(
                "the rows' time is stored as {name}; --rename or --skip that column"
            ));
        }
        let Some((field, Some(column))) = index.map(|at| (&fields[at], self.columns[at].as_mut()))
        else {
            let has_times = self.kept(fields).any(|(.., column)| column.is_of_times());
            if options.says_how_times_are_spelt() && !has_times && !options.no_time {
                return Err(
                    "the flags say how to read times, but not where; name a column with --time"
                        .into(),
                );
            }
            let note = "the rows get the server's clock, since no column was named with --time";
            self.notes.extend((!options.no_time && shape.takes_time()).then(|| note.to_owned()));
            return Ok(());
        };
        column.is_time = true;
        if let Some(time) = shape.time() {
            *column = Column { name: time.name.clone(), ty: time.ty, is_guessed: false, ..*column };
        } else if !column.is_of_times() {
            let read = |text: &String| self.mapping.read_time(text.trim(), self.time_unit).ok();
            column.ty = Some(guess::of_times(field.values.iter().filter_map(read)));
        }
        Ok(())
    }

    /// The field that has the name of the designated column, or a usual name for a time, or else
    /// the only one of times.
    fn likely_time(&self, fields: &[Field], shape: &Shape) -> Result<Option<usize>, String> {
        let designated = shape.time().map_or(DEFAULT_TIME, |time| &time.name);
        if let Some((index, ..)) =
            self.kept(fields).find(|(.., column)| same(&column.name, designated))
        {
            return Ok(Some(index));
        }
        let new = || self.kept(fields).filter(|(.., column)| shape.column(&column.name).is_none());
        let is_named = |column: &Column| {
            [DEFAULT_TIME].iter().chain(&OTHER_TIMES).any(|name| same(name, &column.name))
        };
        let named = Vec::from_iter(new().filter(|(.., column)| is_named(column)));
        let is_time = |column: &Column| column.is_of_times() || column.ty == Some(SqlType::DATE);
        let typed = Vec::from_iter(new().filter(|(.., column)| is_time(column)));
        match (&named[..], &typed[..]) {
            ([], []) => Ok(None),
            ([(index, _, column)], _) if is_time(column) || typed.is_empty() => Ok(Some(*index)),
            ([], [(index, field, _)]) if !field.has_gaps => Ok(Some(*index)),
            _ => {
                let others = typed.iter().filter(|(.., column)| !is_named(column));
                let names = listed(named.iter().chain(others).map(|(_, field, _)| &*field.name));
                Err(format!(
                    "name the column with the rows' time with --time (of {names}), or pass --no-time"
                ))
            }
        }
    }

    /// Fails where most rows would be bad for one cause, which a flag can mend.
    fn check_values(&self, fields: &[Field]) -> Result<(), String> {
        let unfit = self.kept(fields).filter_map(|(_, field, _)| match &field.content {
            Content::Unfit(why) => Some(&**why),
            _ => None,
        });
        let unfit = Vec::from_iter(unfit);
        if !unfit.is_empty() {
            return Err(unfit.join(". And "));
        }
        for (_, field, column) in self.kept(fields).filter(|(.., column)| column.is_of_times()) {
            let name = quoted(&field.name);
            let given = field.values.iter().map(|text| text.trim());
            let given = Vec::from_iter(given.filter(|text| !numbers::stands_for_null(text)));
            let fault =
                |text| self.mapping.read_time(text, self.time_unit).err().map(|why| (text, why));
            let mut faults = given.iter().copied().filter_map(fault);
            if let Some((text, why)) = faults.next()
                && 2 * (1 + faults.count()) > given.len()
            {
                let (text, why) = (quoted(text), in_flags(&why.to_string()));
                let way_out = if column.is_time { "--time or --no-time" } else { "--type" };
                return Err(format!(
                    "column {name} has {text}: {why} (if it is no time, see {way_out})"
                ));
            }
        }
        Ok(())
    }

    fn choose_keys(
        &self,
        fields: &[Field],
        shape: &mut Shape,
        options: &Options,
    ) -> Result<(), String> {
        let mut keys = Vec::new();
        for key in &options.key {
            let index = self.find(fields, key, "--key")?;
            keys.extend(self.columns[index].as_ref().map(|column| &column.name));
        }
        let has = |name: &str| self.kept(fields).any(|(.., column)| same(&column.name, name));
        if !keys.is_empty() && !shape.time().is_some_and(|time| has(&time.name)) {
            return Err("--key needs the rows' own time; name its column with --time".into());
        }
        let is_named = |column: &table::Column| {
            column.is_time || keys.iter().any(|key| same(key, &column.name))
        };
        if !shape.is_new
            && !keys.is_empty()
            && shape.columns.iter().any(|column| column.is_key != is_named(column))
        {
            let names = listed(
                shape.columns.iter().filter(|column| is_named(column)).map(|column| &*column.name),
            );
            return Err(format!(
                "the table has other DEDUP keys than --key names, or none; leave that out, or run: \
                 ALTER TABLE \"{}\" DEDUP ENABLE UPSERT KEYS({names})",
                options.table
            ));
        }
        for column in &mut shape.columns {
            if !keys.is_empty() {
                column.is_key = is_named(column);
            } else if column.is_key && !has(&column.name) {
                let flag = if column.is_time { "--time" } else { "--rename" };
                let name = quoted(&column.name);
                return Err(format!(
                    "no column gives the table's key {name}; name one with {flag}"
                ));
            }
        }
        Ok(())
    }

    /// The field that a flag names, by its own name or that of its column.
    fn find(&self, fields: &[Field], name: &str, flag: &str) -> Result<usize, String> {
        let renamed = self.kept(fields).find(|(.., column)| same(&column.name, name));
        let index =
            find(fields, name, flag).or_else(|why| renamed.map(|(index, ..)| index).ok_or(why))?;
        self.columns[index]
            .as_ref()
            .map(|_| index)
            .ok_or(format!("{flag} names a column that is skipped"))
    }
}

impl Column {
    pub fn is_of_times(&self) -> bool {
        self.ty == Some(SqlType::TIMESTAMP) || self.ty == Some(SqlType::TIMESTAMP_NS)
    }
}

/// The columns as the flags alone make them.
fn named_columns(fields: &[Field], options: &Options) -> Result<Vec<Option<Column>>, String> {
    let column = |field: &Field| Column {
        name: Mapping::column_name(&field.name),
        ty: None,
        is_time: false,
        is_json: matches!(field.content, Content::Json),
        is_guessed: false,
    };
    let mut columns = Vec::from_iter(fields.iter().map(column));
    for (name, new) in &options.rename {
        columns[find(fields, name, "--rename")?].name = new.clone();
    }
    let find_either = |columns: &[Column], name: &str, flag| {
        let renamed = columns.iter().position(|column| same(&column.name, name));
        find(fields, name, flag).or_else(|why| renamed.ok_or(why))
    };
    let symbols = options.symbol.iter().map(|name| (name, SqlType::SYMBOL, "--symbol"));
    for (name, ty, flag) in
        symbols.chain(options.types.iter().map(|(name, ty)| (name, *ty, "--type")))
    {
        let index = find_either(&columns, name, flag)?;
        columns[index].ty = Some(ty);
    }
    for name in &options.keep_json {
        let index = find_either(&columns, name, "--keep-json")?;
        columns[index].is_json = true;
    }
    let mut skipped = HashSet::new();
    for name in &options.skip {
        let inside =
            Vec::from_iter((0..fields.len()).filter(|&at| is_inside(&fields[at].name, name)));
        match find_either(&columns, name, "--skip") {
            Err(why) if inside.is_empty() => return Err(why),
            found => skipped.extend(inside.into_iter().chain(found)),
        }
    }

    let mut taken = std::collections::HashMap::new();
    for index in (0..fields.len()).filter(|index| !skipped.contains(index)) {
        if let Some(earlier) = taken.insert(columns[index].name.to_lowercase(), index) {
            let [one, other] = [earlier, index].map(|at| quoted(&fields[at].name));
            return Err(format!("{one} and {other} would share a column; --rename or --skip one"));
        }
    }
    let kept = |(index, column)| (!skipped.contains(&index)).then_some(column);
    Ok(columns.into_iter().enumerate().map(kept).collect())
}

/// Letter case counts only where two fields differ in nothing else.
fn find(fields: &[Field], name: &str, flag: &str) -> Result<usize, String> {
    let exact = fields.iter().position(|field| field.name == name);
    exact.or_else(|| fields.iter().position(|field| is_called(&field.name, name))).ok_or_else(
        || {
            let names = listed(fields.iter().map(|field| &*field.name));
            format!("{flag} names {}, but the columns are {names}", quoted(name))
        },
    )
}

/// Whether a flag's `name` can mean the field at `path`.
pub fn is_called(path: &str, name: &str) -> bool {
    same(&Mapping::column_name(path), &Mapping::column_name(name.trim()))
}

/// Whether the field at `path` lies in an object that is called `name`.
pub fn is_inside(path: &str, name: &str) -> bool {
    path.match_indices('.').any(|(end, _)| is_called(&path[..end], name))
}

fn listed<'a>(names: impl Iterator<Item = &'a str>) -> String {
    const SHOWN: usize = 30;
    let names = Vec::from_iter(names.take(SHOWN + 1).map(quoted));
    if names.len() > SHOWN { names[..SHOWN].join(", ") + " and more" } else { names.join(", ") }
}

fn note_on_new(field: &Field, column: &Column, shape: &Shape) -> Option<String> {
    let (name, ty) = (quoted(&column.name), column.ty?);
    let is_text = ty == SqlType::VARCHAR || ty == SqlType::SYMBOL;
    let is_word =
        |value: &&String| !numbers::is_number(value.trim()) && !numbers::stands_for_null(value);
    let words = Vec::from_iter(field.values.iter().filter(is_word));
    let has_unit =
        |value: &&String| numbers::is_number(value.trim_matches(['$', '€', '£', '¥', '%', ' ']));
    if !shape.is_new {
        Some(format!("the table gets the new column {name}, as a {ty}"))
    } else if ty == SqlType::BOOLEAN && field.has_gaps {
        Some(format!("a missing value in {name} is stored as false; --symbol would keep it null"))
    } else if is_text && column.is_guessed && 2 * words.len() < field.values.len() {
        let word = quoted(words.first()?);
        Some(format!(
            "{name} is a column of text, since it has {word} among its numbers; see --type"
        ))
    } else if is_text && column.is_guessed && words.iter().all(has_unit) {
        Some(format!(
            "{name} is a column of text, since its numbers have a unit: {}",
            quoted(words.first()?)
        ))
    } else {
        None
    }
}
