//! `qwp dead list --summary`: letters by their tables and their reason.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use qwp_sender::DeadLetter;
use qwp_sender::spool::Letter;
use regex::{Captures, Regex};
use serde_json::json;

use crate::output::Output;
use crate::text::table;

/// Letters with the same tables and a like reason.
#[derive(Default)]
struct Similar {
    tables: Vec<String>,
    /// The first letter's.
    reason: String,
    ids: Vec<u64>,
    rows: u64,
    rows_untried: u64,
}

/// Prints an object for each kind of letter, and returns the table for people.
pub fn summarize(output: Output, letters: &mut dyn Iterator<Item = Letter>) -> Vec<String> {
    let mut kinds = HashMap::new();
    for Letter { id, contents, .. } in letters {
        let (tables, reason) = (tables_of(&contents), contents.reason());
        let similar = kinds.entry((tables.clone(), without_values(reason)));
        let similar = similar.or_insert_with(|| Similar {
            tables,
            reason: reason.into(),
            ..Similar::default()
        });
        similar.ids.push(id);
        similar.rows += contents.row_count();
        similar.rows_untried += if contents.was_tried() { 0 } else { contents.row_count() };
    }
    let mut kinds = Vec::from_iter(kinds.into_values());
    kinds.sort_by_key(|it| (Reverse(it.rows), it.ids[0]));

    let mut lines =
        vec![["TABLES", "LETTERS", "ROWS", "UNTRIED", "FIRST ID", "REASON"].map(String::from)];
    for Similar { tables, reason, ids, rows, rows_untried } in kinds {
        let object = json!({
            "tables": tables,
            "letters": ids.len(),
            "rows": rows,
            "rows_untried": rows_untried,
            "ids": ids,
            "reason": reason,
        });
        output.print(object, []);
        let [letters, rows, untried, first] =
            [ids.len() as u64, rows, rows_untried, ids[0]].map(|number| number.to_string());
        lines.push([tables.join(","), letters, rows, untried, first, reason]);
    }
    table(&lines)
}

pub fn tables_of(letter: &DeadLetter) -> Vec<String> {
    BTreeSet::from_iter(letter.rows().into_iter().map(|row| row.table)).into_iter().collect()
}

/// `reason` without what differs from row to row: quoted text, a `value`, and words with a digit,
/// such as numbers and hosts. The names of tables and columns stay.
fn without_values(reason: &str) -> String {
    const QUOTED: &str = r#""(?:\\.|[^"\\])*"|\B'[^']*'|`[^`]*`"#;
    static PARTS: LazyLock<Regex> = LazyLock::new(|| {
        let name = format!(r"\b(?:table|column)[:= ]+(?:{QUOTED}|[^\s,;\]]+)");
        let value = format!(r"{QUOTED}|\bvalue=[^,\]]*|[^\s,;=]*\d[^\s,;\]]*");
        Regex::new(&format!("({name})|{value}")).expect("the pattern is valid")
    });
    let name = |part: &Captures<'_>| part.get(1).map_or("", |name| name.as_str()).to_owned();
    PARTS.replace_all(reason, name).into_owned()
}

#[cfg(test)]
mod tests {
    use super::without_values;

    #[test]
    fn reasons_are_alike_unless_their_words_or_names_differ() {
        let reason = r#"table "t1", column "c1": refused by db:9000: can't cast "x\"y" in line 3"#;
        let other = "cannot parse [value=a b, column=c1]: 'x' is not a `y`";
        for (reason, from, to, is_alike) in [
            (reason, "db:9000", "[::1]:80", true),
            (reason, "db:9000", "other-host.example:9000", true),
            (reason, r#"x\"y"#, "n/a, it's 7", true),
            (reason, "3", "-1.5e7", true),
            (reason, "c1", "c2", false),
            (reason, "t1", "t2", false),
            (reason, "cast", "parse", false),
            (other, "a b", "c", true),
            (other, "'x'", "'z z'", true),
            (other, "`y`", "`z`", true),
            (other, "c1", "c2", false),
        ] {
            let changed = reason.replace(from, to);
            assert_eq!(without_values(reason) == without_values(&changed), is_alike, "{changed}");
        }
    }
}
