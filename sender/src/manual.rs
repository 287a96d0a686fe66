//! The guide and the contract. The repository's `docs` folder has the other pages.

// The first definition of a link counts, so these stand in for the guide's links to other pages.
/// [The contract]: crate::manual::contract
/// [tables]: crate::Table
/// [types]: crate::ColumnValue
/// [keys]: crate::Builder
/// [spool]: crate::spool
///
#[doc = include_str!("../guide.md")]
pub mod guide {}

/// [tables]: crate::Table
///
#[doc = include_str!("../contract.md")]
pub mod contract {}
