//! Reads trades from a CSV file. All of it is checked before any is sent.

use std::path::Path;

use csv::{ReaderBuilder, StringRecord, Trim};
use qwp_sender::Timestamp;

use crate::Trade;

const COLUMNS: [&str; 5] = ["symbol", "side", "price", "amount", "timestamp"];
const DELIMITERS: [u8; 4] = *b",;\t|";
/// How many title lines may stand above the header.
const MAX_TITLE_LINES: usize = 20;

pub fn read(path: &Path) -> Result<Vec<Trade>, String> {
    let text = decode(&std::fs::read(path).map_err(|cause| cause.to_string())?)?;
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let Header { line, delimiter, positions, width } = find_header(&text)?;

    let mut trades = Vec::new();
    for record in records(&text, delimiter) {
        let record = record.map_err(|cause| cause.to_string())?;
        // The reader gives a record the position of any empty lines before it.
        let Some(start) = record.position() else { continue };
        let at = start.line() as usize
            + text[start.byte() as usize..].bytes().take_while(|&b| b == b'\n').count();
        if at <= line || record.iter().all(str::is_empty) {
            continue;
        }
        if record.len() < width || record.iter().skip(width).any(|extra| !extra.is_empty()) {
            return Err(format!(
                "line {at}: it has {} fields, but the header has {width}",
                record.len()
            ));
        }
        trades.push(
            parse(positions.map(|position| &record[position]))
                .map_err(|cause| format!("line {at}: {cause}"))?,
        );
    }
    Ok(trades)
}

/// UTF-8, or UTF-16 behind a byte order mark, as spreadsheets write it.
fn decode(bytes: &[u8]) -> Result<String, String> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (text, encoding, true) => {
            let line = text.split('\u{fffd}').next().unwrap_or_default().split('\n').count();
            Err(format!("line {line}: the text is not {}; save the file as UTF-8", encoding.name()))
        }
    }
}

struct Header {
    line: usize,
    delimiter: u8,
    /// Where each of [`COLUMNS`] is.
    positions: [usize; 5],
    width: usize,
}

/// The first line that names all the columns, under whichever delimiter makes it do so.
fn find_header(text: &str) -> Result<Header, String> {
    let mut nearest = (1, COLUMNS.to_vec());
    for (line, content) in (1..).zip(text.lines()).take(MAX_TITLE_LINES + 1) {
        for delimiter in DELIMITERS {
            let Some(Ok(names)) = records(content, delimiter).next() else { continue };
            let count = |column: &str| {
                names.iter().filter(|name| name.eq_ignore_ascii_case(column)).count()
            };
            let missing: Vec<_> = COLUMNS.into_iter().filter(|column| count(column) == 0).collect();
            if missing.is_empty() {
                if let Some(column) = COLUMNS.into_iter().find(|column| count(column) > 1) {
                    return Err(format!("line {line}: the header names {column} twice"));
                }
                let position = |column: &str| {
                    names.iter().take_while(|name| !name.eq_ignore_ascii_case(column)).count()
                };
                let width =
                    names.len() - names.iter().rev().take_while(|name| name.is_empty()).count();
                return Ok(Header { line, delimiter, positions: COLUMNS.map(position), width });
            }
            if missing.len() < nearest.1.len() {
                nearest = (line, missing);
            }
        }
    }
    Err(format!("line {}: the header has no column {}", nearest.0, nearest.1.join(", ")))
}

fn records(text: &str, delimiter: u8) -> impl Iterator<Item = csv::Result<StringRecord>> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    builder.from_reader(text.as_bytes()).into_records()
}

fn parse([symbol, side, price, amount, time]: [&str; 5]) -> Result<Trade, String> {
    Ok(Trade {
        symbol: word("symbol", symbol)?,
        side: word("side", side)?,
        price: number("price", price)?,
        amount: number("amount", amount)?,
        time: timestamp(time)?,
    })
}

fn word(column: &str, text: &str) -> Result<String, String> {
    // After `, ` the reader takes a quote as part of the field.
    match text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text) {
        "" => Err(format!("{column} is empty")),
        word => Ok(word.to_owned()),
    }
}

/// An empty field is null. A comma is refused, since 1,234 can mean two things.
fn number(column: &str, text: &str) -> Result<Option<f64>, String> {
    match text.parse::<f64>() {
        _ if text.is_empty() => Ok(None),
        Ok(number) if number.is_finite() => Ok(Some(number)),
        _ => Err(format!("{column} {text:?} is not a number; write it like 1234.5")),
    }
}

fn timestamp(text: &str) -> Result<Timestamp, String> {
    let advice = "write it like 2024-01-31T09:30:00.5Z, with Z or an offset";
    let time: jiff::Timestamp =
        text.parse().map_err(|_| format!("timestamp {text:?} is not a time; {advice}"))?;
    let time = match i64::try_from(time.as_nanosecond()) {
        Ok(nanos) if nanos % 1000 != 0 => Timestamp::from_nanos(nanos),
        _ => Timestamp::from_micros(time.as_microsecond()),
    };
    if time.can_be_designated() {
        Ok(time)
    } else {
        Err(format!("timestamp {text:?} is out of the server's range"))
    }
}
