//! Work on blocks in their wire form: merging, packing, renumbering and checking them.

use fastrand::Rng;
use qwp_protocol::{
    Block, Dictionary, Flags, Merger, Renumbering, Splitter, check_block, encode, find_times,
};

use crate::model::Table;
use crate::{encode_message, rows_of};

fn flags(rng: &mut Rng) -> Flags {
    Flags { defer_commit: false, gorilla: rng.bool(), delta_dictionary: true }
}

fn encoded(block: &Block<'_>, gorilla: bool) -> Vec<u8> {
    let mut bytes = Vec::new();
    block.encode(&mut bytes, gorilla);
    bytes
}

#[test]
fn merged_pieces_hold_the_rows_of_the_whole() {
    let mut merged_away = 0;
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let (table, flags) = (Table::random(rng, 150, 2), flags(rng));
        let block = table.block(flags);
        let (mut splitter, mut pieces) = (Splitter::new(&block), Vec::new());
        while splitter.remaining() > 0 {
            let (rows, gorilla) = (rng.usize(1..=splitter.remaining().min(40)), rng.bool());
            pieces.push((encoded(&splitter.take(rows), gorilla), gorilla));
        }
        let mut merger = Merger::default();
        for (bytes, gorilla) in &pieces {
            merger.push(bytes, *gorilla).unwrap();
        }
        let blocks = Vec::from_iter(merger.blocks().cloned());
        merged_away += pieces.len() - blocks.len();
        let message = encode_message(flags, &table.symbols(), &blocks);
        assert_eq!(rows_of(&message), table.expected(), "seed {seed}");
    }
    assert!(merged_away > 100, "only {merged_away} pieces were merged");
}

#[test]
fn a_block_whose_times_are_packed_later_is_the_same_as_one_packed_at_once() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let rows = rng.usize(1..300);
        let table = Table::random(rng, rows, 2);
        let (block, mut packed) = (table.block(flags(rng)), Vec::new());
        let (plain, mut copied) = (encoded(&block, false), 0);
        find_times(&plain, |values| {
            packed.extend_from_slice(&plain[copied..values.start]);
            copied = values.end;
            encode::packed_times(&mut packed, &plain[values]);
        })
        .unwrap();
        packed.extend_from_slice(&plain[copied..]);
        assert_eq!(packed, encoded(&block, true), "seed {seed}");
    }
}

#[test]
fn a_renumbered_copy_holds_the_same_rows() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let rows = rng.usize(1..300);
        let (table, flags) = (Table::random(rng, rows, 2), flags(rng));
        let (bytes, symbols) = (encoded(&table.block(flags), flags.gorilla), table.symbols());
        let (mut ids, mut copy) = (Renumbering::default(), Vec::new());
        assert_eq!(ids.copy_block(&bytes, flags.gorilla, u32::MAX, &mut copy), Some(rows));
        let copies = |bytes: &[u8], symbols| {
            Renumbering::default().copy_block(bytes, flags.gorilla, symbols, &mut Vec::new())
        };
        if let Some(&highest) = ids.old_ids().iter().max() {
            assert_eq!(copies(&bytes, highest), None, "seed {seed}");
        }

        let used = ids.old_ids().len() as u32;
        assert_eq!(check_block(&copy, flags.gorilla, used), Some(rows), "seed {seed}");
        if used > 0 {
            assert_eq!(check_block(&copy, flags.gorilla, used - 1), None, "seed {seed}");
        }
        let mut message = Vec::new();
        let start = encode::begin(&mut message, flags, 1);
        encode::delta(&mut message, 0, ids.old_ids().iter().map(|&id| symbols[id as usize]));
        message.extend(copy);
        encode::finish(&mut message, start);
        assert_eq!(rows_of(&message), table.expected(), "seed {seed}");
    }
}

#[test]
fn picked_symbols_of_any_length_make_a_section_of_their_own() {
    let texts = Vec::from_iter((0..200).chain(0..40).map(|len| "s".repeat(len)));
    let mut dictionary = Dictionary::default();
    let ids = Vec::from_iter(texts.iter().map(|text| dictionary.push(text)));
    let (mut picked, mut expected) = (Vec::new(), Vec::new());
    dictionary.encode_picked(&Vec::from_iter(ids.into_iter().rev()), &mut picked).unwrap();
    encode::delta(&mut expected, 0, texts.iter().rev().map(String::as_str));
    assert_eq!(picked, expected);
    assert_eq!(dictionary.encode_picked(&[dictionary.len()], &mut picked), None);
}
