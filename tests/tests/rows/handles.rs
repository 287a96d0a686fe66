//! A handle always means the column of its name.

use qwp_sender::{ColumnHandle, ErrorKind, Sender};

use crate::rig::*;

/// A row whose columns take the places that a stale handle remembers.
fn decoys(sender: &mut Sender, table: &str) -> Outcome {
    sender.table(table).column("x", 0).column("y", 0).at_now()
}

/// Puts the handle's column second, and so teaches it that place.
fn teach(sender: &mut Sender, table: &str, handle: &ColumnHandle) -> Outcome {
    sender.table(table).column("x", 0).column(handle, 1).at_now()
}

/// Lets `make_stale` loose on a handle, which must then still write its own column of table `t`.
fn assert_finds_its_column(make_stale: impl Fn(&mut Sender, &ColumnHandle) -> Outcome) -> Outcome {
    in_every_setting(|scheme, clock| {
        let (mut rig, handle) = (Rig::new(scheme), ColumnHandle::new("h")?);
        make_stale(&mut rig.sender, &handle)?;
        decoys(&mut rig.sender, "t")?;
        rig.sender.table("t").column(&handle, 7).at(clock(1))?;
        rig.sender.table("t").column(&handle, 8).column("y", 9).at(clock(2))?;
        let lines = rig.lines();
        let timed: Vec<_> = lines.iter().filter(|line| line.contains('@')).collect();
        assert_eq!(timed, ["t h=I32(7) @1", "t h=I32(8) y=I32(9) @2"]);
        Ok(())
    })
}

#[test]
fn after_its_column_is_rolled_back() -> Outcome {
    assert_finds_its_column(|sender, handle| {
        sender.table("t").column("x", 0).at_now()?;
        assert_too_large(sender.table("t").column(handle, oversized()).at_now());
        Ok(())
    })
}

#[test]
fn after_its_table_is_rolled_back() -> Outcome {
    assert_finds_its_column(|sender, handle| {
        sender.table("t").column("x", 0).column(handle, 1).cancel();
        Ok(())
    })
}

#[test]
fn after_a_clear() -> Outcome {
    assert_finds_its_column(|it, handle| teach(it, "t", handle).map(|()| it.clear_table("t")))?;
    assert_finds_its_column(|it, handle| teach(it, "t", handle).map(|()| it.clear()))
}

#[test]
fn after_a_flush() -> Outcome {
    assert_finds_its_column(|it, handle| teach(it, "t", handle).and(it.flush().map(drop)))
}

#[test]
fn after_flushes_have_dropped_unused_columns() -> Outcome {
    // Too many go with the next flush, fewer in time.
    for (unused, flushes) in [(2048, 1), (100, 40)] {
        assert_finds_its_column(|sender, handle| {
            let row = sender.table("t").column("x", 0).column(handle, None::<i32>);
            let row = (0..unused).fold(row, |row, n| row.column(format!("c{n}"), None::<i32>));
            row.at_now()?;
            (0..flushes).try_for_each(|_| decoys(sender, "t").and(sender.flush().map(drop)))
        })?;
    }
    Ok(())
}

#[test]
fn after_use_on_another_table() -> Outcome {
    assert_finds_its_column(|sender, handle| teach(sender, "other", handle))
}

#[test]
fn after_use_on_another_sender() -> Outcome {
    assert_finds_its_column(|_, handle| teach(&mut Rig::new(SCHEMES[0]).sender, "t", handle))
}

#[test]
fn a_handle_and_a_name_are_one_column() -> Outcome {
    let (mut rig, handle) = (Rig::new(SCHEMES[0]), ColumnHandle::new("Price")?);
    rig.sender.table("t").column("price", 1).at_now()?;
    rig.sender.table("t").column(&handle, 2).at_now()?;
    let twice = rig.sender.table("t").column("price", 3).column(&handle, 3).at_now().unwrap_err();
    assert!(twice.to_string().contains("twice"), "{twice}");
    assert_eq!(rig.lines(), ["t price=I32(1)", "t price=I32(2)"]);
    Ok(())
}

#[test]
fn a_handle_obeys_the_rules_for_names() -> Outcome {
    let invalid = ColumnHandle::new("a.b").unwrap_err();
    assert_eq!((invalid.kind(), invalid.column()), (ErrorKind::InvalidRow, Some("a.b")));

    let long = ColumnHandle::new("seventeen_letters")?;
    teach(&mut Rig::new(SCHEMES[0]).sender, "t", &long)?;
    let mut strict = Rig::with(SCHEMES[0], CAP, "max_name_len=16;");
    let refused = teach(&mut strict.sender, "t", &long).unwrap_err();
    assert!(refused.to_string().contains("too long"), "{refused}");
    Ok(())
}
