//! One sender leaves rows, and the next delivers them.

use qwp_sender::Durability;

use super::*;

#[test]
fn the_next_sender_counts_the_backlog_exactly_and_delivers_it_first() {
    let site = Site::new();
    site.leave("default", 0..255);
    site.leave("default", 255..500);

    let mut sender = site.builder().connect().unwrap();
    let (stats, summary) = (sender.stats(), site.slot().summary().unwrap());
    assert_eq!((stats.rows_queued, stats.bytes_queued), (500, summary.bytes));
    assert_eq!((summary.rows, summary.in_use), (500, true));

    write(&mut sender, 500..510).unwrap();
    site.receiver.up();
    settle(&mut sender).unwrap();
    assert_eq!((sender.stats().rows_queued, sender.stats().bytes_queued), (0, 0));
    sender.close().unwrap();
    assert_eq!(site.received(), Vec::from_iter(0..510));
    assert_eq!((site.receiver.connections(), site.receiver.violations()), (1, vec![]));
    assert_eq!(segments(&site.slot_path()).len(), 0);
}

#[test]
fn acked_rows_are_not_sent_again_under_any_durability() {
    for durability in [Durability::Memory, Durability::Periodic, Durability::Flush] {
        let site = Site::new();
        site.receiver.up();
        let mut sender = site.builder().sf_durability(durability).connect().unwrap();
        write(&mut sender, 0..5).unwrap();
        settle(&mut sender).unwrap();
        site.receiver.down();
        write(&mut sender, 5..9).unwrap();
        abandon(sender);

        let (stats, outcome) = site.drain();
        outcome.unwrap();
        assert_eq!((stats.rows_acked, site.received()), (4, Vec::from_iter(0..9)));
    }
}

#[test]
fn an_idle_sender_saves_its_mark() {
    let site = Site::new();
    let mut sender = site.builder().connect().unwrap();
    write(&mut sender, 0..5).unwrap();
    sender.flush().unwrap();
    assert_eq!(site.slot().summary().unwrap().rows, 5);
    site.receiver.up();
    eventually(|| site.slot().summary().unwrap().rows == 0);
}

#[test]
fn a_second_sender_on_a_slot_is_refused() {
    let site = Site::new();
    let first = site.builder().connect().unwrap();
    let error = site.builder().connect().err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Spool);
    assert!(error.to_string().contains("sender_id"), "{error}");
    site.builder().sender_id("other").connect().unwrap();
    drop(first);
    site.builder().connect().unwrap();
}

#[test]
fn a_failed_connect_frees_the_slot_and_keeps_its_rows() {
    let site = Site::new();
    site.leave("default", 0..30);
    let error = site.builder().initial_connect_retry(InitialConnect::Once).connect().err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Connection);
    assert_eq!(site.drain().0.rows_acked, 30);
}

#[test]
fn looking_inside_never_disturbs_a_busy_owner_or_sees_damage() {
    let site = Site::new();
    site.receiver.up();
    let mut sender = site.builder().auto_flush_rows(5).connect().unwrap();
    std::thread::scope(|scope| {
        let producer = scope.spawn(|| write(&mut sender, 0..20_000).and(settle(&mut sender)));
        while !producer.is_finished() {
            assert_eq!(site.slot().verify().unwrap().damage, []);
        }
        producer.join().unwrap().unwrap();
    });
    assert_eq!(site.received(), Vec::from_iter(0..20_000));
}

#[cfg(unix)]
#[test]
fn files_are_private_to_the_user() {
    use std::os::unix::fs::PermissionsExt;

    fn count_private(path: &Path) -> usize {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        let entries = std::fs::read_dir(path).into_iter().flatten();
        1 + entries.map(|entry| count_private(&entry.unwrap().path())).sum::<usize>()
    }

    let site = Site::new();
    site.leave("default", 0..1);
    refuse(&site.receiver, 0);
    site.drain().1.unwrap_err();
    site.receiver.down();
    site.leave("default", 1..2);
    // The slot, its lock, two checkpoints, a segment, and a dead letter with its directory.
    assert_eq!(count_private(&site.slot_path()), 7);
}
