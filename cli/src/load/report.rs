//! Counts the rows, tells of the bad ones, and keeps those in a file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;

use super::options::in_flags;
use crate::exit::{Exit, Failure};
use crate::output::{Output, json_path};
use crate::text::count;

pub struct Report {
    output: Output,
    /// The one that is being loaded.
    file: PathBuf,
    pub read: u64,
    pub stored: u64,
    pub refused: u64,
    /// It draws only on a terminal.
    bar: ProgressBar,
    /// Those of earlier files, if the bar counts rows and not bytes.
    rows_before: Option<u64>,
    rejects_path: Option<PathBuf>,
    rejects: Vec<Rejects>,
}

/// That of a file.
#[derive(Clone, Copy)]
pub enum Size {
    Bytes(u64),
    Rows(u64),
}

/// Where a bad row was.
#[derive(Clone, Copy)]
pub enum Place {
    Line(u64),
    Row(u64),
    /// The server has refused it, long after it was read.
    Unknown,
}

/// A file of bad rows. Those with another header, or with none, get a file of their own.
struct Rejects {
    header: Vec<u8>,
    path: PathBuf,
    file: BufWriter<File>,
}

impl Report {
    pub fn new(output: Output, rejects_path: Option<PathBuf>) -> Self {
        let (file, bar, rejects) = (PathBuf::new(), ProgressBar::hidden(), Vec::new());
        Self {
            output,
            file,
            read: 0,
            stored: 0,
            refused: 0,
            bar,
            rows_before: None,
            rejects_path,
            rejects,
        }
    }

    pub fn start(&mut self, file: &Path, size: Option<Size>) {
        let len = size.map(|(Size::Bytes(len) | Size::Rows(len))| len);
        self.rows_before = matches!(size, Some(Size::Rows(_))).then_some(self.read);
        let template =
            if len.is_some() { "{wide_bar} {msg}, {eta} left" } else { "{spinner} {msg}" };
        let style = ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar());
        self.bar.finish_and_clear();
        self.bar = len.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style);
        self.file = file.to_owned();
    }

    /// Shows the progress, now that `bytes` more have been read.
    pub fn show(&self, bytes: usize) {
        self.bar.set_message(count(self.read, "row"));
        match self.rows_before {
            Some(before) => self.bar.set_position(self.read - before),
            None => self.bar.inc(bytes as u64),
        }
    }

    pub fn note(&self, message: &str) {
        self.bar.suspend(|| self.output.note(&format!("{}: {message}", name_of(&self.file))));
    }

    pub fn refuse(&mut self, place: Place, cause: &str) {
        self.refused += 1;
        let cause = in_flags(cause);
        let mut object = json!({ "file": json_path(&self.file), "cause": cause });
        let message = match place {
            Place::Line(line) => {
                object["line"] = line.into();
                format!("line {line}: {cause}")
            }
            Place::Row(row) => {
                object["row"] = row.into();
                format!("row {row}: {cause}")
            }
            Place::Unknown => cause,
        };
        if self.output.json { self.output.print(object, []) } else { self.note(&message) }
    }

    /// Keeps the `text` of a bad row, if that was asked for.
    pub fn keep(&mut self, header: &[u8], text: &[u8]) -> Result<(), Failure> {
        let Some(first) = &self.rejects_path else { return Ok(()) };
        if let Some(Rejects { path, file, .. }) =
            self.rejects.iter_mut().find(|rejects| rejects.header == header)
        {
            return file.write_all(text).map_err(|error| unwritable(path, error));
        }
        let path = match self.rejects.len() {
            0 => first.clone(),
            earlier => first.with_added_extension((earlier + 1).to_string()),
        };
        let mut file =
            BufWriter::new(File::create(&path).map_err(|error| unwritable(&path, error))?);
        file.write_all(&[header, text].concat()).map_err(|error| unwritable(&path, error))?;
        self.rejects.push(Rejects { header: header.to_vec(), path, file });
        Ok(())
    }

    pub fn flush(&mut self) -> Result<(), Failure> {
        let mut files = self.rejects.iter_mut();
        files.try_for_each(|Rejects { path, file, .. }| {
            file.flush().map_err(|error| unwritable(path, error))
        })
    }

    pub fn finish(mut self, table: &str) -> Result<Exit, Failure> {
        self.bar.finish_and_clear();
        let flushed = self.flush();
        let object = json!({
            "table": table,
            "rows_read": self.read,
            "rows_stored": self.stored,
            "rows_refused": self.refused,
            "rejects": Vec::from_iter(self.rejects.iter().map(|rejects| json_path(&rejects.path))),
        });
        let [stored, refused] = [self.stored, self.refused].map(indicatif::HumanCount);
        let counts =
            format!("{} read, {stored} stored, {refused} refused", count(self.read, "row"));
        let kept = self
            .rejects
            .iter()
            .map(|rejects| format!("refused rows are in {}", rejects.path.display()));
        self.output.print(object, [counts].into_iter().chain(kept));
        flushed.map(|()| if self.refused > 0 { Exit::BadData } else { Exit::Success })
    }
}

pub fn name_of(file: &Path) -> String {
    if file == "-" { "standard input".into() } else { file.display().to_string() }
}

fn unwritable(path: &Path, error: std::io::Error) -> Failure {
    Failure::new(Exit::Failed, format!("cannot write {}: {error}", path.display()))
}
