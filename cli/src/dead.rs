//! `qwp dead`.

use std::collections::BTreeSet;
use std::path::Path;

use qwp_sender::ErrorKind;
use qwp_sender::spool::{Letter, Resender, Slot};
use serde_json::json;

use crate::args::{Choice, Dead, Server};
use crate::exit::{Exit, Failure, Outcome};
use crate::inspect::open_slot;
use crate::output::Output;
use crate::text::{count, table};

/// An interrupted retry leaves at most this many delivered letters undeleted.
const DELETE_BATCH: usize = 64;

pub fn run(output: Output, command: Dead) -> Outcome {
    match command {
        Dead::List { slot } => list(output, &slot),
        Dead::Print(choice) => print(output, &choice),
        Dead::Retry { choice, server } => retry(output, &choice, &server),
        Dead::Delete(choice) => delete(output, &choice),
    }
}

fn list(output: Output, path: &Path) -> Outcome {
    let mut rows = vec![["ID", "SET ASIDE", "TABLES", "ROWS", "TRIED", "REASON"].map(String::from)];
    let exit =
        visit(output, &open_slot(path)?, &[], |Letter { id, written, contents, .. }| {
            let tables = BTreeSet::from_iter(contents.rows().into_iter().map(|row| row.table));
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
                Vec::from_iter(tables).join(","),
                contents.row_count().to_string(),
                if contents.was_tried() { "yes" } else { "no" }.into(),
                contents.reason().into(),
            ]);
            Ok(Exit::Success)
        })?;
    output.lines(if rows.len() > 1 { table(&rows) } else { vec!["no dead letters".into()] });
    Ok(exit)
}

fn print(output: Output, choice: &Choice) -> Outcome {
    visit(output, &open_slot(&choice.slot)?, &choice.ids, |Letter { id, contents, .. }| {
        output.lines([format!("letter {id}: {}", contents.reason())]);
        contents.rows().iter().for_each(|row| output.row(json!({ "letter": id }), row));
        Ok(Exit::Success)
    })
}

fn retry(output: Output, choice: &Choice, server: &Server) -> Outcome {
    let slot = open_slot(&choice.slot)?;
    let mut resender = Resender::new(&server.builder()?)?;
    let mut delivered = Vec::new();
    let outcome = visit(output, &slot, &choice.ids, |Letter { id, contents, .. }| {
        let refusal = match resender.send(&contents, server.timeout()) {
            Err(error) if !matches!(error.kind(), ErrorKind::Refused | ErrorKind::Stalled) => {
                return Err(error.into());
            }
            outcome => outcome.err().map(|error| error.to_string()),
        };
        delivered.extend(refusal.is_none().then_some(id));
        if delivered.len() >= DELETE_BATCH {
            slot.delete_dead_letters(delivered.drain(..))?;
        }
        let rows = contents.row_count();
        let object = json!({ "id": id, "rows": rows, "refusal": refusal });
        let (line, exit) = match refusal {
            None => (format!("{} delivered", count(rows, "row")), Exit::Success),
            Some(refusal) => (format!("kept: {refusal}"), Exit::BadData),
        };
        output.print(object, [format!("letter {id}: {line}")]);
        Ok(exit)
    });
    slot.delete_dead_letters(delivered)?;
    outcome
}

fn delete(output: Output, choice: &Choice) -> Outcome {
    let slot = open_slot(&choice.slot)?;
    let ids = BTreeSet::from_iter(choice.ids.iter().copied());
    let deleted = match choice.all {
        true => slot.clear_dead_letters()?,
        false => slot.delete_dead_letters(ids.iter().copied())?,
    };
    output.print(json!({ "deleted": deleted }), [format!("{} deleted", count(deleted, "letter"))]);
    match (ids.len() as u64).saturating_sub(deleted) {
        0 => Ok(Exit::Success),
        missing => Err(Failure::new(Exit::Failed, format!("{} not found", count(missing, "id")))),
    }
}

/// Hands over the letters with these ids, or all if there are none. It goes on after a file that
/// cannot be read.
fn visit(
    output: Output,
    slot: &Slot,
    ids: &[u64],
    mut each: impl FnMut(Letter) -> Outcome,
) -> Outcome {
    let (mut missing, mut exit) = (BTreeSet::from_iter(ids.iter().copied()), Exit::Success);
    for letter in slot.dead_letters()? {
        exit = exit.max(match letter {
            Ok(letter) if ids.is_empty() || missing.remove(&letter.id) => each(letter)?,
            Ok(_) => Exit::Success,
            Err(error) => output.fail(&error.into()),
        });
    }
    let failures = missing.iter().map(|id| format!("there is no intact dead letter {id}"));
    Ok(failures.map(|it| output.fail(&Failure::new(Exit::Failed, it))).fold(exit, Exit::max))
}
