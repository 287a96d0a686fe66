//! A halt of the sender's own making must not send rows twice.

use super::*;

#[test]
fn halts_at_the_dead_letter_cap_send_no_good_row_again() {
    let site = Site::new();
    let refusal = Fault::Refuse(Status::SCHEMA_MISMATCH, "no".into());
    site.receiver.always(When::row(|row| row.table == "bad"), refusal);
    let builder = site.builder().sf_max_segment_bytes(1 << 20).auto_flush_rows(None);
    let mut sender = builder.sf_max_dead_letter_bytes(20_000).connect().unwrap();
    for first in (0..4000).step_by(10) {
        write(&mut sender, first..first + 10).unwrap();
        sender.table("bad").column("n", first).at_now().unwrap();
        sender.flush().unwrap();
    }

    // The bad table's rows reach the cap while good ones are in flight.
    site.receiver.up();
    let mut halts = 0;
    while sender.stats().rows_queued > 0 {
        let Err(error) = settle(&mut sender) else { break };
        if error.kind() != ErrorKind::SetAside {
            assert!(error.to_string().contains("cap of 20000"), "{error}");
            halts += 1;
            site.slot().clear_dead_letters().unwrap();
            sender.resume();
        }
    }
    assert!(halts >= 2, "{halts}");
    assert_eq!(site.receiver.row_count(), 4000);
    assert_eq!(site.received(), Vec::from_iter(0..4000));
}
