//! The statements that create, alter and drop tables.

use qwp_protocol::{SqlType, names};

use super::tokens::{Result, Tokens};
use crate::shared::Shared;
use crate::sync::lock;
use crate::tables::Tables;

pub(super) fn run(tokens: &mut Tokens<'_>, shared: &Shared) -> Result<()> {
    let mut tables = lock(&shared.tables);
    if tables.forbids_changes {
        Err(tokens.refuse("Write permission denied"))
    } else if tokens.eat("create table") {
        create(tokens, &mut tables)
    } else if tokens.eat("drop table") {
        let (may_be_missing, name) = (tokens.eat("if exists"), tokens.next()?);
        if !may_be_missing && !tables.exists(name) {
            return Err(tokens.no_table(name));
        }
        tokens.end().map(|()| tables.remove(name))
    } else {
        tokens.expect("alter table")?;
        let name = tokens.next()?;
        if !tables.exists(name) {
            Err(tokens.no_table(name))
        } else if tokens.eat("resume wal") {
            drop(tables);
            shared.resume(name);
            Ok(())
        } else {
            alter(tokens, &mut tables, name)
        }
    }
}

/// Partitions and a TTL make no difference here.
fn create(tokens: &mut Tokens<'_>, tables: &mut Tables) -> Result<()> {
    let (may_exist, name) = (tokens.eat("if not exists"), tokens.next()?);
    tokens.expect("(")?;
    let columns = tokens.list(|tokens| Ok((tokens.next()?, sql_type(tokens)?)))?;
    tokens.expect(") timestamp (")?;
    let time = tokens.next()?;
    let time =
        columns.iter().find(|(name, ty)| names::same(name, time) && ty.kind.ty.is_timestamp());
    let &(time, unit) = time.ok_or_else(|| tokens.refuse("invalid designated timestamp column"))?;
    let keys =
        if tokens.seek("dedup upsert keys (") { tokens.list(Tokens::next)? } else { Vec::new() };

    if !tables.exists(name) {
        let table = tables.open_with_time(name, time, Some(unit.kind));
        columns.into_iter().for_each(|(name, ty)| table.add_column(name, ty));
        table.keys = keys.into_iter().map(str::to_owned).collect();
    } else if !may_exist {
        return Err(tokens.refuse("table already exists"));
    }
    Ok(())
}

fn alter(tokens: &mut Tokens<'_>, tables: &mut Tables, name: &str) -> Result<()> {
    let table = tables.open(name, None);
    if tokens.eat("add column") {
        let (may_exist, column, ty) =
            (tokens.eat("if not exists"), tokens.next()?, sql_type(tokens)?);
        match table.column(column) {
            None => table.add_column(column, ty),
            Some(kind) if may_exist && kind == ty.kind => {}
            Some(_) => return Err(tokens.refuse(format_args!("column '{column}' already exists"))),
        }
    } else if tokens.eat("drop column") {
        table.remove_column(tokens.next()?);
    } else {
        tokens.expect("alter column")?;
        let column = tokens.next()?;
        let ty = tokens.expect("type").and_then(|()| sql_type(tokens))?;
        table.remove_column(column);
        table.add_column(column, ty);
    }
    tokens.end()
}

fn sql_type(tokens: &mut Tokens<'_>) -> Result<SqlType> {
    let mut text = tokens.next()?.to_owned();
    if tokens.eat("(") {
        text += &format!("({})", tokens.list(Tokens::next)?.join(","));
        tokens.expect(")")?;
    }
    while tokens.eat("[ ]") {
        text += "[]";
    }
    if tokens.eat("capacity") {
        tokens.next()?;
    }
    while ["cache", "nocache", "index"].into_iter().any(|option| tokens.eat(option)) {}
    SqlType::parse(&text)
        .ok_or_else(|| tokens.refuse(format_args!("unsupported column type: {text}")))
}
