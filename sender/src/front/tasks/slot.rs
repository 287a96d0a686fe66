//! The async sender's one producer. Tasks move between threads, so only buffers that all of them
//! share keep each task's rows in order.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use tokio::sync::Notify;

use crate::front::Producer;
use crate::front::counts::PendingCounts;
use crate::queue::Intent;
use crate::sync::{block_on, deadline_in, lock};

/// The lock is held only to copy bytes. Work that may wait for a disk takes the producer out on
/// loan, and tasks that then find the slot empty await its return.
pub(super) struct Slot {
    producer: Mutex<Option<Box<Producer>>>,
    returned: Notify,
    is_booked: AtomicBool,
    pub counts: PendingCounts,
}

/// The producer, until this is dropped.
pub(super) struct Loan {
    slot: Arc<Slot>,
    producer: Option<Box<Producer>>,
}

/// The right to send one flush to a blocking thread, so that waiting tasks do not take a thread
/// each. It is not yet a loan: work that is still queued for a thread must not keep `close`
/// waiting.
pub(super) struct Booking(Arc<Slot>);

impl Slot {
    pub fn new(mut producer: Producer, is_on_disk: bool) -> Arc<Self> {
        Arc::new_cyclic(|slot: &Weak<Self>| {
            let slot = slot.clone();
            producer.flush_by_timer(move || {
                slot.upgrade().into_iter().for_each(|slot| slot.flush_if_free(is_on_disk))
            });
            Self {
                producer: Mutex::new(Some(Box::new(producer))),
                returned: Notify::new(),
                is_booked: false.into(),
                counts: PendingCounts::default(),
            }
        })
    }

    /// Runs `work` on the producer, unless that is out on loan.
    #[inline]
    pub fn try_with<T>(&self, work: impl FnOnce(&mut Producer) -> T) -> Option<T> {
        let mut held = lock(&self.producer);
        let producer = held.as_mut()?;
        let output = work(producer);
        self.counts.follow(producer);
        Some(output)
    }

    pub fn try_book(self: &Arc<Self>) -> Option<Booking> {
        (!self.is_booked.swap(true, Ordering::AcqRel)).then(|| Booking(self.clone()))
    }

    /// Blocks until the producer is free.
    pub fn borrow(self: &Arc<Self>) -> Loan {
        loop {
            let loan = self.when_free(|| self.try_borrow());
            if let Some(loan) = block_on(deadline_in(Duration::MAX), loan) {
                return loan;
            }
        }
    }

    fn try_borrow(self: &Arc<Self>) -> Option<Loan> {
        let producer = lock(&self.producer).take()?;
        Some(Loan { slot: self.clone(), producer: Some(producer) })
    }

    /// Repeats `attempt` each time a loan or a booking ends, until it succeeds.
    pub async fn when_free<T>(&self, mut attempt: impl FnMut() -> Option<T>) -> T {
        loop {
            let returned = self.returned.notified();
            match attempt() {
                Some(output) => return output,
                None => returned.await,
            }
        }
    }

    /// The timer's flush. After a miss the alarm rings again.
    fn flush_if_free(self: &Arc<Self>, is_on_disk: bool) {
        match is_on_disk {
            true => drop(self.try_borrow().map(|mut loan| loan.try_flush(Intent::Auto))),
            false => drop(self.try_with(|producer| producer.try_flush(Intent::Auto))),
        }
    }
}

impl Booking {
    /// Blocks.
    pub fn run<T>(self, work: impl FnOnce(&mut Producer) -> T) -> T {
        work(&mut self.0.borrow())
    }
}

impl Drop for Booking {
    fn drop(&mut self) {
        self.0.is_booked.store(false, Ordering::Release);
        self.0.returned.notify_waiters();
    }
}

impl Deref for Loan {
    type Target = Producer;

    fn deref(&self) -> &Producer {
        self.producer.as_ref().expect("a loan holds its producer until it is dropped")
    }
}

impl DerefMut for Loan {
    fn deref_mut(&mut self) -> &mut Producer {
        self.producer.as_mut().expect("a loan holds its producer until it is dropped")
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.slot.counts.follow(self);
        *lock(&self.slot.producer) = self.producer.take();
        self.slot.returned.notify_waiters();
    }
}
