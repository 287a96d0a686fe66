//! A file system that is really full. These tests fill the one that `SPOOL_TEST_DISK` is on:
//!
//! ```text
//! mkdir small && sudo mount -t tmpfs -o size=32m tmpfs small
//! SPOOL_TEST_DISK=$PWD/small cargo test -p qwp-tests --test spool full_disk -- --ignored
//! ```

use std::io::Write;

use super::*;

/// A site on the small file system, which it has to itself.
fn site() -> Site {
    let disk = std::env::var_os("SPOOL_TEST_DISK").expect("SPOOL_TEST_DISK is not set");
    let site = Site::for_children(Receiver::builder(Scheme::Ws).on_row(drop));
    Site { dir: TempDir::new_in(disk).unwrap(), ..site }
}

fn builder(site: &Site) -> Builder {
    site.builder().sf_max_segment_bytes(4 << 20).auto_flush_rows(1000)
}

/// Writes rows of 1 kB until the disk is full, lets another program take what is left, and says how
/// many rows were kept.
fn fill(site: &Site, sender: &mut Sender) -> u64 {
    let mut write = |number: i64| {
        sender.table("t").column("n", number).column("b", &[7u8; 1000][..]).at_now().err()
    };
    let (rows, error) =
        (0..1 << 18).find_map(|it| Some((it, write(it)?))).expect("it is not small");
    assert_eq!(error.kind(), ErrorKind::DiskFull, "{error}");
    take_free_space(site);
    rows as u64
}

fn take_free_space(site: &Site) {
    let (mut file, _) = tempfile::NamedTempFile::new_in(&site.dir).unwrap().keep().unwrap();
    while file.write_all(&[1; 4096]).is_ok() {}
}

fn refuse_every(site: &Site, step: i64) {
    let is_bad = move |row: &Row| matches!(row.get("n"), Some(Value::I64(n)) if n % step == 7);
    site.receiver.always(When::row(is_bad), Fault::Refuse(Status::SCHEMA_MISMATCH, "no".into()));
}

/// Says how many rows were acked, and how many are in the dead letters.
fn drain(site: &Site, sender: &Sender) -> (u64, u64) {
    site.receiver.up();
    eventually(|| sender.stats().rows_queued == 0);
    (sender.stats().rows_acked, site.slot().verify().unwrap().dead_letter_rows)
}

#[test]
#[ignore = "needs a small file system of its own in SPOOL_TEST_DISK"]
fn refused_rows_do_not_keep_a_full_disk_from_draining() {
    let site = site();
    let mut sender = builder(&site).connect().unwrap();
    let rows = fill(&site, &mut sender) - sender.pending().rows as u64;
    sender.clear();
    refuse_every(&site, 1000);
    let refused = (0..rows).filter(|number| number % 1000 == 7).count() as u64;
    assert_eq!(drain(&site, &sender), (rows - refused, refused));
}

#[test]
#[ignore = "needs a small file system of its own in SPOOL_TEST_DISK"]
fn a_transaction_that_fills_the_disk_is_committed_or_set_aside() {
    for is_refused in [false, true] {
        let site = site();
        let mut sender = builder(&site).transaction(true).connect().unwrap();
        let rows = fill(&site, &mut sender);
        sender.flush().unwrap();
        take_free_space(&site);
        if is_refused {
            refuse_every(&site, i64::MAX);
        }
        assert_eq!(drain(&site, &sender), if is_refused { (0, rows) } else { (rows, 0) });
    }
}

#[test]
#[ignore = "needs a small file system of its own in SPOOL_TEST_DISK"]
fn close_commits_a_transaction_that_fills_the_disk_and_drop_abandons_it() {
    for is_closed in [true, false] {
        let site = site();
        let mut sender = builder(&site).transaction(true).connect().unwrap();
        let rows = fill(&site, &mut sender);
        match is_closed {
            true => abandon(sender),
            false => drop(sender),
        }
        take_free_space(&site);
        let sender = builder(&site).connect().unwrap();
        assert_eq!(drain(&site, &sender), (if is_closed { rows } else { 0 }, 0));
    }
}

#[test]
#[ignore = "needs a small file system of its own in SPOOL_TEST_DISK"]
fn a_transaction_that_a_crash_left_on_a_full_disk_is_set_aside() {
    let site = site();
    let mut sender = builder(&site).sender_id("crashed").transaction(true).connect().unwrap();
    let rows = fill(&site, &mut sender) - sender.pending().rows as u64;
    // The files as a crash would leave them, but for the lock.
    let (crashed, copy) = (site.dir.path().join("crashed"), TempDir::new().unwrap());
    let copy_files = |from: &Path, to: &Path| {
        std::fs::create_dir_all(to).unwrap();
        for name in from.read_dir().unwrap().map(|entry| entry.unwrap().file_name()) {
            std::fs::write(to.join(&name), std::fs::read(from.join(&name)).unwrap()).unwrap();
        }
    };
    copy_files(&crashed, copy.path());
    drop(sender);
    std::fs::remove_dir_all(crashed).unwrap();
    copy_files(copy.path(), &site.slot_path());
    take_free_space(&site);

    let sender = builder(&site).connect().unwrap();
    assert_eq!(drain(&site, &sender), (0, rows));
}
