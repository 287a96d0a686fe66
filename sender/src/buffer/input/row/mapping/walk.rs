//! Follows the fields of a value: gives each its column and its role, and each fault its path.

use std::fmt::Display;
use std::sync::Arc;

use arrayvec::ArrayString;
use qwp_protocol::SqlType;
use qwp_protocol::names::{self, in_column};

use super::scalar::Scalar;
use super::spellings::Spellings;
use super::time::{TimeField, TimeRules};
use crate::buffer::input::row::RowWriter;
use crate::buffer::storage::columns::GIVEN_TWICE;
use crate::buffer::storage::draft::invalid;
use crate::buffer::storage::key::{Key, Label};
use crate::error::{Error, ErrorKind};

const MAX_DEPTH: u8 = 32;
/// What starts an error that names a field.
const FIELD: &str = "field";
pub(super) const MAX_TEXT: usize = 255;
/// A key, a path or a column's name.
pub(super) type Text = ArrayString<MAX_TEXT>;

#[derive(Debug, Clone)]
pub(super) struct Rules {
    /// By a field's path, or its column.
    pub by_name: RulesByName,
    /// That of the fields for which nothing else is said.
    pub role: Role,
    /// The name of the field that must give the time.
    pub time: Option<Box<str>>,
    pub times: TimeRules,
    pub spellings: Arc<Spellings>,
}

/// In lists by the length of the name. Most of those are empty, and for a struct's field the
/// compiler knows which to look in.
#[derive(Debug, Clone, Default)]
pub(super) struct RulesByName([Vec<(Label, Rule)>; 32]);

impl RulesByName {
    #[inline(always)]
    fn get(&self, name: &str) -> Option<&Rule> {
        let key = Key::of(name.as_bytes());
        for (label, rule) in &self.0[name.len() % self.0.len()] {
            if label.has_key(key, name) {
                return Some(rule);
            }
        }
        None
    }

    /// The rules under `column`, and under any path that would give it.
    fn for_column(&self, column: &str) -> impl Iterator<Item = &Rule> {
        let rules = self.0[column.len() % self.0.len()].iter();
        let rules = rules
            .filter(move |(label, _)| label.as_str().chars().map(in_column).eq(column.chars()));
        rules.map(|(_, rule)| rule)
    }

    pub fn get_or_add(&mut self, name: &str) -> &mut Rule {
        let list = &mut self.0[name.len() % self.0.len()];
        let index = list.iter().position(|(label, _)| label.is(name)).unwrap_or_else(|| {
            list.push((Label::new(name), Rule::default()));
            list.len() - 1
        });
        &mut list[index].1
    }
}

#[derive(Debug, Clone, Default)]
pub(super) struct Rule {
    pub role: Option<Role>,
    pub column: Option<Box<str>>,
}

/// What all the rules for one field say together.
#[derive(Default)]
struct Ruling<'w> {
    role: Option<Role>,
    column: Option<&'w str>,
}

impl<'w> Ruling<'w> {
    /// The first rule wins, but a field that is skipped under any of its names is never stored.
    #[inline(always)]
    fn add(&mut self, rule: &'w Rule) {
        if self.role.is_none() || rule.role == Some(Role::Skipped) {
            self.role = rule.role;
        }
        self.column = self.column.or(rule.column.as_deref());
    }
}

/// An object that has been renamed. Rules may still call its fields by its old name.
struct Renamed<'a> {
    old: &'a str,
    new: &'a str,
    /// The same for an object around it.
    outer: Option<&'a Renamed<'a>>,
}

/// What becomes of a field. The fields of an object inherit it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    AsItIs,
    DoubleIfNumber,
    Double,
    Symbol,
    Typed(SqlType),
    /// The designated timestamp.
    Time(TimeField),
    Timestamp(TimeField),
    Json,
    Skipped,
}

/// Why a value makes no row.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub(super) struct Fault {
    pub error: Error,
    /// That of the innermost field, once the fault has passed it.
    path: Option<Box<str>>,
}

impl Fault {
    #[cold]
    pub fn new(cause: impl Display) -> Box<Self> {
        Self::of(invalid(cause))
    }

    #[cold]
    pub fn of(error: Error) -> Box<Self> {
        Box::new(Self { error, path: None })
    }
}

impl serde::ser::Error for Box<Fault> {
    fn custom<T: Display>(cause: T) -> Self {
        Fault::new(cause)
    }
}

pub(super) type Result<T = ()> = std::result::Result<T, Box<Fault>>;

/// One pass over a value.
enum Pass<'a, 'row> {
    Write(&'a mut RowWriter<'row>),
    /// Fails at the first field that has this column. To keep the paths of all fields while they
    /// are written would slow every row, so the one of a fault is looked for afterwards.
    Find(&'a str),
}

/// Has a value serialize itself at a place.
pub(super) trait Source: Fn(Place<'_, '_, '_>) -> Result {}

impl<F: Fn(Place<'_, '_, '_>) -> Result> Source for F {}

/// Where a value stands: in a field or, at depth 0, as the whole row.
pub(super) struct Place<'a, 'w, 'row> {
    rules: &'w Rules,
    pass: Pass<'a, 'row>,
    path: &'a str,
    column: &'a str,
    renamed: Option<&'a Renamed<'a>>,
    pub role: Role,
    pub depth: u8,
}

/// Fills `row` from `source`, or dooms it.
#[inline(always)]
pub(super) fn write(rules: &Rules, row: &mut RowWriter<'_>, source: impl Source) {
    // A fault of the table's is no field's.
    if row.writer.has_failed() {
        return;
    }
    let error = match (source(Place::root(rules, Pass::Write(row))), &rules.time) {
        (Ok(()), Some(time)) if row.time.is_none() => {
            in_field(invalid("the time is missing"), time)
        }
        (Ok(()), _) => return,
        (Err(fault), _) => name_fields(*fault, rules, &source),
    };
    row.writer.reborrow().fail(error);
}

/// Names the field at fault and, if there is one, the earlier field with the same column.
#[cold]
fn name_fields(fault: Fault, rules: &Rules, source: &dyn Source) -> Error {
    let Fault { error, path: Some(path) } = fault else { return fault.error };
    match (error.message() == GIVEN_TWICE).then(|| find_path(&error, rules, source)).flatten() {
        Some(first) => error.restated(ErrorKind::InvalidRow, |_| {
            format!("{FIELD}s {first:?} and {path:?} both fill it; rename or skip one")
        }),
        None => in_field(error, &path),
    }
}

/// Names the field of a fault that has shown only at the row's end, such as a conflict of types.
#[cold]
pub(super) fn name_field(error: Error, rules: &Rules, source: &dyn Source) -> Error {
    match (!error.message().starts_with(FIELD)).then(|| find_path(&error, rules, source)).flatten()
    {
        Some(path) => in_field(error, &path),
        None => error,
    }
}

fn find_path(error: &Error, rules: &Rules, source: &dyn Source) -> Option<Box<str>> {
    source(Place::root(rules, Pass::Find(error.column()?))).err()?.path
}

#[cold]
fn in_field(error: Error, path: &str) -> Error {
    let kind = error.kind();
    error.restated(kind, |cause| format!("{FIELD} {path:?}: {cause}"))
}

impl<'a, 'w, 'row> Place<'a, 'w, 'row> {
    #[inline(always)]
    fn root(rules: &'w Rules, pass: Pass<'a, 'row>) -> Self {
        Self { rules, pass, path: "", column: "", renamed: None, role: rules.role, depth: 0 }
    }

    /// Lets `fill` write the field `key` of the object that stands here.
    #[inline(always)]
    pub fn enter(&mut self, key: &str, fill: impl FnOnce(Place<'_, 'w, 'row>) -> Result) -> Result {
        let (mut path, mut column);
        let mut ruling = Ruling::default();
        let (path, mut column) = if self.depth == 0 && is_plain(key) {
            self.rules.by_name.get(key).into_iter().for_each(|rule| ruling.add(rule));
            (key, key)
        } else {
            (path, column) = (Text::new(), Text::new());
            ruling = self.name(key, &mut path, &mut column)?;
            (&*path, &*column)
        };
        let (renaming, mut renamed) = (
            ruling.column.map(|new| Renamed { old: column, new, outer: self.renamed }),
            self.renamed,
        );
        if let Some(renaming) = &renaming {
            ruling.role = ruling.role.or_else(|| self.rules.by_name.get(renaming.new)?.role);
            column = renaming.new;
            renamed = Some(renaming);
        }
        let (role, depth) = (ruling.role.unwrap_or(self.role), self.depth + 1);
        let pass = match &mut self.pass {
            Pass::Write(row) => Pass::Write(row),
            Pass::Find(column) => Pass::Find(column),
        };
        fill(Place { rules: self.rules, pass, path, column, renamed, role, depth })
            .map_err(|fault| at(path, fault))
    }

    /// Spells out the path and the column of the field `key`, and finds its rules.
    fn name(&self, key: &str, path: &mut Text, column: &mut Text) -> Result<Ruling<'w>> {
        check_depth(self.depth)?;
        let [dot, line] = if self.depth == 0 { ["", ""] } else { [".", "_"] };
        let is_spelt = [self.path, dot, key].iter().all(|it| path.try_push_str(it).is_ok())
            && [self.column, line].iter().all(|it| column.try_push_str(it).is_ok())
            && key.chars().all(|char| column.try_push(in_column(char)).is_ok());
        if !is_spelt {
            return Err(too_long());
        }
        let (by_name, mut ruling) = (&self.rules.by_name, Ruling::default());
        by_name.get(path).into_iter().chain(by_name.get(column)).for_each(|rule| ruling.add(rule));
        if self.renamed.is_some() {
            self.add_rules_of_old_names(column, &mut ruling);
        }
        Ok(ruling)
    }

    #[inline(never)]
    fn add_rules_of_old_names(&self, column: &str, ruling: &mut Ruling<'w>) {
        let (by_name, mut name) = (&self.rules.by_name, column.to_owned());
        by_name.for_column(&name).for_each(|rule| ruling.add(rule));
        for renamed in std::iter::successors(self.renamed, |renamed| renamed.outer) {
            name.replace_range(..renamed.new.len(), renamed.old);
            by_name.for_column(&name).for_each(|rule| ruling.add(rule));
        }
    }

    /// Checks that an object may stand here.
    #[inline]
    pub fn check_object(&self) -> Result {
        match self.role {
            Role::Time(_) | Role::Timestamp(_) => Err(Fault::new("an object is not a time")),
            _ => Ok(()),
        }
    }

    /// Like [`Self::put`], if the value needs no conversion.
    #[inline(always)]
    pub fn try_put(&mut self, value: Scalar<'_>) -> Option<Result> {
        let (Pass::Write(row), 1..) = (&mut self.pass, self.depth) else { return None };
        if !matches!(self.role, Role::Time(_)) && self.rules.spellings.check(self.column).is_err() {
            return None;
        }
        match (value, self.role) {
            (Scalar::Text(text), Role::Symbol) => row.cell(self.column).symbol(text),
            (Scalar::F64(value), Role::AsItIs | Role::DoubleIfNumber | Role::Double) => {
                row.cell(self.column).set(value)
            }
            (Scalar::I64(value), Role::AsItIs) => row.cell(self.column).set(value),
            (Scalar::Time(time), Role::Time(field))
                if field.is_nanos.is_none() && time.can_be_designated() =>
            {
                row.at(time);
            }
            _ => return None,
        }
        Some(check(row))
    }

    /// Writes the value that stands here.
    pub fn put(&mut self, value: Scalar<'_>) -> Result {
        let row = match &mut self.pass {
            _ if self.depth == 0 => return Err(Fault::new("only a struct or a map makes a row")),
            Pass::Write(row) => row,
            Pass::Find(column) => {
                let is_found =
                    !matches!(self.role, Role::Time(_)) && names::same(column, self.column);
                return if is_found { Err(Fault::new("found")) } else { Ok(()) };
            }
        };
        match self.role {
            Role::Time(field) => _ = row.at(self.rules.times.designated(value, field)?),
            _ if matches!(value, Scalar::Text("")) && !takes_text(self.role, row, self.column) => {}
            role => {
                let spelling = self.rules.spellings.check(self.column);
                spelling.map_err(|earlier| differs_in_case(self.column, &earlier))?;
                match role {
                    Role::Timestamp(field) => {
                        row.cell(self.column).set(self.rules.times.read(value, field)?)
                    }
                    _ => value.write(role, row.cell(self.column))?,
                }
            }
        }
        check(row)
    }
}

/// In a column that takes no text, an empty one stands for null.
fn takes_text(role: Role, row: &RowWriter<'_>, column: &str) -> bool {
    match role {
        Role::Double | Role::Timestamp(_) => false,
        Role::Typed(ty) => ty == SqlType::VARCHAR || ty == SqlType::BINARY,
        Role::AsItIs | Role::DoubleIfNumber => !row.writer.holds_numbers(column),
        _ => true,
    }
}

#[inline(always)]
fn check(row: &mut RowWriter<'_>) -> Result {
    #[cold]
    #[inline(never)]
    fn take_fault(row: &mut RowWriter<'_>) -> Result {
        row.writer.take_fault().map_or(Ok(()), |error| Err(Fault::of(error)))
    }
    if row.writer.has_failed() { take_fault(row) } else { Ok(()) }
}

#[cold]
fn differs_in_case(column: &str, earlier: &str) -> Box<Fault> {
    let cause = format_args!(
        "an earlier field fills it as {earlier:?}, since names ignore letter case; rename or skip one"
    );
    Fault::of(invalid(cause).in_column(column))
}

pub(super) fn check_depth(depth: u8) -> Result {
    match depth < MAX_DEPTH {
        true => Ok(()),
        false => Err(Fault::new(format_args!("it is nested more than {MAX_DEPTH} deep"))),
    }
}

pub(super) fn too_long() -> Box<Fault> {
    Fault::new(format_args!("a field's path is longer than {MAX_TEXT} bytes"))
}

/// Whether `key` can name a column as it is. Most that can are ASCII.
#[inline(always)]
fn is_plain(key: &str) -> bool {
    const IS_PLAIN: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0_u8);
        while byte < 128 {
            table[byte as usize] = names::suits_column(byte as char);
            byte += 1;
        }
        table
    };
    key.bytes().all(|byte| IS_PLAIN[usize::from(byte)])
}

#[cold]
fn at(path: &str, mut fault: Box<Fault>) -> Box<Fault> {
    fault.path.get_or_insert_with(|| path.chars().take(MAX_TEXT).collect());
    fault
}
