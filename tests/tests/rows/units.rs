//! Mixed time units and decimal scales in one batch lose no digit.

use qwp_protocol::{ColumnType, Kind, Message};
use qwp_sender::{Decimal, Timestamp, Value};

use crate::rig::*;

const MICROS: fn(i64) -> Timestamp = Timestamp::from_micros;
const NANOS: fn(i64) -> Timestamp = Timestamp::from_nanos;
/// In the year 5138, which nanoseconds do not reach.
const FAR: i64 = 100_000_000_000_000_000;

/// Sends a row for each value, with a row of nulls after it. A time that can be is also the row's.
fn assert_exact(values: &[Value<'static>], blocks: usize) -> Outcome {
    for scheme in SCHEMES {
        let (mut rig, mut expected) = (Rig::new(scheme), Vec::new());
        // The server converts anything to text, so no value is beyond the column.
        rig.receiver.create_column("t", "v", Kind::of(ColumnType::Varchar));
        for (n, value) in values.iter().enumerate() {
            let mut row = qwp_sender::DecodedRow::new("t");
            row.cells = vec![
                ("s".into(), Value::Symbol(format!("s{n}").into())),
                ("v".into(), value.clone()),
                ("text".into(), Value::Text("x".repeat(n).into())),
            ];
            if let Value::Timestamp(time) = *value {
                row.at = time.can_be_designated().then_some(time);
            }
            let cells = row.cells.iter();
            cells.fold(rig.sender.table("t"), |to, (name, it)| to.column(name, it)).at(row.at)?;
            rig.sender.table("t").at_now()?;
            expected.extend([line(&row), "t".into()]);
        }
        assert_eq!(rig.sender.pending().rows, expected.len());
        assert_eq!(rig.lines(), expected);
        let count = |bytes: &Vec<u8>| Message::decode(bytes, 100).unwrap().blocks.len();
        assert_eq!(rig.messages().iter().map(count).sum::<usize>(), blocks);
    }
    Ok(())
}

#[test]
fn microseconds_and_nanoseconds_share_a_block() -> Outcome {
    assert_exact(&[MICROS(1), MICROS(-2), NANOS(3001), MICROS(4)].map(Value::Timestamp), 1)?;
    assert_exact(&[NANOS(1), MICROS(2), NANOS(-3)].map(Value::Timestamp), 1)
}

#[test]
fn times_with_no_common_unit_start_a_new_block() -> Outcome {
    assert_exact(&[MICROS(FAR), NANOS(1), NANOS(2)].map(Value::Timestamp), 2)?;
    assert_exact(&[NANOS(1), MICROS(FAR), MICROS(2), NANOS(3)].map(Value::Timestamp), 3)?;
    assert_exact(&[MICROS(-FAR), NANOS(1)].map(Value::Timestamp), 2)
}

#[test]
fn a_designated_time_is_not_refined_out_of_its_range() -> Outcome {
    // In nanoseconds this fits 64 bits, but lies in 2262.
    assert_exact(&[MICROS(9_220_000_000_000_000), NANOS(1)].map(Value::Timestamp), 2)
}

#[test]
fn decimal_scales_share_a_block() -> Outcome {
    let numbers = [(15, 1), (-12345, 4), (7, 0), (-1, 9)];
    let wide = |unscaled: i64, scale| {
        let mut bytes = [if unscaled < 0 { 0xFF } else { 0 }; 32];
        bytes[..8].copy_from_slice(&unscaled.to_le_bytes());
        Decimal::from_le_bytes(bytes, scale)
    };
    let widths: [fn(i64, u8) -> Decimal; 3] =
        [Decimal::from_i64, |unscaled, scale| Decimal::from_i128(unscaled.into(), scale), wide];
    widths.into_iter().try_for_each(|decimal| {
        assert_exact(&numbers.map(|(unscaled, scale)| Value::Decimal(decimal(unscaled, scale))), 1)
    })
}

#[test]
fn decimals_with_no_common_scale_start_a_new_block() -> Outcome {
    let [large, small] = [Decimal::from_i64(-(10i64.pow(17)), 0), Decimal::from_i64(1, 1)];
    assert_exact(&[large, small, small].map(Value::Decimal), 2)?;
    assert_exact(&[small, large, small].map(Value::Decimal), 3)
}

#[test]
fn a_new_block_does_not_free_a_column_of_its_type() -> Outcome {
    let mut rig = Rig::new(SCHEMES[0]);
    rig.sender.table("t").column("n", 1).at(MICROS(FAR))?;
    rig.sender.table("t").at(NANOS(1))?;
    let error = rig.sender.table("t").column("n", "text").at(NANOS(2)).unwrap_err();
    assert_eq!(error.column(), Some("n"));
    assert_eq!(rig.rows().len(), 2);
    Ok(())
}
