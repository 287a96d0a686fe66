//! Tables, and their columns in arenas. They hold values in wire form, and can cut them back.

pub mod arena_vec;
pub mod column;
pub mod columns;
pub mod draft;
pub mod flags;
mod index;
pub mod key;
pub mod ledger;
pub mod rescale;
pub mod table;
pub mod tables;
