//! The ways into a buffer set: rows, records and mappings, batches, and the rows of another set.

mod append;
pub mod batch;
mod bulk;
mod interop;
pub mod row;
pub mod time_unit;
