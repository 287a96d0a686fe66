//! Plain rows, and the columns that they make.

use fastrand::Rng;
use qwp_protocol::ColumnType::{self, *};
use qwp_protocol::{self as qwp, Block, Column, Flags, Kind, Row, Value, varint};

use crate::encode_message;

/// Ids from 128 on take two bytes.
const SYMBOL_COUNT: usize = 200;

pub type Cells = Vec<Option<Value<'static>>>;

/// The column of `cells`, which holds its symbols as indexes into `symbols`.
pub fn column<'a>(
    name: &'a str,
    kind: Kind,
    cells: &[Option<Value<'_>>],
    symbols: &[&str],
) -> Column<'a> {
    let (mut nulls, mut values, mut ends) = (Vec::new(), Vec::new(), Vec::new());
    for (row, cell) in cells.iter().enumerate() {
        let Some(value) = cell else {
            nulls.resize(row / 8 + 1, 0);
            nulls[row / 8] |= 1 << (row % 8);
            continue;
        };
        write(&mut values, value, kind, symbols);
        if kind.ty.has_offsets() {
            ends.extend((values.len() as u32).to_le_bytes());
        }
    }
    let count = cells.iter().flatten().count();
    Column {
        name,
        kind,
        nulls: nulls.into(),
        count,
        values: values.into(),
        ends: ends.into(),
        dictionary: None,
    }
}

fn write(out: &mut Vec<u8>, value: &Value<'_>, kind: Kind, symbols: &[&str]) {
    match value {
        Value::Bool(it) => out.push((*it).into()),
        Value::I8(it) => out.extend(it.to_le_bytes()),
        Value::I16(it) => out.extend(it.to_le_bytes()),
        Value::I32(it) => out.extend(it.to_le_bytes()),
        Value::I64(it) => out.extend(it.to_le_bytes()),
        Value::F32(it) => out.extend(it.to_le_bytes()),
        Value::F64(it) => out.extend(it.to_le_bytes()),
        Value::Char(it) => out.extend((*it as u16).to_le_bytes()),
        Value::Symbol(it) => {
            varint::write(out, symbols.iter().position(|text| text == it).unwrap())
        }
        Value::Text(it) => out.extend(it.bytes()),
        Value::Binary(it) => out.extend(it.iter()),
        Value::Timestamp(it) => out.extend(it.ticks().to_le_bytes()),
        Value::Date(it) => out.extend(it.as_millis().to_le_bytes()),
        Value::Uuid(it) => out.extend(it.as_u128().to_le_bytes()),
        Value::Long256(it) => out.extend(it.to_le_bytes()),
        Value::Ipv4(it) => out.extend(it.octets().iter().rev()),
        Value::GeoHash(it) => out.extend(&it.value().to_le_bytes()[..kind.width().unwrap()]),
        Value::Decimal(it) => out.extend(&it.to_le_bytes()[..kind.width().unwrap()]),
        Value::Array(it) => {
            out.push(kind.param);
            out.extend(it.shape().iter().flat_map(|len| (*len as u32).to_le_bytes()));
            out.extend(it.data().iter().flat_map(|element| element.to_le_bytes()));
        }
        other => panic!("the model lacks {other:?}"),
    }
}

/// Random rows of table `t`.
pub struct Table {
    pub rows: usize,
    columns: Vec<(String, Kind, Cells)>,
    symbols: Vec<String>,
}

impl Table {
    /// Each type is among the columns with a chance of one in `one_in`.
    pub fn random(rng: &mut Rng, rows: usize, one_in: u32) -> Self {
        let symbols: Vec<_> =
            (0..SYMBOL_COUNT).map(|id| "é".repeat(id % 3) + &id.to_string()).collect();
        let types = (0..=u8::MAX).filter_map(ColumnType::from_code).map(|ty| (ty.name(), ty));
        let designated = ("", if rng.bool() { Timestamp } else { TimestampNanos });
        let mut columns = Vec::new();
        for (name, ty) in types.chain([designated]) {
            if rng.u32(..one_in) == 0 {
                let kind = Kind { ty, param: random_param(rng, ty) };
                let (null_chance, spread) =
                    (rng.choice([0.0, 0.0, 0.1, 0.9, 1.0]).unwrap(), rng.u32(..64));
                let cell = |_| {
                    (rng.f64() >= null_chance).then(|| random_value(rng, kind, spread, &symbols))
                };
                columns.push((name.to_owned(), kind, (0..rows).map(cell).collect()));
            }
        }
        rng.shuffle(&mut columns);
        Self { rows, columns, symbols }
    }

    pub fn symbols(&self) -> Vec<&str> {
        self.symbols.iter().map(String::as_str).collect()
    }

    /// The rows, in the form of [`rows_of`](crate::rows_of).
    pub fn expected(&self) -> Vec<String> {
        let row = |index: usize| {
            let mut row = Row::new("t");
            for (name, _, cells) in &self.columns {
                match cells[index].clone() {
                    Some(Value::Timestamp(time)) if name.is_empty() => row.at = Some(time),
                    cell => row.cells.extend(cell.map(|value| (name.clone(), value))),
                }
            }
            format!("{row:?}")
        };
        (0..self.rows).map(row).collect()
    }

    pub fn block(&self, flags: Flags) -> Block<'_> {
        let symbols = self.symbols();
        let columns = self.columns.iter().map(|(name, kind, cells)| Column {
            dictionary: (kind.ty == Symbol && !flags.delta_dictionary)
                .then(|| symbols.clone().into()),
            ..column(name, *kind, cells, &symbols)
        });
        Block { table: "t", rows: self.rows, columns: columns.collect() }
    }

    pub fn encode(&self, flags: Flags) -> Vec<u8> {
        encode_message(flags, &self.symbols(), &[self.block(flags)])
    }
}

pub fn random_flags(rng: &mut Rng) -> Flags {
    Flags { defer_commit: rng.bool(), gorilla: rng.bool(), delta_dictionary: rng.bool() }
}

fn random_param(rng: &mut Rng, ty: ColumnType) -> u8 {
    match ty {
        GeoHash if rng.bool() => 8 * rng.u8(1..=7),
        GeoHash => rng.u8(1..=60),
        DoubleArray => rng.u8(1..=3),
        _ => rng.u8(..=ty.precision().unwrap_or(0)),
    }
}

/// Times differ in their low `64 - spread` bits, which picks Gorilla's buckets or its fallback.
fn random_value(rng: &mut Rng, kind: Kind, spread: u32, symbols: &[String]) -> Value<'static> {
    let wide = |rng: &mut Rng| std::array::from_fn(|_| rng.u8(..));
    match kind.ty {
        Boolean => Value::Bool(rng.bool()),
        Byte => Value::I8(rng.i8(..)),
        Short => Value::I16(rng.i16(..)),
        Int => Value::I32(rng.i32(..)),
        Long => Value::I64(rng.i64(..)),
        Float => Value::F32(f32::from_bits(rng.u32(..))),
        Double => Value::F64(f64::from_bits(rng.u64(..))),
        Char => Value::Char(rng.char(..='\u{ffff}')),
        Symbol => Value::Symbol(rng.choice(symbols).unwrap().clone().into()),
        Varchar => Value::Text((0..rng.usize(..6)).map(|_| rng.char(..)).collect()),
        Binary => Value::Binary((0..rng.usize(..20)).map(|_| rng.u8(..)).collect()),
        Timestamp => Value::Timestamp(qwp::Timestamp::from_micros(rng.i64(..) >> spread)),
        TimestampNanos => Value::Timestamp(qwp::Timestamp::from_nanos(rng.i64(..) >> spread)),
        Date => Value::Date(qwp::Date::from_millis(rng.i64(..))),
        Uuid => Value::Uuid(qwp::Uuid::from_u128(rng.u128(..))),
        Long256 => Value::Long256(qwp::Long256::from_le_bytes(wide(rng))),
        Ipv4 => Value::Ipv4(rng.u32(..).into()),
        GeoHash => {
            let hash = if rng.bool() { u64::MAX } else { rng.u64(..) };
            Value::GeoHash(qwp::GeoHash::new(hash >> (64 - kind.param), kind.param))
        }
        Decimal64 => Value::Decimal(qwp::Decimal::from_i64(rng.i64(..) >> 4, kind.param)),
        Decimal128 => Value::Decimal(qwp::Decimal::from_i128(rng.i128(..) >> 1, kind.param)),
        Decimal256 => Value::Decimal(qwp::Decimal::from_le_bytes(wide(rng), kind.param)),
        DoubleArray => {
            let shape: Vec<_> = (0..kind.param).map(|_| rng.usize(..3)).collect();
            let data: Vec<_> = (0..shape.iter().product::<usize>()).map(|_| rng.f64()).collect();
            Value::Array(qwp::Array::new(&shape, &data).into_owned())
        }
        ty => panic!("the model has no values of {ty}"),
    }
}
