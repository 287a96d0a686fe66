//! What a sender remembers of a dictionary never makes a code mean the wrong symbol.

use qwp_protocol::limits::HEADER_LEN;
use qwp_protocol::varint;

use super::*;

fn coded<'a>(words: &'a Dictionary, codes: &'a [u32]) -> Batch<'a> {
    Batch::new("t").symbol("s", words.coded(codes))
}

#[test]
fn short_lived_dictionaries_are_not_taken_for_each_other() {
    let receiver = Receiver::ws();
    let mut sender = manual(&receiver, "");
    let words = Vec::from_iter((0..50).map(|n| n.to_string()));
    for word in &words {
        sender.write_batch(&coded(&Dictionary::from_iter([word]), &[0])).unwrap();
    }
    sender.close().unwrap();
    assert_eq!(shown(&receiver.rows(), "s"), words);
}

#[test]
fn more_dictionaries_than_are_remembered_take_turns() {
    let words = Vec::from_iter((0..300).map(|n| n.to_string()));
    let dictionaries = Vec::from_iter(words.iter().map(|word| Dictionary::from_iter([word])));
    let batches = Vec::from_iter(dictionaries.iter().cycle().take(600).map(|it| coded(it, &[0])));
    assert_eq!(shown(&delivered(&batches), "s"), [&words[..], &words].concat());
}

#[test]
fn clones_grow_apart_and_senders_share_one() {
    let receivers = [Receiver::ws(), Receiver::ws()];
    let [mut first, mut second] = receivers.each_ref().map(|it| manual(it, ""));
    let mut words = Dictionary::from_iter(["a", "b"]);
    first.write_batch(&coded(&words, &[0, 1])).unwrap();
    second.write_batch(&coded(&words, &[1, 0])).unwrap();
    let mut clone = words.clone();
    assert_eq!((words.push("c"), clone.push("d")), (2, 2));
    for words in [&words, &clone] {
        first.write_batch(&coded(words, &[2, 0])).unwrap();
    }
    first.close().unwrap();
    second.close().unwrap();
    assert_eq!(receivers.map(|it| shown(&it.rows(), "s").concat()), ["abcada", "ba"]);
}

#[test]
fn only_symbols_in_use_are_sent() {
    let words = Dictionary::from_iter((0..10_000).map(|n| format!("symbol {n}")));
    let receiver = Receiver::ws();
    let mut sender = manual(&receiver, "");
    sender.write_batch(&coded(&words, &[9_999, 5, 9_999])).unwrap();
    sender.close().unwrap();
    assert_eq!(shown(&receiver.rows(), "s"), ["symbol 9999", "symbol 5", "symbol 9999"]);
    assert!(receiver.messages().concat().len() < 100);
}

#[test]
fn a_batch_of_over_a_million_symbols_rolls_the_dictionary_over() {
    const ROWS: usize = 50_001;
    let names = Vec::from_iter((0..20).map(|n| format!("s{n}")));
    let codes = Vec::from_iter(0..(names.len() * ROWS) as u32);
    let words = Dictionary::from_iter(codes.iter().map(u32::to_string));
    let receiver = Receiver::ws();
    let mut sender = manual(&receiver, "close_flush_timeout_millis=600000;");
    // The second batch has codes whose ids went with the first dictionary.
    for rows in [ROWS, 1] {
        let mut batch = Batch::new("t");
        for (name, codes) in names.iter().zip(codes.chunks(ROWS)) {
            batch = batch.symbol(name, words.coded(&codes[..rows]));
        }
        sender.write_batch(&batch).unwrap();
    }
    sender.close().unwrap();

    let rows = receiver.rows();
    assert_eq!(rows.len(), ROWS + 1);
    for (index, row) in rows.iter().enumerate() {
        let expected = codes[index % ROWS..].iter().step_by(ROWS).map(u32::to_string);
        assert!(row.cells.iter().map(|(_, symbol)| symbol.to_string()).eq(expected));
    }
    for message in receiver.messages() {
        // A dictionary section opens with its first id and its count.
        assert!(varint::iter(&message[HEADER_LEN..]).take(2).sum::<u32>() < 500_000);
    }
}
