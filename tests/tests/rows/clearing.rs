//! The pending counts and the age of the oldest row, through clears and flushes.

use std::thread;
use std::time::{Duration, Instant};

use qwp_sender::{Pending, Sender};
use qwp_testkit::Scheme;

use crate::rig::*;
use crate::rollback::Doom;

fn write(sender: &mut Sender, table: &str, clock: Clock) -> Outcome {
    sender.table(table).column("text", "abc").at(clock(1))
}

fn in_t(sender: &mut Sender, clock: Clock) -> Outcome {
    write(sender, "t", clock)
}

fn in_u(sender: &mut Sender, clock: Clock) -> Outcome {
    write(sender, "u", clock)
}

const T: &str = r#"t text=Text("abc") @1"#;
const U: &str = r#"u text=Text("abc") @1"#;

#[test]
fn clearing_the_current_table_takes_its_rows_and_a_leaked_one() -> Outcome {
    let detour = |sender: &mut Sender, clock: Clock| {
        sender.table("t").column("text", 1).column("other", "x").at(clock(5))?;
        Doom::Leaked.end(sender.table("t").column("text", 2).symbol("new", "x"), None);
        sender.clear_table("T");
        Ok(())
    };
    assert_leaves_no_trace(in_u, detour, in_t, &[U, T])
}

#[test]
fn clearing_everything_takes_a_leaked_row_too() -> Outcome {
    let detour = |sender: &mut Sender, clock| {
        in_u(sender, clock)?;
        in_t(sender, clock)?;
        Doom::Leaked.end(sender.table("new").column("text", 2), None);
        sender.clear();
        assert_eq!(sender.pending(), Pending::default());
        Ok(())
    };
    assert_leaves_no_trace(|_, _| Ok(()), detour, in_t, &[T])
}

#[test]
fn clearing_another_table_spares_the_current_one() -> Outcome {
    let detour = |sender: &mut Sender, clock| {
        in_u(sender, clock)?;
        Doom::Leaked.end(sender.table("t").column("text", "leaked"), None);
        sender.clear_table("u");
        Ok(())
    };
    assert_leaves_no_trace(in_t, detour, in_t, &[T, T])
}

#[test]
fn clearing_an_empty_table_with_a_text_column_releases_nothing() -> Outcome {
    let before = |sender: &mut Sender, clock| {
        in_t(sender, clock)?;
        sender.flush()?;
        in_u(sender, clock)
    };
    let detour = |sender: &mut Sender, _| {
        ["t", "never used", "", "in?valid"].into_iter().for_each(|name| sender.clear_table(name));
        Ok(())
    };
    assert_leaves_no_trace(before, detour, in_t, &[T, U, T])
}

#[test]
fn clearing_twice_is_clearing_once() -> Outcome {
    let detour = |sender: &mut Sender, clock| {
        in_t(sender, clock)?;
        sender.clear_table("t");
        sender.clear_table("t");
        Ok(())
    };
    assert_leaves_no_trace(in_u, detour, in_t, &[U, T])
}

#[test]
fn clearing_takes_rows_that_a_new_block_had_already_sealed() -> Outcome {
    let two_blocks = |sender: &mut Sender, table: &str, clock: Clock| {
        sender.table(table).column("timestamp", clock(1)).at_now()?;
        write(sender, table, clock)
    };
    let detour = |sender: &mut Sender, clock| {
        two_blocks(sender, "t", clock).map(|()| sender.clear_table("T"))
    };
    let before = |sender: &mut Sender, clock| two_blocks(sender, "u", clock);
    assert_leaves_no_trace(before, detour, in_t, &["u timestamp=@1", U, T])?;
    let detour = |sender: &mut Sender, clock| before(sender, clock).map(|()| sender.clear());
    assert_leaves_no_trace(|_, _| Ok(()), detour, in_t, &[T])
}

#[test]
fn a_row_with_text_counts_the_same_after_a_flush_or_a_clear() -> Outcome {
    in_every_setting(|scheme, clock| {
        let mut rig = Rig::new(scheme);
        let empty_it: [fn(&mut Sender); 4] =
            [|it| _ = it.flush().unwrap(), |it| it.clear_table("t"), Sender::clear, |_| ()];
        for empty in empty_it {
            assert_eq!(rig.sender.pending(), Pending::default());
            let row = rig.sender.table("t").column("text", "abc").column("bytes", b"ab");
            row.symbol("s", "abcd").at(clock(1))?;
            let pending = rig.sender.pending();
            assert_eq!((pending.rows, pending.bytes), (1, (4 + 3) + (4 + 2) + (1 + 4) + 8));
            empty(&mut rig.sender);
        }
        assert_eq!(rig.rows().len(), 2);
        Ok(())
    })
}

#[test]
fn after_a_clear_size_and_headroom_are_those_of_a_new_buffer() -> Outcome {
    in_every_setting(|scheme, clock| {
        let (mut rig, mut new) = (Rig::new(scheme), Rig::new(scheme));
        for n in 0..50 {
            rig.sender.table("t").column(format!("column_{n}"), "text").at(clock(n))?;
        }
        rig.sender.table("t").column("TEXT", 1.5).at_now()?;
        rig.sender.clear_table("t");

        for sender in [&mut rig.sender, &mut new.sender] {
            (0..200).try_for_each(|_| in_t(sender, clock))?;
        }
        assert_eq!(rig.messages(), new.messages());
        let headroom = longest_text(&mut rig.sender, clock);
        assert_eq!(headroom, longest_text(&mut Rig::new(scheme).sender, clock));
        Ok(())
    })
}

#[test]
fn the_deadline_follows_the_oldest_row_left() -> Outcome {
    const HOUR: Duration = Duration::from_secs(3600);
    in_every_setting(|scheme, clock| {
        let sender = &mut Rig::with(scheme, CAP, "auto_flush_interval=3600000;").sender;
        let mut due = Vec::new();
        for table in ["a", "b", "c", "d", "a", "b"] {
            let start = Instant::now();
            write(sender, table, clock)?;
            due.push(start + HOUR..=Instant::now() + HOUR);
        }
        for (cleared, oldest) in [("c", 0), ("a", 1), ("a", 1), ("b", 3)] {
            sender.clear_table(cleared);
            assert!(due[oldest].contains(&sender.flush_deadline().unwrap()), "after {cleared}");
        }
        sender.clear_table("d");
        assert_eq!(sender.flush_deadline(), None);
        Ok(())
    })
}

#[test]
fn rows_keep_their_age_when_a_table_is_cleared_with_its_groups() -> Outcome {
    let sender = &mut Rig::with(Scheme::Ws, CAP, "auto_flush_interval=3600000;").sender;
    sender.table("kept").column("n", 1).at_now()?;
    let deadline = sender.flush_deadline();
    let mut group = sender.group();
    group.table("cleared").column("n", 2).at_now()?;
    group.commit()?;
    sender.clear_table("cleared");
    assert_eq!((sender.pending().rows, sender.flush_deadline()), (1, deadline));
    Ok(())
}

#[test]
fn the_age_trigger_follows_the_oldest_row_left() -> Outcome {
    in_every_setting(|scheme, clock| {
        let sender =
            &mut Rig::with(scheme, CAP, "auto_flush_rows=off;auto_flush_interval=60;").sender;
        // On a slow machine the second row may find the first of age, and flush both.
        while sender.pending().rows != 2 {
            sender.clear();
            in_t(sender, clock)?;
            thread::sleep(Duration::from_millis(30));
            in_u(sender, clock)?;
        }
        sender.clear_table("t");
        let deadline = sender.flush_deadline().unwrap();
        while sender.pending().rows > 0 {
            thread::sleep(Duration::from_millis(2));
            in_u(sender, clock)?;
            assert!(deadline.elapsed() < PATIENCE);
        }
        assert!(Instant::now() >= deadline);
        Ok(())
    })
}

#[test]
fn a_cleared_row_that_was_overdue_does_not_flush_the_next() -> Outcome {
    in_every_setting(|scheme, clock| {
        let sender = &mut Rig::with(scheme, CAP, "auto_flush_interval=1;").sender;
        in_t(sender, clock)?;
        // Nothing shows that the alarm has rung. If it has not, the test is only weaker.
        thread::sleep(Duration::from_millis(30));
        sender.clear_table("t");
        in_u(sender, clock)?;
        assert_eq!(sender.pending().rows, 1);
        Ok(())
    })
}
