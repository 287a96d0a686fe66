//! Tools for the disk spool behind `sf_dir`: [`Slot`] looks inside one, and [`Resender`] offers its
//! dead letters to a server again. `docs/spool.md` says what survives which crash.

mod keys;
mod orphans;
mod resender;
mod retry;
mod slot;

pub(crate) use orphans::Drainers;
pub use resender::Resender;
pub use retry::Retried;
pub use slot::Slot;

pub use crate::store::disk::inspect::{Report, Summary};
pub use crate::store::disk::letters::Letter;
pub use crate::store::disk::reader::Damage;
