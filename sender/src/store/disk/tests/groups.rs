//! The groups of a frame, on their way through the disk.

use super::*;
use crate::frame::{GroupId, Run};
use crate::store::disk::record::{Header, STAMP_LEN};
use crate::store::disk::runs;
use crate::store::disk::segment::Segment;

/// Blocks of four rows each in the tables `a`, `b` and `a`, with runs of (group, row, rows).
fn grouped(runs: &[(u64, u32, u32)]) -> Frame {
    let mut builder = FrameBuilder::default();
    for table in ["a", "b", "a"] {
        let columns = vec![column("n", ColumnType::Long, 4, vec![0; 32])];
        builder.push(&Block { table, rows: 4, columns });
    }
    let runs = runs.iter().map(|&(group, row, rows)| Run { group: GroupId(group), row, rows });
    builder.finish(&Epoch::default(), 0).with_unchecked_runs(runs.collect())
}

const SOUND: &[(u64, u32, u32)] = &[(1, 5, 2), (1, 0, 1), (2, 2, 2), (2, 8, 1), (u64::MAX, 11, 1)];

#[test]
fn frames_and_dead_letters_come_back_with_their_groups() {
    let (sim, spool) = filled(0..0);
    spool.append(&[grouped(SOUND), grouped(&[])], 0).unwrap();
    spool.keep(&DeadLetter { frame: grouped(SOUND), ..letter(0) }).unwrap();
    let sim = sim.after_kill();
    let (spool, _) = open(&sim);
    assert_eq!(load_frame(&spool, 0).runs(), grouped(SOUND).runs());
    assert_eq!(load_frame(&spool, 1).runs(), []);
    let letter = letters::list(&dir(&sim)).unwrap().next().unwrap().unwrap();
    assert_eq!(letter.contents.frame.runs(), grouped(SOUND).runs());
}

#[test]
fn unsound_groups_are_never_written_and_are_damage_when_read() {
    let cases: [(&str, &[_]); 10] = [
        ("empty", &[(1, 0, 0)]),
        ("past the end", &[(1, 12, 1)]),
        ("overflowing", &[(1, u32::MAX, u32::MAX)]),
        ("across blocks", &[(1, 3, 2)]),
        ("overlapping", &[(1, 0, 2), (2, 1, 2)]),
        ("listed out of order", &[(2, 4, 1), (1, 0, 1)]),
        ("out of order in a block", &[(1, 2, 1), (2, 0, 1)]),
        ("out of order in a table", &[(1, 8, 1), (2, 0, 1)]),
        ("with a gap", &[(1, 0, 3), (1, 8, 1)]),
        ("twice in a block", &[(1, 0, 1), (1, 1, 1)]),
    ];
    for (name, unsound) in cases {
        let (sim, spool) = filled(0..0);
        let error = spool.append(&[grouped(unsound)], 0).unwrap_err();
        assert!(error.to_string().contains("parts disagree"), "{name}: {error}");

        // The same runs under good checksums.
        spool.append(&[grouped(&SOUND[..unsound.len()])], 0).unwrap();
        let sim = sim.after_kill();
        let location = Segment::among(&dir(&sim).list().unwrap())[0].location(STAMP_LEN as u64);
        sim.edit(&sim.paths(".seg")[0], |bytes| {
            let (head, payload) = bytes[STAMP_LEN..].split_at_mut(Header::LEN);
            let mut list = Vec::new();
            runs::write(grouped(unsound).runs(), &mut list);
            payload[..list.len()].copy_from_slice(&list);
            let header = Header::decode(head, location).unwrap();
            let header = Header { payload_sum: crc32fast::hash(payload), ..header };
            head.copy_from_slice(&header.encode(location));
        });
        let Stored::Lost { rows: 12, reason, .. } = open(&sim).0.load(0).unwrap() else {
            panic!("{name}: it was read");
        };
        assert!(reason.contains("list of groups"), "{name}: {reason}");
    }
}

#[test]
fn whatever_groups_pass_the_check_can_be_cut_anywhere() {
    let (mut random, mut passed) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let count = random.usize(1..5);
        let run = |_| (random.u64(..3), random.u32(..13), random.u32(..5));
        let frame = grouped(&Vec::from_iter((0..count).map(run)));
        if frame.check_runs().is_ok() {
            passed += 1;
            let rows = random.u64(1..12);
            let (front, back) = frame.split_at(rows).unwrap();
            assert_eq!((front.rows(), back.rows()), (rows, 12 - rows));
            assert!(front.check_runs().is_ok() && back.check_runs().is_ok());
        }
    }
    assert!(passed > 2000, "{passed}");
}
