//! Sends a slot's dead letters again in bulk, and keeps only what is refused again.
//!
//! Many letters are joined into one frame, in which each row is in a group: its own, its letter's
//! if that holds a transaction, or else one of just that row. The session hands back
//! whole groups, and their ids say which rows of which letter are still refused.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use super::keys::{KeyCheck, superseded};
use crate::config::{ErrorPolicy, Settings};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind};
use crate::frame::{Frame, GroupId, Role};
use crate::status::{DeadLetter, Receipt};
use crate::store::disk::dir::Dir;
use crate::store::disk::letters::{self, Letter};
use crate::sync::deadline_in;

/// A batch takes letters up to this many blocks and bytes. It is what a crash can send twice.
const BATCH_BLOCKS: usize = 1000;
const BATCH_BYTES: usize = 1 << 20;
/// How often a wait looks for progress.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// What came of one letter in [`Resender::retry`](super::Resender::retry).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retried {
    /// The letter's id.
    pub id: u64,
    /// How many rows it had.
    pub rows: u64,
    /// How many it has now. With none, it is deleted.
    pub rows_kept: u64,
    /// Why those were kept, if there are any.
    pub refusal: Option<String>,
    /// Whether the server refused each of them, as [`DeadLetter::was_tried`] has it.
    pub was_tried: bool,
}

pub(super) struct Retry<'a> {
    slot: &'a Dir,
    settings: Settings,
    timeout: Duration,
    engine: Option<Engine>,
    /// What the engine sets aside.
    refused: mpsc::Receiver<DeadLetter>,
    last_group: GroupId,
    /// `None` if rows may overwrite those with the same keys.
    keys: Option<KeyCheck>,
}

/// A letter whose rows are all in groups.
struct Offer {
    id: u64,
    letter: DeadLetter,
}

impl<'a> Retry<'a> {
    pub fn new(
        slot: &'a Dir,
        mut settings: Settings,
        keys: Option<KeyCheck>,
        timeout: Duration,
    ) -> Self {
        let (post, refused) = mpsc::channel();
        settings.observers.on_dead_letter = Some(Arc::new(move |letter| drop(post.send(letter))));
        settings.queue.transaction = false;
        // No refusal of one letter may hold up the others.
        let it = &mut settings.retry.policies;
        let policies = [&mut it.schema, &mut it.parse, &mut it.internal, &mut it.write];
        for policy in policies.into_iter().filter(|policy| **policy == ErrorPolicy::Terminal) {
            *policy = ErrorPolicy::DeadLetter;
        }
        Self {
            slot,
            settings,
            timeout,
            engine: None,
            refused,
            last_group: GroupId::default(),
            keys,
        }
    }

    pub fn run(
        mut self,
        letters: impl Iterator<Item = Letter>,
        report: &mut dyn FnMut(Retried),
    ) -> Result<(), Error> {
        let (mut batch, mut blocks, mut bytes) = (Vec::new(), 0, 0);
        for Letter { id, contents, .. } in letters {
            let frame = contents.frame.all_in_groups(&mut self.last_group);
            let its_blocks = usize::from(frame.block_count());
            let its_bytes = frame.len() + frame.epoch().read().text_len();
            if blocks + its_blocks > BATCH_BLOCKS || bytes + its_bytes > BATCH_BYTES {
                self.settle(&std::mem::take(&mut batch), report)?;
                (blocks, bytes) = (0, 0);
            }
            (blocks, bytes) = (blocks + its_blocks, bytes + its_bytes);
            batch.push(Offer { id, letter: DeadLetter { frame, ..contents } });
        }
        self.settle(&batch, report)
    }

    /// Sends a batch, and then takes out of the slot what the server has confirmed.
    fn settle(&mut self, batch: &[Offer], report: &mut dyn FnMut(Retried)) -> Result<(), Error> {
        if batch.is_empty() {
            return Ok(());
        }
        let engine = self.engine.take().map_or_else(|| Engine::start(self.settings.clone()), Ok)?;
        engine.await_connection()?;
        let frames = batch.iter().map(|offer| &offer.letter.frame);
        let left_out = match &mut self.keys {
            Some(keys) => keys.groups_to_keep(frames.clone(), &engine, self.timeout)?,
            None => HashSet::new(),
        };
        let (unconfirmed, failure) = self.send(engine, without(frames, &left_out)?)?;
        // Why each group that is not delivered stays.
        let refused = Vec::from_iter(self.refused.try_iter());
        let stopped = failure.as_ref().map(|it| DeadLetter::caused_by(it, Frame::default(), false));
        let superseded = DeadLetter::caused_by(&superseded(), Frame::default(), false);
        let mut causes = HashMap::from_iter(left_out.iter().map(|&group| (group, &superseded)));
        for frame in &unconfirmed {
            causes.extend(frame.groups().filter_map(|group| Some((group, stopped.as_ref()?))));
        }
        for letter in &refused {
            causes.extend(letter.frame.groups().map(|group| (group, letter)));
        }

        let (mut outcomes, mut remainders) = (Vec::new(), BTreeMap::new());
        for offer in batch {
            let (rows, remainder) = (offer.letter.row_count(), offer.remainder(&causes));
            outcomes.push(Retried {
                id: offer.id,
                rows,
                rows_kept: remainder.as_ref().map_or(0, DeadLetter::row_count),
                refusal: remainder.as_ref().map(|it| it.reason.clone()),
                was_tried: remainder.as_ref().is_none_or(|it| it.tried),
            });
            remainders
                .extend(remainder.filter(|it| it.row_count() < rows).map(|it| (offer.id, it)));
        }
        let delivered = outcomes.iter().filter(|it| it.refusal.is_none()).map(|it| it.id);
        letters::delete(self.slot, &delivered.collect())?;
        letters::replace(self.slot, &remainders)?;

        // Unless it is these rows that the server fails on, later ones would fare no better.
        let failure =
            failure.filter(|it| !matches!(it.kind(), ErrorKind::Refused | ErrorKind::Stalled));
        let is_news = |it: &Retried| failure.is_none() || it.was_tried || it.rows_kept < it.rows;
        outcomes.into_iter().filter(is_news).for_each(report);
        failure.map_or(Ok(()), Err)
    }

    /// If delivery stops short, returns the rows that are neither confirmed nor refused, and why.
    fn send(
        &mut self,
        engine: Engine,
        mut frames: Vec<Frame>,
    ) -> Result<(Vec<Frame>, Option<Error>), Error> {
        if let Some(mut joined) = Frame::join_detached(&frames) {
            joined.role = Role::Loose;
            frames = vec![joined];
        }
        let receipt = engine.queue.push_frames(frames.clone())?;
        let is_divisible = frames.len() > 1 || frames.iter().any(Frame::is_divisible);
        let Err(error) = self.wait(&engine, receipt, is_divisible) else {
            self.engine = Some(engine);
            return Ok((Vec::new(), None));
        };
        engine.stop();
        let verdict = engine.queue.verdict(engine.queue.tail(), Vec::new(), None).err();
        let unconfirmed = verdict.as_ref().and_then(Error::unsent_frames).unwrap_or_default();
        // Whatever is not handed back gets deleted, so it must be all that is still queued.
        let queued = engine.queue.stats(Default::default()).rows_queued;
        if unconfirmed.iter().map(Frame::rows).sum::<u64>() >= queued {
            frames = unconfirmed.to_vec();
        }
        // The advice is for a caller who holds the sender.
        Ok((frames, Some(error.advising(None))))
    }

    /// Waits for as long as rows are settled. A stall goes on only if there are others to prove
    /// some rows at fault.
    fn wait(&self, engine: &Engine, receipt: Receipt, is_divisible: bool) -> Result<(), Error> {
        let (mut settled, mut deadline) = (0, deadline_in(self.timeout));
        loop {
            let Err(error) = engine.queue.wait(receipt, PROGRESS_INTERVAL) else { return Ok(()) };
            let stats = engine.queue.stats(Default::default());
            if stats.rows_acked + stats.rows_set_aside > settled {
                settled = stats.rows_acked + stats.rows_set_aside;
                deadline = deadline_in(self.timeout);
            }
            match error.kind() {
                ErrorKind::SetAside => return Ok(()),
                ErrorKind::Timeout if Instant::now() < deadline => {}
                ErrorKind::Stalled if Instant::now() < deadline && is_divisible => {}
                _ => return Err(error),
            }
        }
    }
}

/// `frames` without these groups.
fn without<'a>(
    frames: impl Iterator<Item = &'a Frame>,
    groups: &HashSet<GroupId>,
) -> Result<Vec<Frame>, Error> {
    let is_left_out = |group| groups.contains(&group);
    let mut pieces = Vec::new();
    for frame in frames {
        if frame.groups().any(is_left_out) {
            let cannot_cut =
                |cause| Error::caused(ErrorKind::Spool, "cannot read a dead letter", cause);
            pieces.extend(frame.split_by_group(is_left_out).map_err(cannot_cut)?);
        } else {
            pieces.push(frame.clone());
        }
    }
    pieces.retain(|piece| !piece.groups().any(is_left_out));
    Ok(pieces)
}

impl Offer {
    /// The letter of its rows that have a cause to stay, if any do.
    fn remainder(&self, causes: &HashMap<GroupId, &DeadLetter>) -> Option<DeadLetter> {
        let whole = &self.letter.frame;
        let own = Vec::from_iter(whole.groups().filter_map(|group| causes.get(&group).copied()));
        let cause = *own.iter().find(|cause| cause.tried).or(own.first())?;
        let tried = own.iter().all(|cause| cause.tried);
        let frame = whole.only_groups(|group| causes.contains_key(&group)).unwrap_or(whole.clone());
        Some(DeadLetter { frame, tried, ..cause.clone() })
    }
}
