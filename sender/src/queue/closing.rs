//! A queue's steps from open to closed, and what it then says of the rows that it still holds.

use std::time::Duration;

use super::Queue;
use super::letters::Taker;
use super::lifecycle::Phase;
use super::losses::set_aside;
use super::state::{Progress, QueueState};
use super::waiters::Topic;
use crate::error::{Error, ErrorKind, Rows};
use crate::frame::Frame;
use crate::store::{Extent, load_unsettled};
use crate::sync::lock;

impl Queue {
    /// Says whether this caller is the first, and so the one to do the closing.
    pub fn begin_closing(&self) -> bool {
        let is_first = self.announce(|state| state.lifecycle.begin_closing());
        self.wake_io();
        is_first
    }

    /// Has the I/O thread end.
    pub fn begin_stopping(&self) {
        self.announce(|state| state.lifecycle.begin_stopping());
        self.wake_io();
    }

    /// Closes the store, once no push is under way. Only the first call counts.
    pub fn finish_stopping(&self, outcome: Result<(), Error>) {
        let pusher = self.pusher();
        let closed = self.store.close();
        self.announce(|state| state.lifecycle.finish_stopping(outcome.and(closed).err()));
        drop(pusher);
        self.store.take_faults().iter().for_each(|fault| tracing::warn!("{fault}"));
    }

    pub fn finish_closing(&self, verdict: Result<(), Error>) {
        self.announce(|state| state.lifecycle.finish_closing(verdict));
    }

    /// A value that changes whenever rows move, and how long they may stand still just now.
    pub fn movement(&self) -> ((u64, u64, u64), Duration) {
        let state = lock(&self.state);
        let Progress { first_sent_bytes, tables_read, grace, .. } = state.progress;
        // A long run of dead letters is recorded before the session reports any progress.
        let set_aside = state.set_aside.as_ref().map_or(0, |(rows, _)| *rows);
        ((state.progress.rows_settled(), set_aside, first_sent_bytes + tables_read), grace)
    }

    /// Where the open transaction starts or else the tail, and how many of its rows are queued.
    pub fn uncommitted(&self) -> (u64, u64) {
        let state = lock(&self.state);
        (state.transaction.start().unwrap_or(state.tail), state.transaction.rows())
    }

    /// Ends once all before `position` is settled, or delivery halts or stalls.
    pub async fn drained(&self, position: u64) {
        let look = |state: &mut QueueState, is_alarmed: bool| {
            (is_alarmed || state.progress.mark >= position).then_some(Ok(()))
        };
        let _ = self.watch(Topic::Mark(position), look).await;
    }

    /// Ends once delivery is over and the store is closed.
    pub async fn stopped(&self) -> Result<(), Error> {
        self.watch(Topic::Lifecycle, |state, _| {
            (state.lifecycle.phase == Phase::Stopped).then_some(Ok(()))
        })
        .await
    }

    /// Ends with the verdict of the caller who is closing the sender.
    pub async fn closed(&self) -> Result<(), Error> {
        self.watch(Topic::Lifecycle, |state, _| state.lifecycle.verdict.clone()).await
    }

    /// What `close` returns, once delivery has stopped. The rows before `wanted` were to arrive.
    /// The `unflushed` frames never reached the queue, for the reason given.
    pub fn verdict(
        &self,
        wanted: u64,
        unflushed: Vec<Frame>,
        flush_error: Option<Error>,
    ) -> Result<(), Error> {
        let letters = lock(&self.state).letters.take(0..u64::MAX, Taker::Owner);
        self.account(wanted, unflushed, flush_error).map_err(|error| error.with_letters(letters))
    }

    fn account(
        &self,
        wanted: u64,
        unflushed: Vec<Frame>,
        flush_error: Option<Error>,
    ) -> Result<(), Error> {
        let missing = self.store.rows_missing();
        let rows_in = |frames: &[Frame]| frames.iter().map(Frame::rows).sum::<u64>();
        let is_drained = lock(&self.state).progress.mark >= wanted;
        let mut unsent =
            if is_drained || self.is_on_disk { Vec::new() } else { self.take_unsent() };
        let state = lock(&self.state);
        let mut queued = state.rows_queued();
        if is_drained || !self.is_on_disk {
            queued = queued.min(rows_in(&unsent));
        }
        unsent.extend_from_slice(&unflushed);
        let (unflushed, lost) = (rows_in(&unflushed), state.all_losses());
        if queued + unflushed == 0 {
            let wrap = |lost: &str| format!("{lost}; no row is left in the queue");
            let lost = lost.map(|lost| lost.clone().restated(lost.kind(), wrap));
            return lost.or_else(|| state.lifecycle.failure.clone()).map_or(Ok(()), Err);
        }
        let mut notes = format!("closed with {} unconfirmed", Rows(queued + unflushed));
        let cause = flush_error.unwrap_or_else(|| state.delay());
        let mut kind = cause.kind();
        match missing.min(queued) {
            _ if !self.is_on_disk => {}
            0 => notes += &format!(" (the spool keeps {queued} for the next sender)"),
            lost => {
                kind = ErrorKind::Spool;
                notes += &format!(" ({lost} are lost, since the spool's files are gone");
                if lost < queued {
                    notes += &format!("; the spool keeps {} for the next sender", queued - lost);
                }
                notes += ")";
            }
        }
        let also = lost.map(|error| format!("; also {error}")).unwrap_or_default();
        // A closed sender can be neither resumed nor told to discard.
        Err(cause
            .restated(kind, |cause| format!("{notes}: {cause}{also}"))
            .advising(None)
            .handing_back(unsent)
            .counting(queued + unflushed))
    }

    /// The I/O thread's last word on which rows are not settled.
    pub fn record_unsettled(&self, rows: Vec<Extent>) {
        lock(&self.state).unsettled = Some(rows);
    }

    /// If a callback holds up the I/O thread, these are all the rows behind the mark.
    fn take_unsent(&self) -> Vec<Frame> {
        let mut state = lock(&self.state);
        let (queued, unsettled) = (state.progress.mark..state.tail, state.unsettled.take());
        drop(state);
        let rows = unsettled.unwrap_or_else(|| vec![Extent::Frames(queued.clone())]);
        load_unsettled(&*self.store, queued, rows)
    }
}

impl QueueState {
    /// All the rows that were ever set aside or dropped by `discard`, if there were any.
    fn all_losses(&self) -> Option<Error> {
        let discarded = format!("`discard` dropped {}", Rows(self.discarded));
        let set_aside = self.set_aside.clone().map(|(rows, cause)| set_aside(rows, cause));
        match (set_aside, self.discarded) {
            (set_aside, 0) => set_aside,
            (None, rows) => Some(Error::new(ErrorKind::Discarded, discarded).counting(rows)),
            (Some(error), _) => {
                Some(error.restated(ErrorKind::SetAside, |cause| format!("{cause}; {discarded}")))
            }
        }
    }
}
