//! Column types and message flags.

use std::fmt;

macro_rules! column_types {
    ($($variant:ident = $code:literal, $name:literal;)*) => {
        /// The type of a column on the wire. The discriminant is its code.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        #[repr(u8)]
        #[non_exhaustive]
        pub enum ColumnType {
            $(#[doc = concat!("`", $name, "`")] $variant = $code,)*
        }

        impl ColumnType {
            /// The type with this code, if the server takes it.
            #[inline]
            pub fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The protocol's name for the type.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

column_types! {
    Boolean = 0x01, "BOOLEAN";
    Byte = 0x02, "BYTE";
    Short = 0x03, "SHORT";
    Int = 0x04, "INT";
    Long = 0x05, "LONG";
    Float = 0x06, "FLOAT";
    Double = 0x07, "DOUBLE";
    Symbol = 0x09, "SYMBOL";
    Timestamp = 0x0A, "TIMESTAMP";
    Date = 0x0B, "DATE";
    Uuid = 0x0C, "UUID";
    Long256 = 0x0D, "LONG256";
    GeoHash = 0x0E, "GEOHASH";
    Varchar = 0x0F, "VARCHAR";
    TimestampNanos = 0x10, "TIMESTAMP_NANOS";
    DoubleArray = 0x11, "DOUBLE_ARRAY";
    Decimal64 = 0x13, "DECIMAL64";
    Decimal128 = 0x14, "DECIMAL128";
    Decimal256 = 0x15, "DECIMAL256";
    Char = 0x16, "CHAR";
    Binary = 0x17, "BINARY";
    Ipv4 = 0x18, "IPv4";
}

impl ColumnType {
    /// Whether this is a timestamp, in either unit.
    #[inline]
    pub const fn is_timestamp(self) -> bool {
        matches!(self, Self::Timestamp | Self::TimestampNanos)
    }

    /// Whether values come behind a table of offsets.
    #[doc(hidden)]
    #[inline]
    pub const fn has_offsets(self) -> bool {
        matches!(self, Self::Varchar | Self::Binary)
    }

    /// Whether this is `BYTE`, `SHORT`, `INT` or `LONG`.
    #[doc(hidden)]
    #[inline]
    pub const fn is_integer(self) -> bool {
        matches!(self, Self::Byte | Self::Short | Self::Int | Self::Long)
    }

    /// Whether this is `FLOAT` or `DOUBLE`.
    #[doc(hidden)]
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    /// How many digits the type holds, if it is a decimal.
    #[inline]
    pub const fn precision(self) -> Option<u8> {
        match self {
            Self::Decimal64 => Some(18),
            Self::Decimal128 => Some(38),
            Self::Decimal256 => Some(76),
            _ => None,
        }
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A type, with the one number that all values of a column share.
#[derive(Debug, Clone, Copy, Eq)]
#[repr(C)]
pub struct Kind {
    /// The type.
    pub ty: ColumnType,
    /// A decimal's scale, a geohash's bits or an array's rank; otherwise 0.
    pub param: u8,
}

impl Kind {
    /// The kind of a type that has no parameter.
    #[inline]
    pub const fn of(ty: ColumnType) -> Self {
        Self { ty, param: 0 }
    }

    /// The bytes that one value takes in [`Column::values`](crate::Column::values), if fixed.
    #[doc(hidden)]
    #[inline]
    pub const fn width(self) -> Option<usize> {
        use ColumnType::*;
        Some(match self.ty {
            Boolean | Byte => 1,
            Short | Char => 2,
            Int | Float | Ipv4 => 4,
            Long | Double | Timestamp | TimestampNanos | Date | Decimal64 => 8,
            Uuid | Decimal128 => 16,
            Long256 | Decimal256 => 32,
            GeoHash => self.param.div_ceil(8) as usize,
            Symbol | Varchar | Binary | DoubleArray => return None,
        })
    }

    /// Both fields as one number, so that each cell of a row pays for one comparison.
    #[inline(always)]
    fn packed(self) -> u16 {
        u16::from_le_bytes([self.ty as u8, self.param])
    }
}

impl PartialEq for Kind {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.packed() == other.packed()
    }
}

impl std::hash::Hash for Kind {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.packed().hash(state);
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ty {
            ColumnType::GeoHash => write!(f, "{} of {} bits", self.ty, self.param),
            ColumnType::DoubleArray => write!(f, "{} of rank {}", self.ty, self.param),
            ty => ty.fmt(f),
        }
    }
}

/// The flags of a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Flags {
    /// The rows stay uncommitted until a message without this flag.
    pub defer_commit: bool,
    /// Timestamp columns carry an encoding byte, and may be compressed.
    pub gorilla: bool,
    /// Symbols are ids into the connection's dictionary, which a leading section extends.
    pub delta_dictionary: bool,
}

impl Flags {
    pub(crate) fn from_byte(byte: u8) -> Option<Self> {
        let has = |bit| byte & bit != 0;
        let flags =
            Self { defer_commit: has(0x01), gorilla: has(0x04), delta_dictionary: has(0x08) };
        (flags.to_byte() == byte).then_some(flags)
    }

    pub(crate) fn to_byte(self) -> u8 {
        u8::from(self.defer_commit)
            | u8::from(self.gorilla) << 2
            | u8::from(self.delta_dictionary) << 3
    }
}
