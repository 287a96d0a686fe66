//! Takes back committed rows: those of a group, of a table, or all.

mod clear;
pub mod savepoint;
