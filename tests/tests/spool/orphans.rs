//! Slots whose senders are gone.

use std::fs;

use super::*;

fn slot_names(site: &Site) -> Vec<String> {
    let entries = fs::read_dir(site.dir.path()).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = entries.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn orphans_are_delivered_and_removed_whatever_their_neighbours_hold() {
    let site = Site::new();
    for (index, name) in (0..).zip(["a-locked", "b-halts", "c-damaged", "d", "e", "f-refused"]) {
        site.leave(name, index * 100..index * 100 + 20);
    }
    site.leave("g-empty", 0..0);
    let path = |name: &str| site.dir.path().join(name);
    let segment = segments(&path("c-damaged")).remove(0);
    fs::File::options().write(true).open(segment).unwrap().set_len(400).unwrap();
    fs::create_dir(path("0-foreign")).unwrap();
    fs::write(path("0-foreign/sf-0000000000000001.sfa"), "theirs").unwrap();
    fs::create_dir(path("1-unrelated")).unwrap();
    let lock = fs::File::open(path("a-locked/.lock")).unwrap();
    lock.lock().unwrap();
    refuse(&site.receiver, 505);
    let forbidden = Fault::Refuse(Status::SECURITY_ERROR, "not this table".into());
    site.receiver.always(When::row(|row| number_of(row) == 100), forbidden);

    let builder = site.builder().drain_orphans(true).max_background_drainers(1);
    let sender = builder.connect().unwrap();
    site.receiver.up();
    let left = ["0-foreign", "1-unrelated", "a-locked", "b-halts", "default", "f-refused"];
    site.receiver.wait_for_rows(69);
    eventually(|| slot_names(&site) == left);
    sender.close().unwrap();

    let mut received = site.received();
    received.sort_unstable();
    let expected = [200..210, 300..320, 400..420, 500..505, 506..520];
    assert_eq!(received, Vec::from_iter(expected.into_iter().flatten()));
    let report = |name| Slot::open(path(name)).unwrap().verify().unwrap();
    assert_eq!((report("b-halts").summary.rows, report("f-refused").dead_letters), (20, 1));
    assert_eq!(fs::read_dir(path("0-foreign")).unwrap().count(), 1);
}

#[test]
fn drainers_keep_to_their_number_and_stop_at_close() {
    let site = Site::new();
    let names = ["a", "b", "c", "d", "e"];
    names.iter().for_each(|name| site.leave(name, 0..10));
    site.receiver.always(When::message(), Fault::HoldAcks);
    site.receiver.up();
    let builder = site.builder().drain_orphans(true).max_background_drainers(2);
    let sender = builder.connect().unwrap();
    site.receiver.wait_for_rows(20);

    let summaries =
        || names.map(|it| Slot::open(site.dir.path().join(it)).unwrap().summary().unwrap());
    assert_eq!(summaries().iter().filter(|summary| summary.in_use).count(), 2);
    sender.close().unwrap();
    assert!(summaries().iter().all(|summary| !summary.in_use && summary.rows == 10));
}

#[test]
fn a_sender_gets_its_slot_back_while_no_drainer_can_deliver_it() {
    let site = Site::new();
    site.leave("sibling", 0..10);
    let _adopter = site.builder().drain_orphans(true).connect().unwrap();
    for round in 1..10 {
        site.leave("sibling", round * 10..round * 10 + 10);
    }
    site.receiver.up();
    site.receiver.wait_for_rows(100);
    assert_eq!(site.received(), Vec::from_iter(0..100));
}

#[test]
fn without_the_key_orphans_are_left_alone() {
    let site = Site::new();
    site.leave("orphan", 0..10);
    site.leave("default", 10..20);
    site.drain().1.unwrap();
    assert_eq!(site.received(), Vec::from_iter(10..20));
    assert_eq!(Slot::open(site.dir.path().join("orphan")).unwrap().summary().unwrap().rows, 10);
}

#[test]
fn an_idle_http_sender_drains_orphans_too() {
    let site = Site::start(Box::new(TURN.read()), Receiver::builder(Scheme::Http));
    site.leave("orphan", 0..20);
    site.receiver.up();
    let _sender = site.builder().drain_orphans(true).connect().unwrap();
    eventually(|| slot_names(&site) == ["default"]);
    assert_eq!(site.received(), Vec::from_iter(0..20));
}
