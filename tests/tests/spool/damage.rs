//! Slots that are damaged, or not ours.

use std::fs;

use super::*;

#[test]
fn damage_costs_its_own_rows_once_and_says_how_many() {
    let site = Site::new();
    site.leave("default", 0..400);
    let files = segments(&site.slot_path());
    let mut bytes = fs::read(&files[1]).unwrap();
    bytes[100] ^= 1;
    fs::write(&files[1], bytes).unwrap();
    fs::write(&files[3], [0xAA; 500]).unwrap();
    fs::remove_file(&files[5]).unwrap();

    let report = site.slot().verify().unwrap();
    let lost: u64 = report.damage.iter().map(|damage| damage.rows).sum();
    assert_eq!((report.damage.len(), report.damage[0].rows), (3, 10));

    let (stats, outcome) = site.drain();
    let error = outcome.unwrap_err();
    assert_eq!((error.kind(), error.rows()), (ErrorKind::SetAside, Some(lost)));
    assert!(error.to_string().contains(".seg"), "{error}");
    assert_eq!((stats.rows_acked, stats.rows_set_aside), (400 - lost, lost));
    let received = site.received();
    assert_eq!((received.len() as u64, received.last()), (report.tables["numbers"], Some(&399)));
    assert!(received.is_sorted());

    assert_eq!(site.slot().verify().unwrap().damage, []);
    assert_eq!(site.builder().connect().unwrap().stats().rows_queued, 0);
}

#[test]
fn losing_the_checkpoints_costs_only_duplicates() {
    let site = Site::new();
    site.receiver.up();
    let mut sender = site.builder().connect().unwrap();
    write(&mut sender, 0..3).and_then(|()| settle(&mut sender)).unwrap();
    site.receiver.down();
    write(&mut sender, 3..5).unwrap();
    abandon(sender);
    fs::write(site.slot_path().join("checkpoint.0"), "QWPSPOOL").unwrap();
    fs::remove_file(site.slot_path().join("checkpoint.1")).unwrap();

    site.drain().1.unwrap();
    assert_eq!(site.received(), [0, 1, 2, 0, 1, 2, 3, 4]);
}

#[test]
fn no_part_of_a_transaction_is_committed_when_another_part_is_lost() {
    // Each case loses one segment of the transaction, with or without a checkpoint that knows.
    for (index, has_checkpoint) in (0..3).flat_map(|index| [(index, true), (index, false)]) {
        let site = Site::new();
        let builder = site.builder().transaction(true).auto_flush_rows(10);
        let mut sender = builder.clone().connect().unwrap();
        write(&mut sender, 0..205).and_then(|()| sender.flush()).unwrap();
        abandon(sender);
        let files = segments(&site.slot_path());
        fs::remove_file(&files[[0, files.len() / 2, files.len() - 1][index]]).unwrap();
        for name in ["checkpoint.0", "checkpoint.1"].iter().filter(|_| !has_checkpoint) {
            fs::remove_file(site.slot_path().join(name)).unwrap();
        }

        let mut sender = builder.connect().unwrap();
        write(&mut sender, 1000..1025).unwrap();
        site.receiver.up();
        assert_eq!(settle(&mut sender).unwrap_err().kind(), ErrorKind::SetAside);
        assert_eq!(site.received(), Vec::from_iter(1000..1025), "{index} {has_checkpoint}");
    }
}

#[test]
fn a_slot_of_the_official_client_is_left_untouched() {
    let site = Site::new();
    let conf = format!(
        "{}sf_dir={};initial_connect_retry=async;close_flush_timeout_millis=0;",
        site.receiver.conf(),
        site.dir.path().display(),
    );
    let mut theirs = questdb::ingress::Sender::from_conf(conf).unwrap();
    let mut buffer = theirs.new_buffer();
    buffer.table("t").unwrap().column_i64("n", 1).unwrap().at_now().unwrap();
    theirs.flush(&mut buffer).unwrap();
    drop(theirs);

    let snapshot = || {
        let paths = fs::read_dir(site.slot_path()).unwrap().map(|entry| entry.unwrap().path());
        std::collections::BTreeSet::from_iter(paths.map(|it| (fs::read(&it).unwrap(), it)))
    };
    let before = snapshot();
    let error = site.builder().connect().err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Spool);
    assert!(error.to_string().contains("another QuestDB client"), "{error}");
    assert!(snapshot() == before);
}

#[test]
fn an_sf_dir_that_cannot_be_made_is_named() {
    let site = Site::new();
    let file = site.dir.path().join("a file");
    fs::write(&file, "").unwrap();
    let error = site.builder().sf_dir(&file).connect().err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Spool);
    assert!(error.to_string().contains("a file"), "{error}");
}
