//! Marks the tables whose rows may need a closer look.

use qwp_protocol::ColumnType;

/// Things about a table's columns that can make one of its rows need a closer look.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ColumnFlags(pub u32);

impl ColumnFlags {
    pub const NONE: Self = Self(0);
    /// It knows more columns than one block may have.
    pub const WIDE: Self = Self(1 << 30);
    /// A column has the name that the designated one gets.
    pub const NAMES_THE_TIME: Self = Self(1 << 31);

    /// A column has this type.
    pub const fn of(ty: ColumnType) -> Self {
        Self(1 << ty as u8)
    }

    #[inline(always)]
    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    #[inline(always)]
    pub const fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}
