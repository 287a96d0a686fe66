//! The property of every conversion: what a sender takes reads back equal.
//!
//! It knows nothing of the sender's rules. It only compares what a value means with what its column
//! shows afterwards.

use std::net::Ipv4Addr;

use fastrand::Rng;
use qwp_sender::{Date, Decimal, GeoHash, Long256, Timestamp, Uuid, Value};

/// The types that both ILP and a cast to text reach, as SQL spells them.
pub const COLUMNS: [&str; 21] = [
    "BOOLEAN",
    "BYTE",
    "SHORT",
    "INT",
    "LONG",
    "FLOAT",
    "DOUBLE",
    "SYMBOL",
    "VARCHAR",
    "CHAR",
    "TIMESTAMP",
    "TIMESTAMP_NS",
    "DATE",
    "UUID",
    "LONG256",
    "IPv4",
    "GEOHASH(4c)",
    "GEOHASH(7b)",
    "DECIMAL(18,2)",
    "DECIMAL(38,10)",
    "DECIMAL(76,0)",
];

/// Values of every type, at the edges of all columns and at random, and each as text too.
pub fn values(seed: u64) -> Vec<Value<'static>> {
    let random = &mut Rng::with_seed(seed);
    let mut values =
        vec![Value::Bool(true), Value::Bool(false), Value::Char('a'), Value::Char('7')];
    let edges = [0, 7, 15, 24, 31, 53, 63].into_iter().flat_map(|bits| {
        [-1, 0, 1].into_iter().flat_map(move |step| [(1_i128 << bits) + step, step - (1 << bits)])
    });
    let drawn = Vec::from_iter((0..20).map(|_| i128::from(random.i64(..) >> random.u8(..64))));
    for integer in edges.chain(drawn).chain([1_735_732_700_456]) {
        values.extend(integer.try_into().map(Value::I8));
        values.extend(integer.try_into().map(Value::I16));
        values.extend(integer.try_into().map(Value::I32));
        values.extend(integer.try_into().map(Value::I64));
        values.extend([Value::F64(integer as f64), Value::F32(integer as f32)]);
        values.push(Value::Decimal(Decimal::from_i128(integer, random.u8(..4))));
    }
    let drawn =
        Vec::from_iter((0..20).map(|_| (random.f64() - 0.5) * 10_f64.powi(random.i32(-9..20))));
    for double in [0.1, 21.3, -0.25, 1e39, 1e300, f64::INFINITY, f64::NAN].into_iter().chain(drawn)
    {
        values.extend([Value::F64(double), Value::F32(double as f32)]);
    }
    for micros in [0, 1_735_732_800_000_000, 1_735_732_800_123_456, 32_503_680_000_000_000] {
        values.push(Value::Timestamp(Timestamp::from_micros(micros)));
        values.push(Value::Date(Date::from_millis(micros / 1000)));
    }
    values.push(Value::Timestamp(Timestamp::from_nanos(1_735_732_800_123_456_789)));
    let hashes = [7, 15, 20, 25].map(|bits| GeoHash::new(random.u64(..1 << bits), bits));
    values.extend(hashes.map(Value::GeoHash));
    values.push(Value::Uuid(Uuid::from_u128(random.u128(..))));
    values.push(Value::Long256(Long256::from_le_bytes([random.u8(16..); 32])));
    values.push(Value::Ipv4(Ipv4Addr::from_bits(random.u32(1..))));

    let words = [
        "many",
        "1e999",
        "TRUE",
        "2025-01-01T16:00:00+01:00",
        "2025-01-01",
        "99999999999999999999",
    ];
    let mut texts =
        Vec::from_iter(values.iter().map(Value::to_string).chain(words.map(String::from)));
    texts.sort();
    texts.dedup();
    values.extend(texts.iter().step_by(7).map(|text| Value::Symbol(text.clone().into())));
    values.extend(texts.into_iter().map(|text| Value::Text(text.into())));
    values
}

/// Whether a column of type `column` that shows `stored` holds what was `given`.
pub fn reads_back(given: &Value<'_>, column: &str, stored: Option<&str>) -> bool {
    let text = given.to_string();
    let is_float = matches!(column, "FLOAT" | "DOUBLE");
    let is_number = is_float || matches!(column, "BYTE" | "SHORT" | "INT" | "LONG");
    let is_null = given.reads_as_null()
        || (is_number && text == "NaN")
        || (is_float && text.trim_start_matches('-') == "inf");
    if is_null {
        return matches!(
            stored,
            None | Some("" | "0" | "false" | "NaN" | "inf" | "Infinity" | "null")
        );
    }
    let Some(stored) = stored else { return false };
    match column {
        "SYMBOL" | "VARCHAR" | "CHAR" => stored == text,
        "BOOLEAN" => {
            stored == text.to_lowercase() || stored == (text == "1").to_string() && text.len() == 1
        }
        "TIMESTAMP" | "TIMESTAMP_NS" | "DATE" => {
            let precision = if column == "TIMESTAMP" { 1000 } else { 1 };
            nanos_in(&text).is_some_and(|nanos| Some(nanos - nanos % precision) == nanos_in(stored))
        }
        "IPv4" if matches!(given, Value::I32(_)) => stored
            .parse()
            .is_ok_and(|address: Ipv4Addr| Value::I32(address.to_bits() as i32) == *given),
        _ if is_number || column.starts_with("DECIMAL") => is_same_number(given, column, stored),
        _ => stored.trim_start_matches('#') == text.trim_start_matches('#').to_lowercase(),
    }
}

fn nanos_in(text: &str) -> Option<i128> {
    let time = text.parse().or_else(|_| format!("{text}T00:00:00Z").parse());
    time.ok().map(Timestamp::as_nanos)
}

fn is_same_number(given: &Value<'_>, column: &str, stored: &str) -> bool {
    let is_decimal = column.starts_with("DECIMAL");
    let digits = match *given {
        Value::Bool(value) => u8::from(value).to_string(),
        Value::F32(value) if !is_decimal && column != "DOUBLE" => format!("{value:.60}"),
        Value::F64(value) if !is_decimal => format!("{value:.60}"),
        Value::F32(value) => value.to_string(),
        Value::F64(value) => value.to_string(),
        _ => given.to_string(),
    };
    let is_integer =
        !matches!(given, Value::F32(_) | Value::F64(_)) && digits.parse::<i128>().is_ok();
    let (nearest, shown) = (digits.parse::<f64>(), stored.parse::<f64>().unwrap());
    match column {
        "FLOAT" if is_integer => digits == format!("{:.0}", shown as f32),
        "DOUBLE" if is_integer => digits == format!("{shown:.0}"),
        "FLOAT" => nearest.is_ok_and(|nearest| nearest as f32 == shown as f32) && shown.is_finite(),
        "DOUBLE" => nearest == Ok(shown) && shown.is_finite(),
        _ => without_zeros(&digits) == without_zeros(stored),
    }
}

fn without_zeros(digits: &str) -> &str {
    if digits.contains('.') { digits.trim_end_matches('0').trim_end_matches('.') } else { digits }
}
