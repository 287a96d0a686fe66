//! Damaged input is refused or understood. It never panics and never costs much memory.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use fastrand::Rng;
use qwp_protocol::{Message, Response, Splitter, encode};

use crate::model::{Table, random_flags};
use crate::{go_client, hex, reencode, rows_of};

thread_local!(static ALLOCATED: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: both calls go on to the system's allocator unchanged.
#[allow(unsafe_code)]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED.set(ALLOCATED.get().wrapping_add(layout.size()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Runs `decode`, which may allocate 256 bytes for each byte of its input.
fn frugally<'a, T>(bytes: &'a [u8], decode: impl FnOnce(&'a [u8]) -> T) -> T {
    let before = ALLOCATED.get();
    let result = decode(bytes);
    let allocated = ALLOCATED.get().wrapping_sub(before);
    assert!(allocated <= 256 * bytes.len(), "{allocated} bytes for {bytes:02x?}");
    result
}

/// Puts `bytes` to every use if they decode, and says whether they did.
fn exercise(mut bytes: Vec<u8>) -> bool {
    // With a wrong length, hardly any damage would get past the header.
    if bytes.len() >= 12 {
        encode::finish(&mut bytes, 0);
    }
    let Ok(message) = frugally(&bytes, |bytes| Message::decode(bytes, 0)) else { return false };
    if message.blocks.iter().any(|block| block.rows > 1000) {
        return true;
    }
    assert_eq!(rows_of(&reencode(&message)), rows_of(&bytes), "{bytes:02x?}");
    assert!(
        message
            .rows()
            .flat_map(|row| row.cells)
            .all(|(_, value)| value.to_string().len() < 1 << 20)
    );
    let symbols = &message.delta.symbols[..];
    for block in &message.blocks {
        let (mut splitter, mut rows) = (Splitter::new(block), Vec::new());
        while splitter.remaining() > 0 {
            rows.extend(splitter.take(3).rows(symbols));
        }
        assert_eq!(format!("{rows:?}"), format!("{:?}", Vec::from_iter(block.rows(symbols))));
    }
    true
}

fn samples() -> Vec<Vec<u8>> {
    let random = (0..40).map(|seed| {
        let rng = &mut Rng::with_seed(seed);
        let flags = qwp_protocol::Flags { delta_dictionary: false, ..random_flags(rng) };
        Table::random(rng, 1 + seed as usize % 9, 8).encode(flags)
    });
    go_client::frames().into_iter().map(|(_, bytes, _)| bytes).chain(random).collect()
}

fn mutate(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..3) {
        let at = rng.usize(..bytes.len());
        match rng.u8(..6) {
            0 => bytes[at] ^= 1 << rng.u8(..8),
            1 => bytes[at] = rng.u8(..0x19),
            2 => bytes[at] = rng.choice([0, 0x7F, 0x80, 0xFF]).unwrap(),
            3 => bytes.insert(at, rng.u8(..)),
            4 => _ = bytes.remove(at),
            _ => bytes[at..].iter_mut().take(rng.usize(..9)).for_each(|byte| *byte = 0xFF),
        }
    }
    bytes
}

#[test]
fn a_message_cut_anywhere_is_refused() {
    for bytes in samples() {
        assert!(exercise(bytes.clone()));
        assert!((0..bytes.len()).all(|len| !exercise(bytes[..len].to_vec())), "{bytes:02x?}");
    }
}

#[test]
fn a_damaged_message_is_refused_or_consistent() {
    let (rng, samples) = (&mut Rng::with_seed(1), samples());
    let decoded = samples.iter().cycle().take(10_000).filter(|bytes| exercise(mutate(rng, bytes)));
    assert!((1000..9000).contains(&decoded.count()));
}

#[test]
fn a_damaged_response_is_refused_or_consistent() {
    let samples = [
        "00 0500000000000000 0100 0100 74 0700000000000000",
        "02 0000",
        "03 0500000000000000 0200 6E6F",
    ]
    .map(hex);
    let rng = &mut Rng::with_seed(1);
    for bytes in samples.iter().cycle().take(10_000).map(|bytes| mutate(rng, bytes)) {
        if let Ok(response) = frugally(&bytes, Response::decode) {
            let mut again = Vec::new();
            response.encode(&mut again);
            assert_eq!(Response::decode(&again), Ok(response));
        }
    }
}

#[test]
fn a_false_count_reserves_nothing() {
    let million_rows = |column| format!("0401 00 00000000 0174 C0843D 01 0163 {column}");
    let bodies = (1..=0x18).map(|ty| million_rows(format!("{ty:02x} 00 01 {}", "00".repeat(40))));
    let others = [
        "00FF FF 00000000 0174 00 00",
        "0800 00 00000000 00 80897A 00",
        "0001 00 00000000 0174 00 8010 016305",
        "0001 00 00000000 0174 00 01 016309 00 80897A",
        "0001 00 00000000 0174 01 01 016311 00 01 FFFFFF7F",
        "0001 00 00000000 0174 01 01 01630F 00 00000000 FFFFFFFF",
    ];
    for body in bodies.chain(others.map(String::from)) {
        assert!(!exercise(hex(&format!("51575031 01 {body}"))), "{body}");
    }
    assert!(frugally(&hex("02 FFFF"), Response::decode).is_err());
}
