//! What a row must meet to be kept, whatever its table is.

pub mod check;
pub mod limits;
pub mod lines;
