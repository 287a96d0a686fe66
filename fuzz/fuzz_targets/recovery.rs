//! Whatever a slot holds, it opens, drains to the end, and accounts for every row.
//!
//! The files are written from `docs/internals/spool.md`, with good checksums over bad fields, since random
//! bytes would never get past those. A `TMPDIR` in memory makes it several times as fast.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use qwp_sender::spool::Slot;
use qwp_sender::{Builder, ErrorKind, ErrorPolicy};
use qwp_testkit::{Receiver, Scheme};

/// Two rows of the table `t`, with a symbol each.
const MESSAGE: &[u8] =
    b"QWP1\x01\x08\x01\0\x10\0\0\0\0\x02\x01a\x01b\x01t\x02\x01\x01s\x09\0\0\x01";
const EMPTY_MESSAGE: &[u8] = b"QWP1\x01\x08\0\0\x02\0\0\0\0\0";
const LETTER_PREFIX: &[u8] = b"\x01\x02\0\0\0no";
/// What version 2 adds to that: a status, and a table.
const LETTER_DETAILS: &[u8] = b"\x01\x03\x01\0\0\0t";
const SALT: u32 = 0x5a17;

static SERVER: LazyLock<Receiver> =
    LazyLock::new(|| Receiver::builder(Scheme::Ws).on_row(drop).start().unwrap());

#[derive(Debug, Arbitrary)]
struct Input {
    /// Whether the checkpoints are of version 1.
    is_old: bool,
    checkpoints: [Option<(Mark, Mark, Count, Harm)>; 2],
    segments: Vec<Segment>,
    letters: Option<Segment>,
    /// Each with the mark behind its frames.
    remainders: Vec<(Record, Mark)>,
}

#[derive(Debug, Arbitrary)]
struct Segment {
    /// `None` follows on from the segment before.
    start: Option<Mark>,
    is_old: bool,
    is_reused: bool,
    records: Vec<Record>,
    harm: Harm,
}

#[derive(Debug, Arbitrary)]
struct Record {
    start: Option<Mark>,
    rows: Option<u32>,
    len: Option<u32>,
    role: u8,
    /// Each run's group, first row and rows. `None` makes a record of version 1.
    runs: Option<Vec<[Count; 3]>>,
    deleted: bool,
    before_checksum: Harm,
    after_checksum: Harm,
}

#[derive(Debug, Clone, Copy, Arbitrary)]
struct Mark(Count, Count);

#[derive(Debug, Clone, Copy, Arbitrary)]
enum Count {
    Small(u8),
    NearLimit(u8),
    Any(u64),
}

#[derive(Debug, Arbitrary)]
enum Harm {
    None,
    Cut(u16),
    Overwrite(u16, Vec<u8>),
}

impl Count {
    fn get(self) -> u64 {
        match self {
            Self::Small(count) => u64::from(count % 16),
            Self::NearLimit(below) => (1 << 62) - u64::from(below),
            Self::Any(count) => count,
        }
    }
}

impl Mark {
    fn get(self) -> [u64; 2] {
        [self.0.get(), self.1.get()]
    }
}

impl Harm {
    fn apply(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        match self {
            Self::None => {}
            Self::Cut(len) => bytes.truncate(usize::from(*len)),
            Self::Overwrite(at, with) => {
                let at = usize::from(*at) % (bytes.len() + 1);
                bytes.splice(at..bytes.len().min(at + with.len()), with.iter().copied());
            }
        }
        bytes
    }
}

fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn stamp(is_old: bool) -> Vec<u8> {
    with_checksum([&b"QWPSPOOL"[..], &(2 - u32::from(is_old)).to_le_bytes()].concat())
}

fn payload(record: &Record, prefix: &[u8], message: &[u8]) -> Vec<u8> {
    let mut bytes = prefix.to_vec();
    if let Some(runs) = &record.runs {
        bytes.extend(if prefix == LETTER_PREFIX { LETTER_DETAILS } else { &[] });
        bytes.extend((runs.len() as u32).to_le_bytes());
        for [group, row, rows] in runs {
            bytes.extend(group.get().to_le_bytes());
            bytes.extend([row, rows].map(|it| (it.get() as u32).to_le_bytes()).concat());
        }
    }
    [&bytes, message].concat()
}

fn add_record(file: &mut Vec<u8>, salt: u32, record: &Record, prefix: &[u8], mark: &mut [u64; 2]) {
    *mark = record.start.map_or(*mark, Mark::get);
    let rows = record.rows.unwrap_or(2);
    let message = if rows == 0 { EMPTY_MESSAGE } else { MESSAGE };
    let payload = record.before_checksum.apply(payload(record, prefix, message));
    let mut bytes = Vec::from(*b"QWPR");
    bytes.extend([record.role % 6, record.runs.is_some().into(), record.deleted.into(), 0]);
    bytes.extend(record.len.unwrap_or(payload.len() as u32).to_le_bytes());
    bytes.extend(rows.to_le_bytes());
    bytes.extend([mark[0], mark[1], mark[0].rotate_left(2)].map(u64::to_le_bytes).concat());
    bytes.extend(crc32fast::hash(&payload).to_le_bytes());
    let mut sum = crc32fast::Hasher::new_with_initial(salt);
    sum.update(&(file.len() as u64).to_le_bytes());
    sum.update(&bytes);
    bytes.extend(sum.finalize().to_le_bytes());
    file.extend(record.after_checksum.apply([bytes, payload].concat()));
    *mark = [mark[0].wrapping_add(1), mark[1].wrapping_add(rows.into())];
}

fn write_segment(dir: &Path, segment: &Segment, prefix: &[u8], mark: &mut [u64; 2]) {
    *mark = segment.start.map_or(*mark, Mark::get);
    let reused = if segment.is_reused { "-r" } else { "" };
    let name = format!("{:012}-{:015}-{SALT:08x}{reused}.seg", mark[0], mark[1]);
    let mut file = stamp(segment.is_old);
    for record in &segment.records {
        add_record(&mut file, SALT, record, prefix, mark);
    }
    std::fs::create_dir_all(dir).unwrap();
    std::fs::write(dir.join(name), segment.harm.apply(file)).unwrap();
}

fn write_slot(dir: &Path, input: &Input) {
    std::fs::create_dir(dir).unwrap();
    for (index, checkpoint) in input.checkpoints.iter().enumerate() {
        let Some((mark, tail, letter, harm)) = checkpoint else { continue };
        let fields = mark.get().into_iter().chain(tail.get()).chain([letter.get()]);
        let bytes =
            stamp(input.is_old).into_iter().chain(fields.flat_map(u64::to_le_bytes)).collect();
        let path = dir.join(format!("checkpoint.{index}"));
        std::fs::write(path, harm.apply(with_checksum(bytes))).unwrap();
    }
    let mut mark = [0, 0];
    input.segments.iter().for_each(|segment| write_segment(dir, segment, &[], &mut mark));
    if let Some(letters) = &input.letters {
        write_segment(&dir.join("dead-letters"), letters, LETTER_PREFIX, &mut [1, 0]);
    }
    let (mut file, mut mark) = (stamp(false), [0, 0]);
    for (record, end) in &input.remainders {
        let prefix = [end.get().map(u64::to_le_bytes).as_flattened(), &SALT.to_le_bytes()].concat();
        add_record(&mut file, 0, record, &prefix, &mut mark);
        mark = end.get();
    }
    if !input.remainders.is_empty() {
        std::fs::write(dir.join("remainders"), file).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(|input: Input| {
    let sf_dir = tempfile::tempdir().unwrap();
    let path = sf_dir.path().join("default");
    write_slot(&path, &input);
    // It has no files, or a stamp that the fuzzer made into an intact newer one.
    let Ok(slot) = Slot::open(&path) else { return };
    let report = slot.verify().unwrap();
    assert_eq!(slot.dead_letters().unwrap().count() as u64, report.dead_letters);

    let builder = Builder::from_conf(&SERVER.conf()).unwrap().sf_dir(sf_dir.path());
    let builder = builder.close_flush_timeout(Duration::ZERO);
    let mut sender = builder.on_server_error(ErrorPolicy::DeadLetter).connect().unwrap();
    sender.table("new").column("v", 1).at_now().unwrap();
    match sender.flush().and_then(|receipt| sender.wait(receipt, Duration::from_secs(10))) {
        Err(error) if error.to_string().contains("counters have run out") => return,
        Err(error) => assert_eq!(error.kind(), ErrorKind::SetAside, "{error}"),
        Ok(()) => {}
    }
    let stats = sender.stats();
    // A record of role 1 without rows discards the transaction before it.
    let settled = stats.rows_acked + stats.rows_set_aside + stats.rows_discarded;
    // A sender writes no remainder whose marks are not those of its frames.
    assert!(settled == report.summary.rows + 1 || !input.remainders.is_empty());
    assert!((1..=report.tables.values().sum::<u64>() + 1).contains(&stats.rows_acked));
    assert!((stats.rows_queued == 0 || !input.remainders.is_empty()) && stats.bytes_queued == 0);
    drop(sender);

    slot.clear_dead_letters().unwrap();
    let report = slot.verify().unwrap();
    assert_eq!((report.summary.rows, report.summary.segments, report.damage), (0, 0, vec![]));
});
