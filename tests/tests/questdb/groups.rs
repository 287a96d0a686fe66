//! Groups and transactions.

use qwp_tests::with_letters;

use super::*;

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn a_bad_row_costs_its_group_in_every_table_and_nothing_else() {
    SHARED.create("group_orders", "n short", "");
    SHARED.create("group_fills", "n short, size short", "");
    // Events 100 and 200 are oversized, and the second of them is bad.
    let (mut sender, letters) = with_letters(SHARED.builder().sf_max_segment_bytes(16 << 10));
    let fills = |n| if n % 100 == 0 { 3000 } else { 3 };
    let is_bad = |n: &i64| n % 13 == 5;
    for n in 1..300 {
        let mut group = sender.group();
        group.table("group_orders").column("n", n).at(micros(n)).unwrap();
        for fill in 1..=fills(n) {
            let size = if is_bad(&n) && fill == fills(n) { 1 << 20 } else { 1i64 };
            group.table("group_fills").column("n", n).column("size", size).at(micros(n)).unwrap();
        }
        group.commit().unwrap();
    }
    assert_eq!(deliver(&mut sender).unwrap_err().kind(), ErrorKind::SetAside);

    let good = || (1..300).filter(|n| !is_bad(n));
    assert_numbers(&SHARED, "group_orders", good());
    assert_numbers(&SHARED, "group_fills", good().flat_map(|n| vec![n; fills(n)]));
    let dead = letters.try_iter().map(|it| (it.rows()[0].at, it.rows().len(), it.was_tried()));
    // Letters come as the search finds them.
    let mut dead = Vec::from_iter(dead);
    dead.sort_by_key(|(at, ..)| at.map(Timestamp::ticks));
    let bad = (1..300).filter(is_bad).map(|n| (Some(micros(n)), 1 + fills(n), true));
    assert_eq!(dead, Vec::from_iter(bad));
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn a_group_that_is_dropped_and_a_transaction_that_is_rolled_back_store_nothing() {
    let mut sender = SHARED.builder().transaction(true).auto_flush_rows(10).connect().unwrap();
    write(&mut sender, "undone", 0..25);
    let mut group = sender.group();
    group.table("undone").column("n", -1_i64).column("ghost", true).at(micros(0)).unwrap();
    drop(group);
    deliver(&mut sender).unwrap();

    // Auto-flushes have queued most of these, and over QWP sent them.
    write(&mut sender, "undone", 1000..1995);
    sender.rollback().unwrap();
    write(&mut sender, "undone", 25..50);
    deliver(&mut sender).unwrap();
    write(&mut sender, "undone", 2000..2995);
    drop(sender);

    assert_numbers(&SHARED, "undone", 0..50);
    assert!(SHARED.exec("select ghost from undone")["error"].is_string());
}
