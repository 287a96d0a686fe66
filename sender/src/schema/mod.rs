//! What a table is, and the one rule for what fits a column. It is all plain data.

mod by_table;
mod catalog;
mod compare;
mod convert;
mod shape;
mod table;
mod target;

pub(crate) use by_table::ByTable;
pub(crate) use catalog::Catalog;
pub(crate) use shape::{Found, Shape};
#[cfg(feature = "derive")]
pub(crate) use table::Column;
pub use table::Table;
pub(crate) use table::missing_key;
pub(crate) use target::{Fit, Misfit, Target};
