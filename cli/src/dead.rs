//! `qwp dead`.

use std::collections::BTreeSet;

use qwp_sender::Error;
use qwp_sender::spool::{Letter, Resender, Retried, Slot};
use serde_json::json;

use crate::args::{Choice, Dead, Filter};
use crate::exit::{Exit, Failure, Outcome};
use crate::inspect::open_slot;
use crate::output::{Output, flat_row};
use crate::server::Server;
use crate::summary::{summarize, tables_of};
use crate::text::{count, table};

pub fn run(output: Output, command: Dead) -> Outcome {
    match command {
        Dead::List { slot, filter, summary } => {
            let slot = open_slot(&slot)?;
            let mut letters = choose(output, &slot, &[], &filter)?;
            let show = if summary { summarize } else { list };
            let lines = show(output, &mut letters);
            output.lines(if lines.len() > 1 { lines } else { vec!["no dead letters".into()] });
            Ok(letters.finish())
        }
        Dead::Print { choice, rows: false, .. } => print(output, &choice),
        Dead::Print { choice, time, .. } => print_rows(&choice, &time),
        Dead::Retry { choice, server, overwrite } => retry(output, &choice, &server, overwrite),
        Dead::Delete(choice) => delete(output, &choice),
    }
}

/// Prints an object for each letter, and returns the table for people.
fn list(output: Output, letters: &mut dyn Iterator<Item = Letter>) -> Vec<String> {
    let mut rows = vec![["ID", "SET ASIDE", "TABLES", "ROWS", "TRIED", "REASON"].map(String::from)];
    for Letter { id, written, contents, .. } in letters {
        let tables = tables_of(&contents);
        let object = json!({
            "id": id,
            "set_aside": written.to_string(),
            "tables": tables,
            "rows": contents.row_count(),
            "tried": contents.was_tried(),
            "reason": contents.reason(),
            "status": contents.status().map(|status| status.to_string()),
            "table": contents.table(),
        });
        output.print(object, []);
        rows.push([
            id.to_string(),
            written.to_string(),
            tables.join(","),
            contents.row_count().to_string(),
            if contents.was_tried() { "yes" } else { "no" }.into(),
            contents.reason().into(),
        ]);
    }
    table(&rows)
}

fn print(output: Output, choice: &Choice) -> Outcome {
    let slot = open_slot(&choice.slot)?;
    let mut letters = choose(output, &slot, &choice.ids, &choice.filter)?;
    for Letter { id, contents, .. } in &mut letters {
        output.lines([format!("letter {id}: {}", contents.reason())]);
        contents.rows().iter().for_each(|row| output.row(json!({ "letter": id }), row));
    }
    Ok(letters.finish())
}

/// Prints nothing but rows, which do not name their table, so they must all be of one.
fn print_rows(choice: &Choice, time: &str) -> Outcome {
    let (slot, output) = (open_slot(&choice.slot)?, Output { json: false });
    let mut letters = choose(output, &slot, &choice.ids, &choice.filter)?;
    let (wanted, mut table) = (&choice.filter.table, None);
    for row in letters.by_ref().flat_map(|letter| letter.contents.rows()) {
        let name = row.table.to_lowercase();
        if !wanted.is_empty() && !wanted.iter().any(|wanted| wanted.to_lowercase() == name) {
            continue;
        } else if *table.get_or_insert_with(|| name.clone()) != name {
            return Err(Failure::new(
                Exit::Usage,
                "the rows are of several tables; choose one with --table",
            ));
        } else if row.at.is_some() && row.get(time).is_some() {
            let fault =
                format!("a row has a column {time:?} beside its time; name that with --time");
            return Err(Failure::new(Exit::Usage, fault));
        }
        flat_row(&row, time);
    }
    Ok(letters.finish())
}

fn retry(output: Output, choice: &Choice, server: &Server, overwrites: bool) -> Outcome {
    let slot = open_slot(&choice.slot)?;
    let resender = Resender::new(&server.builder()?)?;
    let resender = if overwrites { resender.overwrite() } else { resender };
    let (mut letters, mut exit) =
        (choose(output, &slot, &choice.ids, &choice.filter)?, Exit::Success);
    resender.retry(&slot, &mut letters, server.timeout(), |retried| {
        let Retried { id, rows, rows_kept, refusal, was_tried, .. } = retried;
        let object = json!({
            "id": id,
            "rows": rows,
            "rows_kept": rows_kept,
            "tried": was_tried,
            "refusal": refusal,
        });
        let delivered = format!("{} delivered", count(rows - rows_kept, "row"));
        let line = match &refusal {
            None => delivered,
            Some(refusal) if rows_kept == rows => format!("kept: {refusal}"),
            Some(refusal) => {
                format!("{delivered}, {} kept: {refusal}", count(rows_kept, "row"))
            }
        };
        output.print(object, [format!("letter {id}: {line}")]);
        exit = exit.max(if refusal.is_some() { Exit::BadData } else { Exit::Success });
    })?;
    Ok(exit.max(letters.finish()))
}

fn delete(output: Output, choice: &Choice) -> Outcome {
    let slot = open_slot(&choice.slot)?;
    let (mut ids, mut exit) = (BTreeSet::from_iter(choice.ids.iter().copied()), Exit::Success);
    let is_filtered = !choice.filter.table.is_empty();
    if is_filtered {
        let mut letters = choose(output, &slot, &choice.ids, &choice.filter)?;
        ids = letters.by_ref().map(|letter| letter.id).collect();
        exit = letters.finish();
    }
    let deleted = match choice.all && !is_filtered {
        true => slot.clear_dead_letters()?,
        false => slot.delete_dead_letters(ids.iter().copied())?,
    };
    output.print(json!({ "deleted": deleted }), [format!("{} deleted", count(deleted, "letter"))]);
    match (ids.len() as u64).saturating_sub(deleted) {
        0 => Ok(exit),
        missing => Err(Failure::new(Exit::Failed, format!("{} not found", count(missing, "id")))),
    }
}

/// The letters with these ids, or all if there are none, that pass `filter`.
fn choose<'a>(
    output: Output,
    slot: &'a Slot,
    ids: &[u64],
    filter: &'a Filter,
) -> Result<Chosen<'a>, Failure> {
    let missing = (!ids.is_empty()).then(|| ids.iter().copied().collect());
    let letters = Box::new(slot.dead_letters()?);
    Ok(Chosen { output, letters, missing, tables: &filter.table, exit: Exit::Success })
}

/// It goes on after a file that cannot be read.
struct Chosen<'a> {
    output: Output,
    letters: Box<dyn Iterator<Item = Result<Letter, Error>> + 'a>,
    /// The ids that have not come yet, if any were named.
    missing: Option<BTreeSet<u64>>,
    tables: &'a [String],
    exit: Exit,
}

impl Iterator for Chosen<'_> {
    type Item = Letter;

    fn next(&mut self) -> Option<Letter> {
        self.letters.find_map(|letter| {
            let letter =
                letter.map_err(|error| self.exit = self.output.fail(&error.into())).ok()?;
            let is_named = self.missing.as_mut().is_none_or(|ids| ids.remove(&letter.id));
            let is_in_table = self.tables.is_empty()
                || self.tables.iter().any(|it| letter.contents.has_table(it));
            (is_named && is_in_table).then_some(letter)
        })
    }
}

impl Chosen<'_> {
    /// Reports the ids that were not found.
    fn finish(self) -> Exit {
        let failure =
            |id| Failure::new(Exit::Failed, format!("there is no intact dead letter {id}"));
        let failures = self.missing.into_iter().flatten().map(failure);
        failures.map(|it| self.output.fail(&it)).fold(self.exit, Exit::max)
    }
}
