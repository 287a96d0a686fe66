//! The figures as Markdown tables.

use crate::case::{Pace, RATE};
use crate::figures::{Figures, Measures};
use crate::outcome::Outcome;

pub fn print(outcomes: &[Outcome], figures: &Figures) {
    let (calls, flows): (Vec<_>, Vec<_>) =
        outcomes.iter().partition(|outcome| outcome.case.pace == Pace::Steady);

    let title = "Wall time in ns a row, to the last ack. Theirs is questdb-rs.";
    let heads = ["Ours", "Theirs", "Ratio", "By run", "Auto-flush", "Floor", "Bare", "Note"];
    print_table(title, &heads, &flows, figures, speed_cells);

    let title = "CPU time in ns a row, bytes a row, and a flush's p50 / p99 in µs.";
    let heads = ["Our CPU", "Their CPU", "Our bytes", "Their bytes", "Our flush", "Their flush"];
    print_table(title, &heads, &flows, figures, |_, runs| {
        let [cpu, bytes, p50, p99] = ["cpu", "bytes", "p50", "p99"].map(|it| sides(runs, it));
        [cpu, bytes, [0, 1].map(|side| format!("{} / {}", p50[side], p99[side]))].concat()
    });

    let title = format!("One call in µs, at {RATE} rows a second.");
    let heads = ["Our p50", "Their p50", "Our p99.95", "Their p99.95", "Our max", "Their max"];
    print_table(&title, &heads, &calls, figures, |_, runs| {
        ["p50", "p99.95", "max"].map(|measure| sides(runs, measure)).concat()
    });
}

fn speed_cells(Outcome { entry, .. }: &Outcome, runs: &Measures) -> Vec<String> {
    let ratio = runs.median("ratio");
    let range = |measure| {
        let (least, most) = runs.quantile(measure, 0.0).zip(runs.quantile(measure, 1.0))?;
        Some(format!("{least:.2}–{most:.2}"))
    };
    let growth = entry.base.as_ref().zip(runs.median("growth")).zip(range("growth"));
    let note = match growth {
        Some(((base, growth), range)) => format!("{growth:.2} ({range}) times {base}"),
        None if ["ours lost", "theirs lost"].iter().any(|it| runs.median(it) > Some(0.0)) => {
            format!("% in lost datagrams: {}", sides(runs, "lost").join(" and "))
        }
        None => String::new(),
    };
    vec![
        number(runs.median("ours")),
        number(runs.median("theirs")),
        format!("**{:.2}×**", ratio.unwrap_or(f64::NAN)),
        range("ratio").unwrap_or_default(),
        number(runs.median("auto")),
        number(runs.median("floor")),
        number(runs.median("bare")),
        note,
    ]
}

fn sides(runs: &Measures, measure: &str) -> [String; 2] {
    ["ours", "theirs"].map(|side| number(runs.median(&format!("{side} {measure}"))))
}

fn print_table(
    title: &str,
    heads: &[&str],
    outcomes: &[&Outcome],
    figures: &Figures,
    cells: impl Fn(&Outcome, &Measures) -> Vec<String>,
) {
    if outcomes.is_empty() {
        return;
    }
    let heads: Vec<_> = ["Case"].iter().chain(heads).map(|head| head.to_string()).collect();
    let row = |outcome: &&Outcome| {
        let name = &outcome.entry.name;
        [vec![name.clone()], cells(outcome, &figures[name])].concat()
    };
    let mut rows: Vec<_> = [heads.clone()].into_iter().chain(outcomes.iter().map(row)).collect();
    rows.insert(1, vec![String::new(); heads.len()]);

    for (column, head) in heads.iter().enumerate() {
        let width = rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
        let is_text = head == "Case" || head == "Note";
        rows[1][column] = "-".repeat(width - 1) + if is_text { "-" } else { ":" };
        for cell in rows.iter_mut().map(|row| &mut row[column]) {
            *cell = if is_text { format!("{cell:<width$}") } else { format!("{cell:>width$}") };
        }
    }
    println!("{title}\n");
    rows.iter().for_each(|row| println!("| {} |", row.join(" | ")));
    println!();
}

/// Three digits, or all before the point.
fn number(value: Option<f64>) -> String {
    let decimals = |value| usize::from(value < 100.0) + usize::from(value < 10.0);
    value.map(|value| format!("{value:.*}", decimals(value))).unwrap_or_default()
}
