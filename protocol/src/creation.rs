//! Keeps a block from creating a corrupt table.
//!
//! If the block that creates a table has no unnamed time, the server adds a column `timestamp`,
//! even beside one of that name. Such a block must follow one that creates the table properly.

use crate::encoded::columns_of;
use crate::{ColumnType, encode, names};

/// A block with no rows and only the unnamed time. It does nothing to a table that exists.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Creation {
    unit: ColumnType,
}

impl Creation {
    /// The bytes that it takes without Gorilla, beside those of its table's name.
    pub const OVERHEAD: usize = 6;

    /// The one that must come before a block of these columns, if any must.
    pub fn for_columns<'a>(
        columns: impl IntoIterator<Item = (&'a [u8], ColumnType)>,
    ) -> Option<Self> {
        let mut named = None;
        for (name, ty) in columns {
            match name {
                [] => return None,
                [b't' | b'T', ..] if str::from_utf8(name).is_ok_and(is_default_time) => {
                    named = Some(ty);
                }
                _ => {}
            }
        }
        named.map(|ty| Self { unit: if ty.is_timestamp() { ty } else { ColumnType::Timestamp } })
    }

    /// The same for a block that is encoded. It reads only the schema.
    pub fn for_encoded(block: &[u8]) -> Option<Self> {
        Self::for_columns(columns_of(block)?)
    }

    /// Appends it, for a message whose Gorilla flag is `gorilla`.
    pub fn encode(self, out: &mut Vec<u8>, table: &str, gorilla: bool) {
        encode::begin_block(out, table, 0);
        encode::blank_columns(out, 0, self.unit, gorilla);
    }
}

fn is_default_time(name: &str) -> bool {
    names::same(name, names::DEFAULT_TIME)
}
