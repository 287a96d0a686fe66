//! A batch means what its rows mean one by one.

use fastrand::Rng;
use qwp_sender::{Array, ColumnValue, Date, Decimal, GeoHash, Uuid};

use super::*;

const NAMES: [&str; 14] = [
    "long", "double", "bool", "short", "coded", "spelt", "text", "binary", "stamp", "decimal",
    "array", "hash", "uuid", "date",
];

/// A column in the form that a batch takes it.
enum Column {
    Longs(Vec<i64>),
    Doubles(Vec<f64>),
    Bools(Vec<bool>),
    Shorts(Vec<i16>),
    Codes(Vec<u16>),
    Any(Vec<Option<Value<'static>>>),
}

struct Case {
    table: &'static str,
    rows: usize,
    columns: Vec<(&'static str, Column, Option<Vec<u8>>)>,
    times: Option<Vec<Option<Timestamp>>>,
}

struct Maker {
    rng: Rng,
    mixes_units: bool,
}

fn word(code: u16) -> String {
    format!("{code}é").repeat(if code.is_multiple_of(50) { 40 } else { usize::from(code % 4) })
}

impl Maker {
    fn case(&mut self) -> Case {
        let rows = [0, 1, 2, 9, 70][self.rng.usize(..5)];
        let mut names = NAMES;
        self.rng.shuffle(&mut names);
        let columns = names[..self.rng.usize(1..8)].iter().map(|&name| {
            let byte = |rng: &mut Rng| [0, 0xFF, rng.u8(..)][rng.usize(..3)];
            let is_masked = self.rng.bool();
            let validity = (0..rows / 8 + 1).map(|_| byte(&mut self.rng)).collect();
            (name, self.column(name, rows), is_masked.then_some(validity))
        });
        let columns = columns.collect();
        let times = (self.rng.u8(..4) > 0)
            .then(|| (0..rows).map(|_| (self.rng.u8(..9) > 0).then(|| self.time())).collect());
        Case { table: ["a", "b"][self.rng.usize(..2)], rows, columns, times }
    }

    fn column(&mut self, name: &str, rows: usize) -> Column {
        let (rng, rows) = (&mut self.rng, 0..rows);
        match name {
            "long" => Column::Longs(rows.map(|_| rng.i64(..)).collect()),
            "double" => Column::Doubles(rows.map(|_| rng.f64()).collect()),
            "bool" => Column::Bools(rows.map(|_| rng.bool()).collect()),
            "short" => Column::Shorts(rows.map(|_| rng.i16(..)).collect()),
            "coded" => Column::Codes(rows.map(|_| rng.u16(..300)).collect()),
            _ => Column::Any(
                rows.map(|_| (self.rng.u8(..5) > 0).then(|| self.value(name))).collect(),
            ),
        }
    }

    fn value(&mut self, name: &str) -> Value<'static> {
        let (code, is_odd) = (self.rng.u16(..300), self.mixes_units && self.rng.u8(..8) == 0);
        match name {
            "spelt" => Value::Symbol(word(code).into()),
            "text" => Value::Text(word(code).into()),
            "binary" => Value::Binary(word(code).into_bytes().into()),
            "stamp" => Value::Timestamp(self.time()),
            "decimal" if is_odd => Value::Decimal(Decimal::from_i64(i64::from(code) * 100, 4)),
            "decimal" => Value::Decimal(Decimal::from_i64(code.into(), 2)),
            "array" => {
                let data = vec![f64::from(code); usize::from(code % 4)];
                Value::Array(Array::new(&[data.len()], &data).into_owned())
            }
            "hash" => Value::GeoHash(GeoHash::new(code.into(), 16)),
            "uuid" => Value::Uuid(Uuid::from_u128(self.rng.u128(..))),
            _ => Value::Date(Date::from_millis(code.into())),
        }
    }

    fn time(&mut self) -> Timestamp {
        match self.rng.u8(..40) {
            // Too late for nanoseconds, so it cannot share a block with them.
            0 if self.mixes_units => Timestamp::from_micros(200_000_000_000_000_000),
            1..5 if self.mixes_units => Timestamp::from_nanos(self.rng.i64(0..1 << 40)),
            _ => Timestamp::from_micros(self.rng.i64(0..1 << 30)),
        }
    }
}

impl Case {
    fn batch<'a>(&'a self, words: &'a Dictionary) -> Batch<'a> {
        let mut batch = Batch::new(self.table);
        for (name, column, validity) in &self.columns {
            let values: Values<'_> = match (column, validity) {
                (Column::Codes(codes), _) => {
                    let symbols =
                        validity.iter().fold(words.coded(codes), |it, bits| it.with_validity(bits));
                    batch = batch.symbol(name, symbols);
                    continue;
                }
                (Column::Longs(values), _) => values.into(),
                (Column::Doubles(values), _) => values.into(),
                (Column::Bools(values), _) => values.into(),
                (Column::Shorts(values), _) => values.into(),
                (Column::Any(values), _) => values.into(),
            };
            batch =
                batch.column(name, validity.iter().fold(values, |it, bits| it.with_validity(bits)));
        }
        self.times.iter().fold(batch, Batch::at)
    }

    fn write_rows(&self, sender: &mut Sender) {
        for at in 0..self.rows {
            let mut row = sender.table(self.table);
            for (name, column, validity) in &self.columns {
                let symbol;
                let value: &dyn ColumnValue = match column {
                    _ if validity.as_ref().is_some_and(|it| it[at / 8] >> (at % 8) & 1 == 0) => {
                        &None::<i64>
                    }
                    Column::Longs(values) => &values[at],
                    Column::Doubles(values) => &values[at],
                    Column::Bools(values) => &values[at],
                    Column::Shorts(values) => &values[at],
                    Column::Any(values) => &values[at],
                    Column::Codes(codes) => {
                        symbol = Value::Symbol(word(codes[at]).into());
                        &symbol
                    }
                };
                row = row.column(*name, value);
            }
            row.at(self.times.as_ref().and_then(|times| times[at])).unwrap();
        }
    }
}

/// The rows by table. Where units are mixed, which of them a value arrives in is left open.
fn meaning(mut rows: Vec<Row>, mixes_units: bool) -> Vec<String> {
    rows.sort_by(|a, b| a.table.cmp(&b.table));
    let show = |value: &Value<'_>| match value {
        Value::Timestamp(time) if mixes_units => time.as_nanos().to_string(),
        Value::Decimal(decimal) if mixes_units => {
            let wide = Decimal::from_le_bytes(decimal.to_le_bytes(), decimal.scale());
            wide.with_larger_scale(4).unwrap().to_string()
        }
        _ => format!("{value:?}"),
    };
    let cells = |row: &Row| NAMES.map(|name| row.get(name).map(show));
    let time = |row: &Row| row.at.map(|time| show(&Value::Timestamp(time)));
    rows.iter().map(|row| format!("{} {:?} {:?}", row.table, cells(row), time(row))).collect()
}

#[test]
fn batches_count_and_arrive_as_their_rows_do() {
    let words: Dictionary = (0..300).map(word).collect();
    for seed in 0..60 {
        let mut maker = Maker { rng: Rng::with_seed(seed), mixes_units: seed % 2 == 1 };
        // The smallest cap splits batches, and has their rows checked one by one.
        let cap = [1200, 5000, 1 << 20][seed as usize % 3];
        let start =
            || Receiver::builder(Scheme::Ws).max_message_len(cap).values_as_sent().start().unwrap();
        let receivers = [start(), start()];
        let [mut by_batch, mut by_row] = receivers.each_ref().map(|it| manual(it, ""));
        // The first rows fix the server's columns at microseconds, which hold the late times.
        for sender in [&mut by_batch, &mut by_row] {
            let time = Timestamp::from_micros(0);
            for table in ["a", "b"] {
                sender.table(table).column("stamp", time).at(time).unwrap();
            }
            sender.flush().unwrap();
        }

        for _ in 0..20 {
            let case = maker.case();
            match maker.rng.u8(..12) {
                0 => {
                    [&mut by_batch, &mut by_row].into_iter().for_each(|it| _ = it.flush().unwrap())
                }
                1 => [&mut by_batch, &mut by_row].into_iter().for_each(|it| it.clear_table("a")),
                2..5 => [&mut by_batch, &mut by_row].into_iter().for_each(|it| case.write_rows(it)),
                5 => {
                    let nulls = vec![None::<i64>; case.rows];
                    by_batch.write_batch(&case.batch(&words).column("a.b", &nulls)).unwrap_err();
                }
                _ => {
                    by_batch.write_batch(&case.batch(&words)).unwrap();
                    case.write_rows(&mut by_row);
                }
            }
            assert_eq!(by_batch.pending(), by_row.pending(), "seed {seed}");
        }
        by_batch.close().unwrap();
        by_row.close().unwrap();
        let [got, expected] = receivers.map(|it| meaning(it.rows(), maker.mixes_units));
        assert_eq!(got.len(), expected.len(), "seed {seed}");
        got.iter()
            .zip(&expected)
            .for_each(|(got, expected)| assert_eq!(got, expected, "seed {seed}"));
    }
}

#[test]
fn slices_arrays_and_vectors_of_any_value_are_columns() {
    let (names, blobs) = (vec![String::from("x"), String::new()], [&b"\x01"[..], b""]);
    let rows = delivered(&[Batch::new("t")
        .symbol("s", &[Some("a"), None])
        .symbol("owned", &names)
        .column("text", &names[..])
        .column("blob", &blobs)
        .column("byte", &[-1i8, 1])
        .column("int", &[-1i32, 1])
        .column("float", &[0.5f32, 1.5])
        .column("unsigned", Values::from(&[u64::MAX, 7]).with_validity(&[0b10]))
        .column("seen", Values::micros(&[-1, 1]))
        .at(Values::nanos(&[5, -1]).with_validity(&[0b01]))]);
    let cells = |row: &Row| format!("{:?}", Vec::from_iter(row.cells.iter().map(|it| &it.1)));
    assert_eq!(
        cells(&rows[0]),
        "[Symbol(\"a\"), Symbol(\"x\"), Text(\"x\"), Binary([1]), I8(-1), I32(-1), F32(0.5), \
         Timestamp(Timestamp { ticks: -1, is_nanos: false })]"
    );
    assert_eq!(shown(&rows, "s"), ["a", "-"]);
    assert_eq!(shown(&rows, "unsigned"), ["-", "7"]);
    assert_eq!([rows[0].at, rows[1].at], [Some(Timestamp::from_nanos(5)), None]);
}

#[test]
fn no_block_has_the_time_both_named_and_designated() {
    let [one, two] = [1, 2].map(|ticks| Some(Timestamp::from_micros(ticks)));
    let (first, second) = ([one, None], [None, two]);
    let receiver = Receiver::ws();
    let mut sender = manual(&receiver, "");
    sender.write_batch(&Batch::new("t").at(&first)).unwrap();
    sender.write_batch(&Batch::new("t").column("timestamp", &first)).unwrap();
    sender.write_batch(&Batch::new("t").column("timestamp", &second).at(&first)).unwrap();
    sender.close().unwrap();
    let blocks = |bytes: &Vec<u8>| qwp_protocol::Message::decode(bytes, 0).unwrap().blocks.len();
    assert_eq!((receiver.row_count(), receiver.messages().iter().map(blocks).sum()), (6, 4));
}
