//! Any bytes are refused, or mean rows that survive being split and encoded again.
#![no_main]

use qwp_protocol::{Block, Flags, Message, Splitter, encode};

const SYMBOLS: [&str; 3] = ["a", "", "é"];

/// As text, since NaN does not equal itself.
fn rows(block: &Block<'_>, symbols: &[&str]) -> Vec<String> {
    block.rows(symbols).map(|row| format!("{row:?}")).collect()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = Message::decode(bytes, 0);

    // With a right header, the input gets as far as the blocks.
    let Some((&choice, body)) = bytes.split_first() else { return };
    let flags =
        Flags { defer_commit: false, gorilla: choice & 1 > 0, delta_dictionary: choice & 2 > 0 };
    let mut bytes = Vec::new();
    encode::begin(&mut bytes, flags, u16::from(choice >> 2 & 3));
    bytes.extend(body);
    encode::finish(&mut bytes, 0);
    let Ok(message) = Message::decode(&bytes, SYMBOLS.len() as u32) else { return };

    let mut symbols = SYMBOLS[..message.delta.start as usize].to_vec();
    symbols.extend(&message.delta.symbols);
    symbols.extend(SYMBOLS.iter().skip(symbols.len()));
    for block in &message.blocks {
        let (mut splitter, mut rejoined) = (Splitter::new(block), Vec::new());
        for count in [usize::from(choice >> 4), block.rows] {
            let mut encoded = Vec::new();
            splitter.take(count).encode(&mut encoded, flags.gorilla);
            let (piece, len) = Block::decode(&encoded, flags, symbols.len() as u32).unwrap();
            assert_eq!(len, encoded.len());
            rejoined.extend(rows(&piece, &symbols));
        }
        assert_eq!(rejoined, rows(block, &symbols));
    }
});
