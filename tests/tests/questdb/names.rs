//! Our rules for names and text against the server's.

use std::collections::{BTreeMap, BTreeSet};

use qwp_protocol::names;

use super::*;

fn random_text(random: &mut fastrand::Rng, max_chars: usize) -> String {
    let alphabet: Vec<char> =
        "abAB  ,=\\\"'\n\r\t\0\x1b\x7f.-_#;$@[|éÉжЖß日𝄞\u{a0}\u{2028}".chars().collect();
    (0..random.usize(..=max_chars)).map(|_| alphabet[random.usize(..alphabet.len())]).collect()
}

/// The first column of a query's rows.
fn texts(rows: Json) -> BTreeSet<String> {
    rows.as_array().unwrap().iter().map(|row| row[0].as_str().unwrap().to_owned()).collect()
}

fn columns_of(table: &str) -> BTreeSet<String> {
    SHARED.select("count()", table);
    let mut columns =
        texts(SHARED.sql(&format!("select \"column\" from table_columns('{table}')")));
    columns.remove("timestamp");
    columns
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn random_texts_come_back_as_they_were() {
    let (mut random, mut sender) =
        (fastrand::Rng::with_seed(1), SHARED.builder().connect().unwrap());
    let mut expected = Vec::new();
    for n in 0..2000 {
        let (symbol, text) = (random_text(&mut random, 6), random_text(&mut random, 12));
        sender.table("texts").column("t", &text).symbol("s", &symbol).at(micros(n)).unwrap();
        expected.push(json!([symbol, text]));
    }
    sender.close().unwrap();
    let stored = SHARED.select("s, t", "texts");
    assert_eq!(stored.as_array().unwrap().len(), expected.len());
    expected.iter().enumerate().for_each(|(n, row)| assert_eq!(&stored[n], row));
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn the_server_takes_each_random_name_that_we_take() {
    let (mut random, mut sender) =
        (fastrand::Rng::with_seed(2), SHARED.builder().connect().unwrap());
    // By folded name, the first spelling.
    let (mut columns, mut tables) = (BTreeMap::new(), BTreeMap::new());
    while columns.len() < 60 {
        let name = random_text(&mut random, 3);
        if sender.table("columns").column(&name, 1).at(micros(0)).is_ok() {
            columns.entry(names::fold(&name).into_owned()).or_insert(name);
        }
    }
    while tables.len() < 15 {
        let name = format!("{}§{}", random_text(&mut random, 2), random_text(&mut random, 2));
        if sender.table(&name).column("n", 1).at(micros(0)).is_ok() {
            tables.entry(names::fold(&name).into_owned()).or_insert(name);
        }
    }
    sender.close().unwrap();
    assert_eq!(columns_of("columns"), columns.into_values().collect());
    let created = SHARED.sql("select table_name from tables() where table_name like '%§%'");
    assert_eq!(texts(created), tables.into_values().collect());
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn the_server_refuses_each_name_that_we_refuse() {
    let mut sender = SHARED.builder().connect().unwrap();
    let with_each_char = ('\0'..='\x7f').chain(['\u{feff}']).map(|c| format!("a{c}b"));
    let misplaced = [".a", "a.", "a..b", " a", "a ", &"x".repeat(128)].map(String::from);
    let mut refused = 0;
    for name in with_each_char.chain(misplaced) {
        let quoted = name.replace('"', "\"\"");
        let as_table = sender.table(&name).column("n", 1).at_now();
        let as_column = sender.table("t").column(&name, 1).at_now();
        for (ours, query) in [
            (as_table, format!("create table \"{quoted}\" (n long)")),
            (as_column, format!("create table unmade (\"{quoted}\" long)")),
        ] {
            if ours.is_err() {
                assert!(SHARED.exec(&query)["error"].is_string(), "the server takes {query:?}");
                refused += 1;
            }
        }
    }
    sender.clear();
    assert!(refused > 60);
}

#[test]
#[ignore = "needs a real QuestDB: run scripts/questdb-suite"]
fn letter_case_folds_as_on_the_server() {
    let mut random = fastrand::Rng::with_seed(3);
    // Later blocks have letters that are newer than some Java runtimes.
    let letters: Vec<char> = ('A'..='\u{58f}').filter(|c| c.is_uppercase()).collect();
    let picked = random.choose_multiple(letters, 25);
    let pairs = picked.into_iter().flat_map(|c| c.to_lowercase().take(1).chain([c]));
    let spellings: Vec<String> = pairs.chain("İiIıẞßΣσςKk𐐀𐐨ǅǆ".chars()).map(String::from).collect();
    // Each spelling has its own sender, so that only the server can join two of them.
    for name in &spellings {
        let mut sender = SHARED.builder().connect().unwrap();
        sender.table("cases").column(name, 1).at(micros(0)).unwrap();
        sender.close().unwrap();
    }
    let first_of_its_kind =
        |name: &String| spellings.iter().find(|other| names::same(name, other)).unwrap().clone();
    assert_eq!(columns_of("cases"), spellings.iter().map(first_of_its_kind).collect());
}
