//! The rows that writers send. A row's values follow from its id and its shape.

use std::fmt;

use qwp_sender::{Batch, DecodedRow, Fields, Record, RowWriter, Timestamp, Value};

pub const TABLES: [&str; 3] = ["orders", "fills", "quotes"];
/// The server has this column as a number, so it refuses a row that has a word in it.
pub const POISON_COLUMN: &str = "amount";
/// No row counts for more pending bytes than this and the length of its text.
pub const MAX_OTHER_BYTES: usize = 50;

#[derive(Clone, Copy)]
pub struct Shape {
    pub table: &'static str,
    /// The length of the text.
    pub len: usize,
    /// How much longer each new symbol is made.
    pub tag_len: usize,
    /// How many rows in a thousand the server refuses.
    pub bad_share: u16,
}

impl Shape {
    pub const SMALL: Self = Self { table: TABLES[0], len: 10, tag_len: 0, bad_share: 0 };
    pub const ALL_BAD: u16 = 1000;

    pub fn is_bad(self, id: usize) -> bool {
        fastrand::Rng::with_seed(id as u64).u16(..Self::ALL_BAD) < self.bad_share
    }
}

/// Short, since a plan has hundreds.
impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.table, self.len)?;
        if self.bad_share > 0 { write!(f, " {}‰ bad", self.bad_share) } else { Ok(()) }
    }
}

pub struct TestRow {
    pub table: &'static str,
    pub id: i64,
    pub tag: String,
    pub text: String,
    pub poison: Option<&'static str>,
    pub time: Timestamp,
}

impl TestRow {
    pub fn new(id: usize, shape @ Shape { table, len, tag_len, .. }: Shape) -> Self {
        let mut text = format!("{id:07}-").repeat(len.div_ceil(8));
        text.truncate(len);
        Self {
            table,
            id: id as i64,
            // Some symbols repeat and some are new, so the dictionary keeps growing.
            tag: match id % 5 {
                0 => format!("t{id}{}", "-".repeat(tag_len)),
                known => format!("t{known}"),
            },
            text,
            poison: shape.is_bad(id).then_some("many"),
            time: Timestamp::from_micros(id as i64),
        }
    }

    pub fn matches(&self, row: &DecodedRow) -> bool {
        row.table == self.table
            && row.at == Some(self.time)
            && row.cells.len() == 3 + usize::from(self.poison.is_some())
            && matches!(row.get("tag"), Some(Value::Symbol(tag)) if *tag == self.tag)
            && matches!(row.get("text"), Some(Value::Text(text)) if *text == self.text)
    }
}

/// The rows of one table, as a batch borrows them.
pub struct Columns<'a> {
    table: &'static str,
    ids: Vec<i64>,
    tags: Vec<&'a str>,
    texts: Vec<&'a str>,
    poisons: Vec<Option<&'static str>>,
    times: Vec<Timestamp>,
}

impl<'a> Columns<'a> {
    pub fn of(rows: &'a [TestRow]) -> Self {
        Self {
            table: rows[0].table,
            ids: rows.iter().map(|row| row.id).collect(),
            tags: rows.iter().map(|row| row.tag.as_str()).collect(),
            texts: rows.iter().map(|row| row.text.as_str()).collect(),
            poisons: rows.iter().map(|row| row.poison).collect(),
            times: rows.iter().map(|row| row.time).collect(),
        }
    }

    pub fn batch(&self) -> Batch<'_> {
        Batch::new(self.table)
            .column("id", &self.ids[..])
            .symbol("tag", &self.tags[..])
            .column("text", &self.texts[..])
            .column(POISON_COLUMN, &self.poisons[..])
            .at(&self.times[..])
    }
}

pub fn id_of(row: &DecodedRow) -> usize {
    match row.get("id") {
        Some(&Value::I64(id)) => id as usize,
        _ => panic!("a row has no id: {row:?}"),
    }
}

impl Fields for TestRow {
    fn write_fields(&self, row: &mut RowWriter<'_>) {
        row.column("id", self.id).symbol("tag", &self.tag).column("text", &self.text);
        row.column(POISON_COLUMN, self.poison).at(self.time);
    }
}

impl Record for TestRow {
    fn table(&self) -> &str {
        self.table
    }
}
