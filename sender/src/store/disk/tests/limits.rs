//! Full disks, large backlogs, and what the spool asks of the system.

use super::*;
use crate::error::ErrorKind;

fn operations_of(sim: &Sim, work: impl FnOnce()) -> u64 {
    let before = sim.state().operations;
    work();
    sim.state().operations - before
}

#[test]
fn a_full_disk_is_a_typed_error_and_acks_make_room() {
    // With the larger size, all that is acked lies in the segment that is being written.
    for segment_bytes in [300, 1 << 20] {
        let (sim, mut setup) = (Sim::default(), Setup::new(Durability::Memory));
        setup.queue.segment_bytes = segment_bytes;
        // Two thirds of so small a disk go to the reserve.
        sim.state().capacity = Some(3 * 1500);
        let (spool, _) = setup.open(&sim).unwrap();
        let mut next = 0;
        for _ in 0..3 {
            let first = next;
            let error = loop {
                match spool.append(&[frame(next)], 0) {
                    Ok(()) => next += 1,
                    Err(error) => break error,
                }
            };
            assert_eq!(error.kind(), ErrorKind::DiskFull);
            assert!(next - first >= 10);
            let (reopened, backlog) = setup.open(&sim.after_kill()).unwrap();
            assert_eq!(load_all(&reopened, &backlog).numbers, Vec::from_iter(first..next));
            acknowledge(&spool, first..next);
        }
    }
}

#[test]
fn a_disk_with_no_room_for_a_checkpoint_still_drains() {
    let (sim, spool) = filled(0..9);
    spool.close().unwrap();
    crate::store::disk::checkpoint::Checkpoint::remove(&dir(&sim)).unwrap();
    sim.state().capacity = Some(0);
    let (spool, _) = open(&sim);
    acknowledge(&spool, 0..9);
    spool.maintain(Instant::now() + Duration::from_secs(2));
    assert_eq!(sim.state().used(), 0);
}

#[test]
fn a_large_backlog_opens_unread_and_drains_with_few_files_open() {
    let (sim, spool) = filled(0..900);
    spool.close().unwrap();
    let sim = sim.after_kill();
    let (spool, backlog) = open(&sim);
    let (read, size) = (sim.state().bytes_read, spool.bytes() as usize);
    assert!(read < size / 10, "read {read} of {size} bytes");
    assert_eq!(backlog.rows, (0..900).map(rows_in).sum::<u64>());
    for position in 0..900 {
        acknowledge(&spool, position..position + 1);
        spool.maintain(Instant::now());
    }
    assert_eq!(sim.paths(".seg").len(), 0);
    assert!(sim.state().most_open <= 3);
}

#[test]
fn a_healthy_sender_makes_one_write_a_frame_and_none_an_ack() {
    let (sim, mut setup) = (Sim::default(), Setup::new(Durability::Memory));
    setup.queue.segment_bytes = 1 << 20;
    let now = Instant::now();
    let (spool, _) = setup.open(&sim).unwrap();
    spool.append(&[frame(0)], 0).unwrap();
    let round = |position| {
        spool.append(&[frame(position + 1)], 0).unwrap();
        acknowledge(&spool, position..position + 1);
        spool.maintain(now);
    };
    assert_eq!(operations_of(&sim, || (0..100).for_each(round)), 100);

    acknowledge(&spool, 100..101);
    settle(&spool);
    let later = now + Duration::from_secs(60);
    assert_eq!(operations_of(&sim, || assert_eq!(spool.maintain(later), None)), 0);
}

#[test]
fn frames_beyond_the_cache_come_back_from_the_disk() {
    let (sim, spool) = filled(0..0);
    (0..8).for_each(|number| spool.append(&[frame(number)], 5 << 20).unwrap());
    assert!(operations_of(&sim, || acknowledge(&spool, 0..5)) > 0);
    assert_eq!(operations_of(&sim, || acknowledge(&spool, 5..8)), 0);
    assert_eq!(spool.bytes(), 0);
}

#[test]
fn closing_writes_the_same_however_long_the_backlog() {
    let cost = |frames| {
        let (sim, spool) = filled(0..frames);
        let used = sim.state().used();
        (operations_of(&sim, || spool.close().unwrap()), sim.state().used() - used)
    };
    assert_eq!((cost(1), cost(300)), ((10, 0), (10, 0)));
}

#[test]
fn a_frame_takes_along_no_large_dictionary_but_a_small_one_whole() {
    for (unused, is_taken) in [("unused".into(), true), ("unused".repeat(1000), false)] {
        let (epoch, rows) = (Epoch::default(), 100);
        let (sim, spool) = filled(0..0);
        epoch.define(&unused);
        // The same epoch grows between frames, and then another takes its place.
        let other = Epoch::default();
        ["x", "y"].into_iter().for_each(|symbol| _ = other.define(symbol));
        let frames = [(&epoch, "a"), (&epoch, "b"), (&other, "c")].map(|(epoch, symbol)| {
            let (id, _) = epoch.define(symbol);
            let columns = vec![column("s", ColumnType::Symbol, rows, vec![id as u8; rows])];
            let mut builder = FrameBuilder::default();
            builder.push(&Block { table: "t", rows, columns });
            builder.finish(epoch, id + 1)
        });
        spool.append(&frames, 0).unwrap();
        let bytes = sim.edit(&sim.paths(".seg")[0], |bytes| bytes.clone());
        assert_eq!(bytes.windows(6).any(|it| it == b"unused"), is_taken);

        let (reopened, _) = open(&sim.after_kill());
        for (position, written) in (0..).zip(&frames) {
            let Ok(Stored::Frame(read)) = reopened.load(position) else { panic!("it is lost") };
            assert_eq!(read.decode_rows(), written.decode_rows());
        }
    }
}
