//! Notices that the slot has been deleted, moved or replaced under its owner, and takes it again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::Spool;
use super::append::Appending;
use super::checkpoint::Checkpoint;
use super::delivery::Delivery;
use super::dir::NamedFile;
use super::fs::DirEntry;
use super::segment::Segment;
use crate::config::Durability;
use crate::error::Error;
use crate::sync::lock;

/// How often the slot is checked while rows are queued.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(500);

impl Spool {
    /// Whether the lock file or the newest segment has left the slot. It takes two system calls.
    pub(super) fn seems_lost(&self) -> Result<bool, Error> {
        let newest = lock(&self.index).unreleased().last().copied().filter(|it| !it.is_missing);
        let has_newest = newest.map_or(Ok(true), |it| self.dir.contains(&it.name()))?;
        Ok(!has_newest || !self.dir.is_held()?)
    }

    /// Finds out what has become of the slot, and restores it if need be. Says whether there was
    /// such a need.
    pub(super) fn check_slot(&self, appending: &mut Appending, delivery: &mut Delivery) -> bool {
        // An error from the system says nothing about the slot.
        let Ok(cause) = self.find_loss() else { return false };
        let is_known = appending.obstacle.is_some();
        let Some(cause) = cause.or(is_known.then_some("has had files deleted")) else {
            return false;
        };

        let written = appending.writer.take_file();
        let mut index = lock(&self.index);
        index.is_active = false;
        delivery.reader.hold_open(written, index.unreleased());
        let is_empty = index.extent().is_empty() && delivery.maintenance.letters.is_synced();
        drop(index);

        // A sender that closes with nothing to keep leaves a deleted slot deleted.
        let restored =
            (!(appending.is_closing && is_empty)).then(|| self.restore(appending, delivery));
        let sequel = match (&restored, lock(&self.index).rows_missing()) {
            (None, _) => String::new(),
            (Some(Ok(())), 0) => "; it is restored, with all queued rows".into(),
            (Some(Ok(())), rows) => {
                format!("; it is restored, but lacks {rows} of the queued rows")
            }
            (Some(Err(error)), _) => format!(", and cannot be restored: {error}"),
        };
        let news = self.dir.error(&format!("{cause}{sequel}"));
        delivery.has_slot = matches!(restored, Some(Ok(())));
        appending.obstacle = (!delivery.has_slot).then(|| news.clone());
        if !is_known {
            appending.unreported_loss = Some(news.clone());
            lock(&self.faults).push(news);
        }
        true
    }

    /// Marks the segments that the slot lacks, and says what has happened if any of that is new.
    fn find_loss(&self) -> Result<Option<&'static str>, Error> {
        let is_held = self.dir.is_held()?;
        let has_lost_segments = self.mark_missing(&self.dir.list_if_present()?);
        Ok(match (is_held, has_lost_segments) {
            (true, false) => None,
            (true, true) => Some("has had files deleted"),
            (false, _) => Some("has been deleted, moved or replaced, or has lost its lock file"),
        })
    }

    /// Says whether any segment is newly missing. One that is cut short counts as missing.
    fn mark_missing(&self, entries: &[DirEntry]) -> bool {
        let found = Segment::among(entries).into_iter();
        let lens: BTreeMap<_, _> = found.map(|it| (it.id(), it.len)).collect();
        let mut is_news = false;
        for segment in lock(&self.index).unreleased() {
            let is_missing = lens.get(&segment.id()).is_none_or(|len| *len < segment.len);
            is_news |= is_missing && !segment.is_missing;
            segment.is_missing = is_missing;
        }
        is_news
    }

    /// Locks the slot again, and writes back what is still in memory or in an open file.
    fn restore(&self, appending: &mut Appending, delivery: &mut Delivery) -> Result<(), Error> {
        if !self.dir.is_held()? {
            self.retake(appending)?;
            // A checkpoint that is there may be another sender's.
            Checkpoint::remove(&self.dir)?;
            delivery.maintenance.letters.forget_usage();
        }
        if self.durability != Durability::Memory {
            self.dir.sync_ancestors()?;
        }
        self.spare.delete()?;
        appending.writer.roll_back()?;
        // The checkpoint comes first, so that after a crash the next sender counts what is missing.
        delivery.maintenance.forget_progress();
        self.checkpoint(delivery, Instant::now())?;
        self.write_back_cache(appending, delivery)?;
        self.write_back_open_files(delivery)?;
        appending.reserve.refill(&mut appending.lock.file, self.queued_bytes());
        Ok(())
    }

    fn retake(&self, appending: &mut Appending) -> Result<(), Error> {
        let unchecked = self.dir.unchecked();
        // Positions of two senders cannot be mixed. The slot stays unlocked, for one to drain it.
        let refuse_others_rows = |appending: &Appending| {
            let found = Segment::among(&unchecked.list_if_present()?);
            let index = lock(&self.index);
            let own = index.segments.iter().chain(appending.writer.unfinished());
            let own: BTreeSet<_> = own.map(Segment::id).collect();
            match found.iter().all(|it| own.contains(&it.id())) {
                true => Ok(()),
                false => Err(unchecked.error("now holds the rows of another sender")),
            }
        };
        refuse_others_rows(appending)?;
        appending.lock.renew(&unchecked)?;
        refuse_others_rows(appending)?;
        appending.reserve.measure(&mut appending.lock.file)?;
        self.dir.hold_by(&mut appending.lock.file)
    }

    /// Writes the cached frames again, from the first whose segment is missing.
    fn write_back_cache(
        &self,
        appending: &mut Appending,
        delivery: &mut Delivery,
    ) -> Result<(), Error> {
        let cached = lock(&self.index).cached_and_missing();
        let Some(first) = cached.first() else { return Ok(()) };
        let frames: Vec<_> = cached.iter().map(|it| it.frame.clone()).collect();
        let writer = &mut appending.writer;
        writer.append(first.start, &frames, |_| Ok(()))?;

        // A frame may now take more or fewer bytes than before, so the places behind it have moved.
        let mut index = lock(&self.index);
        let superseded = index.truncate(first.start);
        let rewritten = cached.iter().zip(&writer.ends);
        index.extend(&writer.segments, rewritten.map(|(it, end)| (&it.frame, *end, it.bytes)));
        for end in &mut delivery.loaded {
            *end = index.cached_end(end.mark.position - 1).unwrap_or(*end);
        }
        appending.tail = index.tail;
        self.publish_bytes(&index);
        drop(index);
        superseded.iter().try_for_each(|segment| self.dir.remove(&segment.name()))
    }

    fn write_back_open_files(&self, delivery: &mut Delivery) -> Result<(), Error> {
        let missing =
            lock(&self.index).unreleased().to_vec().into_iter().filter(|it| it.is_missing);
        for segment in missing {
            if let Some(source) = delivery.reader.held_file(&segment) {
                self.copy(source, &segment)?;
            }
        }
        self.mark_missing(&self.dir.list()?);
        delivery.reader.close_held_files();
        Ok(())
    }

    fn copy(&self, source: &mut NamedFile, segment: &Segment) -> Result<(), Error> {
        const CHUNK: u64 = 1 << 20;
        let (mut copy, mut bytes) = (self.dir.open_or_create(&segment.name())?, Vec::new());
        for offset in (0..segment.len).step_by(CHUNK as usize) {
            bytes.resize((segment.len - offset).min(CHUNK) as usize, 0);
            let len = source.read_at(offset, &mut bytes)?;
            copy.write_at(offset, &bytes[..len])?;
        }
        copy.sync()?;
        self.dir.sync()
    }
}
