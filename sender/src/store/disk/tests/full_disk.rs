//! A full disk still drains.

use super::*;
use crate::error::ErrorKind;

const RESERVE: usize = (1 << 20) + 3 * SEGMENT;
const SEGMENT: usize = 64 << 10;
const ROWS: usize = 2000;

fn setup() -> Setup {
    let mut setup = Setup::new(Durability::Memory);
    (setup.queue.segment_bytes, setup.spool.max_dead_letter_bytes) = (SEGMENT, 1 << 30);
    setup
}

/// A frame of 16 kB for each of `size`.
fn large(size: usize, role: Role) -> Frame {
    let (mut builder, rows) = (FrameBuilder::default(), size * ROWS);
    let columns = vec![column("n", ColumnType::Long, rows, vec![7; 8 * rows])];
    builder.push(&Block { table: "t", rows, columns });
    let mut frame = builder.finish(&Epoch::default(), 0);
    frame.role = role;
    frame
}

/// Appends until the disk is full, and says how many frames that took.
fn fill(spool: &Spool, role: Role) -> u64 {
    let appends = std::iter::repeat_with(|| spool.append(&[large(1, role)], 0));
    let (count, error) = (0..).zip(appends).find_map(|(at, it)| Some((at, it.err()?))).unwrap();
    assert_eq!(error.kind(), ErrorKind::DiskFull, "{error}");
    count
}

/// A disk that an open transaction has filled, and the number of its frames.
fn full_of_one_transaction(capacity: usize) -> (Sim, Spool, u64) {
    let sim = Sim::default();
    sim.state().capacity = Some(capacity);
    let (spool, _) = setup().open(&sim).unwrap();
    spool.append(&[large(1, Role::First)], 0).unwrap();
    let frames = 1 + fill(&spool, Role::Middle);
    sim.fill();
    (sim, spool, frames)
}

fn set_aside(spool: &Spool, position: u64) {
    let frame = load_frame(spool, position);
    if frame.rows() > 0 {
        spool.keep(&DeadLetter::new(frame, "no".into(), true)).unwrap();
    }
    spool.release(position + 1);
}

fn letter_rows(sim: &Sim) -> u64 {
    inspect::verify(&dir(sim)).unwrap().dead_letter_rows
}

#[test]
fn a_transaction_that_fills_the_disk_is_committed_and_then_set_aside_whole() {
    for capacity in [300_000, RESERVE + 50_000, 4 * RESERVE] {
        let (sim, spool, frames) = full_of_one_transaction(capacity);
        assert!(frames as usize * 8 * ROWS > capacity / 4, "{frames} frames in {capacity} bytes");
        spool.append(&[large(1, Role::Middle), large(1, Role::Last)], 0).unwrap();
        sim.fill();
        (0..frames + 2).for_each(|position| set_aside(&spool, position));
        spool.close().unwrap();
        assert_eq!(letter_rows(&sim), (frames + 2) * ROWS as u64);
    }
}

#[test]
fn a_commit_leaves_most_of_the_reserve_and_an_abort_still_fits() {
    let (sim, spool, _) = full_of_one_transaction(4 * RESERVE);
    let error = spool.append(&[large(40, Role::Last)], 0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::DiskFull);
    sim.fill();
    spool.append(&[Frame::empty(Role::Abort)], 0).unwrap();
}

#[test]
fn after_a_restart_on_the_full_disk_a_transaction_is_cut_off_and_set_aside() {
    for is_closed in [false, true] {
        let (sim, spool, frames) = full_of_one_transaction(4 * RESERVE);
        if is_closed {
            spool.close().unwrap();
        }
        let sim = sim.after_kill();
        sim.fill();
        let (spool, backlog) = setup().open(&sim).unwrap();
        assert!(backlog.open_transaction);
        spool.append(&[Frame::default()], 0).unwrap();
        (0..=frames).for_each(|position| set_aside(&spool, position));
        spool.close().unwrap();
        assert_eq!(letter_rows(&sim), frames * ROWS as u64);
        assert_eq!(inspect::summary(&dir(&sim)).unwrap().segments, 0);
    }
}

#[test]
fn a_producer_that_takes_all_it_can_leaves_room_for_dead_letters() {
    let sim = Sim::default();
    sim.state().capacity = Some(4 * RESERVE);
    let (spool, _) = setup().open(&sim).unwrap();
    // The letters come to twice the reserve, so it must be refilled ahead of the producer.
    let refused = 2 * RESERVE as u64 / (8 * ROWS as u64);
    for position in 0..2 * refused {
        fill(&spool, Role::Loose);
        match position % 2 {
            0 => set_aside(&spool, position),
            _ => acknowledge(&spool, position..position + 1),
        }
    }
    spool.close().unwrap();
    assert_eq!(letter_rows(&sim), refused * ROWS as u64);
}

#[test]
fn freed_space_goes_back_to_the_reserve_before_another_program_takes_it() {
    let (sim, mut now) = (Sim::default(), Instant::now());
    sim.state().capacity = Some(6 * RESERVE);
    let (spool, _) = setup().open(&sim).unwrap();
    let frames = fill(&spool, Role::Loose);
    for position in 0..frames {
        sim.fill();
        match position % 4 {
            0 => set_aside(&spool, position),
            _ => acknowledge(&spool, position..position + 1),
        }
        now += Duration::from_secs(1);
        spool.maintain(now);
    }
    spool.close().unwrap();
    assert!(letter_rows(&sim) as usize * 8 > RESERVE);
}

#[test]
fn a_checkpoint_that_needs_space_gets_it() {
    let (sim, spool) = filled(0..3);
    sim.delete("/var/spool/a/checkpoint");
    sim.fill();
    acknowledge(&spool, 0..1);
    spool.maintain(Instant::now() + Duration::from_secs(1));
    assert_eq!(open(&sim.after_kill()).1.mark, 1);
}

#[test]
fn a_slot_that_closes_drained_gives_its_reserve_back() {
    let sim = Sim::default();
    let (spool, _) = setup().open(&sim).unwrap();
    assert_eq!(sim.state().used(), RESERVE + 120);
    spool.close().unwrap();
    assert_eq!(sim.state().used(), 120);
}
