//! Spelling blocks as lines of ILP.

use fastrand::Rng;
use qwp_protocol::ilp::{Lines, MAX_VERSION};
use qwp_protocol::{Block, ColumnType, Flags, Kind, Splitter, Value};

use crate::model::{Table, column};

/// Each row's line, or why it has none.
fn lines_of(block: &Block<'_>, symbols: &[String], version: u8) -> Vec<Result<Vec<u8>, String>> {
    let (mut lines, mut all) = (Lines::new(block, symbols, version), Vec::new());
    loop {
        let mut out = Vec::new();
        match lines.write_next(&mut out) {
            Ok(false) => return all,
            Ok(true) => all.push(Ok(out)),
            Err(error) => all.push(Err(format!("{error:?} {out:?}"))),
        }
    }
}

#[test]
fn a_line_is_the_same_whichever_rows_are_around_it() {
    let (mut spelt, mut refused) = (0, 0);
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let (rows, one_in, version) = (rng.usize(1..100), rng.u32(2..8), rng.u8(1..=MAX_VERSION));
        let table = Table::random(rng, rows, one_in);
        let mut lengthen = |text: &str| text.to_owned() + &" x".repeat(rng.usize(..24));
        let symbols = Vec::from_iter(table.symbols().into_iter().map(&mut lengthen));
        let mut block = table.block(Flags { delta_dictionary: true, ..Flags::default() });
        let names = Vec::from_iter(block.columns.iter().map(|column| lengthen(column.name)));
        for (column, name) in block.columns.iter_mut().zip(&names) {
            column.name = if column.name.is_empty() { "" } else { name };
        }

        let (lines, mut splitter) = (lines_of(&block, &symbols, version), Splitter::new(&block));
        assert_eq!(lines.len(), rows, "seed {seed}");
        for line in lines {
            // A row of nulls behind it keeps each column from its short cut.
            let mut alone = Block { rows: 2, ..splitter.take(1) };
            alone.columns.iter_mut().for_each(|column| column.set_null(1));
            assert_eq!(line, lines_of(&alone, &symbols, version)[0], "seed {seed}");
            *if line.is_ok() { &mut spelt } else { &mut refused } += 1;
        }
    }
    assert!(spelt > 5000 && refused > 5000, "{spelt} {refused}");
}

#[test]
fn a_value_that_is_left_out_shows_in_no_later_line() {
    let mut cells = vec![None; 100];
    cells[0] = Some(Value::I64(i64::MIN));
    let longs = column("v", Kind::of(ColumnType::Long), &cells, &[]);
    let lines = lines_of(&Block { table: "t", rows: 100, columns: vec![longs] }, &[], MAX_VERSION);
    assert_eq!(Vec::from_iter(lines.iter().flatten()), [b"t v=-9223372036854775808i\n"]);
}
