//! The disk spool behind `sf_dir`, and [`Slot`], which looks inside one.
//!
//! # Invariants
//!
//! - A record is checked before it is written, and decodes alone.
//! - Every frame has a position, and knows how many rows came before it. So does a segment's name
//!   and so does the checkpoint. What lies between two readable things is lost, and its rows are
//!   the difference of their counts.
//! - Dead letters are synced, then the checkpoint is written, then segments are deleted. A crash
//!   between any two of these costs duplicates, never rows.
//! - What a file holds never keeps a slot from opening, unless it is another client's or an intact
//!   stamp names a newer version. What the system refuses to read is tried again, never skipped.
//!
//! # Layout
//!
//! ```text
//! <sf_dir>/<sender_id>/
//!     .lock                            locked by the owner, for as long as it lives
//!     <position>-<rows>-<salt>.seg     a stamp, then records: a 48-byte header and a QWP message
//!     spare                            a delivered segment, to be renamed and overwritten
//!     checkpoint.0, checkpoint.1       a stamp, the acked mark and the tail; two copies
//!     dead-letters/<id>-<0>-<salt>.seg a stamp, then records that also hold a reason
//! ```
//!
//! Rows whose `flush` returned outlive the process. They outlive the machine once they are synced,
//! which [`Durability`](crate::Durability) decides. `docs/spool.md` gives every byte.

mod checkpoint;
mod dir;
mod disk;
mod letters;
mod orphans;
mod reader;
mod record;
mod recovery;
mod report;
mod resender;
mod segment;
mod slot;
mod spare;
mod store;
mod upkeep;
mod writer;

#[cfg(test)]
mod tests;

pub(crate) use orphans::Drainers;
pub use report::{Damage, Letter, Report, Summary};
pub use resender::Resender;
pub use slot::Slot;
pub(crate) use store::open;
