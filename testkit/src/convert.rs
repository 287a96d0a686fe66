//! Which values the server converts into a column of another type, and what it makes of them.
//!
//! These are the server's rules, with their silent changes. The sender's own are stricter.

use std::fmt::Display;

use qwp_protocol::ColumnType::*;
use qwp_protocol::{self as protocol, ColumnType, Kind, Value};

/// Whether QWP takes any value of kind `from` into a column of kind `to`.
pub(crate) fn is_listed(from: Kind, to: Kind) -> bool {
    let numeric = matches!(to.ty, Byte | Short | Int | Long | Float | Double);
    let decimal = to.ty.precision().is_some();
    match from.ty {
        DoubleArray | Binary => from == to,
        _ if from == to || to.ty == Varchar => true,
        Boolean => numeric,
        Int if to.ty == Ipv4 => true,
        Byte | Short | Int | Long => {
            numeric || decimal || matches!(to.ty, Date | Timestamp | TimestampNanos | Symbol)
        }
        Float | Double => numeric || decimal || to.ty == Symbol,
        Varchar => !matches!(to.ty, Ipv4 | DoubleArray),
        Timestamp | TimestampNanos => to.ty.is_timestamp(),
        Decimal64 | Decimal128 | Decimal256 => decimal,
        _ => false,
    }
}

/// Whether `value`, of a kind that is listed for `to`, converts.
pub(crate) fn fits(value: &Value<'_>, to: Kind) -> bool {
    match *value {
        Value::I8(value) => number_fits(value, to),
        Value::I16(value) => number_fits(value, to),
        Value::I32(value) => number_fits(value, to),
        Value::I64(value) => number_fits(value, to),
        Value::F32(value) => number_fits(value, to),
        Value::F64(value) => number_fits(value, to),
        Value::Decimal(value) => number_fits(value, to),
        Value::Timestamp(time) => to.ty != TimestampNanos || i64::try_from(time.as_nanos()).is_ok(),
        Value::Text(ref text) => text_fits(text, to),
        _ => true,
    }
}

/// Whether ILP takes `value`, of kind `from`, into a column of kind `to`.
pub(crate) fn ilp_fits(value: &Value<'_>, from: Kind, to: Kind) -> bool {
    let is_listed = match (value, to.ty) {
        _ if from == to => return true,
        (Value::Text(text), Char) => text.len() == 1,
        (Value::Text(_), Symbol | Uuid | Ipv4 | GeoHash | Decimal64 | Decimal128 | Decimal256) => {
            true
        }
        (Value::Symbol(_), Varchar) | (Value::Timestamp(_), Date) => true,
        (Value::Text(_), _)
        | (_, Varchar)
        | (Value::F64(_), Byte | Short | Int | Long | Symbol) => false,
        _ => is_listed(from, to),
    };
    is_listed && fits(value, to)
}

/// Numbers print exactly and without an exponent, so their text decides.
fn number_fits(number: impl Display, to: Kind) -> bool {
    to.ty == Ipv4 || text_fits(&number.to_string(), to)
}

fn text_fits(text: &str, to: Kind) -> bool {
    let is_hex =
        |digits: &str| !digits.is_empty() && digits.bytes().all(|it| it.is_ascii_hexdigit());
    match to.ty {
        Boolean => matches!(&*text.to_ascii_lowercase(), "true" | "false" | "1" | "0"),
        Byte => text.parse::<i8>().is_ok(),
        Short => text.parse::<i16>().is_ok(),
        Int => text.parse::<i32>().is_ok(),
        Long => text.parse::<i64>().is_ok(),
        Float | Double => text.parse::<f64>().is_ok(),
        Date | Timestamp | TimestampNanos => text.parse::<i64>().is_ok() || starts_with_date(text),
        Uuid => text.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && text.split('-').all(is_hex),
        Long256 => {
            text.strip_prefix("0x").is_some_and(|digits| digits.len() <= 64 && is_hex(digits))
        }
        GeoHash => {
            let is_digit =
                |it: u8| it.is_ascii_alphanumeric() && !b"ailo".contains(&it.to_ascii_lowercase());
            text.len() * 5 >= to.param.into() && text.bytes().all(is_digit)
        }
        Ipv4 => text.parse::<std::net::Ipv4Addr>().is_ok(),
        Decimal64 | Decimal128 | Decimal256 => decimal_fits(text, to),
        Varchar | Symbol | Binary | Char | DoubleArray => true,
        _ => false,
    }
}

fn starts_with_date(text: &str) -> bool {
    let shape = text.bytes().take(10).map(|it| if it.is_ascii_digit() { b'0' } else { it });
    shape.eq(*b"0000-00-00")
}

fn decimal_fits(text: &str, to: Kind) -> bool {
    let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let (precision, scale) = (usize::from(to.ty.precision().unwrap_or(0)), usize::from(to.param));
    whole.len() + fraction.len() > 0
        && whole.bytes().chain(fraction.bytes()).all(|it| it.is_ascii_digit())
        && whole.trim_start_matches('0').len() + scale <= precision
        && fraction.trim_end_matches('0').len() <= scale
}

/// What a column of kind `to` stores for `value`, which fits it. `None` is a null.
pub(crate) fn stored(value: &Value<'_>, to: Kind) -> Option<Value<'static>> {
    if value.reads_as_null() {
        return None;
    }
    match *value {
        // A float is widened first, and a geohash becomes its bits.
        Value::F32(value) => stored(&Value::F64(value.into()), to),
        Value::GeoHash(hash) if to.ty == Varchar => {
            Some(Value::Text(format!("{:01$b}", hash.value(), hash.bits().into()).into()))
        }
        Value::Timestamp(time) if to.ty.is_timestamp() => {
            Some(Value::Timestamp(in_unit(time, to.ty)))
        }
        Value::Timestamp(time) if to.ty == Date => {
            Some(Value::Date(protocol::Date::from_millis(time.as_micros() / 1000)))
        }
        Value::Timestamp(time) => from_text(&in_unit(time, Timestamp).to_string(), to),
        Value::Date(date) if to.ty.is_timestamp() => from_text(&date.as_millis().to_string(), to),
        Value::Bool(value) if to.ty != Varchar => from_text(if value { "1" } else { "0" }, to),
        Value::I32(bits) if to.ty == Ipv4 => Some(Value::Ipv4(bits.cast_unsigned().into())),
        Value::F64(value) if !matches!(to.ty, Varchar | Symbol) => {
            from_text(&value.to_string(), to)
        }
        _ => from_text(&value.to_string(), to),
    }
}

pub(crate) fn in_unit(time: protocol::Timestamp, unit: ColumnType) -> protocol::Timestamp {
    if unit == TimestampNanos {
        protocol::Timestamp::from_nanos(time.as_nanos() as i64)
    } else {
        protocol::Timestamp::from_micros(time.as_micros())
    }
}

fn from_text(text: &str, to: Kind) -> Option<Value<'static>> {
    // A number is taken as a count in the column's unit.
    let count = text.parse::<i64>().ok();
    let time = || {
        let in_utc = || format!("{text}Z").parse().or_else(|_| format!("{text}T00:00:00Z").parse());
        text.parse().or_else(|_| in_utc()).ok().map(|time| in_unit(time, Timestamp))
    };
    Some(match to.ty {
        Boolean => Value::Bool(text == "1" || text.eq_ignore_ascii_case("true")),
        Byte => Value::I8(text.parse().ok()?),
        Short => Value::I16(text.parse().ok()?),
        Int => Value::I32(text.parse().ok()?),
        Long => Value::I64(count?),
        Float => Value::F32(
            text.parse::<f64>().map(|value| value as f32).ok().filter(|value| value.is_finite())?,
        ),
        Double => Value::F64(text.parse().ok()?),
        Symbol => Value::Symbol(text.to_owned().into()),
        Varchar => Value::Text(text.to_owned().into()),
        Binary => Value::Binary(text.as_bytes().to_vec().into()),
        Char => Value::Char(text.chars().next()?),
        Timestamp => Value::Timestamp(count.map(protocol::Timestamp::from_micros).or_else(time)?),
        TimestampNanos => {
            let parsed = || time().map(|time| in_unit(time, to.ty));
            Value::Timestamp(count.map(protocol::Timestamp::from_nanos).or_else(parsed)?)
        }
        Date => Value::Date(protocol::Date::from_millis(
            count.or_else(|| Some(time()?.ticks() / 1000))?,
        )),
        Uuid => Value::Uuid(text.parse().ok()?),
        Long256 => Value::Long256(text.parse().ok()?),
        Ipv4 => Value::Ipv4(text.parse().ok()?),
        GeoHash => {
            let hash: protocol::GeoHash = text.get(..to.param.div_ceil(5).into())?.parse().ok()?;
            Value::GeoHash(protocol::GeoHash::new(
                hash.value() >> (hash.bits() - to.param),
                to.param,
            ))
        }
        _ => Value::Decimal(
            text.parse::<protocol::Decimal>().ok()?.in_column(to, to.ty.precision()?)?,
        ),
    })
}
