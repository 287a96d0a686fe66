//! The async sender's one producer. Tasks move between threads, so only buffers that all of them
//! share keep each task's rows in order.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::Notify;

use crate::engine::Producer;
use crate::front::gauge::Gauge;
use crate::queue::Intent;
use crate::sync::lock;

/// The lock is held only to copy bytes. Work that may wait for a disk takes the producer out on
/// loan, and tasks that then find the slot empty await its return.
pub(super) struct Slot {
    producer: Mutex<Option<Box<Producer>>>,
    returned: Notify,
    pub gauge: Gauge,
}

/// The producer, until this is dropped.
pub(super) struct Loan {
    slot: Arc<Slot>,
    producer: Option<Box<Producer>>,
}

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
                gauge: Gauge::default(),
            }
        })
    }

    /// Runs `work` on the producer, unless that is out on loan.
    #[inline]
    pub fn try_with<T>(&self, work: impl FnOnce(&mut Producer) -> T) -> Option<T> {
        let mut held = lock(&self.producer);
        let producer = held.as_mut()?;
        let output = work(producer);
        self.gauge.follow(producer);
        Some(output)
    }

    pub fn try_borrow(self: &Arc<Self>) -> Option<Loan> {
        let producer = lock(&self.producer).take()?;
        Some(Loan { slot: self.clone(), producer: Some(producer) })
    }

    /// Repeats `attempt` each time the producer comes back, until it succeeds.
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
        self.slot.gauge.follow(self);
        *lock(&self.slot.producer) = self.producer.take();
        self.slot.returned.notify_waiters();
    }
}
