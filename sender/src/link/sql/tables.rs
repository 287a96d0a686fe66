//! The statements that a sender makes by itself.

use super::{Rows, SqlLink};
use crate::error::{Error, ErrorKind};
use crate::link::peer;
use crate::schema::{Found, Shape, Table, Target};
use crate::session::{LookUpEnd, SqlFailure};

/// A table that has transactions which no query sees yet.
#[derive(Debug)]
pub(crate) struct Backlog {
    pub table: String,
    /// The numbers of the last transaction that is visible, and of the last that is committed.
    pub visible: i64,
    pub committed: i64,
    /// Why it is suspended, if it is.
    pub suspension: Option<Error>,
}

impl SqlLink {
    /// Reads a table. If it is declared, this first gives it that shape.
    pub fn look_up(&mut self, table: &str) -> LookUpEnd {
        let Some(declared) = self.connector.declared(table) else {
            let shape = |found: Option<Vec<_>>| {
                found.map_or_else(Shape::of_new_table, |found| Shape::of(&found))
            };
            return self.columns(table).map(shape).map_or_else(LookUpEnd::Failed, LookUpEnd::Found);
        };
        match self.ensure(&declared) {
            Err(SqlFailure::Refused(error)) if error.kind() == ErrorKind::WrongTable => {
                LookUpEnd::Wrong(error)
            }
            ensured => ensured.map_or_else(LookUpEnd::Failed, LookUpEnd::Found),
        }
    }

    /// `None` if there is no such table.
    pub fn columns(&mut self, table: &str) -> Result<Option<Vec<Found>>, SqlFailure> {
        // No name that the buffers take holds a quote, but one from a spool has passed other checks.
        let table = table.replace('\'', "''");
        let sql =
            format!("select \"column\", type, designated, upsertKey from table_columns('{table}')");
        let rows = match self.query(&sql) {
            Err(SqlFailure::Refused(error))
                if error.message().contains(": table does not exist") =>
            {
                return Ok(None);
            }
            rows => rows?,
        };
        let column = |row| {
            let [Some(name), Some(ty), is_time, is_key] = cells(row)? else { return None };
            Some(Found { name, ty, is_time: is_true(is_time), is_key: is_true(is_key) })
        };
        rows.into_iter().map(column).collect::<Option<_>>().map(Some).ok_or_else(unreadable)
    }

    /// The tables that are behind, or suspended. All others show all that has been committed.
    pub fn backlogs(&mut self) -> Result<Vec<Backlog>, SqlFailure> {
        const SQL: &str = "select name, writerTxn, sequencerTxn, suspended, errorMessage \
                           from wal_tables() where suspended or writerTxn < sequencerTxn";
        let backlog = |row| {
            let [table, visible, committed, is_suspended, reason] = cells(row)?;
            let table = table?;
            Some(Backlog {
                visible: visible?.parse().ok()?,
                committed: committed?.parse().ok()?,
                suspension: is_true(is_suspended).then(|| suspension(&table, reason)),
                table,
            })
        };
        self.query(SQL)?.into_iter().map(backlog).collect::<Option<_>>().ok_or_else(unreadable)
    }

    pub fn query(&mut self, sql: &str) -> Result<Rows, SqlFailure> {
        self.run(sql, None)?.ok_or_else(unreadable)
    }

    /// Nothing is changed unless that makes the table right.
    fn ensure(&mut self, declared: &Table) -> Result<Shape, SqlFailure> {
        let mut found = self.columns(&declared.name)?;
        if found.is_none() {
            self.change(declared, &declared.create(), "it does not exist, and cannot be created")?;
            // Another may have created it first, and in another shape.
            found = self.columns(&declared.name)?;
        }
        let found =
            found.ok_or_else(|| SqlFailure::Broken(peer("it was dropped as it was created")))?;
        let mut shape = Shape::of(&found);
        for column in declared.compare(&found).map_err(SqlFailure::Refused)? {
            let lack = format!("it lacks the column {:?}, which cannot be added", column.name);
            self.change(declared, &declared.add(column), &lack)?;
            // The server shows a column only once it has applied it.
            shape.add(&column.name, Target::Column(column.ty));
        }
        Ok(shape)
    }

    fn change(&mut self, table: &Table, sql: &str, lack: &str) -> Result<(), SqlFailure> {
        /// Others are at work on the table, so the statement may pass in a moment.
        const PASSING: [&str; 4] =
            ["table busy", "could not lock", "table is being", "table does not exist"];
        match self.run(sql, None) {
            Err(SqlFailure::Refused(error))
                if PASSING.iter().any(|words| error.message().contains(words)) =>
            {
                Err(SqlFailure::Broken(error.restated(ErrorKind::Connection, str::to_owned)))
            }
            Err(SqlFailure::Refused(error)) => {
                let error =
                    error.restated(ErrorKind::WrongTable, |cause| format!("{lack}: {cause}"));
                Err(SqlFailure::Refused(error.in_table(&table.name)))
            }
            changed => changed.map(drop),
        }
    }
}

fn suspension(table: &str, reason: Option<String>) -> Error {
    let reason =
        reason.filter(|reason| !reason.is_empty()).map(|reason| format!(": {reason:.500}"));
    let reason = reason.unwrap_or_default();
    let cause = format_args!("it is suspended, so no query sees its newest rows{reason}");
    let advice = "mend the cause, and run ALTER TABLE … RESUME WAL";
    Error::new(ErrorKind::Suspended, cause).in_table(table).advising(Some(advice))
}

fn cells<const N: usize>(row: Vec<Option<String>>) -> Option<[Option<String>; N]> {
    row.try_into().ok()
}

fn is_true(cell: Option<String>) -> bool {
    cell.is_some_and(|text| text == "true")
}

fn unreadable() -> SqlFailure {
    SqlFailure::Refused(Error::new(ErrorKind::Sql, "GET /exec gave a result of another form"))
}
