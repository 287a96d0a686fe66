//! Groups in a slot: after a restart, as orphans and as dead letters.

use qwp_sender::spool::Resender;

use super::*;

/// Leaves the groups 0..4, 4..8 and so on up to 40, and then the oversized group 40..340.
fn leave_groups(site: &Site, sender_id: &str) {
    let mut sender = site.builder().sender_id(sender_id).auto_flush(false).connect().unwrap();
    (0..10).for_each(|at| write_group(&mut sender, 4 * at..4 * at + 4).unwrap());
    write_group(&mut sender, 40..340).unwrap();
    sender.flush().unwrap();
    abandon(sender);
}

#[test]
fn groups_stay_whole_through_a_restart_and_a_retry() {
    let site = Site::new();
    leave_groups(&site, "default");
    [13, 339].into_iter().for_each(|number| refuse(&site.receiver, number));
    assert_eq!(site.drain().1.unwrap_err().rows(), Some(304));
    assert_eq!(sorted(site.received()), Vec::from_iter((0..12).chain(16..40)));
    assert_eq!(site.dead_numbers(), [Vec::from_iter(12..16), Vec::from_iter(40..340)]);

    // The large letter no longer fits a message, and its last row is still refused.
    site.receiver.set_max_message_len(500);
    let letters =
        Vec::from_iter(site.slot().dead_letters().unwrap().map(|it| it.unwrap().contents));
    let mut resender = Resender::new(&site.builder()).unwrap();
    for letter in &letters {
        assert!(letter.was_tried() && letter.status() == Some(Status::SCHEMA_MISMATCH));
        assert_eq!(resender.send(letter, PATIENCE).unwrap_err().kind(), ErrorKind::Refused);
    }
    assert_eq!(site.receiver.row_count(), 36);
    site.receiver.heal();
    letters.iter().for_each(|letter| resender.send(letter, PATIENCE).unwrap());
    assert_eq!(sorted(site.received()), Vec::from_iter(0..340));
}

#[test]
fn an_orphan_is_drained_group_by_group() {
    let site = Site::new();
    leave_groups(&site, "default");
    refuse(&site.receiver, 13);
    site.receiver.up();
    let _sender = site.builder().sender_id("other").drain_orphans(true).connect().unwrap();
    site.receiver.wait_for_rows(336);
    assert_eq!(sorted(site.received()), Vec::from_iter((0..12).chain(16..340)));
    eventually(|| site.dead_numbers() == [Vec::from_iter(12..16)]);
}

#[test]
fn no_part_of_an_oversized_group_arrives_if_any_is_missing() {
    let count = {
        let site = Site::new();
        leave_groups(&site, "default");
        segments(&site.slot_path()).len()
    };
    assert!(count > 3);
    for (lost, is_crash) in (2..count).flat_map(|it| [(it, true), (it, false)]) {
        let site = Site::new();
        leave_groups(&site, "default");
        let mut files = segments(&site.slot_path()).split_off(lost);
        match is_crash {
            true => {
                files.extend(["checkpoint.0", "checkpoint.1"].map(|it| site.slot_path().join(it)))
            }
            false => files.truncate(1),
        }
        files.iter().for_each(|path| std::fs::remove_file(path).unwrap());
        assert_eq!(site.drain().1.unwrap_err().kind(), ErrorKind::SetAside);
        assert_eq!(sorted(site.received()), Vec::from_iter(0..40), "{lost} {is_crash}");
    }
}
