//! Keeping, listing and deleting dead letters.

use qwp_protocol::Status;

use super::*;

fn listed(sim: &Sim) -> Vec<(u64, u64)> {
    let slot = dir(sim);
    let letters = letters::list(&slot).unwrap().map(Result::unwrap);
    letters.map(|it| (it.id, number_of(&it.contents.frame))).collect()
}

fn keep_all(spool: &Spool, numbers: Range<u64>) {
    numbers.for_each(|number| spool.keep(&letter(number)).unwrap());
    settle(spool);
}

#[test]
fn a_letter_comes_back_with_its_rows_and_reason() {
    let (sim, spool) = filled(0..0);
    keep_all(&spool, 4..6);
    let slot = dir(&sim);
    let letters = letters::list(&slot).unwrap().map(|it| it.unwrap().contents);
    let found: Vec<_> = letters.map(|it| (number_of(&it.frame), it.reason, it.tried)).collect();
    assert_eq!(found, [(4, "no 4".into(), true), (5, "no 5".into(), false)]);
}

#[test]
fn a_letter_keeps_its_status_and_table() {
    let (sim, spool) = filled(0..0);
    let details = [(None, None), (Some(Status(0)), Some("é".into())), (Some(Status(255)), None)];
    for (status, table) in details.clone() {
        spool.keep(&DeadLetter { status, table, ..letter(0) }).unwrap();
    }
    let slot = dir(&sim);
    let letters = letters::list(&slot).unwrap().map(|it| it.unwrap().contents);
    assert_eq!(Vec::from_iter(letters.map(|it| (it.status, it.table))), details);
}

#[test]
fn letters_are_synced_before_the_mark_passes_them_even_without_durability() {
    let (sim, spool) = filled(0..8);
    (0..8).for_each(|number| spool.keep(&letter(number)).unwrap());
    acknowledge(&spool, 0..8);
    settle(&spool);
    assert_eq!(sim.state().syncs, 3, "one batch: its file and two directories");
    dir(&sim).sync_ancestors().unwrap();
    for seed in 0..10 {
        assert_eq!(listed(&sim.after_power_loss(&mut fastrand::Rng::with_seed(seed))).len(), 8);
    }
}

#[test]
fn at_the_cap_a_letter_is_refused_until_others_are_deleted() {
    let (sim, mut setup) = (Sim::default(), Setup::new(Durability::Memory));
    setup.spool.max_dead_letter_bytes = 300;
    let (spool, _) = setup.open(&sim).unwrap();
    keep_all(&spool, 0..2);
    spool.close().unwrap();

    let (spool, _) = setup.open(&sim).unwrap();
    let error = spool.keep(&letter(2)).unwrap_err();
    assert!(error.to_string().contains("cap of 300"), "{error}");
    assert_eq!(listed(&sim), [(1, 0), (2, 1)]);
    assert_eq!(letters::clear(&dir(&sim)).unwrap(), 2);
    keep_all(&spool, 2..3);
    assert_eq!(listed(&sim), [(3, 2)]);
}

#[test]
fn deleting_takes_just_the_named_letters_and_then_their_file() {
    let (sim, spool) = filled(0..0);
    keep_all(&spool, 0..3);
    keep_all(&spool, 3..5);
    assert_eq!(letters::delete(&dir(&sim), &[2, 4, 77].into()).unwrap(), 2);
    assert_eq!(listed(&sim), [(1, 0), (3, 2), (5, 4)]);
    assert_eq!(letters::delete(&dir(&sim), &[4, 5].into()).unwrap(), 1);
    assert_eq!(sim.paths(".seg").len(), 1);
    assert_eq!(inspect::verify(&dir(&sim)).unwrap().damage, []);
}

#[test]
fn ids_stay_distinct_across_a_crash() {
    let (sim, spool) = filled(0..0);
    (0..3).for_each(|number| spool.keep(&letter(number)).unwrap());
    let sim = sim.after_kill();
    keep_all(&open(&sim).0, 3..5);
    let ids: Vec<_> = listed(&sim).into_iter().map(|(id, _)| id).collect();
    assert!(ids.len() == 5 && ids.is_sorted_by(|a, b| a < b), "{ids:?}");
}

#[test]
fn a_damaged_letter_is_reported_and_hides_no_other() {
    let (original, spool) = filled(0..0);
    keep_all(&spool, 0..3);
    let path = original.paths(".seg").remove(0);
    for at in 16..original.edit(&path, |bytes| bytes.len()) {
        let sim = original.after_kill();
        sim.edit(&path, |bytes| bytes[at] ^= 1);
        let report = inspect::verify(&dir(&sim)).unwrap();
        assert_eq!((report.dead_letters, report.damage.len()), (2, 1));

        letters::delete(&dir(&sim), &listed(&sim).into_iter().map(|(id, _)| id).collect()).unwrap();
        assert_eq!(inspect::verify(&dir(&sim)).unwrap().damage, report.damage);
        letters::clear(&dir(&sim)).unwrap();
        assert_eq!(sim.paths(".seg").len(), 0);
    }
}

#[test]
fn a_crash_or_a_fault_leaves_a_replaced_letter_old_or_new() {
    let (original, spool) = filled(0..0);
    keep_all(&spool, 0..4);
    letters::delete(&dir(&original), &[1].into()).unwrap();
    dir(&original).sync_ancestors().unwrap();
    let (old, new) = ([(2, 1), (3, 2), (4, 3)], [(2, 1), (3, 7), (4, 3)]);
    let replace = |sim: &Sim| letters::replace(&dir(sim), &[(1, letter(6)), (3, letter(7))].into());
    for step in 0..30 {
        for fault in [sim::Fault::Stop(step), sim::Fault::Fail(step, 1, std::io::ErrorKind::Other)]
        {
            let sim = original.after_kill();
            sim.state().fault = Some(fault);
            let is_done = replace(&sim).is_ok();
            assert!(is_done || step < 29);
            let losses = (0..20).map(|it| sim.after_power_loss(&mut fastrand::Rng::with_seed(it)));
            for sim in losses.chain([sim.after_kill()]) {
                assert!(listed(&sim) == new || (listed(&sim) == old && !is_done), "{fault:?}");
                let file = letters::files(&dir(&sim)).unwrap()[0];
                assert!(letters::read(&dir(&sim), file).unwrap().iter().all(Result::is_ok));
                letters::clear(&dir(&sim)).unwrap();
                assert_eq!(sim.paths(".new").len(), 0);
            }
        }
    }
}

#[test]
fn replacing_a_letter_keeps_the_damage_beside_it_in_view() {
    let (original, spool) = filled(0..0);
    keep_all(&spool, 0..3);
    let path = original.paths(".seg").remove(0);
    for at in 16..original.edit(&path, |bytes| bytes.len()) {
        for is_cut in [false, true] {
            let sim = original.after_kill();
            sim.edit(&path, |bytes| if is_cut { bytes.truncate(at) } else { bytes[at] ^= 1 });
            let (mut found, before) = (listed(&sim), inspect::verify(&dir(&sim)).unwrap());
            let Some((id, number)) = found.first_mut() else { continue };
            *number = 7;
            letters::replace(&dir(&sim), &[(*id, letter(7))].into()).unwrap();
            let after = inspect::verify(&dir(&sim)).unwrap();
            assert_eq!((listed(&sim), after.damage.len()), (found, before.damage.len()));
        }
    }
}
