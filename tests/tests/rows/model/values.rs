//! Random values of every type.

use fastrand::Rng;
use qwp_sender::{Array, Date, Decimal, GeoHash, Long256, Timestamp, Uuid, Value};

/// The types below this convert to text on the server; those from it on convert to nothing.
pub const CONVERTIBLE: usize = 19;
pub const TYPES: usize = 22;

/// A value of the `n`th type. Units, scales and precisions vary, and do not always go together.
pub fn of_type(n: usize, random: &mut Rng) -> Value<'static> {
    match n {
        0 => Value::Bool(random.bool()),
        1 => Value::I8(random.i8(..)),
        2 => Value::I16(random.i16(..)),
        3 => Value::I32(random.i32(..)),
        4 => Value::I64(random.i64(..)),
        5 => Value::F32(random.f32()),
        6 => Value::F64(random.f64()),
        7 => Value::Char(random.char('a'..='\u{d7ff}')),
        8 => Value::Symbol(symbol(random).into()),
        9 => Value::Text("añ€".chars().cycle().take(random.usize(..20)).collect()),
        10 => Value::Timestamp(time(random)),
        11 => Value::Date(Date::from_millis(random.i64(..))),
        12 => Value::Uuid(Uuid::from_u128(random.u128(..))),
        13 => Value::Long256(Long256::from_le_bytes(std::array::from_fn(|_| random.u8(..)))),
        14 => Value::Ipv4(std::net::Ipv4Addr::from_bits(random.u32(1..))),
        15 => {
            let bits = [8, 8, 8, 8, 8, 35][random.usize(..6)];
            Value::GeoHash(GeoHash::new([0, 1, (1 << bits) - 1][random.usize(..3)], bits))
        }
        16 => Value::Decimal(Decimal::from_i64(digits(17, random) as i64, random.u8(..5))),
        17 => Value::Decimal(Decimal::from_i128(digits(37, random), random.u8(..10))),
        18 => {
            let unscaled = digits(37, random);
            let mut bytes = [if unscaled < 0 { 0xFF } else { 0 }; 32];
            bytes[..16].copy_from_slice(&unscaled.to_le_bytes());
            Value::Decimal(Decimal::from_le_bytes(bytes, random.u8(..50)))
        }
        19 => Value::Binary((0..random.u8(..20)).map(|_| random.u8(..)).collect()),
        20 => array(&[random.usize(..4)], random),
        _ => array(&[random.usize(1..3), random.usize(1..3)], random),
    }
}

/// A convertible value that is mostly not of the `n`th type, and often of one certain other.
pub fn stray(n: usize, random: &mut Rng) -> Value<'static> {
    of_type(if random.bool() { n + 1 } else { random.usize(..CONVERTIBLE) } % CONVERTIBLE, random)
}

/// One that a row may have as its own.
pub fn time(random: &mut Rng) -> Timestamp {
    const RECENT: i64 = 1_700_000_000_000_000;
    match random.u8(..30) {
        0 => Timestamp::from_micros(100 * RECENT),
        1..20 => Timestamp::from_micros(RECENT + random.i64(0..1000)),
        _ => Timestamp::from_nanos(1000 * RECENT + random.i64(0..1_000_000)),
    }
}

/// Short or long, and often alike but for the middle or the length.
fn symbol(random: &mut Rng) -> String {
    let padding = "_".repeat([0, 1, 4, 7, 9][random.usize(..5)]);
    match random.u8(..60) {
        0 => String::new(),
        n => format!("{padding}{n}{padding}"),
    }
}

fn digits(most: u32, random: &mut Rng) -> i128 {
    let end = 10i128.pow(random.u32(..=most));
    random.i128(-end..=end)
}

fn array(shape: &[usize], random: &mut Rng) -> Value<'static> {
    let data: Vec<_> = (0..shape.iter().product::<usize>()).map(|_| random.f64()).collect();
    Value::Array(Array::new(shape, &data).into_owned())
}
