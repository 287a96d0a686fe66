//! How a line spells each value. All of them have passed [`check`](super::check).

use std::fmt;
use std::io::Write;

use crate::value::padded;
use crate::{ColumnType, GeoHash, Kind, Value, widen};

/// These follow a second `=`, which marks a value in binary.
pub(super) const DOUBLE: &[u8] = b"=\x10";
const DOUBLE_ARRAY: &[u8] = b"=\x0E\x0A";
const DECIMAL: &[u8] = b"=\x17";

/// The bytes of the value of type `ty` that reads as null, if a column of another type would store
/// its spelling as a value. The other nulls are null in every column that they fit.
pub(super) fn unspellable_null(ty: ColumnType) -> Option<&'static [u8]> {
    const WORDS: &[u8] = [i64::MIN.to_le_bytes(); 2].as_flattened();
    match ty {
        ColumnType::Int => Some(&WORDS[4..8]),
        ColumnType::Long => Some(&WORDS[..8]),
        ColumnType::Uuid => Some(WORDS),
        ColumnType::Char => Some(&[0; 2]),
        ColumnType::Ipv4 => Some(&[0; 4]),
        _ => None,
    }
}

/// Writes a name or a symbol.
#[inline]
pub(super) fn write_bare(out: &mut Vec<u8>, text: &str) {
    write_escaped(out, text.as_bytes(), |byte| {
        matches!(byte, b' ' | b',' | b'=' | b'\\' | b'\n' | b'\r' | 0)
    });
}

/// Writes a symbol behind its `label`.
pub(super) fn write_symbol(out: &mut Vec<u8>, label: &[u8], text: &str) {
    out.extend_from_slice(label);
    write_bare(out, text);
}

/// What a time's ticks are multiplied by at the end of a line, and the letter for their unit.
pub(super) fn time_unit(kind: Kind, version: u8) -> (i64, Option<u8>) {
    match (kind.ty, version) {
        (ColumnType::TimestampNanos, 1) => (1, None),
        (ColumnType::TimestampNanos, _) => (1, Some(b'n')),
        (_, 1) => (1000, None),
        _ => (1, Some(b't')),
    }
}

/// Writes the time that ends a line.
pub(super) fn write_time(out: &mut Vec<u8>, kind: Kind, bytes: &[u8], version: u8) {
    let (factor, unit) = time_unit(kind, version);
    out.push(b' ');
    write_integer(out, i64::from_le_bytes(padded(bytes)).saturating_mul(factor), unit.as_slice());
}

/// Writes what follows `name=`, for any column but a symbol.
#[inline]
pub(super) fn write_value(out: &mut Vec<u8>, kind: Kind, bytes: &[u8], version: u8) {
    match kind.ty {
        ColumnType::Double => write_double(out, f64::from_le_bytes(padded(bytes)), version),
        ColumnType::Long => write_integer(out, i64::from_le_bytes(padded(bytes)), b"i"),
        ColumnType::Varchar => write_string(out, bytes),
        ColumnType::DoubleArray => {
            out.extend_from_slice(DOUBLE_ARRAY);
            out.extend_from_slice(bytes);
        }
        ColumnType::Decimal64 | ColumnType::Decimal128 | ColumnType::Decimal256 => {
            out.extend_from_slice(DECIMAL);
            out.extend([kind.param, bytes.len() as u8]);
            out.extend(bytes.iter().rev());
        }
        _ => write_converted(out, Value::read(kind, bytes), version),
    }
}

/// Writes a value in the nearest type that ILP has.
fn write_converted(out: &mut Vec<u8>, value: Value<'_>, version: u8) {
    match value {
        Value::Bool(value) => out.push(if value { b't' } else { b'f' }),
        Value::I8(value) => write_integer(out, value.into(), b"i"),
        Value::I16(value) => write_integer(out, value.into(), b"i"),
        // All integers arrive as `LONG`s, which have another null.
        Value::I32(i32::MIN) => write_integer(out, i64::MIN, b"i"),
        Value::I32(value) => write_integer(out, value.into(), b"i"),
        Value::F32(value) => write_double(out, widen(value), version),
        Value::Char(value) => write_string(out, &[value as u8]),
        Value::Timestamp(time) if time.is_nanos() && version >= 2 => {
            write_integer(out, time.ticks(), b"n");
        }
        Value::Timestamp(_) if value.reads_as_null() => write_integer(out, i64::MIN, b"t"),
        Value::Timestamp(time) => write_integer(out, time.as_micros(), b"t"),
        // As an integer it would be misread by a timestamp column. Only null saturates.
        Value::Date(date) => write_integer(out, date.as_millis().saturating_mul(1000), b"t"),
        Value::Long256(value) => write_text(out, format_args!("{value}i")),
        Value::GeoHash(hash) => {
            // The server stores a hash that is spelt in bits as null. It keeps the leading bits
            // of whole characters, so the last one is filled up.
            let bits = hash.bits().next_multiple_of(5);
            let whole = GeoHash::new(hash.value() << (bits - hash.bits()), bits);
            write_text(out, format_args!("\"{whole}\""));
        }
        // A UUID or an address, whose spelling needs no escapes.
        other => write_text(out, format_args!("\"{other}\"")),
    }
}

#[inline]
fn write_double(out: &mut Vec<u8>, value: f64, version: u8) {
    match value {
        _ if version >= 2 => {
            out.extend_from_slice(DOUBLE);
            out.extend_from_slice(&value.to_le_bytes());
        }
        f64::INFINITY => out.extend_from_slice(b"Infinity"),
        f64::NEG_INFINITY => out.extend_from_slice(b"-Infinity"),
        _ => write_text(out, format_args!("{value:?}")),
    }
}

#[inline]
fn write_integer(out: &mut Vec<u8>, value: i64, suffix: &[u8]) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    out.extend_from_slice(suffix);
}

fn write_string(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    write_escaped(out, text, |byte| matches!(byte, b'"' | b'\\' | b'\n' | b'\r'));
    out.push(b'"');
}

#[inline]
fn write_escaped(out: &mut Vec<u8>, mut text: &[u8], is_special: impl Fn(u8) -> bool) {
    while let Some(at) = text.iter().position(|&byte| is_special(byte)) {
        out.extend_from_slice(&text[..at]);
        out.extend([b'\\', text[at]]);
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}

fn write_text(out: &mut Vec<u8>, text: fmt::Arguments<'_>) {
    // A vector takes all that it is given.
    let _ = out.write_fmt(text);
}
