//! `qwp load`: looks at a file's first rows, makes a plan for them, and streams the file by it.

mod csv;
mod guess;
mod input;
mod jsonl;
mod numbers;
mod options;
mod parquet;
mod plan;
mod report;
mod sink;
mod table;

use std::collections::HashSet;
use std::fmt::Display;
use std::fs::File;
use std::path::Path;

use input::{Input, MAX_LINE, TOO_LONG, unreadable};
use options::Format;
pub use options::Options;
use parquet::ParquetFile;
use plan::{Field, Plan};
use qwp_sender::Table;
use report::{Report, Size, name_of};
use serde_json::json;
use sink::Sink;
use table::Shape;

use crate::exit::{Exit, Failure, Outcome};
use crate::output::Output;

/// The format shows within this many lines.
const TOP_LINES: usize = 100;

/// A file with rows, of which the first have been looked at.
enum Source {
    Csv(Input, csv::Layout),
    Jsonl(Input, Vec<Field>),
    Parquet(ParquetFile, Vec<Field>),
}

pub fn run(output: Output, options: &Options) -> Outcome {
    check(options)?;
    let mut report = Report::new(output, options.rejects.clone());
    if options.dry_run {
        let path = &options.files[0];
        return print_table(output, path, options, &mut report)
            .map_err(|failure| about(path, failure));
    }
    let mut guessed = HashSet::new();
    let loaded = options.files.iter().try_for_each(|path| {
        load(path, options, &mut guessed, &mut report).map_err(|failure| about(path, failure))
    });
    match loaded {
        Err(failure) if report.read == 0 => Err(failure),
        loaded => {
            let exit = report.finish(&options.table);
            loaded.and(exit)
        }
    }
}

/// Finds what would stop the load half way.
fn check(options: &Options) -> Result<(), Failure> {
    Table::new(&options.table).to_sql()?;
    if !options.dry_run {
        drop(sink::builder(options)?);
    }
    if options.zone.is_some() {
        options
            .mapping()
            .read_time("2000-01-01", None)
            .map_err(|why| usage(format!("--zone: {why}")))?;
    }
    let rejects =
        options.rejects.as_deref().and_then(|path| same_file::Handle::from_path(path).ok());
    for path in &options.files {
        if path != "-"
            && !path.metadata().map_err(|error| about(path, unreadable(error)))?.is_file()
        {
            continue;
        }
        let file = if path == "-" {
            same_file::Handle::stdin()
        } else {
            same_file::Handle::from_path(path)
        };
        if rejects.is_some() && file.ok() == rejects {
            return Err(about(path, usage("--rejects would overwrite it; name another file")));
        }
    }
    Ok(())
}

fn print_table(output: Output, path: &Path, options: &Options, report: &mut Report) -> Outcome {
    let source = Source::open(path, options)?.ok_or_else(|| usage("it has no rows"))?;
    let plan =
        Plan::new(source.fields(), Shape::new(), options, &mut HashSet::new()).map_err(usage)?;
    report.start(path, None);
    plan.notes.iter().for_each(|note| report.note(note));
    for sql in plan.table.iter().map(Table::to_sql) {
        let sql = sql?;
        output.print(json!({ "sql": sql }), sql.lines().map(str::to_owned));
    }
    Ok(Exit::Success)
}

fn load(
    path: &Path,
    options: &Options,
    guessed: &mut HashSet<String>,
    report: &mut Report,
) -> Result<(), Failure> {
    let Some(source) = Source::open(path, options)? else { return Ok(()) };
    // A sender is told of its table as it connects, so another has to look first.
    let shape = Shape::look_up(&sink::builder(options)?.connect()?.handle(), &options.table)?;
    let plan = Plan::new(source.fields(), shape, options, guessed).map_err(usage)?;
    report.start(path, source.size(path));
    plan.notes.iter().for_each(|note| report.note(note));

    let mut sink = Sink::connect(options, &plan, report)?;
    let written = match source {
        Source::Csv(input, layout) => csv::load(input, &layout, &plan, options, &mut sink),
        Source::Jsonl(input, fields) => jsonl::load(input, &fields, &plan, options, &mut sink),
        Source::Parquet(file, fields) => parquet::load(&file, &fields, &plan, options, &mut sink),
    };
    sink.finish(written)
}

impl Source {
    /// `None` if it has no rows.
    fn open(path: &Path, options: &Options) -> Result<Option<Self>, Failure> {
        let mut input = if path == "-" {
            Input::new(std::io::stdin(), options.encoding)
        } else {
            Input::new(File::open(path).map_err(unreadable)?, options.encoding)
        };
        while input.read_ahead()? {
            match options.format.unwrap_or_else(|| format_of(path, input.rest())) {
                Format::Csv => {
                    if let Some(layout) = csv::Layout::of(&input, options)? {
                        return Ok(Some(Self::Csv(input, layout)));
                    }
                }
                Format::Jsonl => {
                    if let Some(fields) = jsonl::fields(&input, options)? {
                        return Ok(Some(Self::Jsonl(input, fields)));
                    }
                }
                Format::Parquet => {
                    let file = ParquetFile::open(seekable(path, input)?)?;
                    return Ok(
                        parquet::fields(&file, options)?.map(|fields| Self::Parquet(file, fields))
                    );
                }
            }
        }
        if input.rest().len() > MAX_LINE {
            return Err(usage(format!("its first row cannot be read: {TOO_LONG}")));
        }
        Ok(None)
    }

    fn fields(&self) -> &[Field] {
        match self {
            Self::Csv(_, layout) => &layout.fields,
            Self::Jsonl(_, fields) | Self::Parquet(_, fields) => fields,
        }
    }

    fn size(&self, path: &Path) -> Option<Size> {
        match self {
            Self::Parquet(file, _) => Some(Size::Rows(file.rows())),
            _ => path
                .metadata()
                .ok()
                .filter(|file| file.is_file())
                .map(|file| Size::Bytes(file.len())),
        }
    }
}

fn format_of(path: &Path, head: &[u8]) -> Format {
    let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
    let lines = head.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    let top = Vec::from_iter(lines.filter(|line| !line.is_empty()).take(TOP_LINES));
    // A log may start with a banner.
    let objects =
        top.iter().filter(|line| line.starts_with(b"{\"") || line.starts_with(b"{ ")).count();
    let starts_as_json =
        top.first().is_some_and(|line| matches!(line, [b'{', ..] | [b'['] | [b'[', b'{', ..]));
    if head.starts_with(b"PAR1") || extension == "parquet" {
        Format::Parquet
    } else if starts_as_json
        || 2 * objects >= top.len().max(1)
        || ["jsonl", "ndjson", "json"].iter().any(|json| extension == *json)
    {
        Format::Jsonl
    } else {
        Format::Csv
    }
}

/// Parquet is read from its end, so what comes through a pipe goes to a file first.
fn seekable(path: &Path, input: Input) -> Result<File, Failure> {
    if path != "-" && path.is_file() {
        return File::open(path).map_err(unreadable);
    }
    let mut file = tempfile::tempfile().map_err(unreadable)?;
    input.copy_to(&mut file).map(|()| file)
}

/// For what a flag can mend.
fn usage(message: impl Display) -> Failure {
    Failure::new(Exit::Usage, message)
}

fn about(path: &Path, failure: Failure) -> Failure {
    Failure::new(failure.exit, format!("{}: {}", name_of(path), failure.message))
}
