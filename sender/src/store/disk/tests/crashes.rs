//! Stops or fails every operation of a sender's life, and compares what is left with a plain queue.

use std::io::ErrorKind as IoKind;

use super::sim::Fault;
use super::*;
use crate::error::ErrorKind;

#[derive(Debug, Clone, Copy)]
enum Step {
    Append(u64),
    Acknowledge(usize),
    SetAside,
    Maintain,
    Restart,
}

/// The plain queue. Frames are numbered in the order in which they are offered.
#[derive(Debug, Default)]
struct Model {
    offered: u64,
    kept: Vec<u64>,
    released: usize,
    set_aside: Vec<u64>,
}

fn script(seed: u64) -> Vec<Step> {
    let mut random = fastrand::Rng::with_seed(seed);
    let step = |_| match random.u8(..13) {
        0..4 => Step::Append(1),
        4..6 => Step::Append(random.u64(2..9)),
        6..8 => Step::Acknowledge(random.usize(1..8)),
        8 => Step::SetAside,
        9..12 => Step::Maintain,
        _ => Step::Restart,
    };
    (0..22).map(step).collect()
}

/// Plays `steps` as a sender would, going on after errors, until the disk stops.
fn play(sim: &Sim, setup: &Setup, steps: &[Step]) -> Model {
    let (mut model, mut now) = (Model::default(), Instant::now());
    let mut running: Option<(Spool, u64)> = None;
    for &step in steps {
        if sim.state().has_stopped() {
            break;
        }
        if running.is_none() {
            running = setup.open(sim).ok().map(|(spool, backlog)| (spool, backlog.mark));
        }
        let Some((spool, mark)) = &mut running else { continue };
        match step {
            Step::Append(count) => {
                let numbers = model.offered..model.offered + count;
                model.offered += count;
                if spool.append(&numbers.clone().map(frame).collect::<Vec<_>>(), 0).is_ok() {
                    model.kept.extend(numbers);
                }
            }
            Step::Acknowledge(count) => {
                (0..count).for_each(|_| model.pass(spool, mark, false));
            }
            Step::SetAside => model.pass(spool, mark, true),
            Step::Maintain => {
                now += Duration::from_secs(3);
                spool.maintain(now);
            }
            Step::Restart => _ = running.take().map(|(spool, _)| spool.close()),
        }
    }
    model
}

impl Model {
    /// Moves the mark past one frame, if it can be loaded and, where asked, set aside.
    fn pass(&mut self, spool: &Spool, mark: &mut u64, set_aside: bool) {
        let number = match spool.load(*mark) {
            Ok(Stored::Frame(frame)) => number_of(&frame),
            Ok(lost) => panic!("a fault that passes was taken for damage: {lost:?}"),
            Err(_) => return,
        };
        let next = self.kept.get(self.released).copied();
        assert!(next.is_none_or(|next| number <= next), "{number} overtook {next:?}");
        let is_new = next == Some(number);
        if set_aside || self.set_aside.contains(&number) {
            if spool.keep(&letter(number)).is_err() {
                return;
            }
            self.set_aside.push(number);
        }
        self.released += usize::from(is_new);
        *mark += 1;
        spool.release(*mark);
    }

    /// Checks that no kept frame is gone. Returns the rows of the frames whose append failed.
    fn check(&self, sim: &Sim, contents: &Contents) -> u64 {
        assert!(contents.numbers.is_sorted_by(|a, b| a < b), "{contents:?}");
        let is_kept = |number: &u64| self.kept.contains(number);
        let delivered: Vec<_> = contents.numbers.iter().copied().filter(is_kept).collect();
        assert!(delivered.ends_with(&self.kept[self.released..]), "{contents:?} {self:?}");
        self.check_letters(sim, contents);
        (0..self.offered).filter(|number| !is_kept(number)).map(rows_in).sum()
    }

    fn check_letters(&self, sim: &Sim, contents: &Contents) {
        let slot = dir(sim);
        if inspect::check_is_slot(&slot).is_err() {
            return assert!(self.set_aside.is_empty());
        }
        let letters =
            letters::list(&slot).unwrap().map(|it| number_of(&it.unwrap().contents.frame));
        let found: Vec<_> = letters.chain(contents.numbers.iter().copied()).collect();
        assert!(self.set_aside.iter().all(|it| found.contains(it)), "{found:?} {self:?}");
    }
}

/// Plays each script once for every operation that it takes, with a fault there.
fn at_every_operation(
    durability: Durability,
    seeds: Range<u64>,
    fault: impl Fn(u64) -> Fault,
    check: impl Fn(&Sim, &Model, &mut fastrand::Rng),
) {
    at_every_operation_on(Sim::default, durability, seeds, fault, check);
}

fn at_every_operation_on(
    disk: fn() -> Sim,
    durability: Durability,
    seeds: Range<u64>,
    fault: impl Fn(u64) -> Fault,
    check: impl Fn(&Sim, &Model, &mut fastrand::Rng),
) {
    let setup = Setup::new(durability);
    for seed in seeds {
        let (steps, healthy) = (script(seed), disk());
        assert!(!play(&healthy, &setup, &steps).kept.is_empty());
        let operations = healthy.state().operations;
        for at in 0..=operations {
            println!("seed {seed}, {:?}", fault(at));
            let sim = disk();
            sim.state().fault = Some(fault(at));
            let model = play(&sim, &setup, &steps);
            check(&sim, &model, &mut fastrand::Rng::with_seed(seed << 32 | at));
        }
    }
}

fn check_after_kill(sim: &Sim, model: &Model, _: &mut fastrand::Rng) {
    let (sim, contents) = (sim.after_kill(), recover(sim));
    model.check(&sim, &contents);
    assert_eq!(contents.reasons, [""; 0]);
}

fn check_after_power_loss(sim: &Sim, model: &Model, random: &mut fastrand::Rng) {
    let sim = sim.after_power_loss(random);
    let contents = recover(&sim);
    let never_flushed = model.check(&sim, &contents);
    assert!(contents.lost_rows <= never_flushed, "{contents:?} {model:?}");
}

#[test]
fn a_kill_at_any_step_loses_nothing() {
    at_every_operation(Durability::Memory, 0..4, Fault::Stop, check_after_kill);
    at_every_operation(Durability::Periodic, 4..5, Fault::Stop, check_after_kill);
}

#[test]
fn a_power_loss_at_any_step_loses_nothing_that_was_synced_at_flush() {
    at_every_operation(Durability::Flush, 5..9, Fault::Stop, check_after_power_loss);
}

#[test]
fn nor_does_one_where_directories_cannot_be_synced() {
    let ntfs = || {
        let sim = Sim::default();
        sim.state().has_journal = true;
        sim
    };
    at_every_operation_on(ntfs, Durability::Flush, 5..8, Fault::Stop, check_after_power_loss);
}

#[test]
fn a_file_that_another_program_holds_open_keeps_no_other_and_fails_no_close() {
    let (sim, spool) = filled(0..20);
    let pinned = sim.paths(".seg")[..1].to_vec();
    sim.state().pinned = [&pinned[..], &[format!("{SLOT}/spare").into()]].concat();
    acknowledge(&spool, 0..20);
    spool.close().unwrap();
    assert_eq!(sim.paths(".seg"), pinned);
    assert_eq!(recover(&sim), Contents::default());
}

#[test]
fn a_failure_of_any_operation_loses_nothing() {
    for (seed, count, kind) in [(9, 1, IoKind::StorageFull), (10, 3, IoKind::Other)] {
        let fault = |at| Fault::Fail(at, count, kind);
        at_every_operation(Durability::Memory, seed..seed + 1, fault, check_after_kill);
        at_every_operation(Durability::Flush, seed..seed + 1, fault, check_after_power_loss);
    }
}

#[test]
fn an_append_that_fails_leaves_none_of_its_frames() {
    let fault = |at| Fault::Fail(at, 1, IoKind::Other);
    at_every_operation(Durability::Flush, 11..13, fault, |sim, model, random| {
        let contents = recover(&sim.after_power_loss(random));
        assert!(contents.numbers.iter().all(|it| model.kept.contains(it)), "{contents:?}");
    });
}

#[test]
fn a_power_loss_without_syncs_leaves_a_spool_that_opens_and_adds_up() {
    at_every_operation(Durability::Memory, 13..16, Fault::Stop, |sim, model, random| {
        let contents = recover(&sim.after_power_loss(random));
        assert!(contents.numbers.is_sorted_by(|a, b| a < b), "{contents:?} {model:?}");
    });
}

#[test]
fn a_periodic_sync_comes_on_time_and_covers_all_segments() {
    let (sim, start) = (Sim::default(), Instant::now() + Duration::from_secs(1));
    let (spool, _) = Setup::new(Durability::Periodic).open(&sim).unwrap();
    let syncs = sim.state().syncs;
    (0..10).for_each(|number| spool.append(&[frame(number)], 0).unwrap());
    let mut now = start;
    while let Some(next) = spool.maintain(now).filter(|_| sim.state().syncs == syncs) {
        now = next;
    }
    assert_eq!(now - start, Duration::from_secs(5));
    let syncs = sim.state().syncs;
    spool.maintain(now + Duration::from_secs(60));
    assert_eq!(sim.state().syncs, syncs, "nothing is left to sync");
    for seed in 0..20 {
        let contents = recover(&sim.after_power_loss(&mut fastrand::Rng::with_seed(seed)));
        assert_eq!(contents.numbers, Vec::from_iter(0..10));
    }
}

#[test]
fn acked_frames_stay_acked_once_a_checkpoint_is_due() {
    let (sim, spool) = filled(0..10);
    acknowledge(&spool, 0..5);
    settle(&spool);
    assert_eq!(recover(&sim).numbers, Vec::from_iter(5..10));
    assert_eq!(open(&sim.after_kill()).0.bytes(), spool.bytes());
}

#[test]
fn a_transaction_cut_short_is_known_on_reopening() {
    let (sim, spool) = filled(0..0);
    for (role, is_open) in [(Role::First, true), (Role::Middle, true), (Role::Last, false)] {
        let mut part = frame(1);
        part.role = role;
        spool.append(&[part], 0).unwrap();
        let (reopened, backlog) = open(&sim.after_kill());
        assert_eq!(backlog.open_transaction, is_open);
        let last = (0..backlog.tail).map(|at| reopened.load(at).unwrap()).last();
        assert!(matches!(last, Some(Stored::Frame(frame)) if frame.role == role));
    }
}

#[test]
fn an_abort_comes_back_as_one_and_leaves_no_transaction_open() {
    let (sim, spool) = filled(0..0);
    spool.append(&[part(1, Role::First), Frame::empty(Role::Abort)], 0).unwrap();
    // Role 1, not deleted, and no rows.
    let bytes = sim.edit(&sim.paths(".seg")[0], |bytes| bytes.clone());
    let header = &bytes[bytes.windows(4).rposition(|it| it == b"QWPR").unwrap()..];
    assert_eq!((&header[4..8], &header[12..16]), (&[1, 0, 0, 0][..], &[0; 4][..]));

    let (reopened, backlog) = open(&sim.after_kill());
    assert_eq!((backlog.tail, backlog.rows, backlog.open_transaction), (2, 2, false));
    let roles = [0, 1].map(|position| load_frame(&reopened, position).role);
    assert_eq!(roles, [Role::First, Role::Abort]);
}

#[test]
fn loading_may_start_again_from_any_frame_that_is_not_released() {
    let (sim, spool) = filled(0..9);
    for spool in [spool, open(&sim.after_kill()).0] {
        for position in (0..7).chain([2, 3, 7, 0, 6]) {
            assert_eq!(number_of(&load_frame(&spool, position)), position);
        }
        spool.release(8);
        assert!(spool.load(7).is_err());
        acknowledge(&spool, 8..9);
        assert_eq!(spool.bytes(), 0);
    }
}

#[test]
fn a_closed_spool_has_freed_its_slot_and_touches_no_file() {
    let (sim, spool) = filled(0..9);
    acknowledge(&spool, 0..2);
    load_frame(&spool, 2);
    spool.keep(&letter(2)).unwrap();
    let bytes = spool.bytes();
    std::thread::scope(|scope| scope.spawn(|| spool.close()).join().unwrap()).unwrap();
    let (_next, backlog) = open(&sim);
    assert_eq!((backlog.mark, backlog.tail), (2, 9));

    let operations = sim.state().operations;
    spool.release(3);
    assert_eq!(spool.keep(&letter(3)).unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(spool.load(3).unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(spool.append(&[frame(9)], 0).unwrap_err().kind(), ErrorKind::Closed);
    assert_eq!(spool.maintain(Instant::now() + Duration::from_secs(60)), None);
    assert!(spool.take_faults().is_empty());
    spool.close().unwrap();
    assert_eq!((spool.bytes(), spool.rows_missing()), (bytes, 0));
    drop(spool);
    assert_eq!(sim.state().operations, operations);
    assert!(inspect::summary(&dir(&sim)).unwrap().in_use);
}

#[test]
fn a_slot_has_one_owner_until_it_closes() {
    let (sim, spool) = filled(0..1);
    let error = Setup::new(Durability::Memory).open(&sim).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Spool);
    assert!(error.to_string().contains("in use by another sender"), "{error}");
    assert!(inspect::summary(&dir(&sim)).unwrap().in_use);
    spool.close().unwrap();
    assert!(!inspect::summary(&dir(&sim)).unwrap().in_use);
    assert_eq!(open(&sim).1.rows, 1);
}
