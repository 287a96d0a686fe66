//! Arrays of doubles.

use std::borrow::Cow;
use std::fmt;

/// An array of doubles with 1 to 32 dimensions.
#[derive(Debug, Clone, PartialEq)]
pub struct Array<'a> {
    shape: Cow<'a, [usize]>,
    data: Cow<'a, [f64]>,
}

impl<'a> Array<'a> {
    /// An array of this shape, with its elements in row-major order. A row refuses it if the two
    /// disagree.
    #[inline]
    pub fn new(shape: &'a [usize], data: &'a [f64]) -> Self {
        Self { shape: shape.into(), data: data.into() }
    }

    pub(crate) fn owning(shape: Vec<usize>, data: Vec<f64>) -> Self {
        Self { shape: shape.into(), data: data.into() }
    }

    /// The length of each dimension.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements, in row-major order.
    pub fn data(&self) -> &[f64] {
        &self.data
    }

    /// The same array, borrowing nothing.
    pub fn into_owned(self) -> Array<'static> {
        Array::owning(self.shape.into_owned(), self.data.into_owned())
    }
}

/// As nested lists.
impl fmt::Display for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_nested(f, &self.shape, &self.data)
    }
}

fn write_nested(f: &mut fmt::Formatter<'_>, shape: &[usize], data: &[f64]) -> fmt::Result {
    let (len, inner) = match (shape, data) {
        (_, []) => return f.write_str("[]"),
        ([], [element, ..]) => return write!(f, "{element:?}"),
        ([len, inner @ ..], _) => (len, inner),
    };
    f.write_str("[")?;
    for (index, part) in data.chunks((data.len() / len.max(&1)).max(1)).enumerate() {
        f.write_str(if index > 0 { "," } else { "" })?;
        write_nested(f, inner, part)?;
    }
    f.write_str("]")
}
