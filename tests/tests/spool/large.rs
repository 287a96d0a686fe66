//! Transactions that are larger than the memory allowed. `QWP_TRANSACTION_MIB` sets their size.

use super::*;

const MAX_MEMORY_KIB: usize = 100 << 10;
const ROWS_PER_MIB: u64 = 16;

fn large_rows() -> u64 {
    std::env::var("QWP_TRANSACTION_MIB").map_or(160, |mib| mib.parse().unwrap()) * ROWS_PER_MIB
}

fn site(scheme: Scheme) -> Site {
    Site::for_children(Receiver::builder(scheme).max_message_len(usize::MAX).on_row(drop))
}

/// The receiver holds a whole transaction, so only a child's memory says anything of the sender.
fn run_child(site: &Site) {
    site.receiver.up();
    let output = child(site, Command::new(std::env::current_exe().unwrap())).output().unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success());
}

fn assert_little_memory() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
    let peak_kib: usize = peak.unwrap().parse().unwrap();
    eprintln!("peak memory: {peak_kib} KiB");
    assert!(peak_kib < MAX_MEMORY_KIB);
}

fn write_transactions(builder: Builder, sizes: &[u64]) -> Sender {
    let builder = builder.transaction(true).sf_max_segment_bytes(4 << 20);
    let mut sender = builder.auto_flush_rows(8).connect().unwrap();
    let array = vec![0.5; (1 << 20) / 8 / ROWS_PER_MIB as usize];
    for (index, &rows) in sizes.iter().enumerate() {
        for _ in 0..rows {
            let row = sender.table("t").column("transaction", index as i64);
            row.column("array", &array[..]).at_now().unwrap();
        }
        sender.flush().unwrap();
    }
    sender
}

fn deliver(mut sender: Sender) {
    let deadline = std::time::Instant::now() + 10 * PATIENCE;
    while sender.stats().rows_queued > 0 {
        assert!(std::time::Instant::now() < deadline, "{:?}", settle(&mut sender));
        _ = settle(&mut sender);
    }
}

/// Spools transactions of these many rows, and drains them in a child, which checks its memory.
/// Returns the site in the parent.
fn drain_in_child(scheme: Scheme, sizes: &[u64], script: impl FnOnce(&Receiver)) -> Option<Site> {
    if let Some(builder) = as_child() {
        let builder = builder.sf_max_dead_letter_bytes(u64::MAX >> 1);
        let builder = match scheme {
            Scheme::Ws => builder.poison_min_escalation_window(Duration::ZERO),
            _ => builder,
        };
        deliver(builder.connect().unwrap());
        assert_little_memory();
        return None;
    }

    let site = site(scheme);
    abandon(write_transactions(site.builder(), sizes));

    script(&site.receiver);
    run_child(&site);
    Some(site)
}

fn write_in_child(scheme: Scheme) {
    if let Some(builder) = as_child() {
        deliver(write_transactions(builder, &[large_rows(), 1]));
        return assert_little_memory();
    }
    let site = site(scheme);
    run_child(&site);
    assert_eq!(site.receiver.row_count() as u64, large_rows() + 1);
}

#[test]
fn a_large_transaction_is_written_in_little_memory_over_ws() {
    write_in_child(Scheme::Ws);
}

#[test]
fn a_large_transaction_is_written_in_little_memory_over_http() {
    write_in_child(Scheme::Http);
}

#[test]
fn a_large_transaction_streams_over_ws_and_again_after_a_break() {
    let script = |server: &Receiver| _ = server.once(When::nth_message(20), Fault::Disconnect);
    let Some(site) = drain_in_child(Scheme::Ws, &[large_rows(), 1], script) else { return };
    assert_eq!(site.receiver.row_count() as u64, large_rows() + 1);
}

#[test]
fn a_large_transaction_streams_over_http() {
    let Some(site) = drain_in_child(Scheme::Http, &[large_rows(), 1], |_| {}) else { return };
    assert_eq!(site.receiver.row_count() as u64, large_rows() + 1);
}

#[test]
fn a_large_transaction_that_keeps_failing_is_tried_against_later_rows_and_streams_into_the_dead_letters()
 {
    let script = |server: &Receiver| {
        let is_first = When::row(|row| row.get("transaction") == Some(&Value::I64(0)));
        server.always(is_first, Fault::Refuse(Status::INTERNAL_ERROR, "no".into()));
    };
    // These are a frame each, and more than the quarantine may hold.
    let small = [7; 160];
    let sizes = [&[large_rows()], &small[..]].concat();
    let Some(site) = drain_in_child(Scheme::Ws, &sizes, script) else { return };
    assert_eq!(site.receiver.row_count() as u64, small.iter().sum::<u64>());
    let slot = site.slot();
    let letters = slot.dead_letters().unwrap().map(|it| it.unwrap().contents.row_count());
    assert_eq!(letters.sum::<u64>(), large_rows());
}
