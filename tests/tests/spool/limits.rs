//! A full spool, and a large one.

use super::*;

#[test]
fn a_full_spool_refuses_with_the_rows_kept_until_acks_make_room() {
    let site = Site::new();
    let builder = site.builder().sf_max_total_bytes(4096).auto_flush_rows(None);
    let mut sender = builder.sf_append_deadline(Duration::from_millis(1)).connect().unwrap();
    let mut written = 0;
    let error = loop {
        write(&mut sender, written..written + 10).unwrap();
        written += 10;
        if let Err(error) = sender.flush() {
            break error;
        }
    };
    assert_eq!((error.kind(), sender.pending().rows), (ErrorKind::QueueFull, 10));
    assert!(site.slot().summary().unwrap().bytes <= 4096 + 1024);

    site.receiver.up();
    eventually(|| site.slot().summary().unwrap().rows == 0);
    settle(&mut sender).unwrap();
    assert_eq!(site.received(), Vec::from_iter(0..written));
}

/// Runs the calling test in a child, under limits that the shell sets.
#[cfg(unix)]
fn run_child(site: &Site, limits: &str) {
    let mut shell = Command::new("sh");
    shell
        .arg("-c")
        .arg(format!(r#"{limits} && exec "$0" "$@""#))
        .arg(std::env::current_exe().unwrap());
    let output = child(site, shell).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[cfg(unix)]
#[test]
fn a_write_that_finds_no_room_is_a_typed_error_and_leaves_the_rows_pending() {
    if let Some(builder) = as_child() {
        let mut sender = builder.sf_max_segment_bytes(1 << 20).connect().unwrap();
        write(&mut sender, 0..5).and_then(|()| sender.flush()).unwrap();
        write(&mut sender, 5..505).unwrap();
        assert_eq!(sender.flush().unwrap_err().kind(), ErrorKind::DiskFull);
        assert_eq!(sender.pending().rows, 500);
        sender.clear();
        write(&mut sender, 5..10).and_then(|()| sender.flush()).unwrap();
        return abandon(sender);
    }
    let site = Site::for_children(Receiver::builder(Scheme::Ws));
    run_child(&site, "trap '' XFSZ && ulimit -f 2");
    site.drain().1.unwrap();
    assert_eq!(site.received(), Vec::from_iter(0..10));
}

#[cfg(target_os = "linux")]
#[test]
fn a_limit_on_file_sizes_below_the_reserve_does_not_end_the_process() {
    if let Some(builder) = as_child() {
        let mut sender = builder.connect().unwrap();
        write(&mut sender, 0..5).and_then(|()| sender.flush()).unwrap();
        return abandon(sender);
    }
    let site = Site::for_children(Receiver::builder(Scheme::Ws));
    run_child(&site, "ulimit -f 100");
    assert_eq!(site.drain().0.rows_acked, 5);
}

#[cfg(target_os = "linux")]
#[test]
fn two_thousand_segments_drain_with_64_descriptors_and_64_mib() {
    const SEGMENTS: usize = 2000;
    /// Two such rows fill a segment, and the backlog is larger than the memory allowed.
    const ROW_BYTES: usize = 18 << 10;

    if let Some(builder) = as_child() {
        let mut sender = builder.connect().unwrap();
        settle(&mut sender).unwrap();
        assert_eq!(sender.stats().rows_acked, 2 * SEGMENTS as u64);
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
        let peak_kib: usize = peak.unwrap().parse().unwrap();
        return assert!(peak_kib < 64 << 10, "{peak_kib} KiB");
    }

    let site = Site::for_children(Receiver::builder(Scheme::Ws).on_row(drop));
    let builder = site.builder().sf_max_segment_bytes(ROW_BYTES + 1024).auto_flush_rows(1);
    let mut sender = builder.connect().unwrap();
    for _ in 0..2 * SEGMENTS {
        sender.table("t").column("b", &[7u8; ROW_BYTES][..]).at_now().unwrap();
    }
    abandon(sender);
    assert_eq!(segments(&site.slot_path()).len(), SEGMENTS);

    site.receiver.up();
    run_child(&site, "ulimit -n 64");
    assert_eq!((site.receiver.row_count(), segments(&site.slot_path()).len()), (2 * SEGMENTS, 0));
}

#[test]
fn close_commits_the_rows_of_all_threads_to_a_spool_that_has_room_only_for_some() {
    for sizes in [[1000, 1], [1, 1000]] {
        let site = Site::new();
        let builder = site.builder().transaction(true).sf_max_total_bytes(4096).auto_flush(false);
        let sender = builder.connect_shared().unwrap();
        let write = |numbers: Range<i64>| {
            for number in numbers {
                let row = sender.table("numbers").symbol("s", symbol_for(number));
                row.column("n", number).at_now().unwrap();
            }
        };
        write(0..1);
        sender.flush().unwrap();
        write(1..1 + sizes[0]);
        std::thread::scope(|scope| _ = scope.spawn(|| write(1 + sizes[0]..1002)));
        let error = sender.close().unwrap_err();
        assert!(error.to_string().contains("the spool keeps 1002"), "{error}");

        site.drain().1.unwrap();
        assert_eq!(sorted(site.received()), Vec::from_iter(0..1002));
    }
}
