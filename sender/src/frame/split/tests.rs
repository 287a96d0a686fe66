//! Random frames, cut in every way, against a plain list of their rows.

use std::collections::BTreeMap;

use fastrand::Rng;
use qwp_protocol::{Block, Column, ColumnType, Kind, Value, varint};

use super::*;
use crate::frame::Epoch;

const TABLES: [&str; 3] = ["a", "b", "c"];

/// A row's table, number and group.
type Row = (String, i64, Option<GroupId>);

/// Groups and other rows in up to three tables, each of which may have several blocks.
fn draw(random: &mut Rng) -> Frame {
    let mut rows = Vec::new();
    for unit in 1..random.u64(2..14) {
        let group = random.bool().then_some(GroupId(unit));
        for _ in 0..random.usize(1..6) {
            rows.push((random.usize(..TABLES.len()), rows.len() as i64, group));
        }
    }
    let mut blocks = Vec::<Vec<(usize, i64, Option<GroupId>)>>::new();
    for row in rows {
        match blocks.iter_mut().rfind(|it| it[0].0 == row.0).filter(|_| random.u8(..5) > 0) {
            Some(block) => block.push(row),
            None => blocks.push(vec![row]),
        }
    }

    let (epoch, mut builder) = (Epoch::default(), FrameBuilder::new(random.bool(), 0));
    let (mut runs, mut row) = (Vec::new(), 0);
    for block in blocks {
        let (mut numbers, mut symbols) = (Vec::new(), Vec::new());
        for (_, number, _) in &block {
            numbers.extend(number.to_le_bytes());
            varint::write(&mut symbols, epoch.define(&(number % 7).to_string()).0 as usize);
        }
        let column = |name, ty, values: Vec<u8>| {
            let ((nulls, ends), count, values) = (Default::default(), block.len(), values.into());
            Column { name, kind: Kind::of(ty), nulls, count, values, ends, dictionary: None }
        };
        let columns =
            vec![column("n", ColumnType::Long, numbers), column("s", ColumnType::Symbol, symbols)];
        builder.push(&Block { table: TABLES[block[0].0], rows: block.len(), columns });
        for same in block.chunk_by(|a, b| a.2 == b.2) {
            runs.extend(same[0].2.map(|group| Run { group, row, rows: same.len() as u32 }));
            row += same.len() as u32;
        }
    }
    random.shuffle(&mut runs);
    runs.sort_by_key(|run| run.group);
    let symbols = epoch.read().len();
    builder.finish(&epoch, symbols).with_runs(runs.into())
}

fn for_each_frame(check: impl Fn(Frame, &mut Rng)) {
    for seed in 0..300 {
        println!("seed {seed}");
        let random = &mut Rng::with_seed(seed);
        check(draw(random), random);
    }
}

/// In the order of the bytes.
fn rows_of(frame: &Frame) -> Vec<Row> {
    assert!(frame.runs().is_sorted_by_key(|run| run.group));
    let rows = (0..).zip(frame.decode_rows()).map(|(at, row)| {
        let Some(&Value::I64(number)) = row.get("n") else { panic!("no number in {row:?}") };
        assert_eq!(row.get("s"), Some(&Value::Symbol((number % 7).to_string().into())));
        let run = frame.runs().iter().find(|run| (run.row..run.row + run.rows).contains(&at));
        (row.table.to_string(), number, run.map(|run| run.group))
    });
    rows.collect()
}

/// What each table gets if `frames` are delivered in turn.
fn delivered<'a>(frames: impl IntoIterator<Item = &'a Frame>) -> BTreeMap<String, Vec<Row>> {
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    for row in frames.into_iter().flat_map(rows_of) {
        tables.entry(row.0.clone()).or_default().push(row);
    }
    tables
}

fn share_a_group(a: &Frame, b: &Frame) -> bool {
    a.groups().any(|group| b.groups().any(|other| other == group))
}

#[test]
fn any_cut_keeps_each_table_in_order_and_defers_just_inside_a_group() {
    for_each_frame(|frame, _| {
        let mut clean_cuts = Vec::new();
        for rows in 1..frame.rows() {
            let (front, back) = frame.split_at(rows).unwrap();
            assert_eq!((front.rows(), delivered([&front, &back])), (rows, delivered([&frame])));
            if share_a_group(&front, &back) {
                assert_eq!([front.role, back.role], [Role::First, Role::Last]);
            } else {
                assert_eq!([front.role, back.role], [Role::Loose; 2]);
                clean_cuts.push(rows);
            }
        }
        for rows in 0..frame.rows() + 2 {
            let nearest = clean_cuts.iter().copied().min_by_key(|cut| cut.abs_diff(rows));
            assert_eq!(frame.cut_near(rows), nearest);
        }
        let is_one_group = clean_cuts.is_empty() && !frame.runs().is_empty();
        assert_eq!(frame.is_divisible(), !is_one_group);
    });
}

#[test]
fn two_cuts_isolate_the_unit_of_any_row() {
    for_each_frame(|frame, _| {
        let rows = rows_of(&frame);
        for (at, row) in (0..).zip(&rows) {
            let (unit, mut piece) = (frame.unit_of(at).unwrap(), frame.clone());
            if unit.start > 0 {
                piece = piece.split_at(unit.start).unwrap().1;
            }
            if unit.end < frame.rows() {
                piece = piece.split_at(unit.end - unit.start).unwrap().0;
            }
            let expected =
                rows.iter().filter(|it| *it == row || (row.2.is_some() && it.2 == row.2));
            assert_eq!(rows_of(&piece), Vec::from_iter(expected.cloned()));
        }
        assert_eq!(frame.unit_of(frame.rows()), None);
    });
}

#[test]
fn the_pieces_of_a_transaction_stay_one_and_join_again() {
    for_each_frame(|frame, random| {
        let mut pieces = vec![Frame { role: Role::Whole, ..frame.clone() }];
        for _ in 0..5 {
            let at = random.usize(..pieces.len());
            if pieces[at].rows() > 1 {
                let (front, back) = pieces[at].split_at(random.u64(1..pieces[at].rows())).unwrap();
                pieces.splice(at..=at, [front.detached().unwrap(), back]);
            }
        }
        for (at, piece) in pieces.iter().enumerate() {
            assert_eq!(piece.role, Role::in_transaction(at > 0, at + 1 < pieces.len()));
        }
        assert_eq!(delivered(&pieces), delivered([&frame]));
        assert_eq!(delivered([&Frame::join_detached(&pieces).unwrap()]), delivered([&frame]));
    });
}

#[test]
fn linked_tables_part_from_the_others_with_their_groups() {
    for_each_frame(|frame, _| {
        let linked = frame.linked_tables(|table| table == "a");
        let (front, back) = frame.partition(|table| linked.contains(table));
        assert!(!share_a_group(&front, &back) && back.tables().all(|(table, _)| table != "a"));
        assert_eq!(delivered([&back, &front]), delivered([&frame]));
        // No other table comes along unless a group ties it to the rest.
        for table in linked.iter().filter(|table| **table != "a") {
            let (one, rest) = front.partition(|other| other == *table);
            assert!(share_a_group(&one, &rest));
        }
    });
}

#[test]
fn chosen_groups_get_pieces_of_their_own() {
    for_each_frame(|frame, random| {
        let chosen = random.u64(..);
        let is_chosen = |group: GroupId| chosen >> group.0 & 1 == 1;
        let pieces = frame.split_by_group(is_chosen).unwrap();
        assert_eq!(delivered(&pieces), delivered([&frame]));
        for piece in &pieces {
            let sides = rows_of(piece).into_iter().map(|row| row.2.is_some_and(is_chosen));
            assert_eq!((HashSet::<_>::from_iter(sides).len(), piece.role), (1, Role::Loose));
        }
    });
}
