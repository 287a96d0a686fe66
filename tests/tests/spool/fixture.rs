//! The slots in `version-1/`, `version-2/` and `version-2-remainders/`, which every release must
//! drain. Never change their files.
//!
//! The first is as a crash leaves it. It holds new and reused segments, a row of every type, a
//! committed transaction, one cut short, a dead letter and a deleted one.
//!
//! The second holds these numbers:
//!
//! | Numbers | Are |
//! |---|---|
//! | 4..8, 12..212, 213 | dead letters: a group, an oversized group and a row; 212 is a deleted one |
//! | 300..350 | a group of four and then a row, ten times over |
//! | 350..550 | an oversized group |
//! | 550..560 | a frame without groups |
//! | 560..600 | a committed transaction, with groups |
//! | 600..640 | an aborted one |
//! | 640..650 | a transaction of one frame |
//!
//! The third was closed in the middle of a search for bad rows:
//!
//! | Numbers | Are |
//! |---|---|
//! | 1, 3 | dead letters |
//! | 20..30 | what is left of a frame |
//! | 40..70 | three frames of which nothing is left |
//! | 70..80 | a frame that is left whole |
//! | 80..90 | what is left of a frame: two groups of four, and two rows |
//! | 100..110 | a frame of a later sender |

use std::fs;

use super::*;

const EVERY_TYPE: &str = "symbol=é bool=true i8=-8 i16=-16 i32=-32 i64=-64 f32=0.5 f64=0.25 \
    char=ß text=text binary=00ff array=[1.0,2.0] micros=1970-01-01T00:00:00.000001Z \
    nanos=1970-01-01T00:00:00.000000001Z date=1970-01-01T00:00:00.001Z decimal=-12.34 \
    uuid=00000000-0000-0000-0000-000000000001 \
    long256=0x0101010101010101010101010101010101010101010101010101010101010101 geohash=z \
    ipv4=192.0.2.1";

fn copy(from: &Path, to: &Path) {
    if from.is_file() {
        return fs::write(to, fs::read(from).unwrap()).unwrap();
    }
    fs::create_dir(to).unwrap();
    let names = from.read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    names.for_each(|name| copy(&from.join(&name), &to.join(&name)));
}

fn site_with(fixture: &str) -> Site {
    let site = Site::new();
    copy(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/spool").join(fixture),
        &site.slot_path(),
    );
    site
}

#[test]
fn a_slot_of_version_1_drains() {
    let site = site_with("version-1");
    let report = site.slot().verify().unwrap();
    assert_eq!((report.summary.rows, report.summary.open_transaction), (146, true));
    assert_eq!(report.damage, []);

    assert_eq!(site.drain().1.unwrap_err().rows(), Some(20));
    let (typed, numbered): (Vec<_>, Vec<_>) =
        site.receiver.rows().into_iter().partition(|row| row.table == "every_type");
    assert_eq!(Vec::from_iter(numbered.iter().map(number_of)), Vec::from_iter(100..225));
    let cells = typed[0].cells.iter();
    let cells: Vec<_> = cells.map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(cells.join(" "), EVERY_TYPE);

    let slot = site.slot();
    let letters: Vec<_> = slot.dead_letters().unwrap().map(Result::unwrap).collect();
    assert!(letters[0].id == 2 && letters[0].contents.reason().contains("never 17"));
    let rows = letters.iter().flat_map(|letter| letter.contents.rows());
    let numbers = Vec::from_iter(rows.map(|row| number_of(&row)));
    assert_eq!(numbers, Vec::from_iter([17].into_iter().chain(225..245)));
}

#[test]
fn a_slot_of_version_2_drains() {
    let site = site_with("version-2");
    let report = site.slot().verify().unwrap();
    assert_eq!((report.summary.rows, report.dead_letters, report.damage), (350, 3, vec![]));
    assert_eq!(site.dead_numbers(), [4..8, 12..212, 213..214].map(Vec::from_iter));
    let letters =
        Vec::from_iter(site.slot().dead_letters().unwrap().map(|it| it.unwrap().contents));
    assert!(
        letters.iter().all(|it| it.was_tried() && it.status() == Some(Status::SCHEMA_MISMATCH))
    );
    assert_eq!(Vec::from_iter(letters.iter().map(|it| it.table())), [None, None, Some("numbers")]);

    let (stats, outcome) = site.drain();
    assert_eq!((outcome.ok(), stats.rows_discarded), (Some(()), 40));
    assert_eq!(sorted(site.received()), Vec::from_iter((300..600).chain(640..650)));
}

#[test]
fn a_slot_of_version_2_knows_its_groups() {
    let site = site_with("version-2");
    [311, 324, 549].into_iter().for_each(|number| refuse(&site.receiver, number));
    assert_eq!(site.drain().1.unwrap_err().rows(), Some(205));
    assert_eq!(site.dead_numbers()[3..], [310..314, 324..325, 350..550].map(Vec::from_iter));
}

#[test]
fn a_slot_with_remainders_drains_only_what_is_left() {
    let site = site_with("version-2-remainders");
    let report = site.slot().verify().unwrap();
    assert_eq!((report.summary.rows, report.dead_letters, report.damage), (40, 2, vec![]));
    assert_eq!(Vec::from_iter(report.tables.into_values()), [10, 26, 4]);

    refuse(&site.receiver, 85);
    assert_eq!(site.drain().1.unwrap_err().rows(), Some(4));
    let left = [20..30, 70..84, 88..90, 100..110].into_iter().flatten();
    assert_eq!(sorted(site.received()), Vec::from_iter(left));
    assert_eq!(site.dead_numbers(), [1..2, 3..4, 84..88].map(Vec::from_iter));
    assert!(!site.slot_path().join("remainders").exists());
}

#[test]
fn an_abandoned_slot_with_remainders_is_drained_and_removed() {
    let site = site_with("version-2-remainders");
    site.slot().clear_dead_letters().unwrap();
    fs::remove_file(site.slot_path().join(".gitattributes")).unwrap();
    site.receiver.up();
    let _sender = site.builder().sender_id("other").drain_orphans(true).connect().unwrap();
    eventually(|| !site.slot_path().exists());
    assert_eq!(site.receiver.row_count(), 40);
}

#[test]
fn a_slot_may_hold_both_versions() {
    let site = site_with("version-1");
    let mut sender = site.builder().connect().unwrap();
    [1000..1004, 1004..1008].into_iter().for_each(|it| write_group(&mut sender, it).unwrap());
    sender.flush().unwrap();
    abandon(sender);
    assert_eq!(site.slot().verify().unwrap().damage, []);

    let is_bad = |row: &Row| row.get("n") == Some(&Value::I64(1005));
    site.receiver.always(When::row(is_bad), Fault::Refuse(Status::PARSE_ERROR, "no".into()));
    site.drain().1.unwrap_err();
    let rows = site.receiver.rows().into_iter().filter(|row| row.table != "every_type");
    let numbers = sorted(rows.map(|row| number_of(&row)).collect());
    assert_eq!(numbers, Vec::from_iter((100..225).chain(1000..1004)));
    let expected = [17..18, 225..235, 235..245, 1004..1008].map(Vec::from_iter);
    assert_eq!(site.dead_numbers(), expected);
    let slot = site.slot();
    let statuses = slot.dead_letters().unwrap().map(|it| it.unwrap().contents.status());
    assert_eq!(Vec::from_iter(statuses), [None, None, None, Some(Status::PARSE_ERROR)]);
}
