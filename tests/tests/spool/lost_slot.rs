//! The slot is deleted, moved or replaced under a running sender.
#![cfg(unix)]

use std::fs;
use std::sync::mpsc;

use qwp_sender::{Durability, EventKind};

use super::*;

/// What another program may do to a slot.
const LOSSES: [fn(&Path); 5] = [
    |slot| remove_at_once(slot.parent().unwrap()),
    remove_at_once,
    |slot| fs::rename(slot, slot.with_extension("moved")).unwrap(),
    |slot| fs::remove_file(slot.join(".lock")).unwrap(),
    |slot| {
        let copy = slot.with_extension("copy");
        fs::create_dir(&copy).unwrap();
        for name in fs::read_dir(slot).unwrap().map(|entry| entry.unwrap().file_name()) {
            fs::copy(slot.join(&name), copy.join(&name)).unwrap();
        }
        remove_at_once(slot);
        // This fails if the sender has been quicker to put a slot there.
        let _ = fs::rename(copy, slot);
    },
];

/// Deletes a directory so that the sender cannot restore it halfway through.
fn remove_at_once(dir: &Path) {
    let bin = TempDir::new().unwrap();
    fs::rename(dir, bin.path().join("deleted")).unwrap();
}

/// A sender, and the texts of its `SpoolFault` events.
fn watched(builder: Builder) -> (Sender, mpsc::Receiver<String>) {
    let (post, faults) = mpsc::channel();
    let builder = builder.on_event(move |event| {
        if event.kind() == EventKind::SpoolFault {
            let _ = post.send(event.to_string());
        }
    });
    (builder.auto_flush_rows(10).connect().unwrap(), faults)
}

#[test]
fn during_an_outage_the_slot_is_restored_with_its_rows() {
    for lose in LOSSES {
        let site = Site::new();
        let (mut sender, faults) = watched(site.builder());
        write(&mut sender, 0..200).and_then(|()| sender.flush()).unwrap();
        lose(&site.slot_path());
        let fault = faults.recv_timeout(PATIENCE).unwrap();
        assert!(fault.contains("restored, with all queued rows"), "{fault}");
        assert_eq!(site.builder().connect().err().unwrap().kind(), ErrorKind::Spool);

        write(&mut sender, 200..205).unwrap();
        let error = sender.flush().unwrap_err();
        assert_eq!((error.kind(), sender.pending().rows), (ErrorKind::Spool, 5));
        sender.flush().unwrap();
        abandon(sender);
        site.drain().1.unwrap();
        assert_eq!(site.received(), Vec::from_iter(0..205));
    }
}

#[test]
fn a_synced_flush_of_a_healthy_sender_fails_once_and_loses_nothing() {
    for lose in LOSSES {
        let site = Site::new();
        site.receiver.up();
        let mut sender = site.builder().sf_durability(Durability::Flush).connect().unwrap();
        write(&mut sender, 0..5).and_then(|()| settle(&mut sender)).unwrap();
        eventually(|| site.slot().summary().unwrap().rows == 0);
        lose(&site.slot_path());
        write(&mut sender, 5..10).unwrap();
        assert_eq!(sender.flush().unwrap_err().kind(), ErrorKind::Spool);
        settle(&mut sender).unwrap();
        assert!(site.slot().summary().unwrap().in_use);
        sender.close().unwrap();
        assert_eq!(site.received(), Vec::from_iter(0..10));
    }
}

#[test]
fn a_slot_without_its_lock_file_still_has_one_owner() {
    let site = Site::new();
    let _idle = site.builder().connect().unwrap();
    fs::remove_file(site.slot_path().join(".lock")).unwrap();
    let error = site.builder().connect().err().unwrap();
    assert!(error.to_string().contains("in use by another sender"), "{error}");
}

#[test]
fn a_sender_whose_slot_has_a_new_owner_delivers_what_it_has_and_takes_no_more() {
    let site = Site::new();
    let (mut first, faults) = watched(site.builder().sf_max_segment_bytes(1 << 20));
    write(&mut first, 0..5).and_then(|()| first.flush()).unwrap();
    // The new owner holds its slot before that is moved into place.
    let second = site.builder().sender_id("second").connect().unwrap();
    loop {
        remove_at_once(&site.slot_path());
        if fs::rename(site.dir.path().join("second"), site.slot_path()).is_ok() {
            break;
        }
    }
    let mut faults = std::iter::repeat_with(|| faults.recv_timeout(PATIENCE).unwrap());
    faults.find(|fault| fault.contains("in use by another sender"));

    site.receiver.up();
    site.receiver.wait_for_rows(5);
    write(&mut first, 5..10).unwrap();
    (0..3).for_each(|_| assert_eq!(first.flush().unwrap_err().kind(), ErrorKind::Spool));
    assert_eq!((site.received(), segments(&site.slot_path()).len()), (Vec::from_iter(0..5), 0));
    drop(second);
    settle(&mut first).unwrap();
    assert_eq!(site.received(), Vec::from_iter(0..10));
}

#[test]
fn rows_that_went_with_the_slot_are_counted_and_hold_up_no_others() {
    let site = Site::new();
    site.leave("default", 0..200);
    let (mut sender, faults) = watched(site.builder());
    write(&mut sender, 200..230).and_then(|()| sender.flush()).unwrap();
    remove_at_once(site.dir.path());
    let fault = faults.recv_timeout(PATIENCE).unwrap();
    assert!(fault.contains("lacks 200 of the queued rows"), "{fault}");

    site.receiver.up();
    eventually(|| sender.stats().rows_queued == 0);
    let error = sender.close().unwrap_err();
    assert_eq!((error.kind(), error.rows()), (ErrorKind::SetAside, Some(200)));
    assert_eq!(site.received(), Vec::from_iter(200..230));
    assert_eq!(site.slot().verify().unwrap().damage, []);
}

#[test]
fn a_busy_sender_loses_nothing_however_often_its_slot_is_deleted() {
    for durability in [Durability::Memory, Durability::Flush] {
        let site = Site::new();
        site.receiver.up();
        let builder = site.builder().sf_durability(durability).auto_flush_rows(None);
        let mut sender = builder.connect().unwrap();
        let (mut written, mut failures) = (0, 0);
        while failures < 30 {
            std::thread::scope(|scope| {
                // This fails where the sender restores the slot before all of it is gone.
                scope.spawn(|| fs::remove_dir_all(site.dir.path()));
                for _ in 0..10 {
                    write(&mut sender, written..written + 10).unwrap();
                    written += 10;
                    if let Err(error) = sender.flush() {
                        assert_eq!(error.kind(), ErrorKind::Spool, "{error}");
                        failures += 1;
                    }
                }
            });
        }
        eventually(|| settle(&mut sender).is_ok());
        sender.close().unwrap();
        assert_eq!(site.received(), Vec::from_iter(0..written));
    }
}

#[test]
fn close_says_which_rows_stay_and_which_are_lost() {
    let site = Site::new();
    site.leave("default", 0..200);
    let mut sender = site.builder().connect().unwrap();
    write(&mut sender, 200..230).and_then(|()| sender.flush()).unwrap();
    remove_at_once(site.dir.path());
    let error = sender.close().unwrap_err();
    assert_eq!((error.kind(), error.rows()), (ErrorKind::Spool, Some(230)));
    let says = ["200 are lost", "the spool keeps 30 for the next sender"];
    assert!(says.iter().all(|it| error.to_string().contains(it)), "{error}");

    assert_eq!(site.drain().1.unwrap_err().rows(), Some(200));
    assert_eq!(site.received(), Vec::from_iter(200..230));
}
