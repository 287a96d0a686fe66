//! The slot, or part of it, is deleted or replaced under its owner.

use super::sim::Fault;
use super::*;
use crate::error::ErrorKind;

/// All of `sf_dir`, the slot, its segments, and its lock file.
const DELETIONS: [&str; 4] = ["/var/spool", SLOT, "/var/spool/a/0", "/var/spool/a/.lock"];
/// As the size of a frame's symbols, this empties the cache.
const UNCACHED: u64 = 1 << 30;

fn rows_of(numbers: impl IntoIterator<Item = u64>) -> u64 {
    numbers.into_iter().map(rows_in).sum()
}

/// Runs the maintenance that falls due within a second.
fn let_a_second_pass(spool: &Spool) {
    let end = Instant::now() + Duration::from_secs(1);
    let due = std::iter::successors(Some(Instant::now()), |now| spool.do_what_is_due(*now));
    assert!(due.take_while(|now| *now <= end).take(20).count() < 20);
}

fn assert_refused(spool: &Spool, says: &str) {
    let error = spool.append(&[frame(99)], 0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Spool);
    assert!(error.to_string().contains(says) && error.to_string().contains(SLOT), "{error}");
}

fn backlog(positions: Range<u64>) -> Backlog {
    let rows = rows_of(positions.clone());
    Backlog { mark: positions.start, tail: positions.end, rows, open_transaction: false }
}

#[test]
fn a_deletion_is_noticed_within_a_second_and_the_cache_is_written_back() {
    for deleted in DELETIONS {
        let (sim, spool) = filled(0..10);
        acknowledge(&spool, 0..2);
        (2..5).for_each(|position| _ = load_frame(&spool, position));
        let_a_second_pass(&spool);
        sim.delete(deleted);
        let later = Instant::now() + Duration::from_secs(2);
        assert_eq!(spool.maintain(later), Some(later), "the news must not wait for a sleep");

        let news = spool.take_faults().remove(0);
        assert!(news.to_string().contains("restored, with all queued rows"), "{news}");
        assert!(spool.take_faults().is_empty());
        assert!(Setup::new(Durability::Memory).open(&sim).is_err());
        assert_eq!(recover(&sim), Contents { numbers: (2..10).collect(), ..Contents::default() });

        assert_refused(&spool, "deleted");
        spool.append(&[frame(10)], UNCACHED).unwrap();
        assert_eq!(load_all(&spool, &backlog(2..11)).numbers, Vec::from_iter(2..11));
        spool.release(4);
        spool.close().unwrap();
        assert_eq!((spool.rows_missing(), spool.bytes()), (0, open(&sim.after_kill()).0.bytes()));
        assert_eq!(recover(&sim), Contents { numbers: (4..11).collect(), ..Contents::default() });
    }
}

#[test]
fn open_files_are_written_back_and_the_rest_is_counted_exactly() {
    let (sim, spool) = filled(0..0);
    (0..11).for_each(|number| spool.append(&[frame(number)], UNCACHED).unwrap());
    acknowledge(&spool, 0..1);
    sim.delete(SLOT);
    let_a_second_pass(&spool);

    // The reader had the first segment open, and the writer the last.
    let (numbers, lost_rows) = (vec![1, 2, 10], rows_of(3..10));
    assert_refused(&spool, &format!("lacks {lost_rows} of the queued rows"));
    assert_eq!(spool.rows_missing(), lost_rows);
    for contents in [load_all(&spool, &backlog(1..11)), recover(&sim)] {
        assert_eq!((&contents.numbers, contents.lost_rows), (&numbers, lost_rows));
    }
    spool.release(10);
    assert_eq!(spool.rows_missing(), 0);
}

#[test]
fn a_load_that_comes_before_the_check_loses_no_more() {
    let (sim, spool) = filled(0..0);
    (0..5).for_each(|number| spool.append(&[frame(number)], UNCACHED).unwrap());
    sim.delete(SLOT);
    let contents = load_all(&spool, &backlog(0..5));
    assert_eq!((contents.numbers, contents.lost_rows), (vec![3, 4], rows_of(0..3)));
}

#[test]
fn close_notices_too_and_leaves_the_truth_for_the_next_sender() {
    let (sim, spool) = filled(0..0);
    (0..6).for_each(|number| spool.append(&[frame(number)], UNCACHED).unwrap());
    (6..9).for_each(|number| spool.append(&[frame(number)], 0).unwrap());
    sim.delete("/var/spool");
    spool.close().unwrap();
    assert_eq!(spool.rows_missing(), rows_of(0..6));
    let contents = recover(&sim);
    assert_eq!((contents.numbers, contents.lost_rows), (vec![6, 7, 8], rows_of(0..6)));
}

#[test]
fn close_does_not_bring_back_a_slot_that_has_nothing_to_hold() {
    let (sim, spool) = filled(0..2);
    acknowledge(&spool, 0..2);
    sim.delete("/var/spool");
    spool.close().unwrap();
    assert_eq!((spool.rows_missing(), sim.paths("").len()), (0, 0));
}

#[test]
fn a_synced_flush_never_succeeds_outside_the_slot() {
    for (deleted, frames) in DELETIONS.into_iter().flat_map(|it| [(it, 2), (it, 3)]) {
        let sim = Sim::default();
        let (spool, _) = Setup::new(Durability::Flush).open(&sim).unwrap();
        (0..frames).for_each(|number| spool.append(&[frame(number)], UNCACHED).unwrap());
        sim.delete(deleted);
        // Where just a full segment is deleted, the flush does go to a file in the slot.
        if spool.append(&[frame(99)], 0).is_ok() {
            assert_eq!((deleted, frames, recover(&sim).numbers), (DELETIONS[2], 3, vec![99]));
            continue;
        }
        spool.append(&[frame(frames)], 0).unwrap();
        let contents = recover(&sim.after_power_loss(&mut fastrand::Rng::with_seed(frames)));
        assert_eq!(contents, Contents { numbers: (0..=frames).collect(), ..Contents::default() });
    }
}

#[test]
fn the_files_of_a_new_owner_are_never_touched() {
    let (sim, spool) = filled(0..0);
    (0..4).for_each(|number| spool.append(&[frame(number)], UNCACHED).unwrap());
    (4..9).for_each(|number| spool.append(&[frame(number)], 0).unwrap());
    sim.delete(SLOT);
    let (other, _) = open(&sim);
    let before = sim.snapshot();
    // One more frame fits the open file. The next needs a new file, and so finds the loss.
    spool.append(&[frame(9)], 0).unwrap();
    assert_refused(&spool, "in use by another sender");
    assert_eq!(sim.snapshot(), before);

    other.append(&[frame(50)], 0).unwrap();
    let before = sim.snapshot();
    assert_refused(&spool, "another sender");
    assert!(spool.keep(&letter(0)).unwrap_err().to_string().contains("another sender"));
    let contents = load_all(&spool, &backlog(0..10));
    assert_eq!((contents.numbers, contents.lost_rows), ((4..10).collect(), rows_of(0..4)));
    spool.release(7);
    let_a_second_pass(&spool);
    spool.close().unwrap();
    assert_eq!((spool.rows_missing(), sim.snapshot()), (rows_of(7..10), before));
}

#[test]
fn the_slot_is_taken_again_once_another_sender_has_left_it_drained() {
    let (sim, spool) = filled(0..2);
    sim.delete(SLOT);
    let (other, _) = open(&sim);
    (0..20).for_each(|number| other.append(&[frame(number)], 0).unwrap());
    other.close().unwrap();
    let_a_second_pass(&spool);
    (0..2).for_each(|_| assert_refused(&spool, "the rows of another sender"));

    let (other, _) = open(&sim);
    acknowledge(&other, 0..20);
    other.close().unwrap();
    spool.append(&[frame(2)], 0).unwrap();
    assert_eq!(recover(&sim), Contents { numbers: vec![0, 1, 2], ..Contents::default() });
}

#[test]
fn a_spool_without_a_slot_and_without_rows_needs_no_timer() {
    let (sim, spool) = filled(0..2);
    sim.delete(SLOT);
    let _other = open(&sim);
    let_a_second_pass(&spool);
    acknowledge(&spool, 0..2);
    assert_eq!(spool.do_what_is_due(Instant::now() + Duration::from_secs(5)), None);
}

#[test]
fn dead_letters_that_are_not_synced_yet_follow_to_the_new_slot() {
    for deleted in [SLOT, "/var/spool/a/dead-letters"] {
        let (sim, spool) = filled(0..2);
        spool.keep(&letter(0)).unwrap();
        sim.delete(deleted);
        spool.keep(&letter(1)).unwrap();
        acknowledge(&spool, 0..2);
        let_a_second_pass(&spool);
        assert_eq!(inspect::verify(&dir(&sim)).unwrap().dead_letters, 2);
    }
}

#[test]
fn a_fault_at_any_step_of_restoring_only_delays_it() {
    for step in 0..80 {
        let (sim, spool) = filled(0..0);
        spool.append(&[frame(0)], UNCACHED).unwrap();
        spool.append(&[frame(1)], 0).unwrap();
        sim.delete(SLOT);
        let at = sim.state().operations + step;
        sim.state().fault = Some(Fault::Fail(at, 1, std::io::ErrorKind::Other));
        let_a_second_pass(&spool);
        sim.state().fault = None;
        spool.close().unwrap();
        assert_eq!(
            recover(&sim),
            Contents { numbers: vec![0, 1], ..Contents::default() },
            "{step}"
        );
    }
}
