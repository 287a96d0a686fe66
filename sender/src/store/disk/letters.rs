//! Dead letters on disk.
//!
//! The owner writes each batch to a file of its own, which it keeps locked until the batch is
//! synced and never touches again. So others may delete or replace letters while it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::{Buf, BufMut};
use qwp_protocol::{Status, Timestamp};

use super::dir::{Dir, NamedFile, await_lock};
use super::fs::{Access, LockMode};
use super::lock::has_owner;
use super::reader::Damage;
use super::record::{Header, Mark, STAMP_LEN, VERSION, write_stamp};
use super::segment::{Segment, SegmentRecord};
use crate::error::{Error, ErrorKind};
use crate::frame::{Frame, StandaloneEncoder};
use crate::status::DeadLetter;

pub(crate) const DIR: &str = "dead-letters";

/// A batch is held in memory until it is synced, which it is at this size at the latest.
const BATCH_BYTES: usize = 4 << 20;

/// A dead letter that is kept in a slot.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Letter {
    /// Its number within the slot. Later letters have greater ones.
    pub id: u64,
    /// When it was set aside.
    pub written: Timestamp,
    /// Its rows, and the reason.
    pub contents: DeadLetter,
}

/// The files of a slot's dead letters, oldest first.
pub(crate) fn files(slot: &Dir) -> Result<Vec<Segment>, Error> {
    Ok(Segment::among(&slot.child(DIR).list_if_present()?))
}

pub(super) fn bytes_of(files: &[Segment]) -> u64 {
    files.last().map_or(0, Segment::end_address)
}

/// Writes the dead letters of a slot's owner.
pub(super) struct LetterWriter {
    slot: Dir,
    cap: u64,
    /// The bytes of all letters. They are counted when the first is kept, so the figure is too
    /// high once others have deleted some.
    used: Option<u64>,
    next_id: u64,
    batch: Option<LetterFile>,
    encoder: StandaloneEncoder,
}

/// The file of the letters that are not synced yet, and a copy of its bytes.
struct LetterFile {
    segment: Segment,
    file: NamedFile,
    bytes: Vec<u8>,
    /// Whether the file must be written again. A failed write leaves bytes behind, and a failed
    /// sync may drop written ones.
    in_doubt: bool,
}

impl LetterWriter {
    pub fn new(slot: Dir, cap: u64, next_id: u64) -> Self {
        let encoder = StandaloneEncoder::default();
        Self { slot, cap, used: None, next_id: next_id.max(1), batch: None, encoder }
    }

    pub fn next_id(&self) -> u64 {
        self.next_id
    }

    /// Has the files counted again before the next letter, since they may be other ones.
    pub fn forget_usage(&mut self) {
        self.used = None;
    }

    pub fn is_synced(&self) -> bool {
        self.batch.is_none()
    }

    pub fn keep(&mut self, letter: &DeadLetter) -> Result<(), Error> {
        if self.batch.as_ref().is_some_and(|it| it.in_doubt || it.bytes.len() >= BATCH_BYTES) {
            self.sync()?;
        }
        let used = self.used.map_or_else(|| self.scan(), Ok)?;
        let start = Mark { position: self.next_id, rows: 0 };
        let before = self.batch.as_ref().map_or_else(|| Segment::new(start, 0), |it| it.segment);
        let (mut segment, mut bytes) = (before, Vec::new());
        segment.add(&mut bytes, start, &encode_prefix(letter), &letter.frame, &mut self.encoder)?;
        let used = self.with_room_for(bytes.len() as u64, used)?;

        let batch = match self.batch.take() {
            Some(batch) => self.batch.insert(batch),
            None => self.batch.insert(LetterFile::begin(&self.slot.child(DIR), before)?),
        };
        batch.file.write_at(before.len, &bytes).inspect_err(|_| batch.in_doubt = true)?;
        batch.segment = segment;
        self.used = Some(used);
        batch.bytes.append(&mut bytes);
        self.next_id += 1;
        Ok(())
    }

    fn scan(&mut self) -> Result<u64, Error> {
        let files = files(&self.slot)?;
        if let Some(last) = files.last().filter(|last| last.start.position >= self.next_id) {
            // No checkpoint has counted this file's letters, but each takes a header at least.
            self.next_id = last.start.position + last.len / Header::LEN as u64 + 1;
        }
        Ok(*self.used.insert(bytes_of(&files)))
    }

    /// The bytes in use with `len` more, unless they pass the cap.
    fn with_room_for(&mut self, len: u64, mut used: u64) -> Result<u64, Error> {
        if used.saturating_add(len) > self.cap {
            used = bytes_of(&files(&self.slot)?);
        }
        if used.saturating_add(len) <= self.cap {
            return Ok(used + len);
        }
        let (path, cap) = (self.slot.path().display(), self.cap);
        let message = format_args!(
            "the dead letters of {path} take {used} bytes, and {len} more would pass their cap of \
             {cap}; retry or delete some with `qwp dead`, then resume"
        );
        Err(Error::new(ErrorKind::Spool, message))
    }

    /// Makes every letter so far durable.
    pub fn sync(&mut self) -> Result<(), Error> {
        let Some(batch) = &mut self.batch else { return Ok(()) };
        let dir = self.slot.child(DIR);
        if batch.bytes.is_empty() {
            dir.remove(&batch.segment.name())?;
        } else {
            self.slot.check_held()?;
            if !batch.file.is_in_place(&dir)? {
                batch.file = LetterFile::begin(&dir, batch.segment)?.file;
                batch.in_doubt = true;
            }
            if std::mem::replace(&mut batch.in_doubt, true) {
                batch.file.truncate(batch.segment.len)?;
                batch.file.write_at(0, &batch.bytes)?;
            }
            batch.file.sync()?;
            dir.sync()?;
            self.slot.sync()?;
        }
        self.batch = None;
        Ok(())
    }
}

impl LetterFile {
    fn begin(dir: &Dir, segment: Segment) -> Result<Self, Error> {
        dir.create()?;
        let mut file = dir.open_or_create(&segment.name())?;
        match file.try_lock(LockMode::Exclusive) {
            Ok(true) => Ok(Self { segment, file, bytes: Vec::new(), in_doubt: false }),
            failed => {
                dir.remove(&segment.name())?;
                failed?;
                Err(dir.error("lost a new file to another process"))
            }
        }
    }
}

/// The intact letters, oldest first. An error stands for one file.
pub(crate) fn list(slot: &Dir) -> Result<impl Iterator<Item = Result<Letter, Error>>, Error> {
    Ok(files(slot)?.into_iter().flat_map(|file| match read(slot, file) {
        Ok(letters) => letters.into_iter().flatten().map(Ok).collect(),
        Err(error) => vec![Err(error)],
    }))
}

/// The letters of one file that are not deleted, and the damage between them.
pub(super) fn read(slot: &Dir, segment: Segment) -> Result<Vec<Result<Letter, Damage>>, Error> {
    let Some(mut file) = slot.child(DIR).open(&segment.name(), Access::Read)? else {
        return Ok(Vec::new());
    };
    // The file may have been replaced since it was listed.
    let segment = Segment { len: file.len()?, ..segment };
    let damage = |offset, rows, why: &str| {
        let reason = format!("the dead letter at byte {offset} of {DIR}/{} {why}", segment.name());
        Err(Damage { rows, reason })
    };
    let (mut found, mut payload, mut offset) = (Vec::new(), Vec::new(), STAMP_LEN as u64);
    for record in segment.records(&mut file).collect::<Result<Vec<_>, _>>()? {
        let Header { rows, start, written, deleted, .. } = record.header;
        if record.offset > offset {
            found.push(damage(offset, 0, "is unreadable"));
        }
        offset = record.end();
        if deleted {
            continue;
        }
        let letter = match segment.holds(&record) && record.read(&mut file, &mut payload)? {
            true => decode(&record, &payload),
            false => Err("is cut short or fails its checksum".into()),
        };
        found.push(match letter {
            Ok(contents) => Ok(Letter { id: start.position, written, contents }),
            Err(why) => damage(record.offset, rows.into(), &why),
        });
    }
    if offset < segment.len {
        found.push(damage(offset, 0, "is unreadable"));
    }
    Ok(found)
}

/// What a letter's record holds before its frame.
fn encode_prefix(letter: &DeadLetter) -> Vec<u8> {
    let put_text = |out: &mut Vec<u8>, text: &str| {
        out.put_u32_le(text.len() as u32);
        out.put_slice(text.as_bytes());
    };
    let mut out = vec![letter.tried.into()];
    put_text(&mut out, &letter.reason);
    out.extend(letter.status.map_or([0, 0], |status| [1, status.0]));
    put_text(&mut out, letter.table.as_deref().unwrap_or_default());
    out
}

fn decode(record: &SegmentRecord, mut payload: &[u8]) -> Result<DeadLetter, String> {
    let text = |bytes: &mut &[u8]| {
        let len = bytes.try_get_u32_le().ok()? as usize;
        Some(String::from_utf8_lossy(bytes.split_off(..len)?).into_owned())
    };
    let mut prefix = || {
        let tried = payload.try_get_u8().ok()? != 0;
        let mut letter = DeadLetter::new(Frame::default(), text(&mut payload)?, tried);
        if record.header.is_extended {
            let [has_status, status] = payload.try_get_u16().ok()?.to_be_bytes();
            letter.status = (has_status != 0).then_some(Status(status));
            letter.table = Some(text(&mut payload)?).filter(|table| !table.is_empty());
        }
        Some(letter)
    };
    let letter = prefix().ok_or("has a reason or a table longer than itself")?;
    Ok(DeadLetter { frame: record.decode(payload)?, ..letter })
}

/// Deletes the letters with these ids, and says how many it found.
pub(crate) fn delete(slot: &Dir, ids: &BTreeSet<u64>) -> Result<u64, Error> {
    let files = files_with(slot, ids)?.into_iter();
    files.map(|file| delete_in(slot, file, &|id| ids.contains(&id), false)).sum()
}

/// The files that may hold any of these ids.
fn files_with(slot: &Dir, ids: &BTreeSet<u64>) -> Result<Vec<Segment>, Error> {
    let files = files(slot)?;
    let ends = files.iter().skip(1).map(|next| next.start.position).chain([u64::MAX]);
    let concerned = files.iter().zip(ends).filter(|(file, end)| {
        file.len > 0 && ids.range(file.start.position..*end).next().is_some()
    });
    Ok(concerned.map(|(file, _)| *file).collect())
}

/// Deletes all letters, damaged ones too, and says how many it found.
pub(crate) fn clear(slot: &Dir) -> Result<u64, Error> {
    let files = files(slot)?.into_iter();
    // An empty file may be one that the owner has created and is about to lock.
    let in_use = has_owner(slot)?;
    let files = files.filter(|file| file.len > 0 || !in_use);
    files.map(|file| delete_in(slot, file, &|_| true, true)).sum()
}

/// Deletes the chosen letters of one file, and says how many those were. The file
/// goes with its last letter or, if it is damaged, only when `purge` is set.
fn delete_in(
    slot: &Dir,
    segment: Segment,
    is_chosen: &impl Fn(u64) -> bool,
    purge: bool,
) -> Result<u64, Error> {
    let (dir, name) = (slot.child(DIR), segment.name());
    let Some((mut file, segment)) = lock_file(slot, segment)? else { return Ok(0) };
    let records = segment.records(&mut file).collect::<Result<Vec<_>, _>>()?;
    let readable = records.iter().map(|record| record.end() - record.offset).sum::<u64>();
    let is_damaged = readable + (STAMP_LEN as u64) < segment.len;
    let (going, staying): (Vec<SegmentRecord>, Vec<SegmentRecord>) = records
        .iter()
        .filter(|record| !record.header.deleted)
        .partition(|record| is_chosen(record.header.start.position));
    if staying.is_empty() && (purge || !is_damaged) {
        dir.remove(&draft_name(segment))?;
        dir.remove(&name)?;
        dir.sync()?;
    } else if !going.is_empty() {
        for SegmentRecord { offset, header } in &going {
            let header = Header { deleted: true, ..*header };
            file.write_at(*offset, &header.encode(segment.location(*offset)))?;
        }
        file.sync()?;
    }
    Ok(going.len() as u64)
}

/// Puts other contents into the letters with these ids, unless they have been deleted.
pub(crate) fn replace(slot: &Dir, letters: &BTreeMap<u64, DeadLetter>) -> Result<(), Error> {
    let files = files_with(slot, &letters.keys().copied().collect())?;
    files.into_iter().try_for_each(|file| replace_in(slot, file, letters))
}

/// Writes the file anew and renames it into place, so a crash leaves all of one or of the other.
/// Damage is copied as it is.
fn replace_in(
    slot: &Dir,
    segment: Segment,
    letters: &BTreeMap<u64, DeadLetter>,
) -> Result<(), Error> {
    let Some((mut file, segment)) = lock_file(slot, segment)? else { return Ok(()) };
    let mut old = vec![0; segment.len as usize];
    file.read_at(0, &mut old)?;
    let part =
        |start: u64, end: u64| &old[start.min(segment.len) as usize..end.min(segment.len) as usize];
    let (mut new, mut offset) = (Vec::new(), STAMP_LEN as u64);
    write_stamp(&mut new, VERSION);
    for record in segment.records(&mut file) {
        let record @ SegmentRecord { header, .. } = record?;
        new.extend(part(offset, record.offset));
        offset = record.end();
        let mut so_far = Segment { len: new.len() as u64, ..segment };
        match letters.get(&header.start.position) {
            _ if header.deleted => {}
            Some(letter) => {
                let (prefix, encoder) = (encode_prefix(letter), &mut StandaloneEncoder::default());
                so_far.add(&mut new, header.start, &prefix, &letter.frame, encoder)?;
            }
            None => {
                new.extend(header.encode(segment.location(so_far.len)));
                new.extend(part(record.offset + Header::LEN as u64, offset));
            }
        }
    }
    new.extend(part(offset, segment.len));

    let (dir, name) = (slot.child(DIR), draft_name(segment));
    dir.remove(&name)?;
    let mut draft = dir.open_or_create(&name)?;
    let written = draft.give_to_owner_of(&file).and_then(|()| draft.write_at(0, &new));
    let placed =
        written.and_then(|()| draft.sync()).and_then(|()| dir.rename(&name, &segment.name()));
    placed.inspect_err(|_| drop(dir.remove(&name)))?;
    dir.sync()
}

/// Where the replacement of a file is written. Only whoever has locked that file touches it.
fn draft_name(segment: Segment) -> String {
    segment.name() + ".new"
}

/// Opens a file to change it, unless it is gone. Its segment comes with the length that it has now.
fn lock_file(slot: &Dir, segment: Segment) -> Result<Option<(NamedFile, Segment)>, Error> {
    let (dir, name) = (slot.child(DIR), segment.name());
    let locked = await_lock(Duration::from_secs(10), || {
        let Some(mut file) = dir.open(&name, Access::Write)? else { return Ok(Some(None)) };
        Ok(file.try_lock(LockMode::Exclusive)?.then_some(Some(file)))
    })?;
    let busy = || slot.error(&format!("is still writing {DIR}/{name}; try again"));
    let Some(mut file) = locked.ok_or_else(busy)? else { return Ok(None) };
    let len = file.len()?;
    Ok(Some((file, Segment { len, ..segment })))
}
