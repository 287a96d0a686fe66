//! A row that gives a column another type than its pending rows did.
//!
//! Such a value goes into a stand-in for the column, so the rest of the row is written and checked
//! as usual. At the row's end the value is converted, or the row is refused as a *stray*, or else
//! the table's earlier rows are sealed and it starts a block.

use qwp_protocol::{SqlType, Value};

use super::BufferSet;
use crate::buffer::storage::draft::invalid;
use crate::buffer::storage::rescale::share_a_column;
use crate::error::Error;
use crate::schema::Target;

/// The most that a row grows by when one of its numbers is converted.
const NUMBER_LEN: usize = 8;

impl BufferSet {
    #[inline]
    pub(in crate::buffer) fn has_conflict(&self) -> bool {
        !self.tables.current.columns().displaced.is_empty()
    }

    /// The most that [`Self::resolve_conflicts`] adds to the open row's bytes.
    pub(in crate::buffer) fn most_growth(&self) -> usize {
        NUMBER_LEN * self.tables.current.columns().displaced.len()
    }

    /// Fails if the open row, which has `bytes` and no other fault, is a stray. Returns its bytes.
    #[cold]
    pub(in crate::buffer) fn resolve_conflicts(
        &mut self,
        mut bytes: usize,
    ) -> Result<usize, Error> {
        for index in (0..self.tables.current.columns().displaced.len()).rev() {
            if let Some(number) = self.converted_number(index) {
                bytes = self.replace_stand_in(index, &number, bytes);
            }
        }
        if self.checks_types {
            self.check_strays()?;
        }
        Ok(bytes)
    }

    /// The number in a stand-in, in the type of its column's pending values. Integers among doubles
    /// are common in JSON, and must not cost a block each.
    fn converted_number(&self, index: usize) -> Option<Value<'static>> {
        let table = &self.tables.current;
        let (position, column) = &table.columns().displaced[index];
        let (given, held) = (table.columns().list[*position].kind.ty, column.kind.ty);
        let as_held = Target::Column(SqlType::of(column.kind));
        let are_numbers = [given, held].iter().all(|ty| ty.is_integer() || ty.is_float());
        let may_convert = if column.target == Target::Unknown {
            given.is_integer() && held.is_float()
        } else {
            are_numbers && column.target == as_held && self.is_sure_of(column.label.as_str())
        };
        if !may_convert {
            return None;
        }
        let convert = |value: Value<'_>| Some(as_held.admit(value, false).ok()??.into_owned());
        self.with_open_value(*position, convert)?
    }

    /// Gives a displaced column its place back, with `number` in the open row of `bytes`. Returns
    /// the row's bytes.
    fn replace_stand_in(&mut self, index: usize, number: &Value<'_>, bytes: usize) -> usize {
        let mut wire_form = Vec::new();
        number.write(&mut wire_form);
        self.tables.current.edit(|arena, columns| {
            let position = columns.displaced[index].0;
            let earlier_len = columns.list[position].values.len();
            columns.put_back_one(index);
            let column = &mut columns.list[position];
            column.fill_nulls(arena, columns.rows);
            column.push(arena, column.kind, wire_form.len(), |to| to.copy_from_slice(&wire_form));
            bytes - earlier_len + wire_form.len()
        })
    }

    /// Where the table does not decide, a value of another type is refused unless the column's last
    /// value was refused for that same type. The pending rows may be the wrong ones, and this way a
    /// wrong value keeps out one right one at most.
    fn check_strays(&mut self) -> Result<(), Error> {
        let mut error = None;
        for index in 0..self.tables.current.columns().displaced.len() {
            let position = self.tables.current.columns().displaced[index].0;
            let target = self.tables.current.columns().list[position].target;
            let fits = |value: Value<'_>| target.admit(value, false).is_ok();
            if target != Target::Unknown && self.with_open_value(position, fits) == Some(true) {
                continue;
            }
            // Each column takes note, or a row with two wrong types would keep out two right ones.
            self.tables.current.edit(|_, columns| {
                let (stand_in, column) = (&columns.list[position], &mut columns.displaced[index].1);
                let (given, held, values) = (stand_in.kind, column.kind, column.values_of_kind());
                let earlier = column.stray.replace((given, values));
                if !earlier.is_some_and(|(kind, at)| share_a_column(kind, given) && at == values) {
                    let cause = format_args!(
                        "the value is {given}, but the column's pending rows have the type {held}; \
                         keep to one type, as a mapping's `double` does, or declare the column with \
                         `Builder::table`"
                    );
                    error.get_or_insert_with(|| invalid(cause).in_column(stand_in.label.as_str()));
                }
            });
        }
        error.map_or(Ok(()), Err)
    }

    /// Seals the current table, and gives each column in conflict the type of its stand-in. The
    /// open row must have no cells.
    pub(in crate::buffer) fn change_types(&mut self) {
        let columns = self.tables.current.columns();
        let changes = columns.displaced.iter().map(|&(at, _)| (at, columns.list[at].kind));
        let changes = Vec::from_iter(changes);
        self.tables.current.edit(|_, columns| columns.put_back());
        // Types may change with every row, which must not cost a message each.
        self.seal_block();
        self.tables.current.edit(|_, columns| {
            for (position, kind) in changes {
                columns.list[position].sealed_values = 0;
                columns.list[position].stray = None;
                columns.set_kind(position, kind);
            }
        });
    }
}
