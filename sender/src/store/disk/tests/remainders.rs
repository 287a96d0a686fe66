//! What a close leaves of frames whose rows were settled ahead of the mark.

use std::collections::BTreeSet;
use std::io::ErrorKind as IoKind;

use super::sim::Fault;
use super::*;
use crate::store::Unsettled;
use crate::store::disk::remainders::NAME;

/// A number of [`frame`], and how many of its rows there are.
type Rows = Vec<(u64, u64)>;

fn all_rows(numbers: Range<u64>) -> Rows {
    numbers.map(|number| (number, rows_in(number))).collect()
}

fn number_in(frame: &Frame) -> u64 {
    let Some(&Value::I64(number)) = frame.decode_rows()[0].get("n") else { unreachable!() };
    number as u64
}

/// Loads the frames at `positions`, keeps `left(number)` rows of each, and closes. The frames must lie
/// at the positions of their numbers.
fn close_with(spool: Spool, positions: Range<u64>, left: impl Fn(u64) -> u64) {
    let mut unsettled = Unsettled::default();
    for position in positions.clone() {
        let Ok(stored) = spool.load(position) else { return };
        let Stored::Frame(frame) = stored else { continue };
        let pieces = frame.split(1..frame.rows()).unwrap().into_iter();
        let pieces = Vec::from_iter(pieces.take(left(position) as usize));
        unsettled.pieces.extend((!pieces.is_empty()).then_some((position, pieces)));
    }
    spool.release(unsettled.pieces.keys().next().map_or(positions.end, |first| *first));
    unsettled.whole.push(positions.end..u64::MAX);
    spool.note_unsettled(unsettled);
    let _ = spool.close();
}

/// What the next sender would deliver and lose, after checking that all counts agree.
fn backlog_of(sim: &Sim) -> (Rows, u64) {
    let sim = sim.after_kill();
    let report = inspect::verify(&dir(&sim)).unwrap();
    let (spool, backlog) = open(&sim);
    let (mut found, mut lost, mut position) = (Rows::new(), 0, backlog.mark);
    while position < backlog.tail {
        position += match spool.load(position).unwrap() {
            Stored::Frame(frame) => {
                found.push((number_in(&frame), frame.rows()));
                1
            }
            Stored::Lost { positions, rows, .. } => {
                lost += rows;
                positions
            }
            Stored::Settled { positions } => positions,
        };
    }
    let intact = found.iter().map(|(_, rows)| rows).sum::<u64>();
    assert_eq!((backlog.rows, report.summary.rows), (intact + lost, intact + lost));
    assert_eq!(report.tables.values().sum::<u64>(), intact);

    spool.release(backlog.tail);
    spool.close().unwrap();
    assert_eq!(sim.paths(NAME).len() + sim.paths("spare").len(), 0);
    (found, lost)
}

/// Of the frames 0 to 14, these rows are left by [`left_of`].
const LEFT: [(u64, u64); 7] = [(1, 2), (2, 2), (8, 1), (9, 1), (12, 1), (13, 2), (14, 3)];

fn left_of(number: u64) -> u64 {
    LEFT.iter().find(|it| it.0 == number).map_or(0, |it| it.1)
}

fn overtaken() -> Sim {
    let (sim, spool) = filled(0..15);
    close_with(spool, 0..12, left_of);
    sim
}

fn assert_holds_at_least(found: &Rows, wanted: &[(u64, u64)]) {
    let is_there = |&(number, rows): &_| found.iter().any(|it| it.0 == number && it.1 >= rows);
    assert!(wanted.iter().all(is_there) && found.is_sorted(), "{found:?}");
}

#[test]
fn nothing_is_written_unless_rows_have_overtaken() {
    let (sim, spool) = filled(0..15);
    close_with(spool, 0..12, |number| if number < 4 { 0 } else { 3 });
    assert_eq!((sim.paths(NAME).len(), backlog_of(&sim)), (0, (all_rows(4..15), 0)));
}

#[test]
fn remainders_last_through_closes_and_crashes_until_the_mark_has_passed() {
    for seed in 0..100 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut sim, mut left) = (Sim::default(), Rows::new());
        for _ in 0..6 {
            let (spool, Backlog { mark, tail, .. }) = open(&sim);
            let new = tail..tail + random.u64(..12);
            new.clone().for_each(|number| spool.append(&[frame(number)], 0).unwrap());
            left.extend(all_rows(new.clone()));
            let end = random.u64(mark..=new.end);
            if random.u8(..4) == 0 {
                (mark..end).for_each(|position| _ = spool.load(position).unwrap());
                settle(&spool);
            } else {
                let read = left.iter_mut().filter(|(number, _)| *number < end);
                read.for_each(|(_, rows)| *rows = random.u64(..=*rows));
                left.retain(|(_, rows)| *rows > 0);
                let rows_of = |number| left.iter().find(|it| it.0 == number).map_or(0, |it| it.1);
                close_with(spool, mark..end, rows_of);
            }
            sim = sim.after_kill();
            assert_eq!(backlog_of(&sim), (left.clone(), 0), "seed {seed}");
        }
    }
}

#[test]
fn a_fault_anywhere_in_a_close_costs_only_duplicates() {
    let faults: [fn(u64) -> Fault; 3] = [
        Fault::Stop,
        |at| Fault::Fail(at, 1, IoKind::Other),
        |at| Fault::Fail(at, u64::MAX, IoKind::StorageFull),
    ];
    for fault in faults {
        let mut outcomes = BTreeSet::new();
        for at in 0..150 {
            let (sim, setup) = (Sim::default(), Setup::new(Durability::Flush));
            let (spool, _) = setup.open(&sim).unwrap();
            (0..15).for_each(|number| spool.append(&[frame(number)], 0).unwrap());
            spool.keep(&letter(4)).unwrap();
            let start = sim.state().operations;
            sim.state().fault = Some(fault(start + at));
            close_with(spool, 0..12, left_of);
            assert!(sim.state().operations - start < 150);

            let random = &mut fastrand::Rng::with_seed(at);
            for sim in [sim.after_kill(), sim.after_power_loss(random)] {
                let (found, lost) = backlog_of(&sim);
                assert_holds_at_least(&found, &LEFT);
                let has_letter = letters::list(&dir(&sim)).unwrap().count() == 1;
                assert!(lost == 0 && (has_letter || found.contains(&(4, 2))), "at {at}");
                outcomes.insert(found == LEFT);
            }
        }
        assert_eq!(outcomes.len(), 2);
    }
}

#[test]
fn a_full_disk_keeps_its_reserve_and_its_rows() {
    let (sim, spool) = filled(0..15);
    sim.fill();
    let reserve = |sim: &Sim| dir(sim).list().unwrap().iter().find(|it| it.name == ".lock")?.len;
    let before = reserve(&sim);
    close_with(spool, 0..12, |number| left_of(number).max((number == 0).into()));
    assert_eq!((reserve(&sim), sim.paths(NAME).len(), sim.paths("spare").len()), (before, 0, 0));
    assert_eq!(backlog_of(&sim), (all_rows(0..15), 0));
}

#[test]
fn damage_to_the_file_costs_only_duplicates() {
    let sound = overtaken();
    assert_eq!(backlog_of(&sound), (LEFT.into(), 0));
    let path = &sound.paths(NAME)[0];
    for at in 16..sound.edit(path, |bytes| bytes.len()) {
        let (flipped, cut) = (sound.after_kill(), sound.after_kill());
        flipped.edit(path, |bytes| bytes[at] ^= 1);
        cut.edit(path, |bytes| bytes.truncate(at));
        let damage = inspect::verify(&dir(&flipped)).unwrap().damage;
        assert!(matches!(&damage[..], [it] if it.rows == 0 && it.reason.contains(NAME)));
        for (found, lost) in [flipped, cut].iter().map(backlog_of) {
            assert_holds_at_least(&found, &LEFT);
            assert!(lost == 0 && found != LEFT);
        }
    }
}

#[test]
fn damage_to_a_segment_loses_only_rows_that_were_left() {
    let (sound, mut losses) = (overtaken(), BTreeSet::new());
    let total = LEFT.iter().map(|(_, rows)| rows).sum::<u64>();
    for path in sound.paths(".seg") {
        let sim = sound.after_kill();
        sim.edit(&path, |bytes| bytes.fill(0));
        let (found, lost) = backlog_of(&sim);
        assert!(found.iter().all(|it| LEFT.contains(it)), "{found:?}");
        assert_eq!(found.iter().map(|(_, rows)| rows).sum::<u64>() + lost, total);
        losses.insert(lost);
    }
    assert!(losses.len() > 2, "{losses:?}");
}

#[test]
fn a_file_is_never_applied_to_other_frames_at_the_same_positions() {
    let stale = overtaken();
    let path = stale.paths(NAME).remove(0);
    let bytes = stale.edit(&path, |bytes| bytes.clone());

    let (sim, spool) = filled(0..15);
    spool.close().unwrap();
    dir(&sim).open_or_create(NAME).unwrap().write_at(0, &bytes).unwrap();
    assert_eq!(backlog_of(&sim), (all_rows(0..15), 0));

    // A power loss has kept the file, but no checkpoint and only the first frames.
    let segments = stale.paths(".seg");
    segments[2..].iter().for_each(|it| stale.delete(&it.to_string_lossy()));
    stale.edit(&segments[1], |bytes| bytes.truncate(bytes.len() / 2));
    stale.delete(&format!("{SLOT}/checkpoint"));
    let (spool, Backlog { tail, .. }) = open(&stale);
    (tail..15).for_each(|number| spool.append(&[frame(number)], 0).unwrap());
    assert!(tail < 7 && stale.paths(NAME).len() == 1);
    assert_holds_at_least(&backlog_of(&stale).0, &all_rows(tail..15));
}

#[test]
fn an_abort_stays_with_the_frames_that_it_abandons() {
    let (sim, spool) = filled(0..0);
    spool.append(&[part(0, Role::First), Frame::empty(Role::Abort), frame(2)], 0).unwrap();
    (0..3).for_each(|position| _ = spool.load(position).unwrap());
    spool.note_unsettled(Unsettled { whole: vec![0..1, 3..u64::MAX], ..Unsettled::default() });
    spool.close().unwrap();

    let (spool, _) = open(&sim);
    assert_eq!([0, 1].map(|at| load_frame(&spool, at).role), [Role::First, Role::Abort]);
    assert!(matches!(spool.load(2), Ok(Stored::Settled { positions: 1 })));
}
