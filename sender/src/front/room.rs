//! Waiting for room without holding the producer.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use crate::error::Error;
use crate::queue::Queue;

/// Like [`Queue::room`], but also ends once `is_overtaken`: another thread or the timer has won the
/// room, and flushed the waiter's rows with it.
pub(super) async fn room_unless(
    queue: &Queue,
    bytes: u64,
    is_overtaken: impl Fn() -> bool,
) -> Result<(), Error> {
    let mut room = pin!(queue.room(bytes));
    poll_fn(|context| match room.as_mut().poll(context) {
        _ if is_overtaken() => Poll::Ready(Ok(())),
        polled => polled,
    })
    .await
}
