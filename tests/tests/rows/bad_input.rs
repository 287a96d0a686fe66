//! Bad input gets an error that names table, column and cause, and costs that row alone.

use qwp_sender::{Array, ColumnValue, Decimal, Error, ErrorKind, GeoHash, Row, Sender, Timestamp};
use qwp_testkit::Scheme;

use crate::rig::*;

fn good(sender: &mut Sender, clock: Clock) -> Outcome {
    sender.table("t").column("n", 1).column("größe", 2).at(clock(1))
}

const GOOD: &str = "t größe=I32(2) n=I32(1) @1";

/// Checks the error of `write`, between two good rows.
fn assert_refused(
    (table, column, cause): (&str, Option<&str>, &str),
    write: impl Fn(Row<'_>) -> Outcome,
) -> Outcome {
    let bad = |sender: &mut Sender, _| {
        let error = write(sender.table(table).symbol("early", "x")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidRow);
        assert_names(&error, table, column, cause);
        Ok(())
    };
    assert_leaves_no_trace(good, bad, good, &[GOOD; 2])
}

fn assert_names(error: &Error, table: &str, column: Option<&str>, cause: &str) {
    assert_eq!((error.table(), error.column()), (Some(table), column), "{error}");
    let text = error.to_string();
    assert!(text.contains(cause) && !text.contains(char::is_control), "{text}");
    assert!(column.into_iter().chain([table]).all(|name| text.contains(&format!("{name:?}"))));
}

fn assert_cell_refused(column: &str, value: impl ColumnValue, cause: &str) -> Outcome {
    assert_refused(("t", Some(column), cause), |row| {
        row.column(column, &value).column("late", 1).at_now()
    })
}

#[test]
fn an_invalid_table_name() -> Outcome {
    let long = "x".repeat(128);
    let names = [("", "empty"), ("a/b", "'/'"), ("a\nb", r"'\n'"), (".t", "'.'"), ("t ", "space")];
    names.into_iter().chain([(&*long, "too long")]).try_for_each(|(table, cause)| {
        assert_refused((table, None, cause), |row| row.column("n", 1).at_now())
    })
}

#[test]
fn an_invalid_column_name() -> Outcome {
    let long = "é".repeat(64);
    for (name, cause) in [("", "empty"), ("a.b", "'.'"), ("a\0", r"'\0'"), (&long, "128 bytes")] {
        assert_cell_refused(name, 1, cause)?;
        assert_cell_refused(name, None::<i32>, cause)?;
    }
    Ok(())
}

#[test]
fn names_may_be_as_long_as_the_limit() -> Outcome {
    for (keys, limit) in [("", 127), ("max_name_len=16;", 16)] {
        let mut rig = Rig::with(Scheme::Ws, CAP, keys);
        let (longest, longer) = ("x".repeat(limit), "x".repeat(limit + 1));
        rig.sender.table(&longer).column("n", 1).at_now().unwrap_err();
        rig.sender.table(&longest).column(&longer, 1).at_now().unwrap_err();
        rig.sender.table(&longest).column(&longest, 1).at_now()?;
        assert_eq!(rig.lines(), [format!("{longest} {longest}=I32(1)")]);
    }
    Ok(())
}

#[test]
fn a_column_given_twice() -> Outcome {
    let pairs = [("n", "n"), ("n", "N"), ("new", "NEW"), ("größe", "GRÖßE")];
    for ((first, second), value) in pairs.into_iter().zip([Some(1), None, Some(1), Some(1)]) {
        let fault = ("t", Some(second), "twice");
        assert_refused(fault, |row| row.column(first, value).column(second, 1).at_now())?;
        assert_refused(fault, |row| row.column(first, 1).column(second, None::<i32>).at_now())?;
    }
    Ok(())
}

#[test]
fn a_type_that_differs_from_the_pending_rows() -> Outcome {
    assert_cell_refused("n", 1.5, "is DOUBLE, but the column's pending rows have the type INT")?;
    assert_cell_refused("N", 1i64, "is LONG")?;
    assert_refused(("t", Some("n"), "is SYMBOL"), |row| row.symbol("n", "x").at_now())
}

#[test]
fn a_precision_rank_or_width_that_differs_from_the_pending_rows() -> Outcome {
    fn check(first: impl ColumnValue, second: impl ColumnValue, cause: &str) -> Outcome {
        let mut rig = Rig::new(Scheme::Ws);
        rig.sender.table("t").column("v", first).at_now()?;
        let error = rig.sender.table("t").column("v", second).at_now().unwrap_err();
        assert_names(&error, "t", Some("v"), cause);
        assert_eq!(rig.rows().len(), 1);
        Ok(())
    }
    check(GeoHash::new(1, 5), GeoHash::new(1, 6), "of 6 bits")?;
    check([1.0], Array::new(&[1, 1], &[1.0]), "of rank 2")?;
    check(Decimal::from_i64(1, 0), Decimal::from_i128(1, 0), "DECIMAL128")
}

#[test]
fn a_type_may_change_after_a_flush() -> Outcome {
    in_every_setting(|scheme, clock| {
        let mut rig = Rig::new(scheme);
        rig.sender.table("t").column("v", 1.5).at(clock(1))?;
        rig.sender.flush()?;
        rig.sender.table("t").column("v", 2).at(clock(2))?;
        assert_eq!(rig.lines(), ["t v=F64(1.5) @1", "t v=I32(2) @2"]);
        Ok(())
    })
}

#[test]
fn a_designated_time_out_of_range() -> Outcome {
    let ends = [(253_402_300_800_000_000, false), (9_214_646_400_000_000_000, true)];
    for (end, is_nanos) in ends {
        let time = if is_nanos { Timestamp::from_nanos } else { Timestamp::from_micros };
        for ticks in [i64::MIN, -1, end, i64::MAX] {
            let cause = format!("designated timestamp {ticks}");
            assert_refused(("t", None, &cause), |row| row.at(time(ticks)))?;
        }
        // Once the table is known, a row takes a shorter way to its commit.
        let mut rig = Rig::new(Scheme::Ws);
        for ticks in [0, -1, end, end - 1] {
            let outcome = rig.sender.table("t").column("n", 1).at(time(ticks));
            assert_eq!(outcome.is_ok(), (0..end).contains(&ticks));
        }
        let times: Vec<_> = rig.rows().iter().filter_map(|row| row.at).collect();
        assert_eq!(times, [time(0), time(end - 1)]);
    }
    Ok(())
}

#[test]
fn a_decimal_that_does_not_fit() -> Outcome {
    assert_cell_refused("v", Decimal::from_i64(10i64.pow(18), 2), "does not fit DECIMAL64")?;
    assert_cell_refused("v", Decimal::from_i64(1, 19), "18 digits")?;
    assert_cell_refused("v", Decimal::from_i128(i128::MIN, 0), "38 digits")?;
    assert_cell_refused("v", Decimal::from_le_bytes([0x7F; 32], 255), "76 digits")
}

#[test]
fn a_geohash_wider_than_its_precision() -> Outcome {
    assert_cell_refused("v", GeoHash::new(32, 5), "wider than its precision of 5 bits")?;
    [0, 61, 255].into_iter().try_for_each(|bits| {
        assert_cell_refused("v", GeoHash::new(0, bits), &format!("1 to 60 bits, not {bits}"))
    })
}

#[test]
fn an_array_whose_shape_and_data_disagree() -> Outcome {
    assert_cell_refused("v", Array::new(&[2, 2], &[1.0; 3]), "[2, 2] disagrees with its 3")?;
    assert_cell_refused("v", Array::new(&[1 << 16; 4], &[]), "disagrees")?;
    assert_cell_refused("v", Array::new(&[usize::MAX, 0], &[]), "too large")?;
    assert_cell_refused("v", Array::new(&[], &[1.0]), "dimensions, not 0")?;
    assert_cell_refused("v", Array::new(&[1; 33], &[1.0]), "dimensions, not 33")
}

#[test]
fn a_number_or_character_that_has_no_column_type() -> Outcome {
    assert_cell_refused("v", u64::MAX, "out of range for a LONG")?;
    assert_cell_refused("v", '🦀', "does not fit a CHAR")
}

#[test]
fn the_first_of_several_faults_is_reported() -> Outcome {
    assert_refused(("t", Some("v"), "out of range for a LONG"), |row| {
        row.column("n", 1.5).column("v", u64::MAX).column("", 1).at(Timestamp::from_micros(-1))
    })
}

#[test]
fn a_time_given_both_by_name_and_to_at() -> Outcome {
    let time = Timestamp::from_micros(1);
    assert_refused(("t", Some("timestamp"), "twice"), |row| row.column("TimeStamp", time).at(time))
}

#[test]
fn rows_may_give_their_time_by_name_or_to_at_in_turn() -> Outcome {
    in_every_setting(|scheme, clock| {
        let mut rig = Rig::new(scheme);
        for n in [1, 3] {
            rig.sender.table("t").column("timestamp", clock(n)).at_now()?;
            rig.sender.table("t").column("timestamp", None::<Timestamp>).at(clock(n + 1))?;
        }
        assert_eq!(rig.lines(), ["t timestamp=@1", "t @2", "t timestamp=@3", "t @4"]);
        Ok(())
    })
}

fn wide<'a>(sender: &'a mut Sender, prefix: &str, columns: usize) -> Row<'a> {
    (0..columns).fold(sender.table("t"), |row, n| row.column(format!("{prefix}{n}"), true))
}

#[test]
fn a_table_takes_2048_columns_and_no_more() -> Outcome {
    in_every_setting(|scheme, clock| {
        let mut rig = Rig::with(scheme, 30_000, MANUAL);
        for columns in [2048, 5000] {
            let error = wide(&mut rig.sender, "a", columns).at(clock(1)).unwrap_err();
            assert!(error.to_string().contains("too many columns"), "{error}");
            assert!(error.table() == Some("t") && error.column().is_some(), "{error}");
        }
        wide(&mut rig.sender, "a", 2047).at(clock(1))?;
        let error = rig.sender.table("t").column("more", 1).column("a0", true).at(clock(2));
        assert_names(&error.unwrap_err(), "t", Some("more"), "2048");
        rig.sender.table("t").column("a0", false).at(clock(2))?;

        // Only pending rows count.
        rig.sender.flush()?;
        wide(&mut rig.sender, "b", 2048).at_now()?;
        let widths: Vec<_> = rig.rows().iter().map(|row| row.cells.len()).collect();
        assert_eq!(widths, [2047, 1, 2048]);
        Ok(())
    })
}

#[test]
fn a_full_buffer_refuses_rows_until_a_flush() -> Outcome {
    in_every_setting(|scheme, clock| {
        let mut rig = Rig::with(scheme, CAP, "auto_flush=off;max_buf_size=1k;");
        (0..64).try_for_each(|_| good(&mut rig.sender, clock))?;
        assert_eq!(rig.sender.pending().bytes, 1024);
        let error = good(&mut rig.sender, clock).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::BufferFull);
        assert_names(&error, "t", None, "max_buf_size (1024)");
        rig.sender.flush()?;
        good(&mut rig.sender, clock)?;
        assert_eq!(rig.lines(), [GOOD; 65]);
        Ok(())
    })
}
