//! Loads JSON lines, through a `Mapping`.

use std::collections::HashMap;

use jiter::{Jiter, JiterError, JsonValue, Peek};
use qwp_sender::{Error, Fields, MappedJson, Mapping, Record, RowWriter, Sender, SqlType, Value};

use super::guess::FIRST_ROWS;
use super::input::{Input, LineEnd, TOO_LONG};
use super::numbers::{has_leading_zero, is_number, is_surely_exact};
use super::options::Options;
use super::plan::{Content, Field, Plan, is_called, is_inside};
use super::report::Place;
use super::sink::{Sink, is_about_the_rows};
use super::usage;
use crate::exit::Failure;

/// Those of a mapping, which refuses the row.
const MAX_DEPTH: usize = 32;
const MAX_PATH: usize = 255;
/// Twice what a table can have.
const MAX_FIELDS: usize = 4096;

/// No column can have this name.
const SKIPPED: &str = "(skipped)";

/// The fields that the first rows have, in the order in which they come.
#[derive(Default)]
struct Sample {
    fields: Vec<Field>,
    by_path: HashMap<String, usize>,
    rows: usize,
}

/// `None` if the head of `input` has no rows.
pub fn fields(input: &Input, options: &Options) -> Result<Option<Vec<Field>>, Failure> {
    let (mut head, mut sample, mut first_fault) = (input.head(), Sample::default(), None);
    while sample.rows < FIRST_ROWS {
        match head.line_end(0, &mut || Ok(()))? {
            LineEnd::At(len) if !head.rest()[..len].trim_ascii().is_empty() => {
                let parser = &mut Jiter::new(&head.rest()[..len]).with_allow_inf_nan();
                match sample.add_object("", parser, options) {
                    Ok(()) => sample.rows += 1,
                    Err(error) => _ = first_fault.get_or_insert((head.line, error)),
                }
            }
            LineEnd::None => break,
            LineEnd::At(_) | LineEnd::TooFar => {}
        }
        head.pass_line(&mut |_| Ok(()))?;
    }
    if sample.fields.len() > MAX_FIELDS {
        return Err(usage(
            "the rows have more fields than a table can; if keys are data, pass --keep-json for their object",
        ));
    } else if sample.rows == 0 {
        let Some((line, error)) = first_fault else { return Ok(None) };
        return Err(usage(format!(
            "line {line}: each line must be one JSON object, as `jq -c` writes them: {error}"
        )));
    }
    for field in &mut sample.fields {
        field.has_gaps = field.values.len() < sample.rows;
    }
    // A flag may be for a field that comes only later.
    let typed = options.types.iter().map(|(name, _)| name);
    for name in typed.chain(&options.symbol).chain(&options.skip).chain(&options.keep_json) {
        let is_there = |field: &Field| is_called(&field.name, name) || is_inside(&field.name, name);
        let is_new_name = options.rename.iter().any(|(_, new)| is_called(new, name));
        if !sample.fields.iter().any(is_there) && !is_new_name {
            sample.field(name.clone());
        }
    }
    Ok(Some(sample.fields))
}

impl Sample {
    fn add_object(
        &mut self,
        path: &str,
        parser: &mut Jiter<'_>,
        options: &Options,
    ) -> Result<(), JiterError> {
        let mut next = parser.next_object()?;
        while let Some(key) = next.filter(|_| self.fields.len() <= MAX_FIELDS) {
            let path = if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
            let (peek, start) = (parser.peek()?, parser.current_index());
            match peek {
                _ if options.keep_json.iter().any(|name| is_called(&path, name)) => {
                    parser.known_skip(peek)?;
                    self.field(path).content = Content::Json;
                }
                Peek::Object if (1..MAX_PATH).contains(&path.len()) => {
                    self.add_object(&path, parser, options)?
                }
                Peek::Object | Peek::Null => parser.known_skip(peek)?,
                Peek::Array => self.add_list(path, &parser.known_value(peek)?),
                Peek::String => self.add_scalar(path, parser.known_str()?.to_owned()),
                _ => {
                    parser.known_skip(peek)?;
                    self.add_scalar(
                        path,
                        String::from_utf8_lossy(parser.slice_to_current(start)).into(),
                    );
                }
            }
            next = parser.next_key()?;
        }
        Ok(())
    }

    fn add_scalar(&mut self, path: String, text: String) {
        let field = self.field(path);
        field.content = match field.content {
            Content::Unknown | Content::Any(_) => Content::Any(None),
            _ => Content::Json,
        };
        field.values.extend((!text.is_empty()).then_some(text));
    }

    /// Lists that make no array of one rank are kept as JSON.
    fn add_list(&mut self, path: String, list: &JsonValue<'_>) {
        let (field, shape) = (self.field(path), shape_of(list));
        let ty = shape.as_ref().map(|shape| SqlType::array(shape.len() as u8));
        field.content = match (&field.content, ty) {
            _ if shape.is_some_and(|shape| shape.contains(&0)) => return,
            (Content::Unknown, Some(ty)) => Content::Typed(ty),
            (&Content::Typed(held), Some(ty)) if held == ty => return,
            _ => Content::Json,
        };
    }

    fn field(&mut self, path: String) -> &mut Field {
        let index = *self.by_path.entry(path).or_insert_with_key(|path| {
            let (name, values) = (path.clone(), Vec::new());
            self.fields.push(Field { name, content: Content::Unknown, values, has_gaps: true });
            self.fields.len() - 1
        });
        &mut self.fields[index]
    }
}

/// The lengths of a rectangular list of numbers that doubles can hold, innermost first.
fn shape_of(json: &JsonValue<'_>) -> Option<Vec<usize>> {
    match json {
        JsonValue::Null | JsonValue::Float(_) => Some(Vec::new()),
        JsonValue::Int(integer) => {
            (integer.unsigned_abs() <= 1 << f64::MANTISSA_DIGITS).then(Vec::new)
        }
        JsonValue::Str(text) => is_double(text).then(Vec::new),
        JsonValue::Array(items) => {
            let mut shapes = items.iter().map(shape_of);
            let mut shape = shapes.next().unwrap_or(Some(Vec::new()))?;
            shapes.all(|other| other.as_ref() == Some(&shape)).then_some(())?;
            shape.push(items.len());
            (shape.len() < MAX_DEPTH).then_some(shape)
        }
        _ => None,
    }
}

fn is_double(text: &str) -> bool {
    is_number(text) && !has_leading_zero(text) && is_surely_exact(text)
}

pub fn load(
    mut input: Input,
    fields: &[Field],
    plan: &Plan,
    options: &Options,
    sink: &mut Sink<'_>,
) -> Result<(), Failure> {
    let mapping = mapping(fields, plan, options);
    let header = if options.encoding.is_some() { "\u{feff}" } else { "" }.as_bytes();
    loop {
        let cause = match input.line_end(0, &mut || sink.pause())? {
            LineEnd::At(len) => {
                let json = input.rest()[..len].trim_ascii();
                let written = (!json.is_empty())
                    .then(|| write(mapping.record_json(json), plan, &mut sink.sender));
                sink.advance(len)?;
                match written {
                    Some(Err(error)) if is_about_the_rows(&error) => error.to_string(),
                    Some(Err(error)) => return Err(error.into()),
                    Some(Ok(())) | None => {
                        sink.report.read += u64::from(written.is_some());
                        input.advance(len, 1);
                        continue;
                    }
                }
            }
            LineEnd::TooFar => TOO_LONG.into(),
            LineEnd::None => return Ok(()),
        };
        sink.report.read += 1;
        sink.report.refuse(Place::Line(input.line), &cause);
        input.pass_line(&mut |text| sink.report.keep(header, text))?;
    }
}

#[inline]
fn write(record: MappedJson<'_>, plan: &Plan, sender: &mut Sender) -> Result<(), Error> {
    struct Filled<'a>(&'a MappedJson<'a>, &'a str, Value<'a>);

    impl Fields for Filled<'_> {
        fn write_fields(&self, row: &mut RowWriter<'_>) {
            self.0.write_fields(row);
            row.column(self.1, &self.2);
        }
    }

    sender.write(&record).or_else(|error| {
        let (_, name, null) = plan.filler(&error).ok_or(error)?;
        sender.write(&Filled(&record, name, null).in_table(record.table()))
    })
}

fn mapping(fields: &[Field], plan: &Plan, options: &Options) -> Mapping {
    let is_object = |name: &&String| fields.iter().any(|field| is_inside(&field.name, name));
    let objects = options.skip.iter().filter(is_object);
    let mut mapping = objects.fold(plan.mapping.clone(), |mapping, name| mapping.skip(name));
    let mut sharers = HashMap::<String, usize>::new();
    fields
        .iter()
        .for_each(|field| *sharers.entry(Mapping::column_name(&field.name)).or_default() += 1);
    for (Field { name, .. }, column) in fields.iter().zip(&plan.columns) {
        // A rule for `a_b` holds for `a.b` too, unless each is given a column of its own.
        let usual = Mapping::column_name(name);
        let is_shared = sharers[&usual] > 1;
        let Some(column) = column else {
            mapping = if is_shared && *name == usual {
                mapping.rename(name, SKIPPED).skip(SKIPPED)
            } else {
                mapping.skip(name)
            };
            continue;
        };
        if is_shared || (column.name != usual && !column.is_time) {
            mapping = mapping.rename(name, &column.name);
        }
        mapping = match plan.time_unit {
            _ if column.is_json => mapping.json(name),
            Some(unit) if column.is_time => mapping.at_in(name, unit),
            Some(unit) if column.is_of_times() => mapping.timestamp_in(name, unit),
            None if column.is_time => mapping.at(name),
            None if column.is_of_times() => mapping.timestamp(name),
            _ => mapping,
        };
        // A table that was there cuts nanoseconds, as it does for any program.
        let may_cut = column.ty == Some(SqlType::TIMESTAMP) && !column.is_guessed;
        if let Some(ty) = column.ty.filter(|_| !column.is_json && !may_cut) {
            mapping = mapping.column(name, ty);
        }
    }
    mapping
}
