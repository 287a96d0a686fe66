//! Cutting blocks between rows.

use fastrand::Rng;
use qwp_protocol::limits::MAX_ROWS;
use qwp_protocol::{Block, ColumnType, Kind, Splitter, Value};

use crate::model::{Table, column, random_flags};
use crate::{encode_message, rows_of};

#[test]
fn pieces_keep_to_the_limit_and_make_up_the_whole() {
    let mut refused = 0;
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let (table, flags) = (Table::random(rng, 60, 3), random_flags(rng));
        let (block, symbols) = (table.block(flags), table.symbols());
        let encode = |piece| encode_message(flags, &symbols, &[piece]);
        let limit =
            encode(Splitter::new(&block).take(1)).len() + (rng.usize(..4096) >> rng.u32(..10));

        let (mut splitter, mut rows) = (Splitter::new(&block), Vec::new());
        while splitter.remaining() > 0 {
            let mut out = vec![0xAA];
            match splitter.take_fitting(&mut out, limit, |piece, out| out.extend(encode(piece))) {
                Ok(_) => assert!(out.len() - 1 <= limit, "seed {seed}"),
                Err(row) => {
                    out.extend(encode(splitter.take(1)));
                    assert!(row.size > limit && row.size == out.len() - 1, "seed {seed}");
                    refused += 1;
                }
            }
            rows.extend(rows_of(&out[1..]));
            assert_eq!((out[0], rows.len() + splitter.remaining()), (0xAA, 60), "seed {seed}");
        }
        assert_eq!(rows, table.expected(), "seed {seed}");
    }
    assert!(refused > 0);
}

#[test]
fn even_rows_fill_their_pieces_in_few_tries() {
    let longs = column("v", Kind::of(ColumnType::Long), &vec![Some(Value::I64(1)); 10_000], &[]);
    let block = Block { table: "t", rows: 10_000, columns: vec![longs] };
    let (mut splitter, mut tries) = (Splitter::new(&block), 0);
    for _ in 0..50 {
        let mut out = Vec::new();
        let encode = |piece: Block<'_>, out: &mut _| {
            tries += 1;
            piece.encode(out, false);
        };
        splitter.take_fitting(&mut out, 1400, encode).unwrap();
        assert!((1260..=1400).contains(&out.len()));
    }
    assert!(tries < 60, "{tries}");
}

#[test]
fn without_a_size_limit_a_piece_still_keeps_to_the_row_limit() {
    let block = Block { table: "t", rows: MAX_ROWS + 5, columns: Vec::new() };
    let mut splitter = Splitter::new(&block);
    let mut take = || {
        splitter.take_fitting(&mut Vec::new(), usize::MAX, |piece, out| piece.encode(out, false))
    };
    assert_eq!([take(), take()], [Ok(MAX_ROWS), Ok(5)]);
}
