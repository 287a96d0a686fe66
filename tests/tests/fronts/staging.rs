//! A staged row remembers where the last one went. It must still land where a direct row would.

use fastrand::Rng;
use qwp_sender::{Batch, Buffer, Error, Fields, Record, RowSink, RowWriter};

const NAMES: [&str; 7] = ["a", "b", "c", "d", "D", "a_name_of_more_than_sixteen_bytes", "bad?"];

#[derive(Debug, Clone, Copy)]
enum Given {
    Long(i64),
    Symbol(&'static str),
    Text(&'static str),
    Null,
}

/// Most values have one type, so that only its name can tell a cell's column.
fn random_value(rng: &mut Rng) -> Given {
    match rng.u8(..40) {
        0 => Given::Symbol("a symbol that is too long for the cache"),
        1 => Given::Symbol("x"),
        2 => Given::Text("text"),
        3..6 => Given::Null,
        _ => Given::Long(rng.i64(..)),
    }
}

/// Ends a row, of any kind, with these cells.
macro_rules! write_cells {
    ($row:expr, $cells:expr) => {
        $cells
            .iter()
            .fold($row, |row, &(name, value)| match value {
                Given::Long(long) => row.column(name, long),
                Given::Symbol(text) => row.symbol(name, text),
                Given::Text(text) => row.column(name, text),
                Given::Null => row.column(name, None::<i64>),
            })
            .at_now()
    };
}

/// A user's own sink, which may put a column in front of each row's.
struct Tagging<'a> {
    buffer: &'a mut Buffer,
    tag: Option<&'static str>,
}

struct Tagged<'a, R: ?Sized>(Option<&'static str>, &'a R);

impl<R: Record + ?Sized> Fields for Tagged<'_, R> {
    fn write_fields(&self, row: &mut RowWriter<'_>) {
        if let Some(name) = self.0 {
            row.column(name, 0_i64);
        }
        self.1.write_fields(row);
    }
}

impl<R: Record + ?Sized> Record for Tagged<'_, R> {
    fn table(&self) -> &str {
        self.1.table()
    }
}

impl RowSink for Tagging<'_> {
    fn write(&mut self, record: &(impl Record + ?Sized)) -> Result<(), Error> {
        self.buffer.write(&Tagged(self.tag, record))
    }

    fn write_batch(&mut self, batch: &Batch<'_>) -> Result<(), Error> {
        self.buffer.write_batch(batch)
    }
}

#[test]
fn staged_rows_give_what_direct_rows_give_as_their_names_and_tables_change() {
    let (mut kept, mut refused) = (0, 0);
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let mut pairs: [(Buffer, Buffer); 2] = Default::default();
        let (mut names, mut table, mut pair, mut tag) = (vec!["a", "b"], "t", 0, None);
        for step in 0..300 {
            let (name, at) = (NAMES[rng.usize(..NAMES.len())], rng.usize(..names.len()));
            match rng.u8(..20) {
                0 => names[at] = name,
                1 => names.push(name),
                2 | 3 => names.truncate(at + 1),
                4 => rng.shuffle(&mut names),
                5 => table = if rng.bool() { "t" } else { "u" },
                6 => pair = rng.usize(..pairs.len()),
                7 => tag = rng.bool().then_some(name),
                8 => names = NAMES[..rng.usize(1..=4)].to_vec(),
                _ => {}
            }
            let cells = Vec::from_iter(names.iter().map(|&name| (name, random_value(rng))));
            let tagged = tag.map(|name| (name, Given::Long(0))).into_iter().chain(cells.clone());
            let (direct, buffer) = &mut pairs[pair];

            let expected = write_cells!(direct.table(table), Vec::from_iter(tagged));
            let mut sink = Tagging { buffer, tag };
            let written = write_cells!(sink.table(table), cells);
            *if expected.is_ok() { &mut kept } else { &mut refused } += 1;
            let [expected, written] =
                [expected, written].map(|result| result.map_err(|error| error.to_string()));
            assert_eq!(written, expected, "seed {seed}, step {step}");
        }
        for (direct, staged) in &pairs {
            assert_eq!(staged.rows(), direct.rows(), "seed {seed}");
            assert_eq!(staged.pending(), direct.pending(), "seed {seed}");
        }
    }
    assert!(kept > 3000 && refused > 1000, "{kept} kept, {refused} refused");
}
