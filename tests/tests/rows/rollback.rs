//! A row that is not kept leaves no trace.

use std::mem;
use std::panic::{self, AssertUnwindSafe};

use qwp_sender::{Array, Cell, ColumnValue, Decimal, GeoHash, Row, Sender, Timestamp};

use crate::rig::*;

/// The ways for a row to end without being kept.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Doom {
    Oversized,
    BadValue,
    BadTime,
    Cancelled,
    Dropped,
    Panicked,
    Leaked,
}

impl Doom {
    pub const ALL: [Self; 7] = [
        Self::Oversized,
        Self::BadValue,
        Self::BadTime,
        Self::Cancelled,
        Self::Dropped,
        Self::Panicked,
        Self::Leaked,
    ];

    // Today a row has no destructor. Dropping and leaking it must be safe whether it has or not.
    #[allow(clippy::drop_non_drop, clippy::forget_non_drop)]
    pub fn end(self, row: Row<'_>, time: Option<Timestamp>) {
        match self {
            Self::Oversized => drop(row.column("blob", oversized()).at(time).unwrap_err()),
            Self::BadValue => drop(row.column("bad", u64::MAX).at(time).unwrap_err()),
            Self::BadTime => drop(row.at(Timestamp::from_nanos(-1)).unwrap_err()),
            Self::Cancelled => row.cancel(),
            Self::Dropped => drop(row),
            Self::Panicked => {
                let write = AssertUnwindSafe(|| row.column("bomb", Bomb).at(time));
                panic::catch_unwind(write).unwrap_err();
            }
            Self::Leaked => mem::forget(row),
        }
    }
}

struct Bomb;

impl ColumnValue for Bomb {
    fn write(&self, _: Cell<'_>) {
        // Unlike `panic!`, this prints nothing.
        panic::resume_unwind(Box::new(()));
    }
}

fn nothing(_: &mut Sender, _: Clock) -> Outcome {
    Ok(())
}

fn one_row(sender: &mut Sender, clock: Clock) -> Outcome {
    sender.table("t").column("a", 1).at(clock(1))
}

fn oversized_row(sender: &mut Sender, clock: Clock) -> Outcome {
    assert_too_large(sender.table("t").column("a", 9).column("big", oversized()).at(clock(9)));
    Ok(())
}

/// The new column takes the place that the refused row's had.
fn next_rows(sender: &mut Sender, clock: Clock) -> Outcome {
    sender.table("t").column("a", 2).column("b", 2.5).at(clock(2))?;
    sender.table("t").column("big", true).at(clock(3))
}

const ROWS: [&str; 3] = ["t a=I32(1) @1", "t a=I32(2) b=F64(2.5) @2", "t big=Bool(true) @3"];

#[test]
fn a_tables_first_row_is_refused_as_oversized() -> Outcome {
    assert_leaves_no_trace(nothing, oversized_row, next_rows, &ROWS[1..])
}

#[test]
fn the_first_row_after_a_flush_is_refused_as_oversized() -> Outcome {
    let flushed = |sender: &mut Sender, clock| one_row(sender, clock).and(sender.flush().map(drop));
    assert_leaves_no_trace(flushed, oversized_row, next_rows, &ROWS)
}

#[test]
fn the_first_row_after_a_clear_is_refused_as_oversized() -> Outcome {
    for clear in [Sender::clear, |sender: &mut Sender| sender.clear_table("t")] {
        let cleared = |sender: &mut Sender, clock| one_row(sender, clock).map(|()| clear(sender));
        assert_leaves_no_trace(cleared, oversized_row, next_rows, &ROWS[1..])?;
    }
    Ok(())
}

#[test]
fn an_oversized_row_adds_a_column_to_committed_rows() -> Outcome {
    assert_leaves_no_trace(one_row, oversized_row, next_rows, &ROWS)
}

#[test]
fn an_oversized_row_is_the_first_with_a_time() -> Outcome {
    let untimed = |sender: &mut Sender, _| sender.table("t").column("a", 1).at_now();
    assert_leaves_no_trace(untimed, oversized_row, untimed, &["t a=I32(1)"; 2])?;
    assert_leaves_no_trace(untimed, oversized_row, next_rows, &["t a=I32(1)", ROWS[1], ROWS[2]])
}

#[test]
fn values_nulls_columns_and_symbols_go_however_the_row_ends() -> Outcome {
    let kept = |sender: &mut Sender, clock: Clock| {
        sender.table("t").symbol("s", "old").column("text", "a").column("n", 1).at(clock(1))
    };
    for doom in Doom::ALL {
        let doomed = |sender: &mut Sender, clock: Clock| {
            let row = sender.table("t").column("n", None::<i32>).column("text", "gone");
            doom.end(row.symbol("s", "new").symbol("extra", "newer"), Some(clock(2)));
            Ok(())
        };
        let row = r#"t n=I32(1) s=Symbol("old") text=Text("a") @1"#;
        assert_leaves_no_trace(kept, doomed, kept, &[row; 2])?;
        assert_leaves_no_trace(kept, doomed, nothing, &[row])?;
    }
    Ok(())
}

#[test]
fn a_doomed_null_does_not_hide_the_next_value() -> Outcome {
    let doomed = |sender: &mut Sender, _| {
        sender.table("t").column("a", None::<i32>).cancel();
        Ok(())
    };
    assert_leaves_no_trace(one_row, doomed, next_rows, &ROWS)
}

#[test]
fn the_spelling_of_a_new_table_or_column_goes_with_its_row() -> Outcome {
    for doom in Doom::ALL {
        let doomed = |sender: &mut Sender, _| {
            doom.end(sender.table("T").column("B", 1).column("A", 1), None);
            Ok(())
        };
        assert_leaves_no_trace(nothing, doomed, next_rows, &ROWS[1..])?;
        assert_leaves_no_trace(one_row, doomed, next_rows, &ROWS)?;
    }
    Ok(())
}

#[test]
fn a_doomed_row_fixes_no_type_precision_or_rank() -> Outcome {
    let nulls = |sender: &mut Sender, _| {
        let row = sender.table("t");
        ["v", "g", "r"].into_iter().fold(row, |row, name| row.column(name, None::<i8>)).at_now()
    };
    let kept = |sender: &mut Sender, _: Clock| {
        let row = sender.table("t").column("v", 1).column("g", GeoHash::new(1, 5));
        row.column("r", [1.0]).at_now()
    };
    let doomed = |sender: &mut Sender, _| {
        let row = sender.table("t").column("v", "text").column("g", GeoHash::new(1, 20));
        row.column("r", Array::new(&[1, 1], &[1.0])).cancel();
        Ok(())
    };
    let mut plain = Rig::new(SCHEMES[0]);
    kept(&mut plain.sender, Timestamp::from_micros)?;
    assert_leaves_no_trace(nulls, doomed, kept, &["t", &plain.lines()[0]])
}

#[test]
fn a_doomed_row_rescales_no_earlier_value() -> Outcome {
    let kept = |sender: &mut Sender, clock: Clock| {
        sender.table("t").column("d", Decimal::from_i64(15, 1)).column("w", clock(1)).at(clock(1))
    };
    for doom in Doom::ALL {
        let doomed = |sender: &mut Sender, _| {
            let fine = Timestamp::from_nanos(1);
            let row = sender.table("t").column("d", Decimal::from_i64(1, 6)).column("w", fine);
            doom.end(row, Some(fine));
            Ok(())
        };
        assert_leaves_no_trace(kept, doomed, kept, &["t d=Decimal18(1.5) w=@1 @1"; 2])?;
    }
    Ok(())
}

#[test]
fn a_doomed_null_moves_no_boundary_between_messages() -> Outcome {
    // One of these lengths puts the two blocks right at the limit of one message.
    let (mut rig, mut twin) = (Rig::new(SCHEMES[0]), Rig::new(SCHEMES[0]));
    for len in CAP / 2..CAP - 100 {
        for sender in [&mut rig.sender, &mut twin.sender] {
            sender.table("first").column("text", "x".repeat(len)).at_now()?;
            (0..20).try_for_each(|n| sender.table("second").column("n", n).at_now())?;
        }
        rig.sender.table("second").column("n", None::<i32>).cancel();
        rig.sender.flush()?;
        twin.sender.flush()?;
    }
    assert!(rig.messages() == twin.messages());
    Ok(())
}
