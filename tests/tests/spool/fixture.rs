//! The slot in `version-1/`, which every release must drain. Never change its files.
//!
//! It is as a crash leaves it. It holds new and reused segments, a row of every type, a committed
//! transaction, one cut short, a dead letter and a deleted one.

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

#[test]
fn a_slot_of_version_1_drains() {
    let site = Site::new();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/spool/version-1"), &site.slot_path());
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
