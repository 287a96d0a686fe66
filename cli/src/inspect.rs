//! `qwp show` and `qwp verify`.

use std::path::Path;

use qwp_sender::Error;
use qwp_sender::spool::{Damage, Report, Slot, Summary};
use serde_json::{Value as Json, json};

use crate::exit::{Exit, Failure, Outcome};
use crate::output::{Output, json_path};
use crate::text::{age, count, size, table, time_and_age};

pub fn show(output: Output, path: &Path, quick: bool) -> Outcome {
    for_each_slot(output, path, |slot| {
        let (object, facts, exit) = if quick {
            let summary = slot.summary()?;
            let mut facts = summary_facts(slot, &summary);
            facts.push(["dead letters".into(), size(summary.dead_letter_bytes)]);
            (summary_json(slot, &summary), facts, Exit::Success)
        } else {
            let report = slot.verify()?;
            (report_json(slot, &report), report_facts(slot, &report), exit_for(&report))
        };
        output.print(object, table(&facts).into_iter().chain([String::new()]));
        Ok(exit)
    })
}

pub fn verify(output: Output, path: &Path) -> Outcome {
    for_each_slot(output, path, |slot| {
        let report = slot.verify()?;
        let verdict = if report.damage.is_empty() { "intact" } else { "DAMAGED" };
        let (rows, letters) = (report.tables.values().sum(), report.dead_letters);
        let readable = format!("{} and {}", count(rows, "row"), count(letters, "dead letter"));
        let headline = format!("{}: {verdict}; {readable} can be read", slot.path().display());
        let damage = report.damage.iter().map(|damage| format!("  {}", describe(damage)));
        output.print(report_json(slot, &report), [headline].into_iter().chain(damage));
        Ok(exit_for(&report))
    })
}

/// Opens the slot at `path`. If that is an `sf_dir`, the error names its slots.
pub fn open_slot(path: &Path) -> Result<Slot, Failure> {
    Slot::open(path).map_err(|error| match &Slot::find_all(path).unwrap_or_default()[..] {
        [] => error.into(),
        slots => {
            let some: Vec<_> = slots.iter().take(5).map(|it| it.display().to_string()).collect();
            let message = format!("{} is an sf_dir; name one of its slots", path.display());
            Failure::new(Exit::Failed, format!("{message}, such as {}", some.join(", ")))
        }
    })
}

/// Visits the slot at `path`, or else each one under it. It goes on after one that fails.
fn for_each_slot(
    output: Output,
    path: &Path,
    visit: impl Fn(&Slot) -> Result<Exit, Error>,
) -> Outcome {
    let error = match Slot::open(path) {
        Ok(slot) => return Ok(visit(&slot)?),
        Err(error) => error,
    };
    let exits = Slot::find_all(path)?.into_iter().map(|path| {
        let visited = Slot::open(path).and_then(|slot| visit(&slot));
        visited.unwrap_or_else(|error| output.fail(&error.into()))
    });
    exits.max().ok_or(error.into())
}

fn exit_for(report: &Report) -> Exit {
    if report.damage.is_empty() { Exit::Success } else { Exit::BadData }
}

fn describe(Damage { rows, reason, .. }: &Damage) -> String {
    if *rows == 0 { reason.clone() } else { format!("{} lost: {reason}", count(*rows, "row")) }
}

fn summary_facts(slot: &Slot, summary: &Summary) -> Vec<[String; 2]> {
    let (rows, segments) = (count(summary.rows, "row"), count(summary.segments as u64, "segment"));
    let transaction = match summary.in_use {
        true => "open at the end of the backlog",
        false => "cut short at the end of the backlog; draining will set it aside",
    };
    let facts = [
        ("slot", Some(slot.path().display().to_string())),
        ("owner", Some(if summary.in_use { "a running sender" } else { "none" }.into())),
        ("backlog", Some(format!("{rows}, {} in {segments}", size(summary.bytes)))),
        ("oldest", summary.oldest.map(time_and_age)),
        ("newest", summary.newest.map(time_and_age)),
        ("transaction", summary.open_transaction.then(|| transaction.into())),
    ];
    facts.into_iter().filter_map(|(label, text)| Some([label.into(), text?])).collect()
}

fn report_facts(slot: &Slot, report: &Report) -> Vec<[String; 2]> {
    let tables = report.tables.iter().map(|(name, rows)| [name.clone(), count(*rows, "row")]);
    let letters = (report.dead_letters > 0).then(|| {
        let (rows, bytes) = (report.dead_letter_rows, report.summary.dead_letter_bytes);
        format!("{}, with {}, {}", report.dead_letters, count(rows, "row"), size(bytes))
    });
    let mut facts = summary_facts(slot, &report.summary);
    for (label, lines) in [
        ("tables", table(&Vec::from_iter(tables))),
        ("dead letters", Vec::from_iter(letters)),
        ("damage", report.damage.iter().map(describe).collect()),
    ] {
        let mut lines = lines.into_iter();
        facts.push([label.into(), lines.next().unwrap_or("none".into())]);
        facts.extend(lines.map(|line| [String::new(), line]));
    }
    facts
}

fn summary_json(slot: &Slot, summary: &Summary) -> Json {
    json!({
        "slot": json_path(slot.path()),
        "in_use": summary.in_use,
        "rows": summary.rows,
        "bytes": summary.bytes,
        "segments": summary.segments,
        "oldest": summary.oldest.map(|time| time.to_string()),
        "newest": summary.newest.map(|time| time.to_string()),
        "age_seconds": summary.oldest.map(|time| age(time).as_secs()),
        "open_transaction": summary.open_transaction,
        "dead_letter_bytes": summary.dead_letter_bytes,
    })
}

fn report_json(slot: &Slot, report: &Report) -> Json {
    let damage = report.damage.iter().map(|it| json!({ "rows": it.rows, "reason": it.reason }));
    let mut object = summary_json(slot, &report.summary);
    object["tables"] = json!(report.tables);
    object["dead_letters"] = json!(report.dead_letters);
    object["dead_letter_rows"] = json!(report.dead_letter_rows);
    object["damage"] = damage.collect();
    object
}
