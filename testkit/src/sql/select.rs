//! Queries: of a table's columns, of the suspended tables, and of one table's rows.

use std::cmp::Ordering;

use qwp_protocol::{Row, Value};
use serde_json::{Value as Json, json};

use super::tokens::{Result, Tokens};
use crate::shared::Shared;
use crate::sync::lock;
use crate::tables::Table;

enum Item<'a> {
    Column(&'a str),
    Count,
    /// The value of a column that is greater, or less, than all the others.
    Extreme(&'a str, Ordering),
}

/// The two functions give what a sender selects from them, whatever the statement does.
pub(super) fn run(tokens: &mut Tokens<'_>, shared: &Shared) -> Result<Vec<Json>> {
    let tables = lock(&shared.tables);
    if let Some(name) = tokens.clone().argument_of("table_columns") {
        let table = tables.get(name).ok_or_else(|| tokens.no_table(name))?;
        return Ok(table.describe().map(|column| json!(column)).collect());
    } else if tokens.clone().seek("wal_tables (") {
        let backlog = |table: &Table| {
            let (reason, rows) = table.suspension.as_ref()?;
            Some(json!([table.name, 0, rows.len(), true, reason]))
        };
        return Ok(tables.iter().filter_map(backlog).collect());
    }

    let items = tokens.list(item)?;
    tokens.expect("from")?;
    let name = tokens.clone().next()?;
    let table = tables.get(name).ok_or_else(|| tokens.no_table(name))?;
    tokens.next()?;
    let log = lock(&shared.log);
    let mut rows = Vec::from_iter(table.rows.iter().map(|&index| &log.rows[index]));
    rows.sort_by_key(|row| row.at.map(|at| at.as_nanos()));
    while tokens.eat("where") || tokens.eat("and") {
        let (column, wanted) = (tokens.next()?, condition(tokens)?);
        let spelt = |value: Value<'_>| match value {
            Value::Timestamp(time) => time.ticks().to_string(),
            value => value.to_string(),
        };
        rows.retain(|row| {
            table.cell(row, column).is_some_and(|value| wanted.contains(&&*spelt(value)))
        });
    }
    let (start, end) = limit(tokens)?;
    tokens.end()?;

    for item in &items {
        if let Item::Column(column) | Item::Extreme(column, _) = item
            && table.column(column).is_none()
        {
            return Err(tokens.refuse(format_args!("Invalid column: {column}")));
        }
    }
    let result = |rows: &[&Row]| items.iter().map(|item| item.of(rows, table)).collect();
    let results: Vec<Json> = if items.iter().all(|item| matches!(item, Item::Column(_))) {
        rows.chunks(1).map(result).collect()
    } else if items.iter().any(|item| matches!(item, Item::Column(_))) {
        return Err(tokens.unknown());
    } else {
        vec![result(&rows)]
    };
    Ok(results.into_iter().take(end).skip(start).collect())
}

fn item<'a>(tokens: &mut Tokens<'a>) -> Result<Item<'a>> {
    if tokens.eat("count ( )") || tokens.eat("count ( * )") {
        return Ok(Item::Count);
    }
    for (function, order) in [("max (", Ordering::Greater), ("min (", Ordering::Less)] {
        if tokens.eat(function) {
            let column = tokens.next()?;
            return tokens.expect(")").map(|()| Item::Extreme(column, order));
        }
    }
    tokens.next().map(Item::Column)
}

/// The values that a column is to have one of.
fn condition<'a>(tokens: &mut Tokens<'a>) -> Result<Vec<&'a str>> {
    if tokens.eat("=") {
        return Ok(vec![tokens.next()?]);
    }
    tokens.expect("in (")?;
    let values = tokens.list(Tokens::next)?;
    tokens.expect(")").map(|()| values)
}

fn limit(tokens: &mut Tokens<'_>) -> Result<(usize, usize)> {
    if !tokens.eat("limit") {
        return Ok((0, usize::MAX));
    }
    match tokens.list(|tokens| tokens.next()?.parse().map_err(|_| tokens.unknown()))?[..] {
        [end] => Ok((0, end)),
        [start, end] => Ok((start, end)),
        _ => Err(tokens.unknown()),
    }
}

impl Item<'_> {
    fn of(&self, rows: &[&Row], table: &Table) -> Json {
        let values = |column| rows.iter().filter_map(move |row| table.cell(row, column));
        let value = match *self {
            Self::Count => return rows.len().into(),
            Self::Column(column) => values(column).next(),
            Self::Extreme(column, order) => values(column)
                .reduce(|best, value| if compare(&value, &best) == order { value } else { best }),
        };
        value.map_or(Json::Null, |value| match value {
            Value::Bool(value) => value.into(),
            Value::I8(_) | Value::I16(_) | Value::I32(_) | Value::I64(_) => {
                json!(value.to_string().parse::<i64>().ok())
            }
            Value::F32(_) | Value::F64(_) => json!(value.to_string().parse::<f64>().ok()),
            _ => value.to_string().into(),
        })
    }
}

/// Values of one column: as numbers if they are, and otherwise as text.
fn compare(a: &Value<'_>, b: &Value<'_>) -> Ordering {
    let (a, b) = (a.to_string(), b.to_string());
    let as_integers = || Some(a.parse::<i64>().ok()?.cmp(&b.parse().ok()?));
    let as_floats = || a.parse::<f64>().ok()?.partial_cmp(&b.parse().ok()?);
    as_integers().or_else(as_floats).unwrap_or_else(|| a.cmp(&b))
}
