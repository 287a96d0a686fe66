//! Prints for people or for scripts. Nothing else writes to the terminal, so all text is escaped.

use std::io::{self, Write};
use std::path::Path;

use qwp_sender::{DecodedRow, Value};
use serde_json::{Map, Value as Json, json};

use crate::exit::{Exit, Failure};
use crate::text::{escaped, is_unsafe};

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints one result: `object` for a script, or else `lines`.
    pub fn print(self, object: Json, lines: impl IntoIterator<Item = String>) {
        if self.json { json_line(&object) } else { self.lines(lines) }
    }

    /// Prints what only people need.
    pub fn lines(self, lines: impl IntoIterator<Item = String>) {
        if !self.json {
            lines.into_iter().for_each(|it| line(&escaped(&it)));
        }
    }

    /// Prints a row. For a script, its fields are added to those of `object`.
    pub fn row(self, mut object: Json, row: &DecodedRow) {
        if self.json {
            let cells = row.cells.iter().map(|(name, value)| (name.clone(), json_value(value)));
            object["table"] = json!(row.table);
            object["at"] = json!(row.at.map(|at| at.to_string()));
            object["columns"] = Map::from_iter(cells).into();
            return json_line(&object);
        }
        let cells = row.cells.iter().map(|(name, value)| match value {
            Value::Symbol(text) | Value::Text(text) => format!("  {name}={text:?}"),
            Value::Char(char) => format!("  {name}={char:?}"),
            value => format!("  {name}={value}"),
        });
        let at = row.at.map_or("(server time)".into(), |at| at.to_string());
        self.lines([format!("{at}  {}{}", row.table, String::from_iter(cells))]);
    }

    /// Tells the user something on standard error.
    pub fn note(self, message: &str) {
        let _ = writeln!(io::stderr(), "qwp: {}", escaped(message));
    }

    pub fn fail(self, failure: &Failure) -> Exit {
        self.note(&failure.message);
        self.print(json!({ "error": failure.message, "exit": failure.exit as u8 }), []);
        failure.exit
    }
}

/// Prints a row as an object of its columns, with its time in the field `time`.
pub fn flat_row(row: &DecodedRow, time: &str) {
    json_line(&flat_object(row, time));
}

pub fn flat_object(row: &DecodedRow, time: &str) -> Json {
    let cells = row.cells.iter().map(|(name, value)| (name.clone(), flat_value(value)));
    let time = row.at.map(|at| (time.to_owned(), at.to_string().into()));
    Map::from_iter(time.into_iter().chain(cells)).into()
}

/// A value in the form that a `Mapping` takes back.
fn flat_value(value: &Value<'_>) -> Json {
    match value {
        _ if value.reads_as_null() => Json::Null,
        // Its shortest digits, which are not those of the same double.
        Value::F32(float) => json_value(&Value::F64(float.to_string().parse().unwrap_or(f64::NAN))),
        Value::Binary(bytes) => bytes.to_vec().into(),
        Value::Array(array) => nested(array.shape(), array.data()),
        _ => json_value(value),
    }
}

fn nested(shape: &[usize], elements: &[f64]) -> Json {
    let Some((&len, inner)) = shape.split_first() else {
        return flat_value(&Value::F64(elements[0]));
    };
    let step = inner.iter().product::<usize>();
    (0..len).map(|index| nested(inner, &elements[index * step..][..step])).collect()
}

pub fn json_path(path: &Path) -> Json {
    path.to_string_lossy().into()
}

/// What JSON has no exact form for comes as text.
fn json_value(value: &Value<'_>) -> Json {
    match *value {
        Value::Bool(value) => value.into(),
        Value::I8(value) => value.into(),
        Value::I16(value) => value.into(),
        Value::I32(value) => value.into(),
        Value::I64(value) => value.into(),
        Value::F32(value) if value.is_finite() => value.into(),
        Value::F64(value) if value.is_finite() => value.into(),
        _ => value.to_string().into(),
    }
}

fn json_line(object: &Json) {
    // JSON itself lets through some characters that terminals act on.
    let mut text = String::new();
    for char in object.to_string().chars() {
        match is_unsafe(char) {
            true => text += &format!("\\u{:04x}", u32::from(char)),
            false => text.push(char),
        }
    }
    line(&text);
}

fn line(text: &str) {
    if let Err(error) = writeln!(io::stdout(), "{text}") {
        // A reader such as `head` may leave early. The command is cut short, so it is no success.
        if error.kind() != io::ErrorKind::BrokenPipe {
            let _ = writeln!(io::stderr(), "qwp: cannot write the output: {error}");
        }
        std::process::exit(Exit::Failed as i32);
    }
}
