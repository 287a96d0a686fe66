//! What a table is, and the one rule for what fits a column. It is all plain data.

mod catalog;
mod convert;
mod shape;
mod target;

pub(crate) use catalog::Catalog;
pub(crate) use shape::Shape;
pub(crate) use target::{Fit, Misfit, Target};
