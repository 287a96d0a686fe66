//! The wire format, against known bytes and against itself.

mod examples;
mod go_client;
mod gorilla;
mod hostile;
mod lines;
mod merge;
mod model;
mod names;
mod parsing;
mod round_trip;
mod scalars;
mod split;
mod strictness;

use qwp_protocol::{Block, Flags, Message, encode};

/// Bytes from hexadecimal digits. White space is skipped, and `#` starts a comment.
fn hex(text: &str) -> Vec<u8> {
    let code = text.lines().flat_map(|line| line.chars().take_while(|&c| c != '#'));
    let digits: Vec<_> =
        code.filter(|c| !c.is_whitespace()).map(|c| c.to_digit(16).unwrap()).collect();
    digits.chunks(2).map(|pair| (pair[0] << 4 | pair[1]) as u8).collect()
}

/// A message that defines `symbols` from id 0, if the flags call for a dictionary section.
fn encode_message(flags: Flags, symbols: &[&str], blocks: &[Block<'_>]) -> Vec<u8> {
    let mut out = Vec::new();
    let start = encode::begin(&mut out, flags, blocks.len() as u16);
    if flags.delta_dictionary {
        encode::delta(&mut out, 0, symbols.iter().copied());
    }
    blocks.iter().for_each(|block| block.encode(&mut out, flags.gorilla));
    encode::finish(&mut out, start);
    out
}

fn reencode(message: &Message<'_>) -> Vec<u8> {
    encode_message(message.flags, &message.delta.symbols, &message.blocks)
}

/// The rows of a message as text, so that NaN equals NaN.
fn rows_of(bytes: &[u8]) -> Vec<String> {
    Message::decode(bytes, 0).unwrap().rows().map(|row| format!("{row:?}")).collect()
}
