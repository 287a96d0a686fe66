//! Dead letters, sent again in bulk.

use std::collections::BTreeSet;

use qwp_sender::ErrorPolicy;
use qwp_sender::spool::{Resender, Retried};

use super::*;

fn refuse_if(site: &Site, is_bad: impl Fn(i64) -> bool + Send + 'static) {
    site.receiver.heal();
    let fault = Fault::Refuse(Status::SCHEMA_MISMATCH, "bad".into());
    site.receiver.always(When::row(move |row| is_bad(number_of(row))), fault);
}

/// Makes dead letters of all the rows that `write` gives a sender.
fn set_aside(site: &Site, builder: Builder, write: impl Fn(&mut Sender) -> Result<(), Error>) {
    site.receiver.heal();
    // These words prove that all rows are refused, so a letter holds many.
    let fault = Fault::Refuse(Status::SCHEMA_MISMATCH, "cannot insert in non-WAL table".into());
    site.receiver.always(When::row(|_| true), fault).up();
    let mut sender = builder.sf_max_segment_bytes(1 << 20).connect().unwrap();
    write(&mut sender).unwrap();
    assert_eq!(settle(&mut sender).unwrap_err().kind(), ErrorKind::SetAside);
    sender.close().unwrap_err();
    site.receiver.heal();
}

fn retry(site: &Site, builder: &Builder, timeout: Duration) -> (Vec<Retried>, Result<(), Error>) {
    let (slot, mut reports) = (site.slot(), Vec::new());
    let letters = slot.dead_letters().unwrap().map(Result::unwrap);
    let done =
        Resender::new(builder).unwrap().retry(&slot, letters, timeout, |it| reports.push(it));
    assert_eq!(slot.verify().unwrap().damage, []);
    (reports, done)
}

/// Returns the rows that are in the dead letters, once each of `all` is there or delivered.
#[track_caller]
fn assert_each_row_once(site: &Site, all: Range<i64>) -> Vec<i64> {
    let dead = sorted(site.dead_numbers().concat());
    assert_eq!(sorted([site.received(), dead.clone()].concat()), Vec::from_iter(all));
    dead
}

fn ids(site: &Site) -> BTreeSet<u64> {
    site.slot().dead_letters().unwrap().map(|it| it.unwrap().id).collect()
}

fn on_both_transports(test: impl Fn(&Site)) {
    for scheme in [Scheme::Ws, Scheme::Http] {
        test(&Site::start(Box::new(TURN.read()), Receiver::builder(scheme)));
    }
}

fn builder(site: &Site) -> Builder {
    Builder::from_conf(&site.receiver.conf()).unwrap().sf_dir(site.dir.path())
}

#[test]
fn only_the_rows_that_are_refused_again_stay_and_keep_their_ids() {
    on_both_transports(|site| {
        set_aside(site, builder(site), |sender| write(sender, 0..500));
        assert!(site.dead_numbers().iter().any(|rows| rows.len() > 20), "a letter of many rows");
        let before = ids(site);

        // The application's policy would halt.
        let builder = builder(site).on_schema_error(ErrorPolicy::Terminal);
        for step in [10, 30] {
            refuse_if(site, move |number| number % step == 3);
            let (reports, done) = retry(site, &builder, PATIENCE);
            done.unwrap();
            let bad = Vec::from_iter((3..500).step_by(step as usize));
            assert_eq!(assert_each_row_once(site, 0..500), bad);
            assert_eq!(reports.iter().map(|it| it.rows_kept).sum::<u64>(), bad.len() as u64);
            let kept = reports.iter().filter(|it| it.refusal.is_some() && it.was_tried);
            assert!(kept.map(|it| it.id).eq(ids(site)) && ids(site).is_subset(&before));
        }
        site.receiver.heal();
        retry(site, &builder, PATIENCE).1.unwrap();
        assert_eq!(assert_each_row_once(site, 0..500), [0; 0]);
    });
}

#[test]
fn groups_and_transactions_stay_whole() {
    on_both_transports(|site| {
        let groups = |sender: &mut Sender| {
            (0..200).try_for_each(|group| write_group(sender, 4 * group..4 * group + 4))
        };
        set_aside(site, builder(site), groups);
        for rows in [800..810, 810..820] {
            set_aside(site, builder(site).transaction(true), |it| write(it, rows.clone()));
        }
        refuse_if(site, |number| [5, 402, 815].contains(&number));
        retry(site, &builder(site), PATIENCE).1.unwrap();
        let kept = Vec::from_iter((4..8).chain(400..404).chain(810..820));
        assert_eq!(assert_each_row_once(site, 0..820), kept);

        // What is left of a letter still knows its groups.
        refuse_if(site, |number| [6, 810].contains(&number));
        retry(site, &builder(site), PATIENCE).1.unwrap();
        assert_eq!(assert_each_row_once(site, 0..820), Vec::from_iter((4..8).chain(810..820)));
    });
}

#[test]
fn a_group_above_the_size_cap_stays_whole() {
    let site = Site::new();
    set_aside(&site, site.builder(), |it| write_group(it, 0..600).and(write(it, 600..603)));
    site.receiver.set_max_message_len(1000);
    refuse_if(&site, |number| number == 599);
    retry(&site, &site.builder(), PATIENCE).1.unwrap();
    assert_eq!(assert_each_row_once(&site, 0..603), Vec::from_iter(0..600));
}

#[test]
fn a_server_that_stops_answering_leaves_just_the_unconfirmed_rows() {
    let site = Site::new();
    set_aside(&site, site.builder(), |sender| write(sender, 0..300));
    // The batch is cut up for this cap, so its first rows are confirmed.
    site.receiver.set_max_message_len(1000);
    let fault = Fault::Refuse(Status::SECURITY_ERROR, "no more".into());
    site.receiver.always(When::row(|row| number_of(row) >= 200), fault);
    let (reports, done) = retry(&site, &site.builder(), PATIENCE);
    assert_eq!(done.unwrap_err().kind(), ErrorKind::NotAllowed);
    let dead = assert_each_row_once(&site, 0..300);
    assert!((100..250).contains(&dead.len()), "{dead:?}");
    assert_eq!(
        reports.iter().map(|it| it.rows - it.rows_kept).sum::<u64>(),
        300 - dead.len() as u64
    );

    site.receiver.heal();
    site.receiver.always(When::message(), Fault::Silence);
    let (reports, done) = retry(&site, &site.builder(), Duration::from_millis(200));
    assert_eq!((reports, done.unwrap_err().kind()), (vec![], ErrorKind::Timeout));
    assert_eq!(sorted(site.dead_numbers().concat()), dead);
}

#[test]
fn a_row_that_the_server_always_fails_on_holds_up_no_other() {
    let site = Site::new();
    set_aside(&site, site.builder(), |sender| write(sender, 0..20));
    let fault = Fault::Refuse(Status::WRITE_ERROR, "out of range".into());
    site.receiver.always(When::row(|row| number_of(row) == 7), fault);
    let builder = site.builder().poison_min_escalation_window(Duration::ZERO);
    // The second time it is alone, so it stalls.
    for _ in 0..2 {
        let (reports, done) = retry(&site, &builder, PATIENCE);
        done.unwrap();
        assert_eq!(assert_each_row_once(&site, 0..20), [7]);
        assert!(
            reports.iter().any(|it| it.refusal.as_ref().is_some_and(|it| it.contains("range")))
        );
    }
}
