//! Connect strings, the builder, and the settings that both lead to.
//!
//! A connect string only calls the builder's setters, so both routes pass the same checks. No
//! error here repeats a value: a slip of punctuation can put a password in any of them.

mod builder;
mod choices;
#[cfg(feature = "serde")]
mod deserialize;
mod hosts;
mod keys;
mod parse;
mod proxy;
mod resolve;
mod scheme;
mod settings;
#[cfg(all(test, feature = "tls", feature = "http"))]
mod tests;
mod values;

pub use builder::Builder;
pub use choices::{Durability, DurableAck, ErrorPolicy, InitialConnect, SchemaMode};
pub use scheme::Scheme;
pub(crate) use settings::*;

use crate::error::{Error, ErrorKind};

fn fault(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Config, message)
}
