use ndarray::{ArrayBase, ArrayRef, Data, Dimension};

use crate::buffer::input::row::value::write_array;
use crate::buffer::input::row::{Cell, ColumnValue};

impl<D: Dimension> ColumnValue for ArrayRef<f64, D> {
    fn write(&self, cell: Cell<'_>) {
        match self.as_slice() {
            Some(row_major) => write_array(self.shape(), row_major.iter(), cell),
            None => write_array(self.shape(), self.iter(), cell),
        }
    }
}

impl<S: Data<Elem = f64>, D: Dimension> ColumnValue for ArrayBase<S, D> {
    #[inline]
    fn write(&self, cell: Cell<'_>) {
        (**self).write(cell);
    }
}
