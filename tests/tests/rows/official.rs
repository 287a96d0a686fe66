//! The same rows through questdb-rs and through us, so that our encoder and our decoder cannot
//! share a misreading.

use fastrand::Rng;
use questdb::ingress::{self, AckLevel, Buffer, TimestampMicros, TimestampNanos};
use qwp_sender::{DecodedRow, GeoHash, Sender, Timestamp, Value};
use qwp_testkit::{Receiver, Scheme};

use crate::model::values::{self, TYPES};
use crate::rig::*;

/// What arrived, by table, and the bytes that it took.
type Arrival = (Vec<DecodedRow>, usize);

fn ours(scheme: Scheme, batches: &[Vec<DecodedRow>]) -> Arrival {
    let mut rig = Rig::with(scheme, if scheme == Scheme::Udp { 1400 } else { 1 << 20 }, MANUAL);
    let write = |sender: &mut Sender, row: &DecodedRow| {
        let cells = row.cells.iter();
        cells.fold(sender.table(&row.table), |to, (name, value)| to.column(name, value)).at(row.at)
    };
    for batch in batches {
        batch.iter().try_for_each(|row| write(&mut rig.sender, row)).unwrap();
        rig.messages();
    }
    (sorted(rig.rows()), total_len(&rig.messages()))
}

fn theirs(scheme: Scheme, batches: &[Vec<DecodedRow>]) -> questdb::Result<Arrival> {
    let receiver = Receiver::builder(scheme).start().unwrap();
    let mut sender = ingress::Sender::from_conf(receiver.conf())?;
    let (mut buffer, mut count) = (sender.new_buffer(), 0);
    for batch in batches {
        batch.iter().try_for_each(|row| append(&mut buffer, row))?;
        sender.flush(&mut buffer)?;
        if scheme == Scheme::Ws {
            sender.wait(AckLevel::Ok, PATIENCE)?;
        }
        count += batch.len();
        receiver.wait_for_rows(count);
    }
    assert_eq!(receiver.violations(), [""; 0]);
    // A datagram is listed just after its rows.
    let mut messages = receiver.messages();
    let rows_in = |it: &Vec<u8>| qwp_protocol::Message::decode(it, 0).unwrap().rows().count();
    if scheme == Scheme::Udp && messages.iter().map(rows_in).sum::<usize>() < count {
        messages = receiver.wait_for_messages(messages.len() + 1);
    }
    Ok((sorted(receiver.rows()), total_len(&messages)))
}

fn append(buffer: &mut Buffer, row: &DecodedRow) -> questdb::Result<()> {
    buffer.table(&*row.table)?;
    for (name, value) in &row.cells {
        let name = name.as_str();
        match value {
            Value::Symbol(it) => buffer.symbol(name, it),
            Value::Bool(it) => buffer.column_bool(name, *it),
            Value::I8(it) => buffer.column_i8(name, *it),
            Value::I16(it) => buffer.column_i16(name, *it),
            Value::I32(it) => buffer.column_i32(name, *it),
            Value::I64(it) => buffer.column_i64(name, *it),
            Value::F32(it) => buffer.column_f32(name, *it),
            Value::F64(it) => buffer.column_f64(name, *it),
            Value::Char(it) => buffer.column_char(name, *it as u16),
            Value::Text(it) => buffer.column_str(name, it),
            Value::Binary(it) => buffer.column_binary(name, it),
            Value::Timestamp(it) => buffer.column_ts(name, their_time(*it)),
            Value::Date(it) => buffer.column_date(name, it.as_millis()),
            Value::Uuid(it) => {
                buffer.column_uuid(name, it.as_u128() as u64, (it.as_u128() >> 64) as u64)
            }
            Value::Long256(it) => buffer.column_long256(name, &it.to_le_bytes()),
            Value::Ipv4(it) => buffer.column_ipv4(name, *it),
            Value::GeoHash(it) => buffer.column_geohash(name, it.value(), it.bits()),
            Value::Decimal(it) => match it.precision() {
                18 => buffer.column_dec64(name, &*it.to_string()),
                38 => buffer.column_dec128(name, &*it.to_string()),
                _ => buffer.column_dec(name, &*it.to_string()),
            },
            Value::Array(it) => match *it.shape() {
                [_, width] => {
                    let rows: Vec<_> = it.data().chunks(width).map(<[f64]>::to_vec).collect();
                    buffer.column_arr(name, &rows)
                }
                _ => buffer.column_arr(name, &it.data()),
            },
            other => panic!("no setter for {other:?}"),
        }?;
    }
    match row.at {
        Some(time) => buffer.at(their_time(time)),
        None => buffer.at_now(),
    }
}

fn their_time(time: Timestamp) -> ingress::Timestamp {
    match time.is_nanos() {
        true => TimestampNanos::new(time.ticks()).into(),
        false => TimestampMicros::new(time.ticks()).into(),
    }
}

fn sorted(mut rows: Vec<DecodedRow>) -> Vec<DecodedRow> {
    rows.sort_by(|a, b| a.table.cmp(&b.table));
    rows.iter_mut().for_each(|row| row.cells.sort_by(|a, b| a.0.cmp(&b.0)));
    rows
}

fn row(table: &str, cells: Vec<(String, Value<'static>)>, at: Option<Timestamp>) -> DecodedRow {
    let mut row = DecodedRow::new(table);
    (row.cells, row.at) = (cells, at);
    row
}

/// A value of the `n`th type, in the one unit, scale or precision that questdb-rs allows a column.
fn uniform(n: usize, clock: Clock, random: &mut Rng) -> Value<'static> {
    match values::of_type(n, random) {
        Value::Timestamp(_) => Value::Timestamp(clock(random.i64(0..1 << 50))),
        Value::GeoHash(_) => Value::GeoHash(GeoHash::new(random.u64(..1 << 35), 35)),
        Value::Decimal(it) => {
            let kind = qwp_protocol::Kind { param: 3, ..qwp_protocol::Kind::of_decimal(it) };
            Value::Decimal(kind.read_decimal(&it.to_le_bytes()))
        }
        other => other,
    }
}

/// questdb-rs sends a zero for a null in these, which the server has no null for.
fn is_filler(value: &Value<'_>) -> bool {
    use Value::*;
    value.reads_as_null() || matches!(value, Bool(false) | I8(0) | I16(0) | Char('\0'))
}

#[test]
fn every_type_decodes_the_same_with_and_without_nulls() -> Outcome {
    in_every_setting(|scheme, clock| {
        let random = &mut Rng::with_seed(1);
        for has_nulls in [false, true] {
            let mut batch = |ty: usize| {
                let rows = (0..20).map(|n| {
                    let value =
                        Some(uniform(ty, clock, random)).filter(|_| !has_nulls || n % 3 > 0);
                    let cells = value.map(|it| ("v".into(), it)).into_iter();
                    let cells = cells.chain([("n".into(), Value::I64(n))]).collect();
                    row(&format!("t{ty}"), cells, (ty != 0).then(|| clock(n * n)))
                });
                rows.collect()
            };
            let batches: Vec<_> = (0..TYPES).map(&mut batch).collect();
            let (ours, theirs) = (ours(scheme, &batches).0, theirs(scheme, &batches).unwrap().0);
            assert_eq!(ours, sorted(batches.concat()));
            assert_eq!(ours.len(), theirs.len());
            for (ours, mut theirs) in ours.into_iter().zip(theirs) {
                theirs.cells.retain(|(name, value)| ours.get(name).is_some() || !is_filler(value));
                assert_eq!(ours, theirs);
            }
        }
        Ok(())
    })
}

fn typical_row(workload: &str, n: usize, random: &mut Rng) -> DecodedRow {
    let symbol =
        |name: &str, id: usize| (name.into(), Value::Symbol(format!("{name}-{id}").into()));
    let mut cells = Vec::new();
    match workload {
        "cpu" => {
            let host = random.usize(..4000);
            cells.extend(
                (0..10).map(|tag| symbol(&format!("tag{tag}"), host % [4000, 9, 20][tag.min(2)])),
            );
            cells.extend((0..10).map(|n| (format!("usage{n}"), Value::I64(random.i64(0..100)))));
        }
        "logs" => {
            cells.extend([
                symbol("level", random.usize(..4)),
                symbol("service", random.usize(..30)),
            ]);
            cells.push(("message".into(), Value::Text("x".repeat(random.usize(40..200)).into())));
            cells.push(("took".into(), Value::I64(random.i64(0..1000))));
            cells.extend(n.is_multiple_of(10).then(|| ("trace".into(), Value::Text("abc".into()))));
        }
        _ => {
            cells.extend([symbol("pair", random.usize(..200)), symbol("side", random.usize(..2))]);
            cells.extend(["price", "amount"].map(|name| (name.into(), Value::F64(random.f64()))));
        }
    }
    let table = if workload == "multi" { format!("trades{}", n % 50) } else { workload.into() };
    let micros = 1_700_000_000_000_000 + 1000 * n as i64 + random.i64(0..500);
    row(&table, cells, Some(Timestamp::from_micros(micros)))
}

#[test]
fn typical_batches_take_no_more_bytes_or_over_udp_a_hundredth_more() {
    // Smaller flushes of datagrams, which a socket's buffer holds whatever the load.
    for (scheme, size) in [(Scheme::Ws, 1000), (Scheme::Udp, 100)] {
        for workload in ["trades", "cpu", "logs", "multi"] {
            let random = &mut Rng::with_seed(1);
            let rows: Vec<_> = (0..2 * size).map(|n| typical_row(workload, n, random)).collect();
            let batches: Vec<_> = rows.chunks(size).map(<[_]>::to_vec).collect();
            let (ours, theirs) = (ours(scheme, &batches), theirs(scheme, &batches).unwrap());
            println!("{scheme:?}, {workload}: {} bytes against {}", ours.1, theirs.1);
            assert!(ours.0 == theirs.0, "{scheme:?}, {workload}: the rows differ");
            // A datagram goes once it is nearly full, so there may be a few more headers.
            let allowed = theirs.1 + if scheme == Scheme::Udp { theirs.1 / 100 } else { 0 };
            assert!(ours.1 <= allowed, "{scheme:?}, {workload}: {} > {allowed}", ours.1);
        }
    }
}
