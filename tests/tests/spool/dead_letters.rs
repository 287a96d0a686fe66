//! Rows that the server refuses stay on disk.

use std::sync::{Arc, Barrier, mpsc};

use qwp_sender::spool::Resender;

use super::*;

fn letters(site: &Site) -> Vec<qwp_sender::spool::Letter> {
    site.slot().dead_letters().unwrap().map(Result::unwrap).collect()
}

#[test]
fn a_refused_row_is_kept_with_its_reason_and_can_be_sent_again() {
    let site = Site::new();
    site.leave("default", 0..50);
    refuse(&site.receiver, 17);
    assert_eq!(site.drain().1.unwrap_err().rows(), Some(1));
    assert_eq!(site.received(), Vec::from_iter((0..17).chain(18..50)));

    let [letter] = &letters(&site)[..] else { panic!("{:?}", letters(&site)) };
    assert!(letter.contents.reason().contains("never 17") && letter.contents.was_tried());
    assert_eq!(Vec::from_iter(letter.contents.rows().iter().map(number_of)), [17]);

    // It takes the application's own settings, and leaves the slot to the application.
    let _owner = site.builder().connect().unwrap();
    let mut resender = Resender::new(&site.builder()).unwrap();
    assert_eq!(resender.send(&letter.contents, PATIENCE).unwrap_err().kind(), ErrorKind::Refused);
    site.receiver.heal();
    resender.send(&letter.contents, PATIENCE).unwrap();
    assert_eq!(site.received()[49..], [17]);
    assert_eq!(site.slot().delete_dead_letters([letter.id]).unwrap(), 1);
    assert_eq!(letters(&site).len(), 0);
}

#[test]
fn at_the_cap_delivery_halts_and_drops_nothing() {
    let site = Site::new();
    site.leave("default", 0..30);
    [5, 25].into_iter().for_each(|number| refuse(&site.receiver, number));
    site.receiver.up();
    let mut sender = site.builder().sf_max_dead_letter_bytes(300).connect().unwrap();
    let halt = std::iter::repeat_with(|| settle(&mut sender).unwrap_err())
        .find(|error| error.kind() != ErrorKind::SetAside)
        .unwrap();
    assert!(halt.to_string().contains("cap of 300"), "{halt}");
    let stats = sender.stats();
    assert_eq!((stats.rows_set_aside, stats.rows_acked + stats.rows_queued), (1, 29));

    assert_eq!(site.slot().clear_dead_letters().unwrap(), 1);
    sender.resume();
    assert_eq!(settle(&mut sender).unwrap_err().kind(), ErrorKind::SetAside);
    assert_eq!(site.received().len(), 28);
    assert_eq!(number_of(&letters(&site)[0].contents.rows()[0]), 25);
}

#[test]
fn close_frees_the_slot_while_a_handler_is_still_running() {
    let site = Site::new();
    site.leave("default", 0..10);
    refuse(&site.receiver, 0);
    site.receiver.up();
    let (post, entered) = mpsc::channel();
    let gate = Arc::new(Barrier::new(2));
    let its_gate = gate.clone();
    let handler = move |_| {
        post.send(()).unwrap();
        its_gate.wait();
    };
    let sender = site.builder().on_dead_letter(handler).connect().unwrap();
    entered.recv_timeout(PATIENCE).unwrap();
    sender.close().unwrap_err();
    assert!(!site.slot().summary().unwrap().in_use);

    let report = site.slot().verify().unwrap();
    gate.wait();
    // The I/O thread drops the handler as it ends.
    assert_eq!(entered.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
    assert_eq!((site.slot().verify().unwrap(), report.dead_letter_rows), (report.clone(), 1));
}

/// On a full disk, that is where the room for the next letter comes from.
#[test]
fn a_transaction_that_is_set_aside_is_released_letter_by_letter() {
    let site = Site::new();
    let builder = site.builder().transaction(true).auto_flush_rows(10);
    let mut sender = builder.connect().unwrap();
    write(&mut sender, 0..95).and_then(|()| sender.flush()).unwrap();
    abandon(sender);
    refuse(&site.receiver, 94);

    // The handler meets this thread twice for each letter, and in between nothing moves.
    let (post, inbox) = mpsc::sync_channel(0);
    let handler = move |_| (0..2).for_each(|_| _ = post.send(()));
    let sender = site.builder().on_dead_letter(handler).connect().unwrap();
    site.receiver.up();
    let queued = [(); 10].map(|()| {
        inbox.recv_timeout(PATIENCE).unwrap();
        let bytes = sender.stats().bytes_queued;
        inbox.recv_timeout(PATIENCE).unwrap();
        bytes
    });
    assert!(queued.is_sorted_by(|earlier, later| earlier > later), "{queued:?}");
}
