//! The flags of `qwp load`.

use std::path::PathBuf;

use clap::ValueEnum;
use encoding_rs::Encoding;
use qwp_sender::{Mapping, PartitionBy, SqlType, TimeUnit};

use crate::server::Server;

const COLUMNS: &str = "Columns";
const TIMES: &str = "Times";
const TEXT: &str = "CSV";

#[derive(clap::Args)]
pub struct Options {
    /// CSV, JSON lines or Parquet; - is standard input
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The table, which is created if it is not there
    #[arg(long, value_name = "NAME")]
    pub table: String,
    /// The files' format [default: by their content]
    #[arg(long, value_enum)]
    pub format: Option<Format>,
    /// Write bad rows to this file, to be mended and loaded again
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    /// Print the CREATE TABLE for the first file, and ask no server
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub server: Server,

    /// A column that, with the time, tells rows apart, so that a second load repeats none; may be repeated
    #[arg(long, value_name = "COLUMN", help_heading = COLUMNS)]
    pub key: Vec<String>,
    /// Make a column a SYMBOL; may be repeated
    #[arg(long, value_name = "COLUMN", help_heading = COLUMNS)]
    pub symbol: Vec<String>,
    /// Give a new column this type, such as price=DECIMAL(18,4); may be repeated
    #[arg(long = "type", value_name = "COLUMN=TYPE", value_parser = typed, help_heading = COLUMNS)]
    pub types: Vec<(String, SqlType)>,
    /// Store a column under another name; may be repeated
    #[arg(long, value_name = "COLUMN=NAME", value_parser = pair, help_heading = COLUMNS)]
    pub rename: Vec<(String, String)>,
    /// Leave a column out; may be repeated
    #[arg(long, value_name = "COLUMN", help_heading = COLUMNS)]
    pub skip: Vec<String>,
    /// Store a list or an object as JSON text; may be repeated
    #[arg(long, value_name = "COLUMN", help_heading = COLUMNS)]
    pub keep_json: Vec<String>,

    /// The column with the rows' time [default: the one with such a name, or the only one of times]
    #[arg(long, value_name = "COLUMN", help_heading = TIMES)]
    pub time: Option<String>,
    /// Give the rows the server's clock
    #[arg(long, conflicts_with_all = ["time", "key"], help_heading = TIMES)]
    pub no_time: bool,
    /// What a time counts since 1970, if it is a number
    #[arg(long, value_enum, help_heading = TIMES)]
    time_unit: Option<Unit>,
    /// Take a number that lands in 1970, which mostly means a wrong unit
    #[arg(long, help_heading = TIMES)]
    allow_1970: bool,
    /// The zone of times without an offset, such as UTC, +01:00 or Europe/Berlin
    #[arg(long, allow_hyphen_values = true, help_heading = TIMES)]
    pub zone: Option<String>,
    /// How times are spelt, as for strftime, such as "%d/%m/%Y %H:%M:%S%.f"
    #[arg(long, value_name = "PATTERN", help_heading = TIMES)]
    date_format: Option<String>,
    /// The span of a new table's partitions
    #[arg(long, value_enum, default_value_t = Span::Day, help_heading = TIMES)]
    partition_by: Span,

    /// What parts the fields [default: the one of , ; | and tab that fits]
    #[arg(long, value_name = "CHAR", value_parser = separator, help_heading = TEXT)]
    pub separator: Option<u8>,
    /// What stands before a fraction [default: as the numbers show]
    #[arg(long, value_enum, help_heading = TEXT)]
    pub decimal_mark: Option<DecimalMark>,
    /// The line that names the columns [default: the first below any title]
    #[arg(long, value_name = "NUMBER", help_heading = TEXT)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub header_line: Option<u16>,
    /// The columns' names, for a file without a header or in place of --header-line's
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', help_heading = TEXT)]
    pub columns: Vec<String>,
    /// The encoding of text without a byte order mark, such as windows-1252 [default: UTF-8]
    #[arg(long, value_name = "NAME", value_parser = encoding, help_heading = TEXT)]
    pub encoding: Option<&'static Encoding>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Csv,
    Jsonl,
    Parquet,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum DecimalMark {
    #[value(alias = ".")]
    Point,
    #[value(alias = ",")]
    Comma,
}

#[derive(Clone, Copy, ValueEnum)]
enum Unit {
    S,
    Ms,
    Us,
    Ns,
}

#[derive(Clone, Copy, ValueEnum)]
enum Span {
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl Options {
    pub fn time_unit(&self) -> Option<TimeUnit> {
        self.time_unit.map(|unit| match unit {
            Unit::S => TimeUnit::Seconds,
            Unit::Ms => TimeUnit::Millis,
            Unit::Us => TimeUnit::Micros,
            Unit::Ns => TimeUnit::Nanos,
        })
    }

    pub fn says_how_times_are_spelt(&self) -> bool {
        self.time_unit.is_some() || self.date_format.is_some() || self.zone.is_some()
    }

    pub fn partition_by(&self) -> PartitionBy {
        match self.partition_by {
            Span::Hour => PartitionBy::Hour,
            Span::Day => PartitionBy::Day,
            Span::Week => PartitionBy::Week,
            Span::Month => PartitionBy::Month,
            Span::Year => PartitionBy::Year,
        }
    }

    /// One that reads times as the flags say, and has no rules for fields.
    pub fn mapping(&self) -> Mapping {
        let mapping = Mapping::new(&self.table);
        let mapping = if self.allow_1970 { mapping.allow_1970() } else { mapping };
        let mapping = self.zone.iter().fold(mapping, |mapping, zone| mapping.zone(zone));
        self.date_format.iter().fold(mapping, |mapping, pattern| mapping.time_pattern(pattern))
    }
}

/// The library's advice names its own setters. This names the flags that call them.
pub fn in_flags(message: &str) -> String {
    const FLAGS: [(&str, &str); 13] = [
        ("the unit that `at_in` or `timestamp_in` gives", "its unit, from --time-unit"),
        ("call `allow_1970`", "pass --allow-1970"),
        ("`time_pattern`", "--date-format"),
        ("`zone`", "--zone"),
        (", or call a mapping's `double`", ""),
        (", as a mapping's `double` does", ""),
        ("`Builder::table`", "--type"),
        ("`double`", "--type"),
        ("`column`", "--type"),
        ("`json`", "--keep-json"),
        ("`skip`", "--skip"),
        ("; drop the row, or call `server_time_if_null`", ""),
        ("row 0 of the batch: ", ""),
    ];
    FLAGS.iter().fold(message.to_owned(), |message, (setter, flag)| message.replace(setter, flag))
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (column, value) = text.rsplit_once('=').ok_or("it lacks the =")?;
    Ok((column.to_owned(), value.to_owned()))
}

fn typed(text: &str) -> Result<(String, SqlType), &'static str> {
    let (column, ty) = pair(text)?;
    Ok((column, SqlType::parse(&ty).ok_or("QuestDB has no such type")?))
}

fn separator(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("it must be one ASCII character, or tab"),
    }
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or("there is no such encoding")
}
