//! Brings the columns of a block to the types of their table.

use qwp_protocol::{Block, Column, Dictionary, Position, Timestamp, Value};

use crate::schema::{Fit, Misfit, Shape, Target};

/// Whether any values of the kinds in `block` would fit as they are.
pub(super) fn is_clean(block: &Block<'_>, shape: &Shape) -> bool {
    block.columns.iter().all(|column| target_of(column, shape).fit(column.kind) == Fit::AsTheyAre)
}

/// `block` in its table's types, or `None` if it has those. An error names the column at fault.
pub(super) fn conform<'a>(
    block: &Block<'a>,
    shape: &Shape,
    symbols: &Dictionary,
) -> Result<Option<Block<'a>>, (&'a str, Misfit)> {
    let mut conformed = None;
    let mut named_time = None;
    for (index, column) in block.columns.iter().enumerate() {
        let target = target_of(column, shape);
        if target.fit(column.kind) == Fit::AsTheyAre {
            continue;
        }
        let mut values = admitted(block, column, target, symbols);
        let at_fault = |misfit| (column.name, misfit);
        if let Target::Time { is_nanos, is_named } = target {
            values.try_for_each(|value| value.map(drop)).map_err(at_fault)?;
            named_time = named_time.or(is_named.then_some((index, is_nanos)));
        } else {
            let converted = collect(column, values).map_err(at_fault)?;
            conformed.get_or_insert_with(|| block.clone()).columns[index] = converted;
        }
    }

    // A block that lists the designated column both by name and unnamed can corrupt its table.
    let unnamed_time = block.columns.iter().position(|column| column.name.is_empty());
    if let (Some((named, is_nanos)), Some(unnamed)) = (named_time, unnamed_time) {
        let times = merge_times(block, [unnamed, named], is_nanos, symbols);
        let columns = &mut conformed.get_or_insert_with(|| block.clone()).columns;
        columns[unnamed] = times;
        columns.remove(named);
    }
    Ok(conformed)
}

/// The rows of `block` that have `misfit` in the column `name`.
pub(super) fn rows_with(
    block: &Block<'_>,
    (name, misfit): (&str, Misfit),
    shape: &Shape,
    symbols: &Dictionary,
) -> Vec<usize> {
    let Some(column) = block.columns.iter().find(|column| column.name == name) else {
        return Vec::new();
    };
    let values = admitted(block, column, target_of(column, shape), symbols).enumerate();
    values.filter(|(_, value)| value.as_ref().err() == Some(&misfit)).map(|(row, _)| row).collect()
}

fn target_of(column: &Column<'_>, shape: &Shape) -> Target {
    shape.column(column.name).unwrap_or(Target::Unknown)
}

/// What `target` makes of each row of `column`.
fn admitted<'a>(
    block: &'a Block<'a>,
    column: &'a Column<'a>,
    target: Target,
    symbols: &'a Dictionary,
) -> impl Iterator<Item = Result<Option<Value<'a>>, Misfit>> {
    let time = block.columns.iter().find(|column| column.name.is_empty());
    let mut position = Position::default();
    (0..block.rows).map(move |row| match column.next_value(&mut position, symbols) {
        Some(value) => target.admit(value, time.is_some_and(|time| !time.is_null(row))),
        None => Ok(None),
    })
}

/// A column with the name of `given`, and these values of one kind.
fn collect<'a, 'v, E>(
    given: &Column<'a>,
    values: impl Iterator<Item = Result<Option<Value<'v>>, E>>,
) -> Result<Column<'a>, E> {
    let mut column = Column::empty(given.name, given.kind);
    for (row, value) in values.enumerate() {
        match value? {
            Some(value) => {
                column.kind = value.kind();
                column.push(|bytes| value.write(bytes));
            }
            None => column.set_null(row),
        }
    }
    Ok(column)
}

/// The first of two columns of times, with the second's value wherever it has none.
fn merge_times<'a>(
    block: &Block<'a>,
    indexes: [usize; 2],
    is_nanos: bool,
    symbols: &Dictionary,
) -> Column<'a> {
    let mut cursors = indexes.map(|index| (&block.columns[index], Position::default()));
    let times = (0..block.rows).map(|_| {
        let [first, second] = cursors.each_mut().map(|(column, at)| column.next_value(at, symbols));
        let Some(Value::Timestamp(time)) = first.or(second) else { return Ok(None) };
        // Both have been checked against the range of this unit.
        let time = if is_nanos {
            Timestamp::from_nanos(time.as_nanos() as i64)
        } else {
            Timestamp::from_micros(time.as_micros())
        };
        Ok::<_, std::convert::Infallible>(Some(Value::Timestamp(time)))
    });
    let Ok(column) = collect(&block.columns[indexes[0]], times);
    column
}
