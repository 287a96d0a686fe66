//! Whatever happens to the files, what is intact comes back and the rest is counted.

use std::io::ErrorKind as IoKind;
use std::path::{Path, PathBuf};

use super::sim::Fault;
use super::*;
use crate::error::ErrorKind;
use crate::store::disk::checkpoint;
use crate::store::disk::fs::{Access, FileSystem};
use crate::store::disk::record::{self, Header, Mark, STAMP_LEN};
use crate::store::disk::segment::Segment;

const FRAMES: u64 = 9;

fn closed_spool() -> Sim {
    let (sim, spool) = filled(0..FRAMES);
    spool.close().unwrap();
    assert_eq!(sim.paths(".seg").len(), 3);
    sim
}

/// A frame's number, and where its record lies.
type Span = (u64, Range<usize>);

fn layout(sim: &Sim) -> Vec<(PathBuf, Vec<Span>)> {
    let dir = dir(sim);
    let records = |segment: Segment| {
        let mut file = dir.open(&segment.name(), Access::Read).unwrap().unwrap();
        let records = segment.records(&mut file).map(Result::unwrap);
        let spans = records.map(|it| (it.header.start.position, it.offset as _..it.end() as _));
        (dir.path().join(segment.name()), spans.collect())
    };
    Segment::among(&dir.list().unwrap()).into_iter().map(records).collect()
}

/// Makes one change at each byte of each segment. It must cost just the frames that it touches.
fn at_every_byte(change: impl Fn(&mut Vec<u8>, usize)) {
    let original = closed_spool();
    for (path, records) in layout(&original) {
        let before = original.edit(&path, |bytes| bytes.clone());
        for at in 0..before.len() {
            let sim = original.after_kill();
            let after = sim.edit(&path, |bytes| (change(bytes, at), bytes.clone()).1);
            let touched =
                records.iter().filter(|it| after.get(it.1.clone()) != before.get(it.1.clone()));
            assert_lost(&sim, &touched.map(|it| it.0).collect::<Vec<_>>());
        }
    }
}

fn assert_lost(sim: &Sim, lost: &[u64]) -> Vec<String> {
    let contents = recover(sim);
    assert_eq!(contents.numbers, Vec::from_iter((0..FRAMES).filter(|it| !lost.contains(it))));
    assert_eq!(contents.lost_rows, lost.iter().copied().map(rows_in).sum::<u64>());
    contents.reasons
}

#[test]
fn a_segment_cut_at_any_byte_costs_the_frames_behind_the_cut() {
    at_every_byte(|bytes, at| bytes.truncate(at));
}

#[test]
fn a_flipped_bit_costs_one_frame() {
    at_every_byte(|bytes, at| bytes[at] ^= 1 << (at % 8));
}

#[test]
fn a_zeroed_tail_costs_the_frames_in_it() {
    at_every_byte(|bytes, at| bytes[at..].fill(0));
}

#[test]
fn a_missing_segment_costs_its_own_frames() {
    let original = closed_spool();
    for (path, records) in layout(&original) {
        let sim = original.after_kill();
        sim.remove(&path).unwrap();
        let reasons = assert_lost(&sim, &records.iter().map(|it| it.0).collect::<Vec<_>>());
        assert!(matches!(&reasons[..], [reason] if reason.contains("missing")), "{reasons:?}");
    }
}

#[test]
fn a_write_that_a_crash_cut_short_is_not_a_loss() {
    let (original, _running) = filled(0..FRAMES);
    let (path, records) = layout(&original).pop().unwrap();
    for at in 0..records.last().unwrap().1.end {
        let sim = original.after_kill();
        sim.edit(&path, |bytes| bytes.truncate(at));
        let whole = records.iter().find(|it| it.1.end > at).unwrap().0;
        assert_eq!(
            recover(&sim),
            Contents { numbers: (0..whole).collect(), ..Contents::default() }
        );
    }
}

#[test]
fn an_unreadable_tail_that_no_checkpoint_covers_is_still_reported() {
    let (sim, _running) = filled(0..FRAMES);
    let (path, records) = layout(&sim).pop().unwrap();
    sim.edit(&path, |bytes| bytes[records.last().unwrap().1.clone()].fill(0));
    let contents = recover(&sim);
    assert_eq!((contents.numbers.len() as u64, contents.reasons.len()), (FRAMES - 1, 1));
}

#[test]
fn reading_resumes_after_damage_of_any_length() {
    let mut setup = Setup::new(Durability::Memory);
    setup.queue.segment_bytes = 1 << 20;
    let original = Sim::default();
    let (spool, _) = setup.open(&original).unwrap();
    spool.append(&(0..400).map(frame).collect::<Vec<_>>(), 0).unwrap();
    let (path, records) = layout(&original).remove(0);
    // The search reads 32 KiB at a time, and the next header may straddle two reads.
    let pairs = records.iter().flat_map(|lost| records.iter().map(move |intact| (lost, intact)));
    let straddling = pairs.filter(|(lost, it)| it.1.start.abs_diff(lost.1.start + 32_750) < 20);
    let straddling: Vec<_> = straddling.take(4).collect();
    assert_eq!(straddling.len(), 4);
    for ((first_lost, lost), (first_intact, bytes)) in straddling {
        let sim = original.after_kill();
        sim.edit(&path, |it| it[lost.start..bytes.start].fill(0xFF));
        let (spool, backlog) = open(&sim);
        let expected = Vec::from_iter((0..*first_lost).chain(*first_intact..400));
        assert_eq!(load_all(&spool, &backlog).numbers, expected);
    }
}

#[test]
fn a_record_inside_a_row_is_never_taken_for_one() {
    let (sim, spool) = filled(0..1);
    let segment = Segment::among(&dir(&sim).list().unwrap())[0];
    // The forger knows the position and even the salt, but not where the bytes will lie.
    let (mut forged, start) = (Vec::new(), Mark { position: 1, rows: rows_in(0) });
    { segment }.add(&mut forged, start, &[], &frame(666), &mut Default::default()).unwrap();
    let ends = (forged.len() as u32).to_le_bytes().to_vec().into();
    let columns = vec![Column { ends, ..column("b", ColumnType::Binary, 1, forged) }];
    let mut carrier = FrameBuilder::default();
    carrier.push(&Block { table: "t", rows: 1, columns });
    spool.append(&[carrier.finish(&Epoch::default(), 0), frame(2)], 0).unwrap();

    sim.edit(&sim.paths(".seg")[0], |bytes| bytes[segment.len as usize] ^= 1);
    let contents = recover(&sim);
    assert_eq!((contents.numbers, contents.lost_rows), (vec![0, 2], 1));
}

#[test]
fn a_frame_whose_parts_disagree_is_refused_before_it_is_written() {
    let good = frame(2);
    let rebuilt = |body: &[u8], rows, epoch: &Epoch, symbols| {
        let mut builder = FrameBuilder::default();
        builder.push_with(|out| (out.extend_from_slice(body), rows).1);
        builder.finish(epoch, symbols)
    };
    let (body, epoch, symbols) = (good.body(), good.epoch(), good.symbol_count());
    for bad in [
        rebuilt(body, 4, epoch, symbols),
        rebuilt(&body[..body.len() - 1], 3, epoch, symbols),
        rebuilt(body, 3, epoch, symbols - 1),
        rebuilt(body, 3, &Epoch::default(), symbols),
    ] {
        let (sim, spool) = filled(0..1);
        let batch: Vec<_> = (10..20).map(frame).chain([bad]).collect();
        let error = spool.append(&batch, 0).unwrap_err();
        assert!(error.to_string().contains("parts disagree"), "{error}");
        spool.append(&[frame(1)], 0).unwrap();
        assert_eq!(recover(&sim), Contents { numbers: vec![0, 1], ..Contents::default() });
    }
}

#[test]
fn a_record_whose_parts_disagree_under_good_checksums_is_passed_for_good() {
    // Offsets within frame 4's message: its dictionary's size, its block's rows, a symbol id.
    for at in [13, 18, 27] {
        let sim = closed_spool();
        let segment = Segment::among(&dir(&sim).list().unwrap())[1];
        let (path, records) = layout(&sim).remove(1);
        let span = records.into_iter().find(|it| it.0 == 4).unwrap().1;
        let location = segment.location(span.start as u64);
        sim.edit(&path, |bytes| {
            let (head, payload) = bytes[span].split_at_mut(Header::LEN);
            payload[at] += 1;
            let header = Header::decode(head, location).unwrap();
            let header = Header { payload_sum: crc32fast::hash(payload), ..header };
            head.copy_from_slice(&header.encode(location));
        });
        let reasons = assert_lost(&sim, &[4]);
        assert!(reasons[0].contains("does not decode"), "{reasons:?}");

        let (spool, _) = open(&sim);
        (0..5).for_each(|position| _ = spool.load(position).unwrap());
        spool.release(5);
        settle(&spool);
        assert_eq!(
            recover(&sim),
            Contents { numbers: (5..FRAMES).collect(), ..Contents::default() }
        );
    }
}

#[test]
fn a_read_error_holds_the_cursor_until_it_passes() {
    let sim = closed_spool();
    let (spool, _) = open(&sim);
    for position in 0..FRAMES {
        let at = sim.state().operations + position % 2;
        sim.state().fault = Some(Fault::Fail(at, 3, IoKind::Other));
        (0..3).for_each(|_| assert_eq!(spool.load(position).unwrap_err().kind(), ErrorKind::Spool));
        assert!(
            matches!(spool.load(position), Ok(Stored::Frame(it)) if number_of(&it) == position)
        );
    }
}

#[test]
fn a_half_written_checkpoint_gives_way_to_the_older_and_then_to_a_scan() {
    let (original, spool) = filled(0..FRAMES);
    let [first, second] = checkpoint::NAMES.map(|name| Path::new(SLOT).join(name));
    acknowledge(&spool, 0..1);
    settle(&spool);
    let older = original.edit(&first, |bytes| bytes.clone());
    acknowledge(&spool, 1..2);
    settle(&spool);
    original.edit(&second, |bytes| *bytes = older.clone());
    assert_eq!(recover(&original).numbers[0], 2);

    for len in 0..older.len() {
        let sim = original.after_kill();
        sim.edit(&first, |bytes| bytes[len..].copy_from_slice(&older[len..]));
        let is_newer = sim.snapshot() == original.snapshot();
        assert_eq!(recover(&sim).numbers, Vec::from_iter(1 + u64::from(is_newer)..FRAMES));
        sim.edit(&first, |bytes| bytes.truncate(len));
        sim.edit(&second, |bytes| bytes[len] ^= 4);
        assert_lost(&sim, &[]);
    }
}

#[test]
fn a_newer_version_and_another_client_are_left_untouched() {
    let mut newer = Vec::new();
    record::write_stamp(&mut newer, 3);
    let names = ["checkpoint.1", "named-otherwise.seg", "sf-0000000000000001.sfa"];
    for (name, says) in names.into_iter().zip(["version 3", "version 3", "another QuestDB client"])
    {
        let sim = closed_spool();
        sim.remove(&Path::new(SLOT).join(".lock")).unwrap();
        dir(&sim).open_or_create(name).unwrap().write_at(0, &newer).unwrap();
        let before = sim.snapshot();
        let error = Setup::new(Durability::Memory).open(&sim).err().unwrap();
        assert!(error.to_string().contains(says), "{error}");
        assert_eq!(inspect::check_is_slot(&dir(&sim)).unwrap_err().to_string(), error.to_string());
        assert_eq!(sim.snapshot(), before);
    }
}

#[test]
fn a_damaged_version_and_stray_files_do_not_stop_a_slot() {
    let sim = closed_spool();
    for path in sim.paths("").iter().filter(|path| !path.ends_with(".lock")) {
        sim.edit(path, |bytes| bytes[STAMP_LEN - 8] = 3);
    }
    for name in ["notes.txt", "1-1-1.seg", "99999999999999999999-0-00000000.seg"] {
        dir(&sim).open_or_create(name).unwrap().write_at(0, b"anything").unwrap();
    }
    assert_lost(&sim, &[]);
}

#[test]
fn a_slot_whose_counters_have_run_out_refuses_what_it_could_not_read_back() {
    const LAST: u64 = (1 << 62) - 1;
    for start in [Mark { position: LAST, rows: 0 }, Mark { position: 0, rows: LAST }] {
        let sim = Sim::default();
        dir(&sim).create().unwrap();
        let mut file = dir(&sim).open_or_create(&Segment::new(start, 0).name()).unwrap();
        file.write_at(0, &[0; 100]).unwrap();
        let error = open(&sim).0.append(&[frame(0)], 0).unwrap_err();
        assert!(error.to_string().contains("counters have run out"), "{error}");
        assert_eq!(checkpoint::Checkpoint::load(&dir(&sim)).unwrap().1, [""; 0]);
    }
}

#[test]
fn a_reused_file_gives_back_its_new_records_only_wherever_a_write_stops() {
    let (original, spool) = filled(0..5);
    acknowledge(&spool, 0..5);
    settle(&spool);
    let old = original.edit(&original.paths("spare")[0], |bytes| bytes.clone());
    (5..9).for_each(|number| spool.append(&[frame(number)], 0).unwrap());
    let (path, records) = layout(&original).pop().unwrap();
    assert!(path.to_string_lossy().ends_with("-r.seg"));

    for at in 0..=records.last().unwrap().1.end.min(old.len()) {
        let sim = original.after_kill();
        let new = sim.edit(&path, |bytes| bytes.clone());
        let torn = [&new[..at], &old[at..]].concat();
        let stopped_in = records.iter().find(|it| torn.get(it.1.clone()) != new.get(it.1.clone()));
        let numbers = (5..stopped_in.map_or(9, |it| it.0)).collect();
        sim.edit(&path, |bytes| *bytes = torn);
        assert_eq!(recover(&sim), Contents { numbers, ..Contents::default() });
    }
    assert_eq!(open(&original.after_kill()).0.bytes(), spool.bytes());
}

#[test]
fn a_stray_record_of_an_earlier_sender_never_takes_the_place_of_a_new_frame() {
    let sim = closed_spool();
    let (mut first, mut stray) = (Segment::among(&dir(&sim).list().unwrap())[0], Vec::new());
    let start = Mark { position: FRAMES, rows: (0..FRAMES).map(rows_in).sum() };
    first.add(&mut stray, start, &[], &frame(666), &mut Default::default()).unwrap();
    sim.edit(&sim.paths(".seg")[0], |bytes| bytes.extend(stray));

    let (spool, mut backlog) = open(&sim);
    // Its symbols push it out of the cache.
    spool.append(&[frame(FRAMES)], 1 << 30).unwrap();
    (backlog.tail, backlog.rows) = (backlog.tail + 1, backlog.rows + rows_in(FRAMES));
    assert_eq!(load_all(&spool, &backlog).numbers, Vec::from_iter(0..=FRAMES));
}
