//! The work that keeps the disk in step with the queue: syncs, checkpoints and trimming.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::checkpoint::Checkpoint;
use super::dir::Dir;
use super::fs::Access;
use super::index::Extent;
use super::letters::LetterWriter;
use super::segment::Segment;
use super::spare::Spare;
use crate::config::{Durability, QueueSettings, SpoolSettings};
use crate::error::Error;

/// After a crash, the acks of this long may be forgotten and their rows sent again.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(100);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Maintenance {
    dir: Dir,
    spare: Arc<Spare>,
    pub letters: LetterWriter,
    durability: Durability,
    sync_interval: Duration,
    /// Where deleting segments takes a sync, they wait for the next checkpoint or for this many bytes.
    trim_batch_bytes: u64,
    saved: Option<Checkpoint>,
    next_checkpoint: Option<Instant>,
    pub is_failing: bool,
    /// The address up to which segments are synced.
    synced: u64,
    next_sync: Option<Instant>,
}

impl Maintenance {
    pub fn new(
        dir: Dir,
        spare: Arc<Spare>,
        letters: LetterWriter,
        spool: &SpoolSettings,
        queue: &QueueSettings,
    ) -> Self {
        Self {
            dir,
            spare,
            letters,
            durability: spool.durability,
            sync_interval: spool.sync_interval,
            trim_batch_bytes: (queue.max_bytes / 8).min(128 << 20),
            saved: None,
            next_checkpoint: None,
            is_failing: false,
            synced: 0,
            next_sync: None,
        }
    }

    /// Forgets what is saved and synced, for a slot that has lost its files.
    pub fn forget_progress(&mut self) {
        (self.saved, self.synced) = (None, 0);
    }

    pub fn has_saved(&self, extent: Extent) -> bool {
        self.saved == Some(self.describe(extent)) && self.letters.is_synced()
    }

    /// When [`Self::checkpoint`] is to be called, if it has anything to do.
    pub fn checkpoint_due(&self, extent: Extent, now: Instant) -> Option<Instant> {
        let is_cheap = self.durability == Durability::Memory && self.letters.is_synced();
        let next = self.next_checkpoint.unwrap_or(now);
        match extent.released_bytes {
            _ if self.is_failing => Some(next),
            0 => (!self.has_saved(extent)).then_some(next),
            released if is_cheap || released >= self.trim_batch_bytes => Some(now),
            _ => Some(next),
        }
    }

    /// Persists the mark, and deletes segments from the front of `released` as far as it can.
    pub fn checkpoint(
        &mut self,
        extent: Extent,
        released: &mut &[Segment],
        now: Instant,
    ) -> Result<(), Error> {
        let outcome = self.save_and_trim(extent, released);
        self.is_failing = outcome.is_err();
        let pause = if self.is_failing { RETRY_INTERVAL } else { CHECKPOINT_INTERVAL };
        self.next_checkpoint = Some(now + pause);
        outcome
    }

    fn save_and_trim(&mut self, extent: Extent, released: &mut &[Segment]) -> Result<(), Error> {
        self.letters.sync()?;
        let checkpoint = self.describe(extent);
        // An older checkpoint would count the deleted segments as lost.
        let sync = self.durability != Durability::Memory && !released.is_empty();
        let saved = checkpoint.save(&self.dir, sync);
        self.saved = saved.is_ok().then_some(checkpoint);
        if saved.is_err() && !released.is_empty() {
            // Acks must free space even so, and having no checkpoint costs only duplicates.
            Checkpoint::remove(&self.dir)?;
        }
        let mut trimmed = Ok(());
        for segment in *released {
            let deleted = match (self.durability, &saved) {
                // Reusing a file pays only without syncs, which cost far more than growing one.
                (Durability::Memory, Ok(())) => self.spare.keep_or_delete(segment),
                _ => self.dir.remove(&segment.name()),
            };
            if saved.is_ok() {
                // On Windows another program can pin a file. That must not keep the later ones.
                trimmed = trimmed.and(deleted);
            } else {
                // A plain scan would count a gap between the segments that are left as lost.
                deleted.and_then(|()| if sync { self.dir.sync() } else { Ok(()) })?;
            }
            if trimmed.is_ok() {
                released.split_off_first();
            }
        }
        saved.and(trimmed)
    }

    fn describe(&self, Extent { mark, tail, .. }: Extent) -> Checkpoint {
        Checkpoint { mark: mark.mark, tail: tail.mark, next_letter: self.letters.next_id() }
    }

    /// When [`Self::sync`] is to be called, if it has anything to do.
    pub fn sync_due(&mut self, extent: Extent, now: Instant) -> Option<Instant> {
        let is_behind = self.synced.max(extent.mark.address) < extent.tail.address;
        self.next_sync = (self.durability == Durability::Periodic && is_behind)
            .then(|| self.next_sync.unwrap_or(now + self.sync_interval));
        self.next_sync
    }

    /// Syncs those of `segments` that have grown since the last time.
    pub fn sync(&mut self, segments: &[Segment]) -> Result<(), Error> {
        self.next_sync = None;
        for segment in segments.iter().filter(|segment| segment.end_address() > self.synced) {
            if let Some(mut file) = self.dir.open(&segment.name(), Access::Write)? {
                file.sync()?;
            }
        }
        self.dir.sync()?;
        self.synced = segments.last().map_or(self.synced, Segment::end_address);
        Ok(())
    }
}
