//! Whatever encodes decodes back.

use fastrand::Rng;
use qwp_protocol::{Dictionary, Flags, Message, Renumbering, Splitter, Symbols};

use crate::model::{Table, random_flags};
use crate::{encode_message, reencode, rows_of};

#[test]
fn every_type_survives_with_nulls_under_all_flags() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let (rows, flags) = (rng.usize(..35), random_flags(rng));
        let table = Table::random(rng, rows, if seed % 2 == 0 { 1 } else { 10 });
        let bytes = table.encode(flags);
        assert_eq!(rows_of(&bytes), table.expected(), "seed {seed}");

        let message = Message::decode(&bytes, 0).unwrap();
        assert_eq!((message.flags, reencode(&message)), (flags, bytes.clone()), "seed {seed}");
        assert!(bytes.ends_with(message.block_bytes[0]));
    }
}

#[test]
fn a_block_reads_the_same_before_it_is_encoded() {
    for seed in 0..50 {
        let table = Table::random(&mut Rng::with_seed(seed), 10, 1);
        let (block, symbols) = (table.block(Flags::default()), table.symbols());
        let rows = block.rows(&symbols[..]).map(|row| format!("{row:?}"));
        assert_eq!(Vec::from_iter(rows), table.expected(), "seed {seed}");
    }
}

#[test]
fn renumbered_pieces_travel_with_just_their_symbols() {
    let flags = Flags { delta_dictionary: true, ..Flags::default() };
    let mut renumbering = Renumbering::default();
    for seed in 0..20 {
        let table = Table::random(&mut Rng::with_seed(seed), 30, 1);
        let mut dictionary = Dictionary::default();
        table.symbols().iter().for_each(|symbol| _ = dictionary.push(symbol));
        assert_eq!(dictionary.text(dictionary.len()), None);

        let block = table.block(flags);
        let mut splitter = Splitter::new(&block);
        for expected in table.expected().chunks(10) {
            let mut piece = splitter.take(10);
            renumbering.restart();
            piece.columns.iter_mut().for_each(|column| renumbering.apply(column));
            let symbols = renumbering.texts(&dictionary).unwrap();
            assert!(symbols.len() <= 10, "seed {seed}");
            assert_eq!(
                rows_of(&encode_message(flags, &symbols, &[piece])),
                expected,
                "seed {seed}"
            );
        }
    }
}
