//! A sender and its receiver, on either transport.

use std::collections::BTreeSet;

use qwp_protocol::Message;
use qwp_sender::{DecodedRow, Error, ErrorKind, Sender, Timestamp, Value};
use qwp_testkit::{Receiver, Scheme};
pub use qwp_tests::PATIENCE;

pub type Outcome = Result<(), Error>;

pub const SCHEMES: [Scheme; 2] = [Scheme::Ws, Scheme::Udp];
/// The usual limit on a message or a datagram.
pub const CAP: usize = 1000;
/// So that messages show what the buffers have made, and do not depend on when a look-up ends.
pub const UNCHECKED: &str = "schema_mode=off;";
pub const MANUAL: &str = "auto_flush=off;";

pub struct Rig {
    pub sender: Sender,
    pub receiver: Receiver,
    scheme: Scheme,
    cap: usize,
}

impl Rig {
    /// One that flushes only when told to.
    pub fn new(scheme: Scheme) -> Self {
        Self::with(scheme, CAP, MANUAL)
    }

    pub fn with(scheme: Scheme, cap: usize, keys: &str) -> Self {
        let receiver = Receiver::builder(scheme).max_message_len(cap).values_as_sent();
        let receiver = receiver.start().unwrap();
        let mut conf = receiver.conf() + keys;
        if scheme == Scheme::Udp {
            conf += &format!("max_datagram_size={cap};");
        } else {
            conf += UNCHECKED;
        }
        Self { sender: Sender::connect(conf).unwrap(), receiver, scheme, cap }
    }

    /// Flushes, and returns every message so far, once it has arrived and kept the rules.
    pub fn messages(&mut self) -> Vec<Vec<u8>> {
        let receipt = self.sender.flush().unwrap();
        self.sender.wait(receipt, PATIENCE).unwrap();
        let (stats, mut messages) = (self.sender.stats(), self.receiver.messages());
        while self.scheme == Scheme::Udp && total_len(&messages) < stats.bytes_sent as usize {
            messages = self.receiver.wait_for_messages(messages.len() + 1);
        }
        assert_eq!(self.receiver.violations(), [""; 0]);
        assert_eq!(self.receiver.row_count() as u64, stats.rows_flushed);
        assert!(messages.iter().all(|message| message.len() <= self.cap));
        messages
    }

    /// Flushes, and returns every row so far.
    pub fn rows(&mut self) -> Vec<DecodedRow> {
        self.messages();
        self.receiver.rows()
    }

    /// Like [`Self::rows`], each as its [`line`].
    pub fn lines(&mut self) -> Vec<String> {
        self.rows().iter().map(line).collect()
    }
}

/// All that `messages` hold, however they have been joined: their symbols, and then each table's
/// rows, with the columns of the block that each was in.
pub fn traces(messages: &[Vec<u8>]) -> Vec<String> {
    let (mut symbols, mut all_symbols, mut rows) = (Vec::new(), BTreeSet::new(), Vec::new());
    for bytes in messages {
        let message = Message::decode(bytes, symbols.len() as u32).unwrap();
        let (start, defined) = (message.delta.start as usize, &message.delta.symbols);
        symbols.splice(start..symbols.len().min(start + defined.len()), defined.iter().copied());
        all_symbols.extend(defined.iter().map(|symbol| symbol.to_string()));
        for block in &message.blocks {
            let columns = Vec::from_iter(
                block
                    .columns
                    .iter()
                    .map(|column| (column.name, column.kind.ty, column.dictionary.as_deref())),
            );
            // A merged block spells its table as the first of its parts does.
            let described = |mut row: DecodedRow| {
                row.table = row.table.to_lowercase();
                (row.table.clone(), format!("{columns:?} {row:?}"))
            };
            rows.extend(block.rows(&symbols[..]).map(described));
        }
    }
    rows.sort_by(|(table, _), (other, _)| table.cmp(other));
    all_symbols.into_iter().chain(rows.into_iter().map(|(_, row)| row)).collect()
}

pub fn total_len(messages: &[Vec<u8>]) -> usize {
    messages.iter().map(Vec::len).sum()
}

/// A row as text that is the same for any letter case, column order, time unit and decimal scale.
pub fn line(row: &DecodedRow) -> String {
    let mut words: Vec<_> = (row.cells.iter())
        .map(|(name, value)| format!("{}={}", name.to_lowercase(), word(value)))
        .collect();
    words.sort();
    words.insert(0, row.table.to_lowercase());
    words.extend(row.at.map(|time| word(&Value::Timestamp(time))));
    words.join(" ")
}

fn table_of(line: &str) -> &str {
    line.split(' ').next().unwrap()
}

fn word(value: &Value<'_>) -> String {
    let trimmed = |number: String| match number.contains('.') {
        true => number.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => number,
    };
    match value {
        Value::Timestamp(time) => {
            trimmed(format!("@{}.{:03}", time.as_micros(), time.as_nanos().rem_euclid(1000)))
        }
        Value::Decimal(it) => format!("Decimal{}({})", it.precision(), trimmed(it.to_string())),
        other => format!("{other:?}"),
    }
}

/// Makes the instant of so many microseconds, in one unit or the other.
pub type Clock = fn(i64) -> Timestamp;

const CLOCKS: [Clock; 2] = [Timestamp::from_micros, |micros| Timestamp::from_nanos(micros * 1000)];

/// Runs `test` on both transports, in both units.
pub fn in_every_setting(test: impl Fn(Scheme, Clock) -> Outcome) -> Outcome {
    SCHEMES.into_iter().try_for_each(|scheme| {
        CLOCKS.into_iter().try_for_each(|clock| {
            println!("{scheme:?}, {:?}", clock(1));
            test(scheme, clock)
        })
    })
}

/// In every setting, runs `before`, `detour` and `after` on one sender, and leaves the detour out
/// on its twin. Both must count and send the same, and `expected` must arrive.
pub fn assert_leaves_no_trace(
    before: impl Fn(&mut Sender, Clock) -> Outcome,
    detour: impl Fn(&mut Sender, Clock) -> Outcome,
    after: impl Fn(&mut Sender, Clock) -> Outcome,
    expected: &[&str],
) -> Outcome {
    in_every_setting(|scheme, clock| {
        let (mut rig, mut twin) = (Rig::new(scheme), Rig::new(scheme));
        before(&mut rig.sender, clock)?;
        before(&mut twin.sender, clock)?;
        detour(&mut rig.sender, clock)?;
        assert_eq!(rig.sender.pending(), twin.sender.pending());
        after(&mut rig.sender, clock)?;
        after(&mut twin.sender, clock)?;
        assert_eq!(rig.sender.pending(), twin.sender.pending());
        // Only each table's own rows keep their order, since flushes may share a message.
        let (mut lines, mut expected) = (rig.lines(), expected.to_vec());
        lines.sort_by_key(|line| table_of(line).to_owned());
        expected.sort_by_key(|line| table_of(line));
        assert_eq!(lines, expected);
        assert_eq!(traces(&rig.messages()), traces(&twin.messages()));
        Ok(())
    })
}

pub fn oversized() -> String {
    "x".repeat(CAP)
}

#[track_caller]
pub fn assert_too_large(outcome: Outcome) {
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::RowTooLarge);
}

/// The longest text that a row of table `t` can hold. It leaves no row of that table pending.
pub fn longest_text(sender: &mut Sender, clock: Clock) -> usize {
    let text = oversized();
    let fits = |&len: &usize| sender.table("t").column("text", &text[..len]).at(clock(1)).is_ok();
    let longest = (0..CAP).rev().find(fits).unwrap();
    sender.clear_table("t");
    longest
}
