//! Writes Arrow's lists of doubles as arrays, with a dimension for each level of nesting.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float32Type, Float64Type};
use arrow_array::{Array, GenericListArray, GenericListViewArray, OffsetSizeTrait};
use arrow_schema::DataType;
use qwp_protocol::widen;

use crate::buffer::input::row::Cell;

/// The lists at one depth.
struct Level<'a> {
    lists: &'a dyn Array,
    items: &'a dyn Array,
    /// Which of the items a list holds.
    span: Box<dyn Fn(usize) -> Range<usize> + 'a>,
}

/// One row's array in the making.
struct Flat<'a> {
    floats: &'a dyn Array,
    shape: Vec<usize>,
    data: Vec<f64>,
}

/// `None` unless the array is lists, of any depth, of floats.
pub(super) fn writer(array: &dyn Array) -> Option<impl FnMut(usize, Cell<'_>)> {
    let levels: Vec<_> =
        std::iter::successors(Level::of(array), |outer| Level::of(outer.items)).collect();
    let floats = levels.last()?.items;
    matches!(floats.data_type(), DataType::Float32 | DataType::Float64).then_some(())?;
    let mut flat = Flat { floats, shape: Vec::new(), data: Vec::new() };
    Some(move |row: usize, cell: Cell<'_>| {
        flat.shape.clear();
        flat.data.clear();
        if let Err(cause) = flat.add(&levels, 0, row..row + 1) {
            return cell.refuse(cause);
        }
        // Below an empty list there is nothing to measure.
        flat.shape.resize(levels.len(), 0);
        cell.set(qwp_protocol::Array::new(&flat.shape, &flat.data));
    })
}

impl<'a> Level<'a> {
    fn of(lists: &'a dyn Array) -> Option<Self> {
        Some(match lists.data_type() {
            DataType::List(_) => Self::by_offsets(lists.as_list::<i32>()),
            DataType::LargeList(_) => Self::by_offsets(lists.as_list::<i64>()),
            DataType::ListView(_) => Self::by_views(lists.as_list_view::<i32>()),
            DataType::LargeListView(_) => Self::by_views(lists.as_list_view::<i64>()),
            DataType::FixedSizeList(..) => {
                let fixed = lists.as_fixed_size_list();
                let len = fixed.value_length() as usize;
                let span = Box::new(move |list| list * len..(list + 1) * len);
                Self { lists, items: fixed.values(), span }
            }
            _ => return None,
        })
    }

    fn by_offsets(lists: &'a GenericListArray<impl OffsetSizeTrait>) -> Self {
        let start = |list: usize| lists.value_offsets()[list].as_usize();
        Self { lists, items: lists.values(), span: Box::new(move |it| start(it)..start(it + 1)) }
    }

    fn by_views(lists: &'a GenericListViewArray<impl OffsetSizeTrait>) -> Self {
        let span = |list| {
            let start = lists.value_offset(list).as_usize();
            start..start + lists.value_size(list).as_usize()
        };
        Self { lists, items: lists.values(), span: Box::new(span) }
    }
}

impl Flat<'_> {
    /// Adds what `items` hold. They are lists of the level `depth` or, below the last, doubles.
    fn add(
        &mut self,
        levels: &[Level<'_>],
        depth: usize,
        items: Range<usize>,
    ) -> Result<(), &'static str> {
        let Some(level) = levels.get(depth) else {
            let start = self.data.len();
            match self.floats.as_primitive_opt::<Float64Type>() {
                Some(doubles) => self.data.extend(&doubles.values()[items.clone()]),
                None => {
                    let floats = &self.floats.as_primitive::<Float32Type>().values()[items.clone()];
                    self.data.extend(floats.iter().copied().map(widen));
                }
            }
            let elements = self.data[start..].iter_mut().zip(items);
            elements
                .filter(|(_, at)| self.floats.is_null(*at))
                .for_each(|(null, _)| *null = f64::NAN);
            return Ok(());
        };
        for list in items {
            if level.lists.is_null(list) {
                return Err("an array cannot hold a null list");
            }
            let span = (level.span)(list);
            if self.shape.len() == depth {
                self.shape.push(span.len());
            } else if self.shape[depth] != span.len() {
                return Err("an array's inner lists must be of one length");
            }
            self.add(levels, depth + 1, span)?;
        }
        Ok(())
    }
}
