//! Exact decimal numbers.

use std::cmp::Ordering;
use std::fmt;

use ethnum::{I256, U256};

use crate::{ColumnType, Kind};

/// A decimal: an integer divided by 10^scale, in one of the server's three widths.
///
/// A row refuses one with more digits, or a larger scale, than its width holds.
///
/// ```
/// # use qwp_protocol::Decimal;
/// assert_eq!(Decimal::from_i64(-1234, 2).to_string(), "-12.34");
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Decimal {
    unscaled: I256,
    kind: Kind,
}

impl Decimal {
    /// A `DECIMAL64`, of up to 18 digits.
    #[inline]
    pub const fn from_i64(unscaled: i64, scale: u8) -> Self {
        Self::new(I256::new(unscaled as i128), ColumnType::Decimal64, scale)
    }

    /// A `DECIMAL128`, of up to 38 digits.
    #[inline]
    pub const fn from_i128(unscaled: i128, scale: u8) -> Self {
        Self::new(I256::new(unscaled), ColumnType::Decimal128, scale)
    }

    /// A `DECIMAL256`, of up to 76 digits, from two's complement bytes, least significant first.
    #[inline]
    pub fn from_le_bytes(unscaled: [u8; 32], scale: u8) -> Self {
        Self::new(I256::from_le_bytes(unscaled), ColumnType::Decimal256, scale)
    }

    #[inline]
    const fn new(unscaled: I256, ty: ColumnType, scale: u8) -> Self {
        Self { unscaled, kind: Kind { ty, param: scale } }
    }

    /// The digits after the point.
    #[inline]
    pub const fn scale(self) -> u8 {
        self.kind.param
    }

    /// The most digits that its width holds: 18, 38 or 76.
    #[inline]
    pub fn precision(self) -> u8 {
        self.kind.ty.precision().unwrap_or_default()
    }

    /// The unscaled integer in two's complement, least significant byte first.
    #[inline]
    pub fn to_le_bytes(self) -> [u8; 32] {
        self.unscaled.to_le_bytes()
    }

    /// Whether its digits and its scale are within its precision.
    #[inline]
    pub fn fits(self) -> bool {
        let end = match self.kind.ty {
            ColumnType::Decimal64 => U256::new(10u128.pow(18)),
            ColumnType::Decimal128 => U256::new(10u128.pow(38)),
            _ => U256::new(10u128.pow(38)) * 10u128.pow(38),
        };
        self.scale() <= self.precision() && self.unscaled.unsigned_abs() < end
    }

    /// The same number with more digits after the point, if it then still fits.
    pub fn with_larger_scale(self, scale: u8) -> Option<Self> {
        let factor = I256::new(10).checked_pow(scale.checked_sub(self.scale())?.into())?;
        Some(Self::new(self.unscaled.checked_mul(factor)?, self.kind.ty, scale))
            .filter(|it| it.fits())
    }
}

impl Decimal {
    /// The same number as a column of `kind` and `precision` holds it, unless that loses a digit.
    #[doc(hidden)]
    pub fn in_column(self, kind: Kind, precision: u8) -> Option<Self> {
        let power = |digits: u8| I256::new(10).checked_pow(digits.into());
        let factor = power(kind.param.abs_diff(self.scale()))?;
        let unscaled = if kind.param >= self.scale() {
            self.unscaled.checked_mul(factor)?
        } else if self.unscaled % factor == 0 {
            self.unscaled / factor
        } else {
            return None;
        };
        (unscaled.unsigned_abs() < power(precision)?.as_u256()).then_some(Self { unscaled, kind })
    }
}

/// By the number. The same one in two scales or widths is not equal, and the smaller comes first.
impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        // One that overflows in the common scale is further from zero than any that is in it.
        let scale = self.scale().max(other.scale());
        let key = |it: &Self| {
            let factor = I256::new(10).checked_pow((scale - it.scale()).into());
            let scaled = factor.and_then(|factor| it.unscaled.checked_mul(factor));
            let beyond = scaled.map_or(it.unscaled.signum128(), |_| 0);
            (beyond, scaled.unwrap_or_default(), it.scale(), it.precision())
        };
        key(self).cmp(&key(other))
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Kind {
    /// The kind of column that carries `decimal`.
    #[inline]
    pub const fn of_decimal(decimal: Decimal) -> Self {
        decimal.kind
    }

    /// Reads one value of a decimal column of this kind.
    #[doc(hidden)]
    pub fn read_decimal(self, bytes: &[u8]) -> Decimal {
        let mut wide = [if bytes.last().is_some_and(|&top| top >= 0x80) { 0xFF } else { 0 }; 32];
        wide.iter_mut().zip(bytes).for_each(|(to, from)| *to = *from);
        Decimal { unscaled: I256::from_le_bytes(wide), kind: self }
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = usize::from(self.scale());
        let digits = format!("{:0>1$}", self.unscaled.unsigned_abs().to_string(), scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let sign = if self.unscaled < 0 { "-" } else { "" };
        write!(f, "{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" })
    }
}
