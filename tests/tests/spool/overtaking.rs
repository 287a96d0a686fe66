//! Rows that have overtaken those in the search for bad rows are not sent again after a close.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::thread;

use qwp_sender::SharedSender;

use super::*;

const WRITERS: i64 = 4;

/// Two rows in five go to this table, and so does one of each group's two.
const DIRTY: &str = "dirty";

pub fn table_of(number: i64) -> &'static str {
    [DIRTY, "numbers", "numbers", DIRTY, "odd"][number as usize % 5]
}

/// The last two of each ten numbers are a group.
pub fn group_of(number: i64) -> Range<i64> {
    let first = number - i64::from(number % 10 == 9);
    first..first + if first % 10 == 8 { 2 } else { 1 }
}

pub fn is_bad(number: i64) -> bool {
    table_of(number) == DIRTY && fastrand::Rng::with_seed(number as u64).u8(..25) == 0
}

fn write_ten(sender: &mut SharedSender, first: i64, kept: &mut Vec<i64>) -> Result<(), Error> {
    for n in first..first + 8 {
        sender.table(table_of(n)).symbol("s", symbol_for(n)).column("n", n).at_now()?;
        kept.push(n);
    }
    let mut group = sender.group();
    for n in group_of(first + 8) {
        group.table(table_of(n)).symbol("s", symbol_for(n)).column("n", n).at_now()?;
    }
    group.commit().map(|_| kept.extend(group_of(first + 8)))
}

/// Writes numbers from `next` until the sender is closed or has had `count` from this writer, and
/// returns those that it kept.
pub fn write_until_closed(sender: &mut SharedSender, next: &AtomicI64, count: usize) -> Vec<i64> {
    let mut kept = Vec::new();
    while kept.len() < count {
        if let Err(error) = write_ten(sender, next.fetch_add(10, Relaxed), &mut kept) {
            assert_eq!(error.kind(), ErrorKind::Closed, "{error}");
            break;
        }
    }
    kept
}

#[test]
fn closes_in_the_middle_of_a_search_repeat_only_rows_in_flight() {
    for scheme in [Scheme::Ws, Scheme::Http] {
        let site = Site::start(Box::new(TURN.read()), Receiver::builder(scheme));
        let refusal = Fault::Refuse(Status::SCHEMA_MISMATCH, "no".into());
        site.receiver.always(When::row(|row| is_bad(number_of(row))), refusal).up();
        let builder = Builder::from_conf(&site.receiver.conf()).unwrap().sf_dir(site.dir.path());
        let remainders = site.slot_path().join("remainders");
        let (next, mut kept, mut unacked) = (AtomicI64::new(0), BTreeSet::new(), 0);
        let (mut left, mut closes_with_remainders) = (0, 0);

        for life in 0.. {
            // Only the wait is shorter than by default, so that the search need not outlast 5 s.
            let hurried = builder.clone().close_flush_timeout(Duration::from_millis(5));
            let (before, sender) = (site.receiver.row_count(), hurried.connect_shared().unwrap());
            let (handle, count) = (sender.handle(), kept.len() as u64);
            let error = thread::scope(|scope| {
                let (next, clones) = (&next, (0..WRITERS).map(|_| sender.clone()));
                let spawn = |mut it| scope.spawn(move || write_until_closed(&mut it, next, 600));
                let writers = Vec::from_iter(clones.map(spawn));
                eventually(|| handle.stats().rows_set_aside >= 8);
                let error = if life % 3 == 2 { None } else { sender.clone().close().err() };
                kept.extend(writers.into_iter().flat_map(|it| it.join().unwrap()));
                drop(sender);
                error
            });
            site.receiver.wait_for_closes(site.receiver.connections());

            let (stats, report) = (handle.stats(), site.slot().verify().unwrap());
            assert_eq!(stats.rows_flushed, left + kept.len() as u64 - count);
            left = report.summary.rows;
            assert_eq!((stats.rows_queued, report.tables.values().sum()), (left, left));
            if let Some(error) = error.filter(|_| left > 0) {
                assert!(
                    error.to_string().contains(&format!("(the spool keeps {left} ")),
                    "{error}"
                );
            }
            unacked += (site.receiver.row_count() - before) as u64 - stats.rows_acked;
            closes_with_remainders += usize::from(remainders.exists());
            if closes_with_remainders == 4 {
                break;
            }
            assert!(life < 40, "no close came in the middle of the search");
        }

        let mut sender = builder.connect().unwrap();
        let kind = settle(&mut sender).err().map(|error| error.kind());
        assert!(matches!(kind, None | Some(ErrorKind::SetAside)), "{kind:?}");
        eventually(|| !remainders.exists());
        drop(sender);

        let (bad, good): (Vec<i64>, Vec<i64>) =
            kept.iter().partition(|&&number| group_of(number).any(is_bad));
        let mut arrivals = BTreeMap::<i64, u64>::new();
        site.received().iter().for_each(|number| *arrivals.entry(*number).or_default() += 1);
        assert!(arrivals.keys().eq(&good));
        assert_eq!(arrivals.values().sum::<u64>(), good.len() as u64 + unacked);
        let letters = site.dead_numbers();
        assert!(letters.iter().all(|it| it.iter().copied().eq(group_of(it[0]))));
        assert_eq!(sorted(letters.concat()), bad);
    }
}
