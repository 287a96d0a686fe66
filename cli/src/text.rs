//! Words and tables for people.

use indicatif::{HumanBytes, HumanCount, HumanDuration};
use qwp_sender::Timestamp;

/// Whether a terminal would act on `char`, or reorder the text around it.
pub fn is_unsafe(char: char) -> bool {
    char.is_control() || matches!(char, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub fn escaped(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for char in text.chars() {
        if is_unsafe(char) { out.extend(char.escape_default()) } else { out.push(char) }
    }
    out
}

/// A name or a value from a file, in quotes and cut short.
pub fn quoted(text: &str) -> String {
    const SHOWN: usize = 60;
    match text.char_indices().nth(SHOWN) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Such as "1 row" or "2,500 rows".
pub fn count(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

pub fn size(bytes: u64) -> String {
    HumanBytes(bytes).to_string()
}

pub fn age(time: Timestamp) -> std::time::Duration {
    let micros = Timestamp::now().as_micros().saturating_sub(time.as_micros());
    std::time::Duration::from_micros(micros.try_into().unwrap_or(0))
}

pub fn time_and_age(time: Timestamp) -> String {
    format!("{time} ({} ago)", HumanDuration(age(time)))
}

/// Lines up the columns of `rows`.
pub fn table<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| escaped(cell))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    let line = |row: &[String; N]| {
        let padding = |cell: &str, width: usize| " ".repeat(width + 2 - cell.chars().count());
        let cells = row.iter().zip(widths).map(|(it, width)| it.clone() + &padding(it, width));
        String::from_iter(cells).trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}
