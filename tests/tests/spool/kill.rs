//! Real processes, killed at random.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::atomic::AtomicI64;
use std::sync::mpsc;
use std::time::Instant;

use super::overtaking::{group_of, is_bad, table_of, write_until_closed};
use super::*;

/// Rows are written in batches of this many, with a flush after each.
const BATCH: i64 = 25;
/// A group of this many rows takes several frames and segments.
const GROUP: i64 = 500;

/// Writes until it is killed, and prints the first number of each batch that it has flushed.
fn produce(
    builder: Builder,
    len: i64,
    write: fn(&mut Sender, Range<i64>) -> Result<(), Error>,
) -> ! {
    let first: i64 = std::env::var("SPOOL_TEST_FIRST").unwrap().parse().unwrap();
    let mut sender = builder.auto_flush_rows(7).connect().unwrap();
    println!("\nopen");
    for start in (first..).step_by(len as usize).take(1000) {
        write(&mut sender, start..start + len).and_then(|()| sender.flush()).unwrap();
        println!("{start}");
    }
    // The parent has fallen behind, or is gone.
    std::process::exit(0)
}

/// Kills `count` producers in turn, and returns the batches that they flushed.
fn kill_producers(site: &Site, count: i64) -> Vec<i64> {
    let (mut random, mut flushed) = (fastrand::Rng::with_seed(5), Vec::new());
    for round in 0..count {
        let is_up = random.bool();
        if is_up {
            site.receiver.up();
        }
        let mut command = child(site, Command::new(std::env::current_exe().unwrap()));
        command.env("SPOOL_TEST_FIRST", (round * 1_000_000).to_string()).stdout(Stdio::piped());
        let mut producer = command.spawn().unwrap();
        let mut lines = BufReader::new(producer.stdout.take().unwrap()).lines().map(Result::unwrap);
        // One in ten dies while it is still starting or recovering.
        let (mut seen, mut batch_time) = (Vec::new(), Duration::from_millis(3));
        if round % 10 != 9 {
            assert!(lines.any(|line| line == "open"), "the slot did not open in round {round}");
            let start = Instant::now();
            seen.extend(lines.by_ref().take(random.usize(..12)));
            // On a slow machine too, a kill may fall anywhere in the next batch.
            batch_time = batch_time.max(start.elapsed() / seen.len().max(1) as u32);
        }
        std::thread::sleep(batch_time.mul_f64(random.f64()));
        producer.kill().unwrap();
        producer.wait().unwrap();
        flushed.extend(seen.into_iter().chain(lines).filter_map(|line| line.parse::<i64>().ok()));
        if is_up {
            site.receiver.down();
        }
    }
    assert!(flushed.len() as i64 > count);
    flushed
}

#[test]
fn flushed_rows_survive_a_hundred_kills() {
    if let Some(builder) = as_child() {
        produce(builder, BATCH, write);
    }
    let site = Site::for_children(Receiver::builder(Scheme::Ws));
    let flushed = kill_producers(&site, 100);
    site.drain().1.unwrap();
    let received = BTreeSet::from_iter(site.received());
    let rows = flushed.into_iter().flat_map(|start| start..start + BATCH);
    assert_eq!(Vec::from_iter(rows.filter(|number| !received.contains(number))), [0; 0]);
    assert_eq!(segments(&site.slot_path()).len(), 0);
}

#[test]
fn a_transaction_cut_short_by_a_kill_is_never_committed() {
    if let Some(builder) = as_child() {
        produce(builder.transaction(true), BATCH, write);
    }
    assert_kills_leave_whole_batches(BATCH);
}

#[test]
fn an_oversized_group_cut_short_by_a_kill_is_never_committed() {
    if let Some(builder) = as_child() {
        produce(builder, GROUP, write_group);
    }
    assert_kills_leave_whole_batches(GROUP);
}

/// Flushes 600 rows, says so, and then lives until it is killed or its input ends.
fn produce_dirty_rows(builder: Builder) -> ! {
    let next = AtomicI64::new(std::env::var("SPOOL_TEST_FIRST").unwrap().parse().unwrap());
    let mut sender = builder.auto_flush_rows(50).connect_shared().unwrap();
    write_until_closed(&mut sender, &next, 600);
    sender.flush().unwrap();
    println!("\nflushed");
    std::io::stdin().lines().for_each(drop);
    drop(sender);
    std::process::exit(0)
}

#[test]
fn kills_and_closes_in_the_middle_of_a_search_cost_only_duplicates() {
    if let Some(builder) = as_child() {
        produce_dirty_rows(builder);
    }
    for scheme in [Scheme::Ws, Scheme::Http] {
        let (site, (post, refusals)) =
            (Site::for_children(Receiver::builder(scheme)), mpsc::channel());
        let when = When::row(move |row| is_bad(number_of(row)) && post.send(()).is_ok());
        site.receiver.always(when, Fault::Refuse(Status::SCHEMA_MISMATCH, "no".into()));
        let mut random = fastrand::Rng::with_seed(5);
        for round in 0..9 {
            let mut command = child(&site, Command::new(std::env::current_exe().unwrap()));
            command.env("SPOOL_TEST_FIRST", (round * 600).to_string());
            let mut producer =
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let mut lines = BufReader::new(producer.stdout.take().unwrap()).lines();
            assert!(lines.any(|line| line.unwrap() == "flushed"));
            refusals.try_iter().for_each(drop);
            site.receiver.up();
            let bad = (round * 600..(round + 1) * 600).filter(|&number| is_bad(number));
            bad.take(random.usize(3..6)).for_each(|_| refusals.recv_timeout(PATIENCE).unwrap());
            // A close leaves remainders, for the next two to be killed with.
            if round % 3 > 0 {
                producer.kill().unwrap();
            }
            producer.wait().unwrap();
            site.receiver.down();
        }
        assert_eq!(site.slot().verify().unwrap().damage, []);
        assert_eq!(site.drain().1.unwrap_err().kind(), ErrorKind::SetAside);

        let (bad, good): (BTreeSet<i64>, BTreeSet<i64>) =
            (0..9 * 600).partition(|&number| group_of(number).any(is_bad));
        let (mut arrived, mut newest) = (BTreeSet::new(), BTreeMap::new());
        for number in site.received().into_iter().filter(|&number| arrived.insert(number)) {
            assert!(newest.insert(table_of(number), number) < Some(number), "{number} came late");
        }
        assert_eq!(arrived, good);
        assert!(site.receiver.row_count() > good.len(), "no kill came after rows had overtaken");
        let letters = site.dead_numbers();
        assert!(letters.iter().all(|it| it.iter().copied().eq(group_of(it[0]))));
        assert_eq!(BTreeSet::from_iter(letters.concat()), bad);
    }
}

fn assert_kills_leave_whole_batches(len: i64) {
    let site = Site::for_children(Receiver::builder(Scheme::Ws));
    let flushed = kill_producers(&site, 30);
    let kind = site.drain().1.err().map(|error| error.kind());
    assert!(matches!(kind, None | Some(ErrorKind::SetAside)), "{kind:?}");

    let mut batches = BTreeMap::<i64, i64>::new();
    site.received().iter().for_each(|it| *batches.entry(it - it % len).or_default() += 1);
    assert!(batches.values().all(|rows| rows % len == 0), "{batches:?}");
    assert!(flushed.iter().all(|start| batches.contains_key(start)));
    assert!(site.slot().verify().unwrap().dead_letters > 0, "no kill fell inside a batch");
}
