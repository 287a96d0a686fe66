//! Gives each symbol its id.

pub mod cache;
mod index;
pub mod interner;
mod remap;
pub mod texts;
