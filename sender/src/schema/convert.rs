//! The conversions. One that is exact is made, and any other is refused.
//!
//! Only a column's own precision may round a value: a fraction in a `FLOAT` or a `DOUBLE`, and
//! nanoseconds in a `TIMESTAMP`.

use std::borrow::Cow;
use std::net::Ipv4Addr;

use qwp_protocol::ColumnType as Type;
use qwp_protocol::{Date, Decimal, GeoHash, Kind, SqlType, Timestamp, Value, widen};

/// What is wrong with a value, and what to do about it.
pub(super) type Advice = &'static str;
type Converted<'a> = Result<Value<'a>, Advice>;

const NO_WAY: Advice = "no conversion is exact; give the column's type, or alter the column";
const NO_UNIT: Advice =
    "a bare number has no unit; give a Timestamp, as from Timestamp::from_millis";
const OUT_OF_RANGE: Advice = "it is out of the column's range; use a wider column";
const ROUNDED: Advice = "it would be rounded; round it yourself, or use a column that holds it";
const FRACTION: Advice = "it would be rounded. A new column takes the type of its first value, so \
                          declare a DOUBLE with `Builder::table`, or call a mapping's `double`; \
                          alter a column that is there";
const NOT_SPELT: Advice = "the text does not spell a value of that type";

/// `value` in the type of its column. `None` is a null.
pub(super) fn convert(value: Value<'_>, to: SqlType) -> Result<Option<Value<'_>>, Advice> {
    if value.reads_as_null() {
        return Ok(null_of(to.kind.ty));
    }
    let converted = match value {
        Value::Symbol(text) | Value::Text(text) => return from_text(text, to),
        _ if SqlType::of(value.kind()) == to => Ok(value),
        Value::Binary(_) | Value::Array(_) => Err(NO_WAY),
        // The server takes text into a SYMBOL, so this needs no place in the dictionary.
        _ if matches!(to.kind.ty, Type::Varchar | Type::Symbol) => {
            Ok(Value::Text(value.to_string().into()))
        }
        Value::Bool(value) if to.kind.ty.is_integer() || to.kind.ty.is_float() => {
            from_integer(value.into(), to)
        }
        Value::I32(bits) if to.kind.ty == Type::Ipv4 => {
            Ok(Value::Ipv4(Ipv4Addr::from_bits(bits.cast_unsigned())))
        }
        Value::I8(value) => from_integer(value.into(), to),
        Value::I16(value) => from_integer(value.into(), to),
        Value::I32(value) => from_integer(value.into(), to),
        Value::I64(value) => from_integer(value.into(), to),
        // A large float prints with zeros in place of its last digits.
        Value::F32(value) if to.kind.ty.is_integer() => from_double(value.into(), to),
        Value::F32(value) => from_double(widen(value), to),
        Value::F64(value) => from_double(value, to),
        Value::Decimal(value) => from_decimal(value, to),
        Value::Timestamp(time) => from_nanos(time.as_nanos(), to),
        Value::Date(date) => from_nanos(i128::from(date.as_millis()) * 1_000_000, to),
        Value::GeoHash(hash) => from_geohash(hash, to),
        _ => Err(NO_WAY),
    };
    converted.and_then(unless_null).map(Some)
}

/// A type's own null is a value, which keeps a line of ILP from being empty.
fn null_of(ty: Type) -> Option<Value<'static>> {
    match ty {
        // These have no null, and the server stores this for one.
        Type::Byte => Some(Value::I8(0)),
        Type::Short => Some(Value::I16(0)),
        Type::Int => Some(Value::I32(i32::MIN)),
        Type::Long => Some(Value::I64(i64::MIN)),
        Type::Float => Some(Value::F32(f32::NAN)),
        Type::Double => Some(Value::F64(f64::NAN)),
        Type::Timestamp => Some(Value::Timestamp(Timestamp::from_micros(i64::MIN))),
        Type::TimestampNanos => Some(Value::Timestamp(Timestamp::from_nanos(i64::MIN))),
        Type::Date => Some(Value::Date(Date::from_millis(i64::MIN))),
        _ => None,
    }
}

fn unless_null(value: Value<'_>) -> Converted<'_> {
    if value.reads_as_null() {
        return Err("the column uses that value for null; use a wider column");
    }
    Ok(value)
}

fn from_integer(value: i128, to: SqlType) -> Converted<'static> {
    let in_range = match to.kind.ty {
        Type::Byte => value.try_into().map(Value::I8),
        Type::Short => value.try_into().map(Value::I16),
        Type::Int => value.try_into().map(Value::I32),
        Type::Long => value.try_into().map(Value::I64),
        // The largest integer rounds to a float that is cast back to it.
        Type::Float | Type::Double if value == i128::MAX => return Err(ROUNDED),
        Type::Float if value as f32 as i128 == value => Ok(Value::F32(value as f32)),
        Type::Double if value as f64 as i128 == value => Ok(Value::F64(value as f64)),
        Type::Float | Type::Double => return Err(ROUNDED),
        Type::Date | Type::Timestamp | Type::TimestampNanos => return Err(NO_UNIT),
        _ => return from_decimal(Decimal::from_i128(value, 0), to),
    };
    in_range.map_err(|_| OUT_OF_RANGE)
}

fn from_double(value: f64, to: SqlType) -> Converted<'static> {
    match to.kind.ty {
        Type::Double => Ok(Value::F64(value)),
        Type::Float if value.is_finite() && (value as f32).is_infinite() => Err(OUT_OF_RANGE),
        Type::Float => Ok(Value::F32(value as f32)),
        Type::Date | Type::Timestamp | Type::TimestampNanos => Err(NO_UNIT),
        ty if ty.is_integer() && value.is_finite() && value.fract() != 0.0 => Err(FRACTION),
        // The cast saturates, far outside the range of any column.
        ty if ty.is_integer() => from_integer(value as i128, to),
        // A double stands for the shortest digits that give it, so 0.1 is one tenth.
        _ if to.precision > 0 => from_decimal(value.to_string().parse().or(Err(OUT_OF_RANGE))?, to),
        _ => Err(NO_WAY),
    }
}

fn from_decimal(value: Decimal, to: SqlType) -> Converted<'static> {
    if to.precision == 0 {
        return Err(NO_WAY);
    }
    let held = value.in_column(to.kind, to.precision);
    held.map(Value::Decimal).ok_or("it has too many digits; round it, or use a wider column")
}

/// From an instant in nanoseconds since 1970.
fn from_nanos(nanos: i128, to: SqlType) -> Converted<'static> {
    let ticks = |per_tick| i64::try_from(nanos.div_euclid(per_tick)).or(Err(OUT_OF_RANGE));
    match to.kind.ty {
        Type::Timestamp => Ok(Value::Timestamp(Timestamp::from_micros(ticks(1000)?))),
        Type::TimestampNanos => {
            let ticks = ticks(1).or(Err("that holds only the years 1678 to 2261; use a TIMESTAMP"));
            Ok(Value::Timestamp(Timestamp::from_nanos(ticks?)))
        }
        Type::Date if nanos % 1_000_000 == 0 => {
            Ok(Value::Date(Date::from_millis(ticks(1_000_000)?)))
        }
        Type::Date => Err("that holds whole milliseconds; give a Date, or use a TIMESTAMP"),
        _ => Err(NO_WAY),
    }
}

fn from_geohash(hash: GeoHash, to: SqlType) -> Converted<'static> {
    match to.kind.ty {
        Type::GeoHash if hash.bits() == to.kind.param => Ok(Value::GeoHash(hash)),
        Type::GeoHash => Err("give a geohash of exactly the column's precision"),
        _ => Err(NO_WAY),
    }
}

fn from_text(text: Cow<'_, str>, to: SqlType) -> Result<Option<Value<'_>>, Advice> {
    let parsed = match to.kind.ty {
        Type::Varchar | Type::Symbol => return Ok(Some(Value::Text(text))),
        Type::Binary => return Ok(Some(Value::Binary(text.into_owned().into_bytes().into()))),
        // Feeds write that where they have no value.
        ty if text.is_empty() => return Ok(null_of(ty)),
        Type::Byte | Type::Short | Type::Int | Type::Long | Type::Float | Type::Double => {
            return from_number_in_text(&text, to);
        }
        Type::Date | Type::Timestamp | Type::TimestampNanos => {
            return from_nanos(read_instant(&text)?, to).and_then(unless_null).map(Some);
        }
        Type::Boolean => match &*text.to_ascii_lowercase() {
            "true" | "1" => Some(Value::Bool(true)),
            "false" | "0" => Some(Value::Bool(false)),
            _ => None,
        },
        Type::Char => text.parse().ok().filter(|&char| char <= '\u{ffff}').map(Value::Char),
        Type::Uuid => text.parse().ok().map(Value::Uuid),
        Type::Long256 => text.parse().ok().map(Value::Long256),
        Type::Ipv4 => text.parse().ok().map(Value::Ipv4),
        Type::GeoHash => text.parse().ok().map(Value::GeoHash),
        _ if to.precision > 0 => text.parse().ok().map(Value::Decimal),
        _ => return Err(NO_WAY),
    };
    convert(parsed.ok_or(NOT_SPELT)?, to)
}

fn from_number_in_text(text: &str, to: SqlType) -> Result<Option<Value<'static>>, Advice> {
    let whole = SqlType::of(Kind::of(Type::Decimal128));
    // A double would lose the last digits of a long integer.
    let is_integer =
        to.kind.ty.is_integer() || !text.contains('.') || text.trim_end_matches('0').ends_with('.');
    if let Ok(integer) = text.parse::<i64>() {
        return from_integer(integer.into(), to).and_then(unless_null).map(Some);
    } else if is_integer && let Ok(decimal) = text.parse::<Decimal>() {
        let digits = decimal.in_column(whole.kind, whole.precision).ok_or(ROUNDED)?;
        let integer = digits.to_string().parse().or(Err(OUT_OF_RANGE))?;
        return from_integer(integer, to).and_then(unless_null).map(Some);
    }
    let number: f64 = text.parse().or(Err(NOT_SPELT))?;
    if number.is_infinite() && text.contains(|char: char| char.is_ascii_digit()) {
        return Err(OUT_OF_RANGE);
    } else if to.kind.ty.is_integer() && !number.is_nan() {
        return Err(NOT_SPELT);
    }
    convert(Value::F64(number), to)
}

/// Nanoseconds since 1970.
fn read_instant(text: &str) -> Result<i128, Advice> {
    if let Ok(time) = text.parse::<Timestamp>() {
        Ok(time.as_nanos())
    } else if let Ok(date) = text.parse::<Date>() {
        Ok(i128::from(date.as_millis()) * 1_000_000)
    } else if text.parse::<f64>().is_ok() {
        Err(NO_UNIT)
    } else {
        Err("spell a time as in RFC 3339, such as 2024-01-31T09:30:00Z, with Z or an offset")
    }
}
