//! Connect strings, the builder, and the settings that both lead to.

mod settings;

pub(crate) use settings::*;
pub use settings::{Durability, ErrorPolicy, InitialConnect};
